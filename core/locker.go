package core

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core/internal/guard"
	"github.com/redlatch/redlatch/core/internal/keys"
	"github.com/redlatch/redlatch/core/internal/memory"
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
	store               *store.Store
	waiters             *waitlist.List
	records, tombstones memory.Memory
	watch               watch

	listening   sync.Once
	closing     sync.Once
	closed      chan struct{}
	acquiring   atomic.Int64 // acquisitions that have not yet sent their clean-up
	speculative atomic.Int64 // see speculate
	checking    atomic.Int64 // checks of Redis that are under way, asked for or not

	unfinished unfinished
	unknownLog unknownLog

	// evictionDue is when a call may next start a look at the eviction policy. It is
	// nil while one is under way, and for good once one has settled the matter.
	evictionDue atomic.Pointer[time.Time]
}

// bridgeLink is an alias so that the embedded field is not exported.
type bridgeLink = bridge.Link

// New returns a Locker on a standalone, Sentinel or Cluster client, whose
// default options will do. It does not contact Redis. Soon after its first
// acquisition, the Locker logs one warning if Redis can evict its keys; see
// [Locker.Check].
//
// The client may have hooks, be embedded in a type of your own, or be an
// AutoPipeliner. Only [WithReplicas], [Locker.List] and [Locker.Unresolved] on Cluster
// need the *redis.ClusterClient itself. A Ring and a MultiDBClient are refused, since
// they move keys between servers.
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
	case c.grace < time.Millisecond && c.grace != 0:
		return nil, because(ErrInvalid, "WithFailoverGrace is under 1 ms")
	case c.grace > 0 && c.unguarded:
		return nil, because(ErrInvalid, "WithFailoverGrace and WithoutLossGuard contradict each other")
	case hasControl(c.prefix) || !keys.ValidPrefix(c.prefix):
		return nil, because(ErrInvalid, `WithPrefix contains a control byte, or a "{" that opens no hash tag`)
	}
	l := &Locker{config: c, waiters: waitlist.New(c.timeout), closed: make(chan struct{})}
	l.records.Limit, l.tombstones.Limit = recordBytes, tombstoneBytes
	guarding := guard.Settings{Terms: c.lossTerms(), Remembers: l.remembersAny, Noticed: l.noticeLoss}
	var err error
	if l.store, err = store.New(rdb, store.Config{Prefix: c.prefix, Timeout: c.timeout, Replicas: c.replicas, Guard: guarding}); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	l.bridgeLink = bridge.NewLink(l.log, l.observeFailedOpen, l.inspectResult)
	l.evictionDue.Store(new(time.Time))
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
// are not reentrant: inner code asks [Locker.Enclosing] instead.
func (l *Locker) Lock(ctx context.Context, name string, opts ...LockOption) (*Lock, error) {
	return l.LockAll(ctx, []string{name}, opts...)
}

// LockAll is [Locker.Lock] for up to 1,000 names. It takes each once, in sorted
// order, so that callers cannot deadlock, and keeps none if it fails. WithWait
// bounds the whole call. Losing one name loses the Lock.
//
// On one server, free names take one round trip. On shards they take one each, unless the
// call may wait for a second or more. Then it first asks for all at once, and gives back what
// it got if any was busy or slow. So it may hold a later name for a moment, before it waits for an earlier.
func (l *Locker) LockAll(ctx context.Context, names []string, opts ...LockOption) (*Lock, error) {
	s, err := configure(opts)
	if err != nil {
		return nil, err
	}
	if len(names) == 0 || len(names) > maxNames {
		return nil, because(ErrInvalid, "LockAll takes 1 to 1,000 names")
	}
	if err := l.checkLease(s.grantLength()); err != nil {
		return nil, err
	}
	if err := l.admit(ctx, names...); err != nil {
		return nil, err
	}
	if len(names) > 1 {
		names = slices.Compact(slices.Sorted(slices.Values(names)))
	}
	return l.acquire(ctx, s, names)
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

// Extend makes a hold's lease last at least ttl from now, by its name and [Lock.Token],
// from any process and in any mode. It never shortens a lease, and returns [ErrNotHeld]
// if that token does not hold the lock.
//
// The [Lock] that took it does not learn of this: its context ends when its own lease
// would have. To keep the lock after that, extend it while over 2.5 s are left. With
// less, a long-delayed message can make the Locker that took it release it.
func (l *Locker) Extend(ctx context.Context, name, token string, ttl time.Duration) error {
	if err := l.checkExtension(ttl); err != nil {
		return err
	}
	if err := l.admit(ctx, name); err != nil {
		return err
	}
	switch reply := l.store.Extend(l.store.Keys(name), token, ttl).Do(ctx); reply.Outcome {
	case store.Unanswered:
		return unavailable(ctx, reply.Err)
	case store.Refused:
		return ErrNotHeld
	}
	return nil
}

// listen starts the Locker's one subscription, which lasts from its first waiter
// until Close.
func (l *Locker) listen() {
	l.listening.Do(func() {
		go l.store.Listen(l.closed, store.Listener{Handed: l.handedOff, Subscribed: l.waiters.RecheckAll, Waiting: l.waiters.Waiting})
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
