package core_test

import (
	"context"
	"errors"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/internal/redistest"
)

func TestLockExcludesUntilUnlock(t *testing.T) {
	everywhere(t, func(w *world) {
		l := w.locker()
		for _, name := range []string{"a", "{", "}", "{}", "}{x}", "a{b}c{d}", "{}{x}", "é *?[\\' \"", strings.Repeat("n", 1024)} {
			k := w.take(l, name, core.WithOwner("worker 7"))
			equal(w, w.rdb.Get(bg, w.prefix+name).Val(), k.Token())
			equal(w, uuid.MustParse(k.Token()[:36]).Version(), 7)
			equal(w, k.Token()[36:], " worker 7")
			w.held(l, name)
			w.ok(k.Unlock(bg))
			w.is(context.Cause(k.Context()), context.Canceled)
			w.is(k.Unlock(bg), core.ErrNotHeld)
			w.is(k.Extend(bg, time.Second), core.ErrNotHeld)
		}
		w.empty()
		equal(w, l.Tracked(), 0)
	})
}

func TestPlainRecipeExcludesAndIsExcluded(t *testing.T) {
	everywhere(t, func(w *world) {
		l := w.locker()
		setNX := func() bool { return must(w.rdb.SetNX(bg, w.prefix+"n", "theirs", time.Minute).Result())(w) }
		for _, mode := range []core.LockOption{core.WithTTL(time.Minute), core.WithShared(), core.WithLimit(2)} {
			k := w.take(l, "n", mode)
			equal(w, setNX(), false)
			w.ok(k.Unlock(bg))

			equal(w, setNX(), true)
			w.held(l, "n", mode)
			waiter := w.queue(bg, l, "n", mode)
			w.ok(w.rdb.Del(bg, w.prefix+"n").Err())
			w.ok(w.granted(waiter).Unlock(bg))
		}
		w.empty()
	})
}

func TestUnlockByToken(t *testing.T) {
	everywhere(t, func(w *world) {
		l, elsewhere := w.locker(), w.locker()
		ended, cancel := context.WithCancel(bg)
		cancel()
		for _, mode := range []core.LockOption{core.WithTTL(time.Minute), core.WithShared()} {
			k := w.take(l, "n", mode)
			w.is(elsewhere.Unlock(bg, "n", "wrong"), core.ErrNotHeld)
			w.is(elsewhere.Unlock(bg, "n", "redlatch:shared"), core.ErrNotHeld)
			w.held(l, "n")
			w.ok(elsewhere.Unlock(ended, "n", k.Token()))

			next := w.take(l, "n")
			w.is(k.Unlock(bg), core.ErrLost)
			w.held(l, "n")
			w.ok(next.Unlock(ended))
		}
		w.empty()
	})
}

func TestLeaseIsRenewedAndOutlivesItsAcquiringContext(t *testing.T) {
	type key struct{}
	inFakeTime(t, func(w *world) {
		l := w.locker()
		ctx, cancel := context.WithCancel(context.WithValue(bg, key{}, "value"))
		k, reader := must(l.Lock(ctx, "n", core.WithTTL(lease)))(w), w.take(l, "r", core.WithShared(), core.WithTTL(lease))
		cancel()
		w.staysHeld(k, 2*lease)
		equal(w, k.Context().Value(key{}).(string), "value")
		inner, _ := core.FromContext(k.Context())
		equal(w, inner, k)
		w.held(l, "n")
		w.held(l, "r")
		w.ok(k.Unlock(ctx))
		w.ok(reader.Unlock(ctx))
		w.empty()
	})
}

func TestHolderHearsBeforeTheNextIsGranted(t *testing.T) {
	inFakeTime(t, func(w *world) {
		l := w.locker()
		for _, end := range []core.LockOption{core.WithoutRenewal(), core.WithMaxHold(lease / 2)} {
			k := w.take(l, "n", core.WithTTL(lease), end)
			ctx := k.Context()
			next := must(l.Lock(bg, "n"))(w)
			equal(w, heard(ctx), true)
			w.is(k.Extend(bg, time.Minute), core.ErrLost)
			w.is(errOf(k.Fence(bg)), core.ErrLost)
			w.is(k.Unlock(bg), core.ErrLost)
			w.ok(next.Unlock(bg))
		}
		await(w, "the loss is logged", func() bool { return w.logs.has("lock lost") })
	})
}

func TestWaiterGetsANameWhoseLeaseHasRunOut(t *testing.T) {
	everywhere(t, func(w *world) {
		l := w.locker()
		for _, mode := range []core.LockOption{core.WithOwner("x"), core.WithLimit(1)} {
			k := w.take(l, "n", mode, forAnHour)
			waiter := w.queue(bg, l, "n", mode)
			w.expire("n", k.Token())
			next := w.granted(waiter)
			w.is(k.Unlock(bg), core.ErrLost)
			w.ok(next.Unlock(bg))
		}
	})
}

func TestMaxHoldLeavesTheLeaseToRunOut(t *testing.T) {
	inFakeTime(t, func(w *world) {
		l := w.locker()
		k := w.take(l, "n", core.WithMaxHold(time.Millisecond))
		w.lost(k)
		w.held(l, "n")
		w.is(k.Unlock(bg), core.ErrLost)
		w.empty()
	})
}

func TestExtendNeverShortens(t *testing.T) {
	everywhereOnFakeClock(t, func(w *world) {
		l := w.locker()
		fixed := w.take(l, "fixed", core.WithoutRenewal())
		locks := map[string]*core.Lock{
			"fixed": fixed, "renewed": w.take(l, "renewed"),
			"shared": w.take(l, "shared", core.WithShared()),
		}
		for _, k := range locks {
			w.ok(k.Extend(bg, time.Hour))
			w.ok(k.Extend(bg, time.Millisecond))
			w.is(k.Extend(bg, 0), core.ErrInvalid)
		}
		w.staysHeld(fixed, 15*time.Second)
		for name, k := range locks {
			equal(w, w.pttl(name) > 58*time.Minute, true)
			w.ok(k.Unlock(bg))
		}
	})
}

func TestDeletedKeyIsALossAndIsNotRecreated(t *testing.T) {
	everywhereOnFakeClock(t, func(w *world) {
		l := w.locker()
		for _, mode := range []core.LockOption{core.WithOwner("x"), core.WithShared()} {
			k := w.take(l, "n", mode)
			w.ok(w.rdb.Del(bg, w.prefix+"n").Err())
			w.lost(k)
			equal(w, strings.Contains(context.Cause(k.Context()).Error(), "no longer"), true) // by a renewal, not the deadline
			equal(w, w.rdb.Exists(bg, w.prefix+"n").Val(), 0)
		}
	})
}

func TestRenewalLeavesASuccessorAlone(t *testing.T) {
	everywhere(t, func(w *world) {
		l := w.locker()
		for _, mode := range []core.LockOption{core.WithOwner("x"), core.WithShared()} {
			old := w.take(l, "n", mode)
			w.ok(w.rdb.Del(bg, w.prefix+"n").Err())
			next := w.take(l, "n", mode)
			w.is(old.Extend(bg, time.Hour), core.ErrLost)
			equal(w, w.pttl("n") < time.Minute, true)
			w.ok(next.Unlock(bg))
		}
	})
}

func TestDo(t *testing.T) {
	failure := errors.New("the work failed")
	everywhere(t, func(w *world) {
		l := w.locker()
		ctx, cancel := context.WithCancel(bg)
		w.is(l.Do(ctx, "outer", func(ctx context.Context) error {
			outer, _ := core.FromContext(ctx)
			w.ok(l.Do(ctx, "inner", func(ctx context.Context) error {
				inner, _ := core.FromContext(ctx)
				equal(w, w.rdb.Get(bg, w.prefix+"inner").Val(), inner.Token())
				return nil
			}))
			cancel()
			w.is(ctx.Err(), context.Canceled)
			w.ok(outer.Extend(bg, time.Second)) // still held
			return failure
		}), failure)
		w.empty()

		w.is(l.Do(bg, "n", func(ctx context.Context) error {
			w.ok(w.rdb.Del(bg, w.prefix+"n").Err())
			k, _ := core.FromContext(ctx)
			w.findsLost(k)
			redistest.Receive(w, ctx.Done())
			w.is(context.Cause(ctx), core.ErrLost)
			return failure
		}), core.ErrLost, failure)

		for _, exit := range []func(){func() { panic("boom") }, runtime.Goexit} {
			var done sync.WaitGroup
			done.Go(func() {
				defer func() { _ = recover() }()
				_ = l.Do(bg, "n", func(context.Context) error { exit(); return nil })
				w.Error("Do returned")
			})
			done.Wait()
			w.empty()
		}
	})
}

func TestWrap(t *testing.T) {
	w := embeddedWorld(t)
	l := w.locker()
	double := core.Wrap(l, func(id string) string { return core.Name("item", id) }, func(_ context.Context, id string) (string, error) {
		w.held(l, "item:a%20b")
		return id + id, nil
	})
	equal(w, must(double(bg, "a b"))(w), "a ba b")
	w.empty()
}

func TestCloseFailsWaitersAndKeepsHolds(t *testing.T) {
	inFakeTime(t, func(w *world) {
		l := w.locker()
		k := w.take(l, "n", core.WithTTL(lease))
		waiter := w.queue(bg, l, "n")
		w.ok(l.Close())
		w.ok(l.Close())
		w.is(redistest.Receive(w, waiter).err, core.ErrClosed)
		w.is(errOf(l.TryLock(bg, "other")), core.ErrClosed)
		w.staysHeld(k, 2*lease)
		w.ok(k.Unlock(bg))
		w.emptied()
	})
}

func TestBadInputIsInvalid(t *testing.T) {
	w := embeddedWorld(t)
	ring := redis.NewRing(&redis.RingOptions{})
	defer func() { _ = ring.Close() }()
	for _, rdb := range []redis.UniversalClient{nil, (*redis.Client)(nil), (*redis.ClusterClient)(nil), ring} {
		w.is(errOf(core.New(rdb)), core.ErrInvalid)
	}
	equal(w, strings.Contains(errOf(core.New(ring)).Error(), "two callers could hold one lock"), true)
	for _, opt := range []core.Option{nil, core.WithTimeout(0), core.WithReplicas(-1), core.WithPrefix("a{"), core.WithPrefix("{}"), core.WithPrefix("\n")} {
		w.is(errOf(core.New(w.rdb, opt)), core.ErrInvalid)
	}

	l := w.locker()
	for _, name := range []string{"", strings.Repeat("n", 1025), "a\x1fb", "a\n", "\x7f"} {
		w.is(errOf(l.TryLock(bg, name)), core.ErrInvalid)
		w.is(errOf(l.LockAll(bg, []string{"a", name})), core.ErrInvalid)
		w.is(l.Unlock(bg, name, "token"), core.ErrInvalid)
		w.is(l.ForceUnlock(bg, name), core.ErrInvalid)
		w.is(l.Forget(bg, name), core.ErrInvalid)
	}
	for _, opts := range [][]core.LockOption{
		{nil}, {core.WithTTL(time.Millisecond - 1)}, {core.WithWait(-1)}, {core.WithMaxHold(-1)}, {core.WithMinHold(-1)},
		{core.WithLimit(0)}, {core.WithLimit(2), core.WithShared()}, {core.WithMinHold(2), core.WithMaxHold(1)},
		{core.WithOwner("a\r\nb")}, {core.WithOwner(strings.Repeat("o", 257))},
	} {
		w.is(errOf(l.TryLock(bg, "n", opts...)), core.ErrInvalid)
	}
	w.is(errOf(l.LockAll(bg, nil)), core.ErrInvalid)
	w.is(errOf(l.LockAll(bg, strings.Fields(strings.Repeat("n ", 1001)))), core.ErrInvalid)
	w.is(l.Do(bg, "n", nil), core.ErrInvalid)
	w.empty()
}

func TestPrefixMayBeEmptyOrCarryAHashTag(t *testing.T) {
	everywhere(t, func(w *world) {
		for _, prefix := range []string{"", "{app}:", "}"} {
			l, name := w.locker(core.WithPrefix(prefix)), w.prefix+"n"
			k := w.take(l, name, core.WithShared())
			equal(w, w.rdb.Exists(bg, prefix+name).Val(), 1)
			w.ok(k.Unlock(bg))
		}
	})
}
