package core_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/internal/redistest"
)

func TestInspect(t *testing.T) {
	everywhere(t, func(w *world) {
		l := w.locker()
		equal(w, must(l.Inspect(bg, "n"))(w).Mode, core.ModeFree)

		k := w.take(l, "n", core.WithOwner("web 1"), core.WithTTL(time.Hour))
		waiter := w.queue(bg, l, "n", core.WithLimit(3))
		info := must(l.Inspect(bg, "n"))(w)
		holder := info.Holders[0]
		equal(w, info.Mode == core.ModeExclusive && info.Waiters == 1 && info.Name == "n", true)
		equal(w, holder, core.Holder{Token: k.Token(), Owner: "web 1", Age: holder.Age, Lease: holder.Lease})
		equal(w, holder.Lease > 58*time.Minute, true)

		w.ok(k.Unlock(bg))
		a, b := w.granted(waiter), w.take(l, "n", core.WithLimit(3))
		info = must(l.Inspect(bg, "n"))(w)
		equal(w, info.Mode == core.ModeLimited && info.Limit == 3 && len(info.Holders) == 2, true)
		w.ok(a.Unlock(bg))
		w.ok(b.Unlock(bg))

		w.ok(w.rdb.Set(bg, w.prefix+"n", "c2VjcmV0", 0).Err())
		equal(w, must(l.Inspect(bg, "n"))(w).Holders[0], core.Holder{Token: "c2VjcmV0", Lease: -time.Millisecond, Foreign: true})
		w.ok(l.ForceUnlock(bg, "n"))
		w.is(l.ForceUnlock(bg, "n"), core.ErrNotHeld)
	})
}

func TestHoldersAgeCountsFromItsRequest(t *testing.T) {
	w := standalone(t)
	id := fmt.Sprintf("%012x", time.Now().Add(-3*time.Hour).UnixMilli())
	w.ok(w.rdb.Set(bg, w.prefix+"old", id[:8]+"-"+id[8:]+"-7000-8000-000000000001 web 1", time.Hour).Err())
	l := w.locker()
	w.take(l, "new", forAnHour)
	for name, want := range map[string]time.Duration{"old": 3 * time.Hour, "new": 0} {
		equal(w, must(l.Inspect(bg, name))(w).Holders[0].Age.Round(time.Hour), want)
	}
}

func TestForceUnlockHandsOnAndTheHoldersHear(t *testing.T) {
	everywhere(t, func(w *world) {
		l := w.locker()
		a, b := w.take(l, "n", shared, forAnHour), w.take(l, "n", shared, forAnHour)
		waiter := w.queue(bg, l, "n")
		w.ok(l.ForceUnlock(bg, "n"))
		next := w.granted(waiter)
		w.findsLost(a)
		w.findsLost(b)
		w.ok(next.Unlock(bg))
	})
}

func TestRepeatedForceUnlockSparesTheSuccessor(t *testing.T) {
	w := standalone(t)
	l := w.locker()
	operator, proxy := w.proxied()
	w.take(l, "n", core.WithoutRenewal())
	waiter := w.queue(bg, l, "n")
	dropped := proxy.Next("leave", redistest.DropReply)
	w.ok(operator.ForceUnlock(bg, "n"))
	redistest.Receive(w, dropped)
	w.ok(w.granted(waiter).Unlock(bg))
}

func TestListTakesItsPrefixLiterally(t *testing.T) {
	everywhere(t, func(w *world) {
		l := w.locker()
		names := append(numbered(30), "a*b", "a?b", "a[x]", "ax", `a\x`)
		k := must(l.LockAll(bg, names, shared))(w)
		w.ok(w.rdb.RPush(bg, w.prefix+"a list", "item").Err())
		once(w, l, "key", "result")
		list := func(prefix string) (found []string) {
			for info, err := range l.List(bg, prefix) {
				w.ok(err)
				equal(w, info.Holders[0].Token, k.Token())
				found = append(found, info.Name)
			}
			return slices.Sorted(slices.Values(found))
		}
		equal(w, strings.Join(list(""), " "), strings.Join(slices.Sorted(slices.Values(names)), " "))
		for prefix, want := range map[string]string{"a*": "a*b", "a?": "a?b", "a[": "a[x]", `a\`: `a\x`, "z": ""} {
			equal(w, strings.Join(list(prefix), " "), want)
		}
		for _, err := range l.List(bg, "") {
			w.ok(err)
			break // yielding again would panic
		}
		w.ok(k.Unlock(bg))
	})
}

func TestListReturnsWithItsContext(t *testing.T) {
	w := standalone(t)
	l, proxy := w.proxied(core.WithTimeout(time.Hour))
	ctx, cancel := context.WithCancel(bg)
	proxy.Set(func([]byte) redistest.Fault { cancel(); return redistest.Swallow })
	var last error
	for _, last = range l.List(ctx, "") { //nolint:revive // only the last matters
	}
	w.is(last, context.Canceled)
}
