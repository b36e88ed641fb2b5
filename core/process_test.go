package core_test

import (
	"context"
	"fmt"
	"io"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/internal/redistest"
)

type childInput struct {
	Target redistest.Target
	Prefix string
}

const increments = 200

var roles = map[string]func([]byte) error{
	"count": redistest.Role(func(in childInput) error {
		rdb := in.Target.Client()
		l, err := core.New(rdb, core.WithPrefix(in.Prefix))
		for i := 0; i < increments && err == nil; i++ {
			err = l.Do(bg, "n", func(ctx context.Context) error {
				n, _ := rdb.Get(ctx, in.Prefix+"counter").Int()
				return rdb.Set(ctx, in.Prefix+"counter", n+1, time.Minute).Err()
			})
		}
		fmt.Println(err)
		return err
	}),
	"hold": stuck(func(l *core.Locker, work func(context.Context) error) error {
		return l.Do(bg, "n", work, core.WithTTL(lease))
	}),
	"permit": stuck(func(l *core.Locker, work func(context.Context) error) error {
		return l.Do(bg, "n", work, core.WithTTL(lease), core.WithLimit(2))
	}),
	"crowd": stuck(func(l *core.Locker, work func(context.Context) error) error {
		var all sync.WaitGroup
		for range 200 {
			all.Go(func() { _ = l.Do(bg, "n", work) })
		}
		all.Wait()
		return nil
	}),
}

// stuck is a role whose work says that it has begun and never ends.
func stuck(run func(*core.Locker, func(context.Context) error) error) func([]byte) error {
	return redistest.Role(func(in childInput) error {
		l, err := core.New(in.Target.Client(), core.WithPrefix(in.Prefix))
		if err != nil {
			return err
		}
		return run(l, func(context.Context) error {
			fmt.Println("working")
			_, err := io.Copy(io.Discard, os.Stdin)
			return err
		})
	})
}

func (w *world) spawn(role string) *redistest.Child {
	return redistest.Spawn(w, role, childInput{w.target, w.prefix})
}

func (w *world) kill(child *redistest.Child) {
	w.Helper()
	w.ok(child.Process.Kill())
	redistest.Receive(w, child.Lines)
}

func TestProcessesLoseNoUpdate(t *testing.T) {
	w := standalone(t)
	for _, child := range []*redistest.Child{w.spawn("count"), w.spawn("count"), w.spawn("count"), w.spawn("count")} {
		equal(w, redistest.Receive(w, child.Lines), "<nil>")
	}
	equal(w, must(w.rdb.Get(bg, w.prefix+"counter").Int())(w), 4*increments)
}

func TestKilledHolderFreesItsLockWithinALease(t *testing.T) {
	w := standalone(t)
	l, child := w.locker(), w.spawn("hold")
	equal(w, redistest.Receive(w, child.Lines), "working")
	waiter := w.queue(bg, l, "n", core.WithTTL(lease))
	w.kill(child)
	if left := w.pttl("n"); left > lease || left == -1 {
		w.Fatalf("the dead holder's key has %v left", left)
	}
	w.ok(w.granted(waiter).Unlock(bg))
}

func TestDeadHoldersPermitReturnsAndNeverAThirdHolder(t *testing.T) {
	w := standalone(t)
	l, child, two := w.locker(), w.spawn("permit"), core.WithLimit(2)
	equal(w, redistest.Receive(w, child.Lines), "working")
	twice := w.take(l, "n", two)
	w.ok(twice.Unlock(bg))
	second := w.take(l, "n", two)
	w.is(twice.Unlock(bg), core.ErrNotHeld)
	w.is(l.Unlock(bg, "n", twice.Token()), core.ErrNotHeld)
	w.held(l, "n", two)

	w.kill(child)
	third := must(l.Lock(bg, "n", two))(w)
	w.held(l, "n", two)
	w.ok(second.Unlock(bg))
	w.ok(third.Unlock(bg))
	w.empty()
}

// Each dead waiter can be handed the lock, but only for what is left of its
// Locker's sign of life: the queue's cost is read from the lease, not timed.
func TestDeadWaitersDelayALiveOneOnlyOnce(t *testing.T) {
	w := standalone(t)
	l := w.locker()
	k := w.take(l, "n")
	crowds := []*redistest.Child{w.spawn("crowd"), w.spawn("crowd"), w.spawn("crowd")}
	w.waiters(l, "n", 600)
	live := w.queue(bg, l, "n")
	for _, crowd := range crowds {
		w.kill(crowd)
	}
	latest := must(w.rdb.Time(bg).Result())(w).Add(2600 * time.Millisecond)
	w.ok(k.Unlock(bg))
	await(w, "the live waiter is served", func() bool {
		now, info := must(w.rdb.Time(bg).Result())(w), must(l.Inspect(bg, "n"))(w)
		if info.Waiters > 0 && len(info.Holders) > 0 && now.Add(info.Holders[0].Lease).After(latest) {
			w.Fatalf("a dead waiter holds the lock for another %v", info.Holders[0].Lease)
		}
		return info.Waiters == 0
	})
	w.ok(w.granted(live).Unlock(bg))
	w.empty()
}
