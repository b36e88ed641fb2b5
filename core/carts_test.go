package core_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/core/internal/script"
	"github.com/redlatch/redlatch/internal/bridge"
	"github.com/redlatch/redlatch/internal/redistest"
)

// These tests are about the ways in which LockAll takes several names with one round trip.

func TestOfTwoCartsThatMayNotWaitOneAlwaysWins(t *testing.T) {
	everywhere(t, func(w *world) {
		lockers := []*core.Locker{w.locker(), w.locker()}
		for round := range 60 {
			common := []string{fmt.Sprint("c", round), fmt.Sprint("d", round), fmt.Sprint("e", round), fmt.Sprint("f", round)}
			var wins atomic.Int64
			atOnce(2, func(i int) {
				own := fmt.Sprint("a", round, "-", i*(round%2)) // in every other round the carts are equal
				_, err := lockers[i].LockAll(bg, append([]string{own}, common...), core.WithWait(0), forAnHour, core.WithoutRenewal())
				if err == nil {
					wins.Add(1)
				} else if !errors.Is(err, core.ErrHeld) {
					w.Error(err)
				}
			})
			equal(w, wins.Load(), 1)
		}
	})
}

// sharded is a hook by which a Locker never gets its proof that all keys are in one place.
func sharded(next hook) hook {
	return func(cmds []redis.Cmder, send func([]redis.Cmder) error) error {
		if carries(cmds, script.Keyless) {
			cmds[0].SetErr(proxyError("wrong number of arguments for 'eval' command"))
			return cmds[0].Err()
		}
		return next(cmds, send)
	}
}

// keptBack is a hook that holds up the first request with op, of which a copy gets through
// later. land sends it on, and returns when the Locker has dealt with its reply.
func (w *world) keptBack(op string) (h hook, land func()) {
	var kept atomic.Bool
	proceed := make(chan struct{})
	return func(cmds []redis.Cmder, send func([]redis.Cmder) error) error {
			if !carries(cmds, op) || kept.Swap(true) {
				return send(cmds)
			}
			select {
			case <-proceed:
			case <-w.Context().Done():
			}
			for _, cmd := range cmds {
				_ = w.rdb.Process(bg, cmd)
			}
			return nil
		}, func() {
			equal(w, kept.Load(), true)
			close(proceed)
			pass(100 * time.Millisecond)
		}
}

func lockAllLater(ctx context.Context, l *core.Locker, names ...string) <-chan outcome {
	done := make(chan outcome, 1)
	go func() {
		k, err := l.LockAll(ctx, names)
		done <- outcome{k, err}
	}()
	return done
}

func TestARushThatMeetsABusyNameWaitsWithoutTheLaterOnes(t *testing.T) {
	inFakeTime(t, func(w *world) {
		other, l := w.locker(), w.hooked(sharded(func(cmds []redis.Cmder, send func([]redis.Cmder) error) error { return send(cmds) }))
		b := w.take(other, "b")
		cart := lockAllLater(bg, l, "a", "b", "c")
		w.waiters(other, "b", 1)
		w.held(other, "a")
		w.ok(w.take(other, "c").Unlock(bg))
		w.ok(b.Unlock(bg))
		w.ok(w.granted(cart).Unlock(bg))
		w.empty()
	})
}

func TestLateWithdrawalOfARushFreesNothingThatItsCallHolds(t *testing.T) {
	inFakeTime(t, func(w *world) {
		h, land := w.keptBack("leave")
		other, l := w.locker(), w.hooked(sharded(h))
		a := w.take(other, "a")
		cart := lockAllLater(bg, l, "a", "b")
		pass(time.Second)
		w.ok(a.Unlock(bg))
		k := w.granted(cart)
		land()
		w.held(other, "b")
		w.ok(k.Unlock(bg))
	})
}

func TestLateCopyOfACartIsGivenBack(t *testing.T) {
	for op, wrap := range map[string]func(hook) hook{"acquireRun": func(h hook) hook { return h }, "set": sharded} {
		t.Run(op, func(t *testing.T) {
			inFakeTime(t, func(w *world) {
				h, land := w.keptBack(op)
				l := w.hooked(wrap(h))
				must(w.locker().Inspect(bg, "warm-up"))(w)
				l.SharesCalls()
				pass(time.Second)
				w.ok(w.granted(lockAllLater(bg, l, "a", "b", "c")).Unlock(bg))
				land()
				w.empty()
			})
		})
	}
}

func TestCartWhoseRepliesAreLostLeavesNothing(t *testing.T) {
	inFakeTime(t, func(w *world) {
		l := w.hooked(func(cmds []redis.Cmder, send func([]redis.Cmder) error) error {
			if err := send(cmds); !carries(cmds, "acquireRun") {
				return err
			}
			cmds[0].SetErr(proxyError("ERR Connection timed out"))
			return cmds[0].Err()
		})
		must(l.Inspect(bg, "warm-up"))(w)
		await(w, "calls are shared", l.SharesCalls)
		cart := lockAllLater(bg, l, "a", "b", "c")
		pass(time.Second)
		equal(w, len(w.keys()), 3)
		w.is(redistest.Receive(w, cart).err, core.ErrUnavailable)
		pass(time.Second)
		w.empty()
	})
}

// A hosted service can be resharded behind its address.
func TestCartIsTakenNameByNameOnceRedisRefusesItsSlots(t *testing.T) {
	w := standalone(t)
	var refusals atomic.Int64
	l := w.hooked(func(cmds []redis.Cmder, send func([]redis.Cmder) error) error {
		if !carries(cmds, "acquireRun") {
			return send(cmds)
		}
		refusals.Add(1)
		cmds[0].SetErr(proxyError("CROSSSLOT Keys in request don't hash to the same slot"))
		return cmds[0].Err()
	})
	await(w, "calls are shared", l.SharesCalls)
	k := must(l.LockAll(bg, []string{"a", "b", "c"}, core.WithWait(0), forAnHour))(w)
	equal(w, slices.Equal(w.keys(), []string{w.prefix + "a", w.prefix + "b", w.prefix + "c"}), true)
	equal(w, refusals.Load(), 1)
	w.ok(k.Unlock(bg))
}

func TestCartRoutedByNameMeetsAHolderOnEitherServer(t *testing.T) {
	w := standalone(t)
	rdb, keyless := w.routedByName(w.prefix + "b")
	l := w.lockerOn(rdb)
	await(w, "a probe has been made", func() bool { return l.SharesCalls() || keyless.Load() > 0 })
	b := w.take(l, "b", forAnHour)
	w.is(errOf(l.LockAll(bg, []string{"a", "b"}, core.WithWait(0))), core.ErrHeld)
	cart := lockAllLater(bg, l, "a", "b")
	w.waiters(l, "b", 1)
	w.ok(b.Unlock(bg))
	_ = w.granted(cart).Unlock(bg) // a stall may have ended the hand-off
}

// hanging is a hook behind which the shard of one name answers nothing, once it is set. As on
// twemproxy, the other commands of its pipeline run, and their replies are lost with it.
func (w *world) hanging(name string, hung *atomic.Bool) hook {
	return sharded(func(cmds []redis.Cmder, send func([]redis.Cmder) error) error {
		onIt := func(cmd redis.Cmder) bool { return carries([]redis.Cmder{cmd}, w.prefix+name) }
		if !hung.Load() || !slices.ContainsFunc(cmds, onIt) {
			return send(cmds)
		}
		if others := slices.DeleteFunc(slices.Clone(cmds), onIt); len(others) > 0 {
			_ = send(others)
		}
		time.Sleep(5 * time.Second)
		for _, cmd := range cmds {
			cmd.SetErr(proxyError("ERR Connection timed out"))
		}
		return cmds[0].Err()
	})
}

func TestCartWhoseFirstNameIsHeldIsRefusedInTimeThoughALaterShardHangs(t *testing.T) {
	inFakeTime(t, func(w *world) {
		var hung atomic.Bool
		hung.Store(true)
		w.take(w.locker(), "a")
		start := time.Now()
		w.is(errOf(w.hooked(w.hanging("b", &hung)).LockAll(bg, []string{"a", "b"}, core.WithWait(time.Second))), core.ErrHeld)
		equal(w, time.Since(start), time.Second)
	})
}

func TestCartThatHasSeenANameHeldDoesNotFailOpen(t *testing.T) {
	inFakeTime(t, func(w *world) {
		w.take(w.locker(), "b")
		l := w.hooked(sharded(func(cmds []redis.Cmder, send func([]redis.Cmder) error) error {
			for _, cmd := range cmds {
				if carries([]redis.Cmder{cmd}, w.prefix+"a") {
					cmd.SetErr(proxyError("ERR Connection refused"))
				} else {
					_ = send([]redis.Cmder{cmd})
				}
			}
			return nil
		}))
		_, err := l.LockAll(bg, []string{"a", "b"})
		w.is(err, core.ErrUnavailable)
		equal(w, errors.As(err, new(bridge.AnsweredError)), true)
	})
}

func TestFenceOfDoesNotWaitForAnotherNamesShard(t *testing.T) {
	inFakeTime(t, func(w *world) {
		var hung atomic.Bool
		k := must(w.hooked(w.hanging("b", &hung)).LockAll(bg, []string{"a", "b"}))(w)
		hung.Store(true)
		start := time.Now()
		equal(w, must(k.FenceOf(bg, "a"))(w) > 0 && time.Since(start) < time.Second/2, true)
	})
}

// asked returns a Locker on shards, and how many operations op it has sent.
func (w *world) asked(op string) (_ *core.Locker, total *atomic.Int64) {
	total = new(atomic.Int64)
	return w.hooked(sharded(func(cmds []redis.Cmder, send func([]redis.Cmder) error) error {
		for _, cmd := range cmds {
			total.Add(int64(carried(cmd, op)))
		}
		return send(cmds)
	})), total
}

func TestFencesThatAreDrawnSideBySideAreNotEachDrawnByAll(t *testing.T) {
	onFakeClock(t, func(w *world) {
		names := numbered(100)
		l, drawn := w.asked("fence")
		must(l.Inspect(bg, "warm-up"))(w)
		k := must(l.LockAll(bg, names, forAnHour))(w)
		atOnce(len(names), func(i int) {
			if fence, err := k.FenceOf(bg, names[i]); fence == 0 {
				w.Error(err)
			}
		})
		if drawn.Load() > 200 {
			w.Errorf("%d fences were drawn", drawn.Load())
		}
	})
}

func TestABurstOfLargeCartsLeavesRoomInTheBacklog(t *testing.T) {
	inFakeTime(t, func(w *world) {
		l := w.hooked(sharded(func([]redis.Cmder, func([]redis.Cmder) error) error {
			time.Sleep(time.Second)
			return errOpen
		}), core.WithoutLossGuard())
		ctx, cancel := context.WithCancel(bg)
		defer cancel()
		for range 40 {
			lockAllLater(ctx, l, numbered(1000)...)
		}
		pass(time.Millisecond)
		lone := lockAllLater(ctx, l, "another")
		pass(time.Millisecond)
		equal(w, len(lone), 0) // it is not refused
	})
}

func TestFixedLeaseOfARushCountsFromItsLastGrant(t *testing.T) {
	inFakeTime(t, func(w *world) {
		var late atomic.Bool
		l := w.hooked(sharded(func(cmds []redis.Cmder, send func([]redis.Cmder) error) error {
			defer func() {
				if carries(cmds, w.prefix+"b") && !late.Swap(true) {
					time.Sleep(200 * time.Millisecond)
				}
			}()
			return send(cmds)
		}))
		w.staysHeld(must(l.LockAll(bg, []string{"a", "b"}, core.WithoutRenewal(), core.WithTTL(time.Second)))(w), 850*time.Millisecond)
	})
}
