package core

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core/internal/keys"
	"github.com/redlatch/redlatch/core/internal/store"
	"github.com/redlatch/redlatch/core/internal/waitlist"
	"github.com/redlatch/redlatch/internal/bridge"
)

const maxNames = 1000

// A Locker grants locks from one Redis deployment. It is safe for concurrent
// use, and concurrent calls share round trips: make one for the process.
type Locker struct {
	config
	bridgeLink
	store   *store.Store
	waiters *waitlist.List

	listening sync.Once
	closing   sync.Once
	closed    chan struct{}
	acquiring atomic.Int64 // acquisitions that have not yet sent their clean-up
}

// bridgeLink is an alias so that the embedded field is not exported.
type bridgeLink = bridge.Link

// New returns a Locker on a standalone, Sentinel or Cluster client, whose
// default options will do. It does not contact Redis.
//
// The client may have hooks, be embedded in a type of your own, or be an
// AutoPipeliner. Only [WithReplicas] and [Locker.List] on Cluster need the
// *redis.ClusterClient itself. A Ring and a MultiDBClient are refused, since they
// move keys between servers.
func New(rdb redis.UniversalClient, opts ...Option) (*Locker, error) {
	c := config{prefix: "lock:", timeout: 2 * time.Second}
	for _, opt := range opts {
		if opt == nil {
			return nil, because(ErrInvalid, "an option is nil")
		}
		opt(&c)
	}
	switch {
	case c.timeout < time.Millisecond:
		return nil, because(ErrInvalid, "WithTimeout is under 1 ms")
	case c.replicas < 0:
		return nil, because(ErrInvalid, "WithReplicas is negative")
	case hasControl(c.prefix) || !keys.ValidPrefix(c.prefix):
		return nil, because(ErrInvalid, `WithPrefix contains a control byte, or a "{" that opens no hash tag`)
	}
	s, err := store.New(rdb, store.Config{Prefix: c.prefix, Timeout: c.timeout, Replicas: c.replicas})
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	l := &Locker{config: c, store: s, waiters: waitlist.New(c.timeout), closed: make(chan struct{})}
	l.bridgeLink = bridge.NewLink(l.log, l.observeFailedOpen)
	return l, nil
}

// TryLock makes one attempt at the lock, whatever [WithWait] says. It returns
// [ErrHeld] if the lock is taken or others are waiting for it.
func (l *Locker) TryLock(ctx context.Context, name string, opts ...LockOption) (*Lock, error) {
	return l.Lock(ctx, name, append(slices.Clip(opts), func(s *settings) { s.wait = min(s.wait, 0) })...)
}

// Lock waits its turn for the lock, until ctx ends or [WithWait] is over. The
// lock is then held until [Lock.Unlock], whatever happens to ctx.
//
// A name has 1 to 1,024 bytes, none of them a control byte; see [Name]. Locks
// are not reentrant: inner code asks [FromContext] instead.
func (l *Locker) Lock(ctx context.Context, name string, opts ...LockOption) (*Lock, error) {
	return l.LockAll(ctx, []string{name}, opts...)
}

// LockAll is [Locker.Lock] for up to 1,000 names. It takes each once, in sorted
// order, so that callers cannot deadlock, and keeps none if it fails. WithWait
// bounds the whole call. Losing one name loses the Lock.
func (l *Locker) LockAll(ctx context.Context, names []string, opts ...LockOption) (*Lock, error) {
	s, err := configure(opts)
	if err != nil {
		return nil, err
	}
	if len(names) == 0 || len(names) > maxNames {
		return nil, because(ErrInvalid, "LockAll takes 1 to 1,000 names")
	}
	if err := l.admit(ctx, names...); err != nil {
		return nil, err
	}
	if len(names) > 1 {
		names = slices.Compact(slices.Sorted(slices.Values(names)))
	}
	h, err := l.newHold(ctx, s, names)
	if err != nil {
		return nil, err
	}
	return newAcquisition(ctx, h, lockRequest{h}).run()
}

// Unlock releases a hold by its name and [Lock.Token], from any process. It
// returns [ErrNotHeld] if that token does not hold the lock. A holder that still
// runs hears of it only at its next renewal. Like [Lock.Unlock], it ignores the
// cancellation of ctx.
func (l *Locker) Unlock(ctx context.Context, name, token string) error {
	ctx = context.WithoutCancel(ctx)
	if err := l.admit(ctx, name); err != nil {
		return err
	}
	switch reply := l.store.Release(l.store.Keys(name), token).Do(ctx); {
	case reply.Outcome == store.Unanswered:
		return unavailable(ctx, reply.Err)
	case reply.Outcome == store.Refused && !reply.Doubt:
		return ErrNotHeld
	}
	return nil
}

// Close fails waiters and new calls with [ErrClosed]. Locks already granted go
// on, renewed, until their own Unlock, so close the Redis client after those.
//
// It waits, for a second at most, until Redis has been told of the calls that
// gave up. Left untold, they would hold up others for a lease.
func (l *Locker) Close() error {
	l.closing.Do(func() { close(l.closed) })
	l.store.StopLingering()
	for end := time.Now().Add(min(l.timeout, time.Second)); time.Now().Before(end); time.Sleep(time.Millisecond) {
		if l.acquiring.Load() == 0 && l.store.Quiet() {
			break
		}
	}
	return nil
}

// listen starts the Locker's one subscription, which lasts from its first waiter
// until Close.
func (l *Locker) listen() {
	l.listening.Do(func() {
		go l.store.Listen(l.closed, store.Listener{Handed: l.handedOff, Subscribed: l.waiters.RecheckAll})
	})
}

// admit decides whether a call may begin.
func (l *Locker) admit(ctx context.Context, names ...string) error {
	for _, name := range names {
		if err := checkName(name); err != nil {
			return err
		}
	}
	if l.isClosed() {
		return ErrClosed
	}
	return ctx.Err()
}

func (l *Locker) isClosed() bool {
	select {
	case <-l.closed:
		return true
	default:
		return false
	}
}
