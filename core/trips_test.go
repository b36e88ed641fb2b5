package core_test

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/internal/redistest"
)

// counted returns a Locker that has met its servers, and a way to count the round trips of some
// work. The clock must be fake, so that nothing else is due.
func (w *world) counted() (l *core.Locker, trips func(work func()) int64) {
	var sent atomic.Int64
	l = w.hooked(func(cmds []redis.Cmder, send func([]redis.Cmder) error) error {
		sent.Add(1)
		return send(cmds)
	})
	w.ok(must(l.LockAll(bg, numbered(30)))(w).Unlock(bg))
	pass(time.Millisecond)
	return l, func(work func()) int64 {
		before := sent.Load()
		work()
		return sent.Load() - before
	}
}

// countedOnOneServer waits for the proof that it is one. A stall can spoil a probe, and the next is
// due in fake time.
func (w *world) countedOnOneServer() (*core.Locker, func(func()) int64) {
	l, trips := w.counted()
	await(w, "calls are shared", func() bool {
		if !l.SharesCalls() {
			pass(time.Second)
		}
		return l.SharesCalls()
	})
	pass(0)
	return l, trips
}

var cartOptions = [][]core.LockOption{nil, {core.WithWait(0)}, {shared}, {core.WithLimit(2)}, {core.WithoutRenewal()}}

func TestFreeNamesTakeOneRoundTripAndTheirReleaseAnother(t *testing.T) {
	onFakeClock(t, func(w *world) {
		l, trips := w.countedOnOneServer()
		for _, n := range []int{1, 2, 10, 100} {
			for _, opts := range cartOptions {
				var k *core.Lock
				equal(w, trips(func() { k = must(l.LockAll(bg, numbered(n), append(opts, forAnHour)...))(w) }), 1)
				w.held(w.locker(), numbered(n)[n-1])
				equal(w, trips(func() { w.ok(k.Unlock(bg)) }), 1)
				w.empty()
			}
		}
	})
}

func TestABusyNameIsRefusedInThreeRoundTrips(t *testing.T) {
	onFakeClock(t, func(w *world) {
		l, trips := w.countedOnOneServer()
		names := slices.Sorted(slices.Values(numbered(100)))
		w.take(w.locker(), names[50], forAnHour)
		// The names before it, itself, and the withdrawals.
		if got := trips(func() { w.is(errOf(l.LockAll(bg, names, core.WithWait(0))), core.ErrHeld) }); got != 3 {
			w.Errorf("it took %d round trips", got)
		}
		equal(w, strings.Join(w.keys(), " "), w.prefix+names[50])
	})
}

func TestAllFencesTakeOneRoundTrip(t *testing.T) {
	onFakeClock(t, func(w *world) {
		l, trips := w.countedOnOneServer()
		k := must(l.LockAll(bg, numbered(100), forAnHour))(w)
		equal(w, trips(func() {
			for _, name := range numbered(100) {
				equal(w, must(k.FenceOf(bg, name))(w) > 0, true)
			}
		}), 1)
		w.ok(k.Unlock(bg))
	})
}

func TestRoundTripsOfOnce(t *testing.T) {
	onFakeClock(t, func(w *world) {
		l, trips := w.countedOnOneServer()
		for key, c := range map[string]struct {
			result string
			replay int64
		}{"small": {"paid", 1}, "medium": {strings.Repeat("x", 10_000), 1}, "large": {large, 2}} {
			call := func() {
				result, _, err := l.Once(bg, key, nil, func(context.Context) ([]byte, error) { return []byte(c.result), nil }, forAnHour)
				w.ok(err)
				equal(w, string(result) == c.result, true)
			}
			equal(w, trips(call), 2)
			equal(w, trips(call), c.replay)
		}
	})
}

func TestOnShardsFreeNamesTakeOneRoundTripToEachMasterIfTheCallMayWait(t *testing.T) {
	t.Parallel()
	for kind, masters := range map[string]int64{redistest.Cluster: 3, redistest.OneAddress: 1} {
		clocked(t, deployment(t, kind).Target, func(w *world) {
			l, trips := w.counted()
			cycle := func(opts ...core.LockOption) int64 {
				return trips(func() { w.ok(must(l.LockAll(bg, numbered(30), append(opts, forAnHour)...))(w).Unlock(bg)) })
			}
			// With replicas, each master is now and then sent a WAIT of its own.
			if got := cycle(); got < 2*masters || got > 3*masters {
				w.Errorf("%s: it took %d round trips", kind, got)
			}
			if got := cycle(core.WithWait(0)); got < 30 {
				w.Errorf("%s: a call that may not wait took %d round trips, so not one for each name", kind, got)
			}
		})
	}
}
