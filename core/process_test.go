package core_test

import (
	"context"
	"fmt"
	"io"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/core/internal/keys"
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
		l, err := core.New(rdb, core.WithPrefix(in.Prefix), unhurried)
		for i := 0; i < increments && err == nil; i++ {
			err = l.Do(bg, "n", func(ctx context.Context) error {
				n, _ := rdb.Get(ctx, in.Prefix+"counter").Int()
				return rdb.Set(ctx, in.Prefix+"counter", n+1, time.Minute).Err()
			}, confirmed, forAnHour)
		}
		fmt.Println(err)
		return err
	}),
	"every":  redistest.Role(everyOnTime),
	"ahead":  redistest.Role(func(in childInput) error { return everySkewed(in, jobInterval/2) }),
	"behind": redistest.Role(func(in childInput) error { return everySkewed(in, -jobInterval/2) }),
	"hold": stuck(func(l *core.Locker, work func(context.Context) error) error {
		return l.Do(bg, "n", work, core.WithTTL(time.Minute))
	}),
	"permit": stuck(func(l *core.Locker, work func(context.Context) error) error {
		return l.Do(bg, "n", work, core.WithTTL(time.Minute), core.WithLimit(2))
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
		l, err := core.New(in.Target.Client(), core.WithPrefix(in.Prefix), unhurried)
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
	waiter := w.queue(bg, l, "n")
	dead := must(l.Inspect(bg, "n"))(w).Holders[0].Token
	w.kill(child)
	if left := w.pttl("n"); left > time.Minute || left == -1 {
		w.Fatalf("the dead holder's key has %v left", left)
	}
	w.expire("n", dead)
	w.ok(w.granted(waiter).Unlock(bg))
}

func TestDeadHoldersPermitReturnsAndNeverAThirdHolder(t *testing.T) {
	w := standalone(t)
	l, child, two := w.locker(), w.spawn("permit"), core.WithLimit(2)
	equal(w, redistest.Receive(w, child.Lines), "working")
	dead := must(l.Inspect(bg, "n"))(w).Holders[0].Token
	twice := w.take(l, "n", two)
	w.ok(twice.Unlock(bg))
	second := w.take(l, "n", two)
	w.is(twice.Unlock(bg), core.ErrNotHeld)
	w.is(l.Unlock(bg, "n", twice.Token()), core.ErrNotHeld)
	w.held(l, "n", two)

	w.kill(child)
	w.expire("n", dead)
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
	now, info := must(w.rdb.Time(bg).Result())(w), must(l.Inspect(bg, "n"))(w)
	queue := keys.Of(w.prefix, "n").Queue
	for _, locker := range w.rdb.ZRangeArgs(bg, redis.ZRangeArgs{Key: queue, Start: "-inf", Stop: 0, ByScore: true}).Val() {
		if locker != l.Channel() {
			w.ok(w.rdb.ZAddXX(bg, queue, redis.Z{Score: -1, Member: locker}).Err()) // its sign of life has lapsed
		}
	}
	if info.Waiters > 0 && len(info.Holders) > 0 { // or they had all lapsed, in a stall
		if now.Add(info.Holders[0].Lease).After(latest) {
			w.Fatalf("a dead waiter holds the lock for another %v", info.Holders[0].Lease)
		}
		w.expire("n", info.Holders[0].Token)
	}
	w.ok(w.granted(live).Unlock(bg))
	w.empty()
}
