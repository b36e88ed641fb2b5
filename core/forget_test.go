package core_test

import (
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core"
)

func TestForgetUnknownDropsNoOtherRecord(t *testing.T) {
	everywhere(t, func(w *world) {
		l := w.locker()
		panicOnce(l, "unknown")
		once(w, l, "done", "receipt")
		w.is(onceErr(l.Once(bg, "failed", nil, changesNothing)), errBank)
		finish := w.running(l, "running")

		for key, want := range map[string]error{"done": core.ErrNotHeld, "failed": core.ErrNotHeld, "running": core.ErrHeld} {
			w.is(l.ForgetUnknown(bg, key, 1), want)
			equal(w, w.state(l, key), key+" 1")
		}
		w.ok(finish())
		w.is(l.ForgetUnknown(bg, "unknown", 0), core.ErrInvalid)
		w.is(l.ForgetUnknown(bg, "unknown", 2), core.ErrNotHeld)
		w.ok(l.ForgetUnknown(bg, "unknown", 1))
		w.is(l.ForgetUnknown(bg, "unknown", 1), core.ErrNotHeld)
		w.is(errOf(l.InspectOnce(bg, "unknown")), core.ErrNotHeld)
	})
}

func TestForgetUnknownSparesAResultThatComesBeforeAnyOfItsCommands(t *testing.T) {
	w := standalone(t)
	other := w.locker()
	for step, want := range []error{core.ErrNotHeld, core.ErrNotHeld, core.ErrHeld} {
		key := fmt.Sprint("k", step)
		panicOnce(other, key)
		var sent atomic.Int64
		l := w.hooked(func(cmds []redis.Cmder, send func([]redis.Cmder) error) error {
			if carries(cmds, "forget", "peek") && sent.Add(1) == int64(step+1) {
				if err := other.Resolve(bg, key, 1, []byte("receipt")); err != nil {
					w.Error(err)
				}
			}
			return send(cmds)
		})
		w.is(l.ForgetUnknown(bg, key, 1), want)
		equal(w, w.state(other, key), "done 1")
	}
}
