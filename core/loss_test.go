package core_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/core/internal/keys"
	"github.com/redlatch/redlatch/internal/bridge"
	"github.com/redlatch/redlatch/internal/redistest"
)

// paused requires the error of a pause, and returns the time left.
func (w *world) paused(err error) time.Duration {
	w.Helper()
	left, ok := bridge.PauseLeft(err)
	if !ok || !errors.Is(err, core.ErrUnavailable) || errors.Is(err, core.ErrHeld) || !strings.Contains(err.Error(), "for another") {
		w.Fatalf("got %v, want a pause", err)
	}
	return left
}

// endPause has a pause be over that some Locker has seen.
func (w *world) endPause(server *redistest.Server) { server.AgeMarkers(w, w.prefix, time.Minute) }

func (w *world) logged(text string) int { return strings.Count(w.logs.String(), text) }

// A survivor is a Locker that tells of its pauses.
type survivor struct {
	*core.Locker
	pauses chan core.Event
}

func (w *world) survivor(opts ...core.Option) survivor { return w.survivorOn(w.rdb, opts...) }

func (w *world) survivorOn(rdb redis.UniversalClient, opts ...core.Option) survivor {
	pauses := make(chan core.Event, 100)
	observer := core.WithObserver(func(_ context.Context, e core.Event) {
		if e.Kind == core.EventPaused {
			pauses <- e
		}
	})
	return survivor{w.lockerOn(rdb, append(opts, observer)...), pauses}
}

// recovered has a survivor meet a loss, and waits until it has put its records back.
func (w *world) recovered(s survivor) core.Event {
	w.Helper()
	w.paused(errOf(s.TryLock(bg, "anything")))
	event := redistest.Receive(w, s.pauses)
	await(w, "it owes nothing", s.Restored)
	return event
}

func evictAll(policy string) func(*world, *redistest.Server) {
	return func(w *world, server *redistest.Server) {
		w.ok(server.Admin.ConfigSet(bg, "maxmemory-policy", policy).Err())
		w.ok(server.Admin.ConfigSet(bg, "maxmemory", "1").Err())
		await(w, "all is evicted", func() bool { return len(w.keys()) == 0 })
		w.ok(server.Admin.ConfigSet(bg, "maxmemory", "100mb").Err())
	}
}

// losses each lose all that was written since SAVE.
var losses = map[string]struct {
	cause, words string
	lose         func(*world, *redistest.Server)
}{
	"an empty restart": {"restart", "has restarted", func(w *world, s *redistest.Server) { w.ok(s.RestartEmpty()) }},
	"an old snapshot":  {"restart", "has restarted", func(w *world, s *redistest.Server) { w.ok(s.Restart()) }},
	"FLUSHALL":         {"wipe", "has been emptied", func(w *world, s *redistest.Server) { w.ok(s.Admin.FlushAll(bg).Err()) }},
	"volatile-lru":     {"eviction", "volatile-lru (give it room, or pass WithoutLossGuard", evictAll("volatile-lru")},
	"allkeys-lru":      {"eviction", "allkeys-lru (give it room, or pass WithoutLossGuard", evictAll("allkeys-lru")},
	"a promotion":      {"promotion", "has been promoted", func(w *world, s *redistest.Server) { w.promote(s, w.keys()...) }},
}

func TestLossPausesGrantsAndLosesNoRecord(t *testing.T) {
	t.Parallel()
	for name, c := range losses {
		t.Run(name, func(t *testing.T) {
			w, server := private(t)
			if c.cause == "eviction" {
				w.ok(server.Admin.ConfigSet(bg, "maxmemory-policy", name).Err())
			}
			l := w.survivor()
			w.cycle(l.Locker)
			w.ok(server.Admin.Save(bg).Err())
			holds := []*core.Lock{w.take(l.Locker, "n", forAnHour), w.take(l.Locker, "fixed", forAnHour, core.WithoutRenewal()), w.take(l.Locker, "read", forAnHour, shared)}
			once(w, l.Locker, "paid", "receipt")
			panicOnce(l.Locker, "crashed")
			c.lose(w, server)

			err := errOf(l.TryLock(bg, "n"))
			equal(w, w.paused(err) <= 10*time.Second, true)
			w.mentions(err.Error(), c.words)
			rival := w.locker(core.WithLogger(slog.New(slog.DiscardHandler)))
			for _, mode := range []core.LockOption{forAnHour, shared, core.WithLimit(2), core.WithMinHold(time.Hour)} {
				w.paused(errOf(rival.TryLock(bg, "n", mode)))
			}
			w.paused(refused(w, rival, "new", "", core.WithWait(0)))
			for _, k := range holds {
				w.lost(k)
			}
			event := redistest.Receive(w, l.pauses)
			equal(w, event.Cause, c.cause)
			equal(w, event.Reach > 0 && event.Reach < time.Hour, true)
			await(w, "it owes nothing", l.Restored)
			equal(w, once(w, rival, "paid", "again"), "replayed receipt")

			w.endPause(server)
			w.is(refused(w, rival, "crashed", ""), core.ErrOutcomeUnknown)
			equal(w, once(w, rival, "new", "receipt"), "receipt")
			w.ok(w.take(rival, "n").Unlock(bg))
			equal(w, fmt.Sprint(w.logged("grants are paused"), len(l.pauses)), "1 0")
		})
	}
}

func TestIdleLockerNoticesALossByItself(t *testing.T) {
	w, server := private(t)
	holder, payer, extender := w.locker(), w.survivor(), w.locker()
	k, extended := w.take(holder, "n", forAnHour), w.take(extender, "extended", core.WithoutRenewal())
	w.ok(extended.Extend(bg, time.Hour))
	once(w, payer.Locker, "paid", "receipt")
	w.ok(server.RestartEmpty())
	w.lost(k)
	w.lost(extended)
	equal(w, redistest.Receive(w, payer.pauses).Restored, 1)
	w.mentions(w.logs.String(), "records_put_back=1", "memory_reaches_back=")
}

func TestLongHoldHearsOfALossThatItsGrantWasOvertakenBy(t *testing.T) {
	w, server := private(t)
	var armed atomic.Bool
	granted, lost := make(chan struct{}), make(chan struct{})
	rdb := w.client(w.target)
	rdb.AddHook(hook(func(cmds []redis.Cmder, send func([]redis.Cmder) error) error {
		err := send(cmds)
		if cmds[0].Name() == "set" && armed.CompareAndSwap(true, false) {
			close(granted)
			<-lost
		}
		return err
	}))
	l := w.survivorOn(rdb)
	w.cycle(l.Locker)
	armed.Store(true)
	done := make(chan outcome, 1)
	go func() {
		k, err := l.TryLock(bg, "n", forAnHour)
		done <- outcome{k, err}
	}()
	redistest.Receive(w, granted)
	w.ok(server.Admin.FlushAll(bg).Err())
	w.recovered(l)
	close(lost)
	if got := redistest.Receive(w, done); got.err == nil {
		w.lost(got.lock)
	} else { // it heard before the call could return
		w.is(got.err, core.ErrUnavailable)
	}
}

func TestLongHoldThatRedisHasKeptGoesOn(t *testing.T) {
	w, server := private(t)
	l := w.survivor()
	k := w.take(l.Locker, "n", forAnHour)
	w.ok(w.rdb.Expire(bg, w.prefix+"n", time.Minute).Err()) // as in a snapshot from before a renewal
	w.promote(server)
	w.recovered(l)
	await(w, "the lease is whole", func() bool { return w.pttl("n") > 50*time.Minute })
	w.held(l.Locker, "n")
	w.ok(errors.Join(k.Context().Err(), k.Extend(bg, time.Hour), errOf(k.Fence(bg)), k.Unlock(bg)))
	equal(w, l.LongHolds(), 0)
}

func TestWaitersKeepTheirOrderThroughAPause(t *testing.T) {
	w, server := private(t)
	l := w.survivor()
	w.cycle(l.Locker)
	w.ok(server.Admin.FlushAll(bg).Err())
	w.recovered(l)
	var waiters []<-chan outcome
	for range 3 {
		waiters = append(waiters, w.queue(bg, w.locker(), "n"))
	}
	server.AgeMarkers(w, w.prefix, 10*time.Second)
	for _, waiter := range waiters {
		w.ok(w.granted(waiter).Unlock(bg))
	}
}

// Its first try is granted, before the glance behind it shows the loss.
func TestCallThatFindsALossWaitsItOutAndLeavesNoMark(t *testing.T) {
	w, server := private(t)
	l := w.survivor()
	w.cycle(l.Locker)
	w.ok(server.Admin.FlushAll(bg).Err())
	w.paused(refused(w, l.Locker, "hasty", "", core.WithWait(0), forAnHour))
	w.emptied()

	w.endPause(server)
	w.cycle(l.Locker)
	w.ok(server.Admin.FlushAll(bg).Err())
	ran := make(chan string, 1)
	go func() { ran <- once(w, l.Locker, "patient", "receipt", forAnHour) }()
	await(w, "it waits", func() bool { return l.Seated() == 1 })
	equal(w, len(ran), 0)
	w.endPause(server)
	equal(w, redistest.Receive(w, ran), "receipt")
}

func TestHandOffIsConfirmedWhereItMayBeForWantOfAKey(t *testing.T) {
	w, server := private(t)
	trusts := func(opts ...core.Option) bool {
		l := w.locker(opts...)
		w.cycle(l)
		return l.TrustsHandOffs()
	}
	equal(w, trusts(), true)
	w.longInUse(server)
	equal(w, trusts(hourOfGrace), false)
	w.ok(server.Admin.ConfigSet(bg, "maxmemory-policy", "volatile-lru").Err())
	equal(w, trusts(), false)
	equal(w, trusts(core.WithoutLossGuard()), true)

	w.ok(server.Admin.ConfigSet(bg, "maxmemory-policy", "noeviction").Err())
	w.promote(server)
	l := w.locker()
	w.paused(errOf(l.TryLock(bg, "n")))
	equal(w, l.TrustsHandOffs(), false)
}

// Any call on the name serves its queue, and the waiter would take that message for its grant.
func TestHandOffOfAnEvictedLockIsNotTrusted(t *testing.T) {
	w, server := private(t, "maxmemory-policy volatile-ttl")
	holder, l := w.locker(), w.survivor()
	w.ok(w.granted(w.queueBehind(w.take(holder, "warm-up"), l.Locker, "warm-up")).Unlock(bg))
	w.take(holder, "n", forAnHour)
	w.ok(w.rdb.Set(bg, "victim", strings.Repeat("x", 4<<20), 0).Err())
	ctx, cancel := context.WithCancel(bg)
	defer cancel()
	waiter := w.queue(ctx, l.Locker, "n")
	must(server.Admin.Pipelined(bg, func(p redis.Pipeliner) error {
		p.Expire(bg, "victim", time.Second) // sooner than any other key
		p.ConfigSet(bg, "maxmemory", "4mb")
		p.Del(bg, w.prefix+"n")
		return p.ConfigSet(bg, "maxmemory", "0").Err()
	}))(w)
	_ = w.locker(core.WithoutLossGuard()).Unlock(bg, "n", "nobody")
	select {
	case got := <-waiter:
		t.Fatalf("the wait ended with %v", got.err)
	case event := <-l.pauses:
		equal(w, event.Cause, "eviction")
	}
}

// queueBehind has l wait for k, which is then released.
func (w *world) queueBehind(k *core.Lock, l *core.Locker, name string) <-chan outcome {
	waiter := w.queue(bg, l, name)
	w.ok(k.Unlock(bg))
	return waiter
}

func TestOlderLockerPausesANewOneThatMetAnEmptyServer(t *testing.T) {
	w, server := private(t)
	older, newer := w.survivor(), w.locker()
	w.cycle(older.Locker)
	w.ok(server.RestartEmpty())
	w.cycle(newer)
	w.recovered(older)
	w.paused(errOf(newer.TryLock(bg, "n")))
}

func TestFirstStartGrantsAtOnce(t *testing.T) {
	w, server := private(t, "maxmemory 100mb", "maxmemory-policy allkeys-lru")
	for _, rules := range []string{"", "-info", "-time", "-info -time", "-wait"} {
		w.ok(server.Admin.FlushAll(bg).Err())
		l := w.lockerOn(w.restricted(server, rules))
		w.ok(w.take(l, "n").Unlock(bg))
		equal(w, once(w, l, "key", "first"), "first")

		w.ok(server.Admin.FlushAll(bg).Err())
		w.paused(errOf(l.TryLock(bg, "n")))
		await(w, "it owes nothing", l.Restored)
		equal(w, once(w, l, "key", "second"), "replayed first")
		w.ok(l.Close())
	}
}

func TestEmbeddedRedisMayBeFlushed(t *testing.T) {
	t.Parallel()
	w := embeddedWorld(t)
	w.flushIsForgiven(w.locker())
}

func TestWithoutLossGuardRedisMayBeFlushed(t *testing.T) {
	w, _ := private(t)
	w.flushIsForgiven(w.locker(core.WithoutLossGuard()))
}

func (w *world) flushIsForgiven(l *core.Locker) {
	for _, result := range []string{"first", "second"} {
		w.take(l, "n")
		equal(w, once(w, l, "key", result), result)
		equal(w, len(w.rdb.Keys(bg, "*\x1fm").Val()), 0)
		w.ok(w.rdb.FlushAll(bg).Err())
	}
}

func TestCheckWarnsOfAPause(t *testing.T) {
	w, server := private(t)
	l := w.locker()
	equal(w, w.ready(l), "[no_persistence]")
	w.ok(server.RestartEmpty())
	warnings := must(l.Check(bg))(w)
	equal(w, codes(warnings), "[no_persistence paused]")
	w.mentions(warnings[1].Message, "has restarted", "for another")
	w.endPause(server)
	equal(w, w.ready(l), "[no_persistence]")
}

func TestObserverThatPanicsOnAPauseIsLogged(t *testing.T) {
	w, server := private(t)
	l := w.locker(core.WithObserver(func(_ context.Context, e core.Event) {
		if e.Kind == core.EventPaused {
			panic("boom")
		}
	}))
	w.cycle(l)
	w.ok(server.Admin.FlushAll(bg).Err())
	w.paused(errOf(l.TryLock(bg, "n")))
	w.ok(l.Shutdown(bg))
	equal(w, w.logged("the observer panicked"), 1)
}

func TestLockerThatIsDroppedStopsLooking(t *testing.T) {
	w := standalone(t)
	collected := make(chan struct{})
	func() {
		l := must(core.New(w.rdb, core.WithPrefix(w.prefix), unhurried))(w)
		once(w, l, "key", "receipt")
		runtime.AddCleanup(l, func(done chan struct{}) { close(done) }, collected)
	}()
	await(w, "it is collected", func() bool {
		runtime.GC()
		select {
		case <-collected:
			return true
		default:
			return false
		}
	})
}

func TestMarkerAndTombstoneGolden(t *testing.T) {
	w, server := private(t)
	w.prefix = "lock:"
	l := w.locker()
	once(w, l, "pay:1", "receipt")
	head, _, _ := strings.Cut(w.rdb.Get(bg, w.recordKey("pay:1")).Val(), "\n")
	w.ok(l.Forget(bg, "pay:1"))
	const tombstone, marker = "lock:{9159}once\x1fpay:1\x1ft", "lock:{39296}\x1fm"
	equal(w, fmt.Sprintf("%q", w.keys()), fmt.Sprintf("%q", []string{tombstone}))
	equal(w, w.rdb.Get(bg, tombstone).Val(), head[len(head)-36:]+" ")
	equal(w, w.rdb.PTTL(bg, tombstone).Val().Round(time.Hour), 24*time.Hour)

	equal(w, keys.Slot(marker), keys.Slots-1)
	equal(w, w.rdb.PTTL(bg, marker).Val(), -1)
	fields := strings.Fields(w.rdb.Get(bg, marker).Val())
	equal(w, fmt.Sprint(fields[0], fields[4:]), fmt.Sprint("1", []string{"none", "0", server.Info("run_id")[:16], server.Info("master_replid")[:16], "0", "0", "0", "0"}))
}
