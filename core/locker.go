package core

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core/internal/batch"
	"github.com/redlatch/redlatch/core/internal/keys"
	"github.com/redlatch/redlatch/internal/bridge"
)

const maxNames = 1000

// A Locker grants locks from one Redis deployment. It is safe for concurrent
// use, and concurrent calls share round trips: make one for the process.
type Locker struct {
	config
	bridgeLink
	rdb       redis.UniversalClient
	batch     *batch.Batcher
	channel   string
	closed    chan struct{}
	closing   sync.Once
	acquiring atomic.Int64

	mu        sync.Mutex
	holds     map[holdID]*hold // from the first attempt until given up, released or lost
	lines     map[string]*line // by lock key, while it has waiters here
	listening bool
}

// bridgeLink is an alias so that the embedded field is not exported.
type bridgeLink = bridge.Link

// New returns a Locker on a standalone, Sentinel or Cluster client, whose
// default options will do. It does not contact Redis.
func New(rdb redis.UniversalClient, opts ...Option) (*Locker, error) {
	if err := checkClient(rdb); err != nil {
		return nil, err
	}
	l := &Locker{
		config: config{prefix: "lock:", timeout: 2 * time.Second},
		rdb:    rdb, closed: make(chan struct{}), holds: map[holdID]*hold{}, lines: map[string]*line{},
	}
	for _, opt := range opts {
		if opt == nil {
			return nil, because(ErrInvalid, "an option is nil")
		}
		opt(&l.config)
	}
	switch {
	case l.timeout < time.Millisecond:
		return nil, because(ErrInvalid, "WithTimeout is under 1 ms")
	case l.replicas < 0:
		return nil, because(ErrInvalid, "WithReplicas is negative")
	case hasControl(l.prefix) || !keys.ValidPrefix(l.prefix):
		return nil, because(ErrInvalid, `WithPrefix contains a control byte, or a "{" that opens no hash tag`)
	}
	l.bridgeLink = bridge.NewLink(l.log, l.observeFailedOpen)
	l.batch = batch.New(rdb, l.timeout, l.replicas)
	l.channel = keys.Channel(l.prefix, uuid.NewString())
	return l, nil
}

func checkClient(rdb redis.UniversalClient) error {
	switch rdb.(type) {
	case *redis.Ring:
		return because(ErrInvalid, "a Ring moves keys to another shard when one looks down, so two callers could hold one lock")
	case *redis.MultiDBClient:
		return because(ErrInvalid, "a MultiDBClient switches between independent databases, so two callers could hold one lock")
	}
	if rdb == nil || rdb == (*redis.Client)(nil) || rdb == (*redis.ClusterClient)(nil) {
		return because(ErrInvalid, "the Redis client is nil")
	}
	return nil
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
	k := &Lock{locker: l, parent: ctx}
	if err := configure(&k.settings, opts); err != nil {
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
	if err := k.acquire(ctx, names); err != nil {
		return nil, err
	}
	return k, nil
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
	reply := l.batch.Do(ctx, releaseOp(keys.Of(l.prefix, name), token))
	switch {
	case reply.Err != nil:
		return unavailable(reply.Err)
	case reply.N == 0 && !reply.Doubt:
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
	l.closing.Do(func() {
		close(l.closed)
		for end := time.Now().Add(min(l.timeout, time.Second)); time.Now().Before(end); time.Sleep(time.Millisecond) {
			if l.acquiring.Load() == 0 && l.batch.Quiet() {
				return
			}
		}
	})
	return nil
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
