package core_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core"
)

// These tests are about margins of milliseconds, so they run in fake time.

// hearsFirst waits for k to be lost, and checks that Redis still has it then.
func (w *world) hearsFirst(k *core.Lock, name string) {
	w.Helper()
	w.lost(k)
	equal(w, w.rdb.Get(bg, w.prefix+name).Val(), k.Token())
}

func TestTimerTellsTheHolderWhileRedisStillHasTheName(t *testing.T) {
	hookedInFakeTime(t, func(cmds []redis.Cmder, send func([]redis.Cmder) error) error {
		if carries(cmds, "renew") {
			<-time.After(time.Minute)
		}
		return send(cmds)
	}, func(w *world, l *core.Locker) {
		w.hearsFirst(w.take(l, "fixed", core.WithTTL(lease), core.WithoutRenewal()), "fixed")
		w.hearsFirst(w.take(l, "limited", core.WithTTL(time.Hour), core.WithMaxHold(lease)), "limited")
		w.hearsFirst(w.take(l, "cut off", core.WithTTL(lease)), "cut off")
	})
}

func TestTimerRenewsEveryNameOfALargeLock(t *testing.T) {
	inFakeTime(t, func(w *world) {
		l := w.locker()
		names := numbered(200)
		k := must(l.LockAll(bg, names, core.WithTTL(lease)))(w)
		time.Sleep(2 * lease)
		for _, name := range names {
			equal(w, w.rdb.Get(bg, w.prefix+name).Val(), k.Token())
		}
		w.ok(k.Unlock(bg))
	})
}

func TestRenewalIsCountedFromBeforeItsRequest(t *testing.T) {
	var renewals atomic.Int64
	hookedInFakeTime(t, func(cmds []redis.Cmder, send func([]redis.Cmder) error) error {
		if !carries(cmds, "renew") {
			return send(cmds)
		}
		if renewals.Add(1) > 1 {
			return errOpen
		}
		defer time.Sleep(time.Second)
		return send(cmds)
	}, func(w *world, l *core.Locker) {
		must(l.Inspect(bg, "warm-up"))(w)
		began := time.Now()
		w.hearsFirst(w.take(l, "n", core.WithTTL(9*time.Second)), "n")
		equal(w, time.Since(began), 3*time.Second+9*time.Second-190*time.Millisecond)
	})
}

// The hand-off comes at once, but the waiter learns of it only when the reply that
// says "queued" is back, and that takes longer than the lease's margin.
func TestHandOffIsCountedFromBeforeTheWait(t *testing.T) {
	var handOff atomic.Pointer[func()]
	var asked atomic.Int64
	hookedInFakeTime(t, func(cmds []redis.Cmder, send func([]redis.Cmder) error) error {
		if carries(cmds, "renew") {
			return errOpen
		}
		err := send(cmds)
		if release := handOff.Load(); release != nil && carries(cmds, "acquire") && asked.Add(1) == 1 {
			(*release)()
			time.Sleep(95 * time.Millisecond)
		}
		return err
	}, func(w *world, l *core.Locker) {
		holder := w.take(w.locker(), "n")
		w.is(errOf(l.Lock(bg, "n", core.WithWait(900*time.Millisecond))), core.ErrHeld) // so that it listens; no re-check is due at its end
		release := func() { _ = holder.Unlock(bg) }
		handOff.Store(&release)
		k := must(l.Lock(bg, "n", core.WithTTL(800*time.Millisecond)))(w)
		equal(w, asked.Load(), 1)
		w.hearsFirst(k, "n")
	})
}

// A hand-off is leased for far less than this TTL, so it needs renewing long before
// the first name does.
func TestLockAllKeepsAHandedNameAliveWhileItWaits(t *testing.T) {
	inFakeTime(t, func(w *world) {
		l := w.locker()
		other := w.locker()
		b, c := w.take(other, "b"), w.take(other, "c")
		done := make(chan outcome, 1)
		go func() {
			k, err := l.LockAll(bg, []string{"a", "b", "c"}, core.WithTTL(time.Hour))
			done <- outcome{k, err}
		}()
		synctest.Wait()
		w.ok(b.Unlock(bg))
		synctest.Wait()
		equal(w, must(other.Inspect(bg, "c"))(w).Waiters, 1)
		equal(w, w.pttl("b") < 5*time.Second, true) // it was taken on the message's word

		time.Sleep(5 * time.Second)
		w.ok(c.Unlock(bg))
		w.ok(w.granted(done).Unlock(bg))
	})
}

func TestFailedReleaseIsRetriedForAsLongAsTheLeaseWasExtended(t *testing.T) {
	var down atomic.Bool
	hookedInFakeTime(t, func(cmds []redis.Cmder, send func([]redis.Cmder) error) error {
		if down.Load() {
			return errOpen
		}
		return send(cmds)
	}, func(w *world, l *core.Locker) {
		k := w.take(l, "n", core.WithTTL(time.Second))
		w.ok(k.Extend(bg, time.Hour))
		down.Store(true)
		w.is(k.Unlock(bg), core.ErrUnavailable)
		time.Sleep(time.Minute)
		equal(w, w.rdb.Get(bg, w.prefix+"n").Val(), k.Token())
		down.Store(false)
		w.emptied()
	})
}

func TestCallThatEndsInErrHeldHasLeftTheQueue(t *testing.T) {
	hookedInFakeTime(t, func(cmds []redis.Cmder, send func([]redis.Cmder) error) error {
		if carries(cmds, "leave") {
			time.Sleep(100 * time.Millisecond)
		}
		return send(cmds)
	}, func(w *world, l *core.Locker) {
		other := w.locker()
		k, began := w.take(other, "n"), time.Now()
		w.is(errOf(l.Lock(bg, "n", core.WithWait(600*time.Millisecond))), core.ErrHeld)
		equal(w, time.Since(began), 700*time.Millisecond)
		equal(w, must(other.Inspect(bg, "n"))(w).Waiters, 0)
		w.ok(k.Unlock(bg))
	})
}

// lateClaim is a hook that keeps a waiter's first re-check back until land is closed.
// Then Redis runs it, long after the Locker has given it up.
type lateClaim struct {
	claims atomic.Int64
	land   chan struct{}
	direct redis.UniversalClient
}

func (c *lateClaim) pass(cmds []redis.Cmder, send func([]redis.Cmder) error) error {
	if !carries(cmds, "claim") || c.claims.Add(1) != 2 {
		return send(cmds)
	}
	<-c.land
	return c.direct.Process(bg, cmds[0])
}

// runFirst has another Locker run the key for a second, and then fail with err.
func (c *lateClaim) runFirst(w *world, err error) {
	c.land, c.direct = make(chan struct{}), w.rdb
	first := w.locker()
	go func() {
		_, _, _ = first.Once(bg, "k", nil, func(ctx context.Context) ([]byte, error) {
			time.Sleep(time.Second)
			core.NothingDone(ctx)
			return nil, err
		})
	}()
	synctest.Wait()
}

func TestLateClaimDoesNotFreeAClaimWhoseResultIsOnItsWay(t *testing.T) {
	var late lateClaim
	hookedInFakeTime(t, func(cmds []redis.Cmder, send func([]redis.Cmder) error) error {
		if carries(cmds, "renew") {
			return errOpen
		}
		return late.pass(cmds, send)
	}, func(w *world, l *core.Locker) {
		late.runFirst(w, errOpen)
		w.ok(onceErr(l.Once(bg, "k", nil, func(ctx context.Context) ([]byte, error) {
			<-ctx.Done() // it has lost the claim, which Redis keeps for a moment more
			close(late.land)
			synctest.Wait()
			w.is(refused(w, w.locker(), "k", "", core.WithWait(0)), core.ErrHeld)
			return nil, nil
		})))
	})
}

func TestLateClaimAfterAnUnknownOutcomeIsGivenBackAndKeepsTheMark(t *testing.T) {
	var late lateClaim
	hookedInFakeTime(t, late.pass, func(w *world, l *core.Locker) {
		late.runFirst(w, errOpen)
		w.is(onceErr(l.Once(bg, "k", nil, func(context.Context) ([]byte, error) { return nil, core.ErrOutcomeUnknown })), core.ErrOutcomeUnknown)
		close(late.land)
		synctest.Wait()
		w.is(refused(w, w.locker(), "k", "", core.WithWait(0)), core.ErrOutcomeUnknown)
	})
}

func TestWaiterThatGetsARecordWithdrawsItsUnansweredClaim(t *testing.T) {
	var late lateClaim
	var withdrawn atomic.Bool
	hookedInFakeTime(t, func(cmds []redis.Cmder, send func([]redis.Cmder) error) error {
		withdrawn.CompareAndSwap(false, carries(cmds, "unclaim"))
		return late.pass(cmds, send)
	}, func(w *world, l *core.Locker) {
		late.runFirst(w, core.ErrOutcomeUnknown)
		defer close(late.land)
		w.is(refused(w, l, "k", ""), core.ErrOutcomeUnknown)
		synctest.Wait()
		equal(w, withdrawn.Load(), true)
	})
}

func TestConcurrentUnlocksAndClosesWaitForEachOther(t *testing.T) {
	hookedInFakeTime(t, func(cmds []redis.Cmder, send func([]redis.Cmder) error) error {
		time.Sleep(100 * time.Millisecond)
		return send(cmds)
	}, func(w *world, l *core.Locker) {
		k := w.take(l, "n")
		var released, notHeld atomic.Int64
		atOnce(8, func(i int) {
			if i%2 == 0 {
				_ = l.Close()
			} else if err := k.Unlock(bg); err == nil {
				released.Add(1)
			} else if errors.Is(err, core.ErrNotHeld) {
				notHeld.Add(1)
			}
		})
		equal(w, [2]int64{released.Load(), notHeld.Load()}, [2]int64{1, 3})
	})
}

// A timer that is due at this very instant may not have run yet, as after a pause.
func TestErrReadsTheClockOfEveryEnclosingLock(t *testing.T) {
	inFakeTime(t, func(w *world) {
		l := w.locker()
		for range 50 { // the order of two timers is random
			w.is(l.Do(bg, "outer", func(ctx context.Context) error {
				return l.Do(ctx, "inner", func(ctx context.Context) error {
					time.Sleep(time.Second)
					equal(w, ctx.Err() != nil, true)
					return nil
				})
			}, core.WithMaxHold(time.Second)), core.ErrLost)
		}
	})
}

// midway is a context whose end has not yet reached its children.
type midway struct{ context.Context }

func (midway) Done() <-chan struct{} { return nil }

func TestErrReportsAnEnclosingLossThatIsStillSpreading(t *testing.T) {
	w := standalone(t)
	l := w.locker()
	outer := w.take(l, "outer")
	w.ok(l.Do(midway{outer.Context()}, "inner", func(inner context.Context) error {
		w.ok(l.ForceUnlock(bg, "outer"))
		w.is(outer.Extend(bg, time.Hour), core.ErrLost)
		w.is(inner.Err(), context.Canceled)
		w.is(context.Cause(inner), core.ErrLost)
		return nil
	}))
}
