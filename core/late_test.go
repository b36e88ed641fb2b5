package core_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/internal/redistest"
)

// straggler returns a Locker, and the means to hold up one of its requests. Once
// armed, the next request that carries op is kept back. land sends it on, even if
// the Locker has given up on it, and returns when the Locker has dealt with its reply.
func (w *world) straggler(op string) (l *core.Locker, arm, land func()) {
	var armed atomic.Bool
	kept, proceed, returned := make(chan struct{}), make(chan struct{}), make(chan struct{})
	l = w.hooked(func(cmds []redis.Cmder, send func([]redis.Cmder) error) error {
		if !carries(cmds, op) || !armed.CompareAndSwap(true, false) {
			return send(cmds)
		}
		defer close(returned)
		close(kept)
		select {
		case <-proceed:
		case <-w.Context().Done():
		}
		return w.rdb.Process(bg, cmds[0])
	}, core.WithTimeout(lease))
	arm = func() { armed.Store(true); redistest.Receive(w, kept) }
	land = func() {
		close(proceed)
		redistest.Receive(w, returned)
	}
	return l, arm, land
}

func TestLateCopyOfAnAcquireLeavesItsHolderAlone(t *testing.T) {
	w := standalone(t)
	l, arm, land := w.straggler("acquire")
	first := w.take(w.locker(), "n")
	waiter := w.queue(bg, l, "n")
	await(w, "the waiter has its ticket", func() bool { return l.Seated() == 1 })
	arm()
	w.ok(first.Unlock(bg))
	k := w.granted(waiter)
	land()
	w.staysHeld(k, lease)
	w.ok(k.Unlock(bg))
}

func TestLateCopyOfAnAcquireKeepsTheMinimumHoldOfWorkThatRan(t *testing.T) {
	w := standalone(t)
	l, arm, land := w.straggler("acquire")
	first := w.take(w.locker(), "n")
	waiter := w.queue(bg, l, "n", core.WithMinHold(time.Hour), core.WithMaxHold(time.Hour))
	await(w, "the waiter has its ticket", func() bool { return l.Seated() == 1 })
	arm()
	w.ok(first.Unlock(bg))
	k := w.granted(waiter)
	w.ok(l.ForceUnlock(bg, "n"))
	w.is(k.Unlock(bg), core.ErrLost)
	land() // which takes the free name again
	await(w, "the late grant is released, and not withdrawn", func() bool {
		holders := must(l.Inspect(bg, "n"))(w).Holders
		return len(holders) == 1 && holders[0].Released
	})
}

func TestLateGrantOfALaterNameIsGivenBack(t *testing.T) {
	w := standalone(t)
	l, arm, land := w.straggler("acquire")
	first, failed := w.take(w.locker(), "b"), make(chan error, 1)
	ctx, cancel := context.WithCancel(bg)
	defer cancel()
	go func() { failed <- errOf(l.LockAll(ctx, []string{"a", "b"}, core.WithTTL(time.Hour))) }()
	await(w, "the waiter has its ticket", func() bool { return l.Seated() == 1 })
	arm()
	cancel()
	w.is(redistest.Receive(w, failed), context.Canceled)
	w.waiters(w.locker(), "b", 0)
	w.ok(first.Unlock(bg))
	w.emptied()
	land() // which takes the free name
	w.emptied()
}

// Every attempt comes back in time, so none is late: only the call itself can undo it.
func TestClaimWhoseRepliesWereAllLostIsUndone(t *testing.T) {
	w := standalone(t)
	direct := w.locker()
	must(direct.Inspect(bg, "warm-up"))(w)
	var attempts atomic.Int64
	ctx, cancel := context.WithCancel(bg)
	l := w.hooked(func(cmds []redis.Cmder, send func([]redis.Cmder) error) error {
		switch {
		case !carries(cmds, "claim"):
			return send(cmds)
		case attempts.Add(1) == 1:
			_ = send(cmds)
			blank(cmds)
			return nil
		}
		cancel()
		cmds[0].SetErr(redis.ErrPoolTimeout) // which says that nothing was sent
		return redis.ErrPoolTimeout
	}, core.WithTimeout(time.Minute))
	w.is(onceErr(l.Once(ctx, "k", nil, func(context.Context) ([]byte, error) { return nil, nil }, core.WithTTL(time.Hour))), context.Canceled)
	w.emptied()
	equal(w, once(w, direct, "k", "paid"), "paid")
}

func TestNothingIsGrantedOrStoredWithoutItsReplicas(t *testing.T) {
	w := standalone(t)
	l := w.locker(core.WithReplicas(1), core.WithTimeout(lease))
	w.is(errOf(l.TryLock(bg, "plain")), core.ErrUnavailable)
	w.is(errOf(l.TryLock(bg, "shared", shared)), core.ErrUnavailable)
	w.is(refused(w, l, "k", ""), core.ErrUnavailable)
}
