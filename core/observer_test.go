package core_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core"
)

func (w *world) panickingOn(kind core.EventKind) *core.Locker {
	return w.locker(core.WithObserver(func(_ context.Context, e core.Event) {
		if e.Kind == kind {
			panic("boom")
		}
	}))
}

func (w *world) panics(call func()) {
	w.Helper()
	defer func() { equal(w, recover(), "boom") }()
	call()
}

func TestObserverThatPanicsInAnAcquisitionLeavesNothingHeld(t *testing.T) {
	w := standalone(t)
	l := w.panickingOn(core.EventGranted)
	w.panics(func() { _, _ = l.LockAll(bg, []string{"a", "b"}, core.WithTTL(time.Hour), core.WithMinHold(time.Hour)) })
	w.panics(func() { _ = refused(w, l, "k", "", core.WithTTL(time.Hour)) })
	w.emptied()
	equal(w, l.Tracked(), 0)

	l = w.panickingOn(core.EventQueued)
	k := w.take(l, "b")
	w.panics(func() { _, _ = l.LockAll(bg, []string{"a", "b"}, core.WithTTL(time.Hour)) })
	w.waiters(l, "b", 0)
	w.ok(k.Unlock(bg))
	w.emptied()
	equal(w, l.Tracked(), 0)
}

// A loss is reported from a timer, where a panic would end the process.
func TestObserverThatPanicsAtTheEndOfAHoldIsLogged(t *testing.T) {
	inFakeTime(t, func(w *world) {
		k := w.take(w.panickingOn(core.EventLost), "n", core.WithMaxHold(time.Millisecond))
		await(w, "the panic is logged", func() bool { return w.logs.has("boom") })
		w.is(k.Unlock(bg), core.ErrLost)

		l := w.panickingOn(core.EventReleased)
		w.ok(w.take(l, "n").Unlock(bg))
		equal(w, once(w, l, "k", "paid"), "paid")
		equal(w, once(w, l, "k", "again"), "replayed paid")
	})
}

func TestObserverHearsOfARefusalAfterItsCleanUp(t *testing.T) {
	w := standalone(t)
	w.take(w.locker(), "b")
	var cleanedUp atomic.Bool
	l := w.hooked(func(cmds []redis.Cmder, send func([]redis.Cmder) error) error {
		if carried(cmds[0], "leave") > 0 {
			cleanedUp.Store(true)
		}
		return send(cmds)
	}, core.WithObserver(func(_ context.Context, e core.Event) {
		if e.Kind == core.EventHeld && !cleanedUp.Load() {
			w.Error("the first name was still held")
		}
	}))
	w.is(errOf(l.LockAll(bg, []string{"a", "b"}, core.WithWait(0))), core.ErrHeld)
}
