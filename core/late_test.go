package core_test

import (
	"context"
	"io"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/core/internal/keys"
	"github.com/redlatch/redlatch/internal/bridge"
	"github.com/redlatch/redlatch/internal/redistest"
	"github.com/redlatch/redlatch/internal/retry"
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
	inFakeTime(t, func(w *world) {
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
	})
}

func TestLateCopyOfAnAcquireKeepsTheMinimumHoldOfWorkThatRan(t *testing.T) {
	inFakeTime(t, func(w *world) {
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
	})
}

func TestLateGrantOfALaterNameIsGivenBack(t *testing.T) {
	inFakeTime(t, func(w *world) {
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
	})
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
	})
	w.is(onceErr(l.Once(ctx, "k", nil, func(context.Context) ([]byte, error) { return nil, nil }, core.WithTTL(time.Hour))), context.Canceled)
	w.emptied()
	equal(w, once(w, direct, "k", "paid"), "paid")
}

func TestNothingIsGrantedOrStoredWithoutItsReplicas(t *testing.T) {
	onFakeClock(t, func(w *world) {
		l := w.lackingAReplica()
		w.is(errOf(l.TryLock(bg, "plain")), core.ErrUnavailable)
		w.is(errOf(l.TryLock(bg, "shared", shared)), core.ErrUnavailable)
		w.is(refused(w, l, "k", ""), core.ErrUnavailable)
	})
}

// lateCopy returns a Locker whose first request with op is overtaken by a second copy,
// and arrives only when land is called.
func (w *world) lateCopy(op string, opts ...core.Option) (l *core.Locker, land func()) {
	var first atomic.Bool
	proceed, landed := make(chan struct{}), make(chan struct{})
	l = w.hooked(func(cmds []redis.Cmder, send func([]redis.Cmder) error) error {
		if !carries(cmds, op) || first.Swap(true) {
			return send(cmds)
		}
		defer close(landed)
		<-proceed
		return w.rdb.Process(bg, cmds[0])
	}, opts...)
	return l, func() { close(proceed); redistest.Receive(w, landed) }
}

// afterExpiry runs cmd just as name expires, before any waiter can notice.
func (w *world) afterExpiry(name string, cmd redis.Cmder) error {
	return errOf(w.rdb.TxPipelined(bg, func(tx redis.Pipeliner) error {
		tx.Del(bg, keys.Of(w.prefix, name).Lock)
		return tx.Process(bg, cmd)
	}))
}

// A SET publishes nothing, and of a Locker's waiters only the first asks again as a rule.
func TestWaiterNoticesWhatItsLateSetHasTaken(t *testing.T) {
	w := standalone(t)
	var first atomic.Bool
	kept, reset := make(chan redis.Cmder, 1), make(chan struct{})
	direct, l := w.locker(), w.hooked(func(cmds []redis.Cmder, send func([]redis.Cmder) error) error {
		if !carries(cmds, "set") || first.Swap(true) {
			return send(cmds)
		}
		kept <- redis.NewCmd(bg, cmds[0].Args()...)
		<-reset
		return io.EOF
	}, core.WithTimeout(time.Hour))
	w.take(direct, "n", core.WithTTL(time.Hour))
	late := make(chan outcome, 1)
	go func() {
		k, err := l.Lock(bg, "n", core.WithTTL(time.Hour))
		late <- outcome{k, err}
	}()
	set := redistest.Receive(w, kept)
	ahead := w.queue(bg, l, "n", core.WithTTL(time.Hour))
	close(reset)
	await(w, "both have their tickets", func() bool { return l.Seated() == 2 })

	w.ok(w.afterExpiry("n", set))
	k := w.granted(late)
	equal(w, must(direct.Inspect(bg, "n"))(w).Waiters, 1)
	w.ok(k.Unlock(bg))
	w.ok(w.granted(ahead).Unlock(bg))
}

// The SET's reply ends the wait, so the release hands the lock to its own token.
func TestLateSetLeavesNoPlaceInTheQueue(t *testing.T) {
	inFakeTime(t, func(w *world) {
		var firstSet, firstScript atomic.Bool
		queued, left := make(chan struct{}), make(chan struct{}, 1)
		direct, l := w.locker(), w.hooked(func(cmds []redis.Cmder, send func([]redis.Cmder) error) error {
			if carries(cmds, "set") && !firstSet.Swap(true) {
				<-queued
				return w.afterExpiry("n", cmds[0])
			}
			err := send(cmds)
			if err == nil && carries(cmds, "acquire") && !firstScript.Swap(true) {
				close(queued)
				<-w.Context().Done()
			} else if err == nil && carries(cmds, "leave") {
				left <- struct{}{}
			}
			return err
		})
		w.take(direct, "n", core.WithTTL(time.Hour))
		w.ok(must(l.Lock(bg, "n", core.WithTTL(time.Hour)))(w).Unlock(bg))
		redistest.Receive(w, left)
		w.take(direct, "n")
	})
}

func TestUnlockOfALostLockUndoesItsLateCopy(t *testing.T) {
	inFakeTime(t, func(w *world) {
		l, land := w.lateCopy("acquire")
		direct, k := w.locker(), must(l.Lock(bg, "n", shared, core.WithTTL(time.Hour)))(w)
		w.ok(direct.ForceUnlock(bg, "n"))
		w.is(k.Extend(bg, time.Second), core.ErrLost)
		w.take(direct, "n", core.WithTTL(time.Hour))
		land() // which joins the queue
		w.shutsDown(l)
		equal(w, must(direct.Inspect(bg, "n"))(w).Waiters, 1)
		w.is(k.Unlock(bg), core.ErrLost)
		w.shutsDown(l)
		equal(w, must(direct.Inspect(bg, "n"))(w).Waiters, 0)
	})
}

func TestLateGrantIsGivenBackAfterTheObserverPanicked(t *testing.T) {
	onFakeClock(t, func(w *world) {
		l, land := w.lateCopy("set", core.WithObserver(func(_ context.Context, e core.Event) {
			if e.Kind == core.EventGranted {
				panic("observer")
			}
		}))
		func() {
			defer func() { equal(w, recover(), any("observer")) }()
			w.take(l, "n", core.WithTTL(time.Hour))
		}()
		w.emptied()
		land()
		w.emptied()
	})
}

func TestLateStoreDoesNotUndoForget(t *testing.T) {
	onFakeClock(t, func(w *world) {
		l, land := w.lateCopy("store")
		equal(w, once(w, l, "k", "first"), "first")
		w.ok(l.Forget(bg, "k"))
		land()
		await(w, "only the tombstone is left", func() bool { return slices.Equal(w.keys(), []string{w.tombstoneKey("k")}) })
	})
}

func TestLateClaimLeavesTheMarkOfWorkThatRan(t *testing.T) {
	onFakeClock(t, func(w *world) {
		l, land := w.lateCopy("claim")
		var mark string
		w.ok(onceErr(l.Once(bg, "k", nil, func(context.Context) ([]byte, error) {
			mark = w.rdb.Get(bg, w.recordKey("k")).Val()
			return []byte("paid"), nil
		}, core.WithTTL(time.Hour))))
		w.ok(w.rdb.Set(bg, w.recordKey("k"), mark, time.Hour).Err()) // as on a replica that took over without the result
		land()
		await(w, "the late claim is given back", func() bool { return w.state(l, "k") != "running 1" })
		equal(w, w.state(l, "k"), "unknown 1")
	})
}

func TestLateClaimOfWorkThatNeverBeganLeavesNoMark(t *testing.T) {
	onFakeClock(t, func(w *world) {
		l, land := w.lateCopy("claim")
		w.is(onceErr(l.Once(bg, "k", nil, func(ctx context.Context) ([]byte, error) {
			bridge.AttemptOf(ctx).Verdict = retry.NotBegun
			return nil, errOpen
		}, core.WithTTL(time.Hour))), errOpen)
		land()
		w.shutsDown(l)
		equal(w, w.state(w.locker(), "k"), "failed 0")
	})
}

func TestRefusalsAreNoErrorsInTheServersStatistics(t *testing.T) {
	w, server := private(t)
	l := w.locker()
	w.take(l, "n", core.WithTTL(time.Hour))
	w.held(l, "n")
	equal(w, server.Admin.InfoMap(bg, "errorstats").Val()["Errorstats"]["errorstat_WRONGTYPE"], "")
}
