package core_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/core/internal/keys"
	"github.com/redlatch/redlatch/internal/redistest"
)

var shared = core.WithShared()

func TestModesAndLimitsExcludeEachOther(t *testing.T) {
	everywhere(t, func(w *world) {
		l := w.locker()
		modes := []core.LockOption{core.WithOwner("exclusive"), shared, core.WithLimit(2), core.WithLimit(12)}
		for i, mode := range modes {
			k := w.take(l, "n", mode)
			for j, other := range modes {
				if i == j && i > 0 {
					w.ok(w.take(l, "n", other).Unlock(bg))
				} else {
					w.held(l, "n", other)
				}
			}
			w.ok(k.Unlock(bg))
			w.empty()
		}
	})
}

func TestWaitingWriterGoesBeforeLaterReaders(t *testing.T) {
	everywhere(t, func(w *world) {
		l := w.locker()
		reader := w.take(l, "n", shared)
		writer := w.queue(bg, l, "n")
		w.held(l, "n", shared)
		later := []<-chan outcome{w.queue(bg, l, "n", shared), w.queue(bg, l, "n", shared)}
		w.ok(reader.Unlock(bg))
		k := w.granted(writer)
		equal(w, must(l.Inspect(bg, "n"))(w).Waiters, 2)
		w.ok(k.Unlock(bg))
		a, b := w.granted(later[0]), w.granted(later[1])
		w.ok(errors.Join(a.Unlock(bg), b.Unlock(bg)))
		w.empty()
	})
}

func TestReadersEnterWhenTheWriterAheadGivesUp(t *testing.T) {
	everywhere(t, func(w *world) {
		l := w.locker()
		first := w.take(l, "n", shared)
		ctx, cancel := context.WithCancel(bg)
		writer := w.queue(ctx, l, "n")
		behind := w.queue(bg, l, "n", shared)
		cancel()
		w.is(redistest.Receive(w, writer).err, context.Canceled)
		w.ok(w.granted(behind).Unlock(bg))
		w.ok(first.Unlock(bg))
	})
}

func TestEachReaderHasItsOwnLease(t *testing.T) {
	everywhere(t, func(w *world) {
		l := w.locker()
		long := w.take(l, "n", shared, forAnHour)
		w.take(l, "n", shared, core.WithTTL(time.Minute))
		equal(w, w.pttl("n") > 58*time.Minute, true)
		w.ok(long.Unlock(bg))
		equal(w, len(w.keys()), 2)
		for _, key := range w.keys() {
			left := w.rdb.PTTL(bg, key).Val()
			equal(w, left > 0 && left < 2*time.Minute, true)
		}
	})
}

func TestLastReaderHearsBeforeItsKeysExpire(t *testing.T) {
	inFakeTime(t, func(w *world) {
		l := w.locker()
		long, short := w.take(l, "n", shared, forAnHour), w.take(l, "n", shared, core.WithTTL(lease), core.WithoutRenewal())
		w.ok(long.Unlock(bg))
		w.emptied()
		equal(w, heard(short.Context()), true)
	})
}

func TestLockAllCannotDeadlock(t *testing.T) {
	everywhere(t, func(w *world) {
		var all sync.WaitGroup
		var inside sync.Mutex
		alone := func(context.Context) error {
			if !inside.TryLock() {
				return errors.New("two holders")
			}
			defer inside.Unlock()
			return w.rdb.Get(bg, w.prefix+"b").Err()
		}
		opts := []core.LockOption{core.WithWait(redistest.Patience)}
		if w.dial == nil {
			opts = append(opts, confirmed, forAnHour)
		}
		for _, names := range [][]string{{"a", "b", "c"}, {"c", "b", "a", "b"}, {"b", "a"}} {
			l := w.locker()
			all.Go(func() {
				for range 10 {
					if err := l.DoAll(bg, names, alone, opts...); err != nil {
						w.Error(err)
					}
				}
			})
		}
		all.Wait()
		w.empty()
	})
}

func TestLockAllKeepsNothingIfItFails(t *testing.T) {
	everywhere(t, func(w *world) {
		l := w.locker()
		k := w.take(l, "c")
		for _, wait := range []time.Duration{0, 50 * time.Millisecond} {
			w.is(errOf(l.LockAll(bg, []string{"a", "b", "c", "d"}, core.WithWait(wait), core.WithMinHold(time.Hour))), core.ErrHeld)
			equal(w, len(w.keys()), 1)
		}
		w.ok(k.Unlock(bg))
		equal(w, l.Tracked(), 0)
	})
}

func TestLockAllKeepsEarlierNamesAliveWhileItWaits(t *testing.T) {
	inFakeTime(t, func(w *world) {
		l := w.locker()
		w.take(l, "b", core.WithTTL(2*lease), core.WithoutRenewal())
		k := must(l.LockAll(bg, []string{"a", "b"}, core.WithTTL(lease), core.WithoutRenewal()))(w)
		equal(w, w.rdb.Get(bg, w.prefix+"a").Val(), k.Token())
		w.lost(k) // and from then on the lease is fixed
	})
}

func TestLockAllLosesOneNameAndFreesTheOthers(t *testing.T) {
	everywhere(t, func(w *world) {
		l := w.locker()
		k := must(l.LockAll(bg, []string{"a", "b", "c"}, core.WithTTL(time.Hour)))(w)
		w.is(errOf(k.Fence(bg)), core.ErrInvalid)
		w.ok(l.ForceUnlock(bg, "b"))
		w.is(k.Extend(bg, time.Hour), core.ErrLost)
		w.lost(k)
		w.is(k.Unlock(bg), core.ErrLost)
		w.empty()
	})
}

func TestLockAllFailsAsSoonAsAnEarlierNameIsLost(t *testing.T) {
	inFakeTime(t, func(w *world) {
		l := w.locker()
		k := w.take(l, "b")
		ahead, failed := w.queue(bg, l, "b"), make(chan error)
		go func() { failed <- errOf(l.LockAll(bg, []string{"a", "b"}, core.WithTTL(lease))) }()
		w.waiters(l, "b", 2)
		w.ok(l.ForceUnlock(bg, "a"))
		w.is(redistest.Receive(w, failed), core.ErrUnavailable)
		w.ok(k.Unlock(bg))
		w.ok(w.granted(ahead).Unlock(bg))
	})
}

func TestLockAllMinHoldCountsFromTheLastName(t *testing.T) {
	inFakeTime(t, func(w *world) {
		l := w.locker()
		w.take(l, "b", core.WithTTL(2*lease), core.WithoutRenewal())
		w.ok(must(l.LockAll(bg, []string{"a", "b"}, core.WithMinHold(time.Hour)))(w).Unlock(bg))
		equal(w, w.pttl("b")-w.pttl("a") < lease, true)
	})
}

func TestLockAllStartsAFixedLeaseAnewWithTheLastName(t *testing.T) {
	everywhere(t, func(w *world) {
		l := w.locker()
		k, done := w.take(l, "b"), make(chan error, 1)
		go func() { done <- errOf(l.LockAll(bg, []string{"a", "b"}, forAnHour, core.WithoutRenewal())) }()
		w.waiters(l, "b", 1)
		w.ok(w.rdb.Expire(bg, w.prefix+"a", time.Minute).Err()) // as after a long wait
		w.ok(k.Unlock(bg))
		w.ok(redistest.Receive(w, done))
		equal(w, w.pttl("a").Round(time.Hour), time.Hour)
	})
}

func TestLockAllTakesAThousandNames(t *testing.T) {
	w := standalone(t)
	k := must(w.locker().LockAll(bg, numbered(1000)))(w)
	equal(w, len(w.keys()), 1000)
	w.ok(k.Unlock(bg))
	w.empty()
}

func TestMinHoldOutlastsUnlock(t *testing.T) {
	inFakeTime(t, func(w *world) {
		l := w.locker()
		for _, mode := range []core.LockOption{core.WithOwner("x"), core.WithLimit(1)} {
			start := time.Now()
			k := w.take(l, "n", mode, forAnHour, core.WithMinHold(lease))
			w.ok(k.Unlock(bg))
			w.is(l.Unlock(bg, "n", k.Token()), core.ErrNotHeld)
			w.ok(must(l.Lock(bg, "n", mode, core.WithWait(2*lease)))(w).Unlock(bg))
			equal(w, time.Since(start) >= lease, true)
		}
	})
}

func TestMinHoldPassesToAStandIn(t *testing.T) {
	everywhere(t, func(w *world) {
		l := w.locker()
		for _, mode := range []core.LockOption{core.WithOwner("x"), core.WithLimit(1)} {
			k := w.take(l, "n", mode, core.WithTTL(9*time.Hour), core.WithMinHold(time.Hour))
			w.ok(k.Unlock(bg))
			w.is(l.Unlock(bg, "n", k.Token()), core.ErrNotHeld)
			equal(w, w.pttl("n").Round(time.Hour), time.Hour)
			w.expire("n", k.Token()+"\x1freleased")

			// From elsewhere, after a hand-off, and with a shorter lease, as in a crash.
			first := w.take(l, "n", mode)
			waiter := w.queue(bg, l, "n", mode, core.WithMinHold(time.Hour))
			w.ok(first.Unlock(bg))
			k = w.granted(waiter)
			equal(w, w.pttl("n") > 58*time.Minute, true)
			w.ok(w.locker().Unlock(bg, "n", k.Token()))
			w.held(l, "n", mode)
			equal(w, must(l.Inspect(bg, "n"))(w).Holders[0].Released, true)
			w.ok(l.ForceUnlock(bg, "n"))
			w.empty()
		}
	})
}

func TestUnlockAfterTheMinHoldFreesAtOnce(t *testing.T) {
	everywhere(t, func(w *world) {
		k := w.take(w.locker(), "n", core.WithMinHold(time.Hour))
		twoHoursEarlier := float64(2 * time.Hour.Milliseconds()) // its score is minus its end
		w.ok(w.rdb.ZIncrBy(bg, keys.Of(w.prefix, "n").Holders, twoHoursEarlier, keys.Sep+k.Token()).Err())
		w.ok(k.Unlock(bg))
		w.empty()
	})
}

// fencedStore is the SQL "UPDATE ... WHERE fence <= $1" of docs/recipes.md.
type fencedStore struct {
	fence int64
	value string
}

func (s *fencedStore) write(fence int64, value string) bool {
	if fence < s.fence {
		return false
	}
	s.fence, s.value = fence, value
	return true
}

func TestFencesRiseAndAStaleHolderIsRefused(t *testing.T) {
	everywhere(t, func(w *world) {
		l := w.locker()
		var store fencedStore
		for range 20 {
			k := w.take(l, "n")
			fence := must(k.Fence(bg))(w)
			equal(w, must(k.Fence(bg))(w), fence)
			equal(w, fence > store.fence && store.write(fence, "early"), true)
			w.ok(k.Unlock(bg))
		}

		paused := w.take(l, "n", forAnHour)
		stale := must(paused.Fence(bg))(w)
		w.expire("n", paused.Token())
		next := must(l.Lock(bg, "n"))(w)
		equal(w, store.write(must(next.Fence(bg))(w), "new"), true)
		equal(w, store.write(stale, "stale"), false)
		w.ok(next.Unlock(bg))

		robbed := w.take(l, "n")
		w.ok(l.ForceUnlock(bg, "n"))
		w.is(errOf(robbed.Fence(bg)), core.ErrLost)

		robbed = w.take(l, "n")
		w.ok(l.ForceUnlock(bg, "n"))
		next = w.take(l, "n")
		w.is(errOf(robbed.Fence(bg)), core.ErrLost)
		w.ok(next.Unlock(bg))

		reader := w.take(l, "n", shared)
		w.is(errOf(reader.Fence(bg)), core.ErrInvalid)
		for _, key := range w.keys() {
			equal(w, w.rdb.PTTL(bg, key).Val() > 0, true)
		}
		w.ok(reader.Unlock(bg))
	})
}
