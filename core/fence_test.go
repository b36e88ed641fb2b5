package core_test

import (
	"testing"
	"time"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/core/internal/keys"
)

func TestFenceOf(t *testing.T) {
	everywhere(t, func(w *world) {
		l := w.locker()
		// A fence that is far ahead shows which name's counter was drawn from.
		const ahead = int64(1) << 52
		w.ok(w.rdb.Set(bg, keys.Of(w.prefix, "b").Fence(), ahead, time.Minute).Err())

		k := must(l.LockAll(bg, []string{"b", "a"}))(w)
		a := must(k.FenceOf(bg, "a"))(w)
		equal(w, a > 0 && a < ahead, true)
		equal(w, must(k.FenceOf(bg, "b"))(w), ahead+1)
		equal(w, must(k.FenceOf(bg, "a"))(w), a)
		w.is(errOf(k.FenceOf(bg, "c")), core.ErrInvalid)
		w.is(errOf(k.Fence(bg)), core.ErrInvalid)
		w.ok(k.Unlock(bg))
		w.is(errOf(k.FenceOf(bg, "a")), core.ErrNotHeld)

		k = w.take(l, "a")
		equal(w, must(k.FenceOf(bg, "a"))(w), must(k.Fence(bg))(w))
		equal(w, must(k.Fence(bg))(w) > a, true)
		w.ok(k.Unlock(bg))
		k = w.take(l, "a", shared)
		w.is(errOf(k.FenceOf(bg, "a")), core.ErrInvalid)
		w.ok(k.Unlock(bg))

		none, _ := core.FromContext(bg)
		w.is(errOf(none.Fence(bg)), core.ErrNotHeld)
		w.is(errOf(none.FenceOf(bg, "a")), core.ErrNotHeld)
	})
}
