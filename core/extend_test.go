package core_test

import (
	"math"
	"testing"
	"time"

	"github.com/redlatch/redlatch/core"
)

func TestExtendByToken(t *testing.T) {
	everywhere(t, func(w *world) {
		l, other := w.locker(), w.locker()
		lease := func() time.Duration { return must(l.Inspect(bg, "n"))(w).Holders[0].Lease.Round(time.Hour) }
		for _, mode := range []core.LockOption{core.WithoutRenewal(), shared, core.WithLimit(2)} {
			k := w.take(l, "n", mode, core.WithTTL(time.Minute))
			w.ok(other.Extend(bg, "n", k.Token(), 2*time.Hour))
			w.ok(other.Extend(bg, "n", k.Token(), time.Second))
			for _, token := range []string{"", "wrong", "redlatch:shared", "redlatch:limit:2"} {
				w.is(other.Extend(bg, "n", token, 9*time.Hour), core.ErrNotHeld)
			}
			equal(w, lease(), 2*time.Hour)
			equal(w, w.pttl("n").Round(time.Hour), 2*time.Hour)
			w.ok(k.Unlock(bg))
			w.is(other.Extend(bg, "n", k.Token(), time.Hour), core.ErrNotHeld)
			w.empty()

			k = w.take(l, "n", mode, core.WithMinHold(time.Hour))
			w.ok(k.Unlock(bg))
			w.is(other.Extend(bg, "n", must(l.Inspect(bg, "n"))(w).Holders[0].Token, 9*time.Hour), core.ErrNotHeld)
			equal(w, lease(), time.Hour)
			w.ok(l.ForceUnlock(bg, "n"))
		}

		w.ok(w.rdb.Set(bg, w.prefix+"n", "redlatch hand-off", time.Minute).Err())
		w.is(other.Extend(bg, "n", "redlatch hand-off", time.Hour), core.ErrNotHeld)
		w.ok(w.rdb.Set(bg, w.prefix+"n", "for ever", 0).Err())
		w.ok(other.Extend(bg, "n", "for ever", time.Hour))
		equal(w, w.pttl("n"), -1)
		w.is(other.Extend(bg, "n", "for ever", 0), core.ErrInvalid)
	})
}

func TestLongestLeaseDoesNotOverflow(t *testing.T) {
	for _, w := range []*world{embeddedWorld(t), standalone(t)} {
		l := w.locker()
		for name, mode := range map[string]core.LockOption{"exclusive": core.WithoutRenewal(), "shared": shared} {
			w.ok(l.Extend(bg, name, w.take(l, name, mode).Token(), math.MaxInt64))
			w.held(l, name)
		}
	}
}

// Whoever has the token may go on holding the lock, so only Unlock may end it.
func TestLateCopyLeavesAnExtendedLockAlone(t *testing.T) {
	onFakeClock(t, func(w *world) {
		l, land := w.lateCopy("acquire")
		direct, k := w.locker(), w.take(l, "n", shared, core.WithoutRenewal())
		w.ok(direct.Extend(bg, "n", k.Token(), time.Hour))
		w.lost(k)
		land()
		w.shutsDown(l)
		w.held(direct, "n")
	})
}
