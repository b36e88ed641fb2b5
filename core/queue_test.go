package core_test

import (
	"bytes"
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/core/internal/keys"
	"github.com/redlatch/redlatch/internal/redistest"
)

func TestWaitersAreServedInOrderAcrossLockers(t *testing.T) {
	everywhere(t, func(w *world) {
		lockers := []*core.Locker{w.locker(), w.locker(), w.locker()}
		k := w.take(lockers[0], "n")
		var waiters []<-chan outcome
		for i := range 12 {
			waiters = append(waiters, w.queue(bg, lockers[i*i%3], "n"))
		}
		for _, key := range w.keys() {
			equal(w, w.rdb.PTTL(bg, key).Val() > 0, true)
		}
		for _, waiter := range waiters {
			w.ok(k.Unlock(bg))
			w.held(lockers[2], "n") // no newcomer slips in
			k = w.granted(waiter)
		}
		w.ok(k.Unlock(bg))
		w.empty()
		equal(w, lockers[0].Tracked()+lockers[1].Tracked(), 0)
	})
}

// endsWhenAsked is a context that, once armed, is cancelled just after saying that it is not.
type endsWhenAsked struct {
	context.Context
	cancel context.CancelFunc
	armed  atomic.Bool
}

func (c *endsWhenAsked) Err() error {
	err := c.Context.Err()
	if c.armed.Load() {
		c.cancel()
	}
	return err
}

func TestWaiterThatIsCancelledAsItWakesSaysSo(t *testing.T) {
	w := standalone(t)
	l, ctx := w.locker(), &endsWhenAsked{}
	ctx.Context, ctx.cancel = context.WithCancel(bg)
	k := w.take(l, "n")
	waiter := w.queue(ctx, l, "n")
	ctx.armed.Store(true)
	w.is((<-waiter).err, core.ErrHeld, context.Canceled)
	w.ok(k.Unlock(bg))
}

func TestWaitEndsWithItsBoundOrItsContext(t *testing.T) {
	inFakeTime(t, func(w *world) {
		l := w.locker(core.WithTimeout(time.Minute))
		k := w.take(l, "n", core.WithTTL(time.Hour))
		const wait = 200 * time.Millisecond
		opts := make([]core.LockOption, 0, 8) // room that an append could share
		opts = append(opts, core.WithWait(wait), core.WithTTL(time.Hour))
		var all sync.WaitGroup
		for range 20 {
			all.Go(func() {
				_, _ = l.TryLock(bg, "n", opts...)
				start := time.Now()
				if _, err := l.Lock(bg, "n", opts...); err != core.ErrHeld || time.Since(start) < wait { //nolint:errorlint // and no context error
					w.Errorf("got %v after %v", err, time.Since(start))
				}
			})
		}
		all.Wait()
		// A wait can end while its re-check is in flight, and that may land after its
		// leaving. It is then undone in the background.
		await(w, "nothing is in flight", l.Quiet)
		equal(w, must(l.Inspect(bg, "n"))(w).Waiters, 0)

		ctx, cancel := context.WithCancel(bg)
		waiter := w.queue(ctx, l, "n")
		await(w, "the waiter has its ticket", func() bool { return l.Seated() == 1 })
		cancel()
		w.is(redistest.Receive(w, waiter).err, core.ErrHeld, context.Canceled)
		w.waiters(l, "n", 0)
		w.ok(k.Unlock(bg))
		w.emptied()
	})
}

func (w *world) subscribed(l *core.Locker) {
	w.Helper()
	await(w, "the Locker listens", func() bool { return w.rdb.PubSubNumSub(bg, l.Channel()).Val()[l.Channel()] == 1 })
}

func TestGrantComesByMessage(t *testing.T) {
	w := standalone(t)
	holder := w.locker()
	l, proxy := w.proxied()

	// A machine too slow for the unconfirmed path, or for the handed lease, gets more tries.
	await(w, "a waiter is served without asking", func() bool {
		proxy.Set(nil)
		k := must(holder.Lock(bg, "n", confirmed, forAnHour))(w)
		waiter := w.queue(bg, l, "n")
		w.subscribed(l)
		await(w, "the waiter has its ticket", func() bool { return l.Seated() == 1 })
		var asked atomic.Int64
		proxy.Set(func(request []byte) redistest.Fault {
			if redistest.Carries(request, "acquire") {
				asked.Add(1)
			}
			return redistest.Pass
		})
		w.ok(k.Unlock(bg))
		return w.granted(waiter).Unlock(bg) == nil && asked.Load() == 0
	})
}

func TestGrantByMessageOutlastsTheHandedLease(t *testing.T) {
	inFakeTime(t, func(w *world) {
		l := w.locker()
		k := w.take(l, "n")
		waiter := w.queue(bg, l, "n", forAnHour)
		w.subscribed(l)
		synctest.Wait() // or the ask that follows a new subscription could get the grant
		w.ok(k.Unlock(bg))
		k = w.granted(waiter)
		equal(w, w.pttl("n") < 3*time.Second, true)
		w.staysHeld(k, 3*time.Second)
		w.ok(k.Unlock(bg))
	})
}

// A message that was delayed past its lease must not count as a grant.
func TestStaleMessageIsNotAGrant(t *testing.T) {
	inFakeTime(t, func(w *world) {
		rival := w.locker()
		l, proxy := w.proxied(core.WithTimeout(time.Minute))
		k := w.take(rival, "n")
		waiter := w.queue(bg, l, "n", core.WithTTL(lease))
		w.subscribed(l)

		arrived, openRecheck := gate(w, proxy, "acquire")
		redistest.Receive(w, arrived)
		late := make(chan struct{})
		deliver := sync.OnceFunc(func() { close(late) })
		defer deliver()
		proxy.BeforeReply(func(reply []byte) {
			if bytes.Contains(reply, []byte("message")) {
				<-late
			}
		})
		w.ok(k.Unlock(bg))
		k = must(rival.Lock(bg, "n"))(w) // once the handed lease has run out
		openRecheck()
		w.waiters(rival, "n", 1)
		deliver()
		if pass(lease); len(waiter) > 0 {
			w.Fatalf("the waiter returned %v while its rival holds the lock", (<-waiter).err)
		}
		w.ok(k.Unlock(bg))
		w.ok(w.granted(waiter).Unlock(bg))
	})
}

func TestReleaseBeforeTheSubscription(t *testing.T) {
	w := standalone(t)
	l, proxy := w.proxied()
	k := w.take(w.locker(), "n")
	arrived, _ := gate(w, proxy, "subscribe")
	waiter := w.queue(bg, l, "n")
	redistest.Receive(w, arrived)
	w.ok(k.Unlock(bg))
	w.ok(w.granted(waiter).Unlock(bg))
}

func TestSmallPoolManyWaitersHalfCancelled(t *testing.T) {
	w := standalone(t)
	rdb := redis.NewClient(&redis.Options{Addr: w.target.Addrs[0], PoolSize: 4})
	defer func() { _ = rdb.Close() }()
	l := w.lockerOn(rdb)
	ctx, cancel := context.WithCancel(bg)
	var holders []*core.Lock
	var all sync.WaitGroup
	var served atomic.Int64
	for _, name := range numbered(100) {
		holders = append(holders, w.take(l, name, forAnHour))
		for _, ctx := range []context.Context{ctx, bg} {
			all.Go(func() { _ = l.Do(ctx, name, func(context.Context) error { served.Add(1); return nil }) })
		}
	}
	await(w, "all wait", func() bool { return l.Seated() == 200 })
	cancel()
	for _, k := range holders {
		w.ok(k.Extend(bg, time.Hour))
	}
	await(w, "half have left", func() bool { return l.Seated() == 100 })
	for _, k := range holders {
		w.ok(k.Unlock(bg))
	}
	all.Wait()
	equal(w, served.Load(), 100)
	w.emptied()
	equal(w, l.Tracked(), 0)
}

func TestWaiterKeepsItsPlaceFor15Seconds(t *testing.T) {
	inFakeTime(t, func(w *world) {
		l, other := w.locker(), w.locker()
		k := w.take(other, "n")
		first, second := w.queue(bg, l, "n"), w.queue(bg, l, "n")
		w.staysHeld(k, 15*time.Second)
		newcomer := w.queue(bg, other, "n")
		for _, waiter := range []<-chan outcome{first, second, newcomer} {
			w.ok(k.Unlock(bg))
			k = w.granted(waiter)
		}
		w.ok(k.Unlock(bg))
	})
}

func TestRecheckRenewsTheSignOfLifeAndKeepsTheTicket(t *testing.T) {
	everywhere(t, func(w *world) {
		l, queue := w.locker(), keys.Of(w.prefix, "n").Queue
		k := w.take(l, "n", forAnHour)
		waiter := w.queue(bg, l, "n")
		w.ok(w.rdb.Expire(bg, queue, time.Hour).Err())
		place := must(w.rdb.ZRangeWithScores(bg, queue, -1, -1).Result())(w)[0]
		w.ok(w.rdb.ZAdd(bg, queue, redis.Z{Score: -1, Member: l.Channel()}).Err())
		await(w, "it shows life", func() bool { return w.rdb.ZScore(bg, queue, l.Channel()).Val() < -1 })
		equal(w, w.rdb.ZScore(bg, queue, place.Member.(string)).Val(), place.Score)
		equal(w, w.rdb.PTTL(bg, queue).Val() < time.Minute, true)
		w.ok(k.Unlock(bg))
		w.ok(w.granted(waiter).Unlock(bg))
	})
}

func TestWaitersRideOutAShortOutageAndFailInALongOne(t *testing.T) {
	inFakeTime(t, func(w *world) {
		holder := w.locker()
		l, proxy := w.proxied(core.WithTimeout(lease))
		k := w.take(holder, "n")
		waiters := []<-chan outcome{w.queue(bg, l, "n"), w.queue(bg, l, "n"), w.queue(bg, l, "n")}
		await(w, "all wait", func() bool { return l.Seated() == 3 })
		redistest.Receive(w, proxy.Next("acquire", redistest.Reset, redistest.Swallow))
		w.ok(k.Unlock(bg))
		k = w.granted(waiters[0])

		proxy.Set(redistest.Always(redistest.Reset))
		for _, waiter := range waiters[1:] {
			w.is(redistest.Receive(w, waiter).err, core.ErrUnavailable)
		}
		proxy.Set(nil)
		_ = k.Unlock(bg)
		w.emptied()
	})
}

func TestWaitersRejoinALostQueueInOrder(t *testing.T) {
	everywhere(t, func(w *world) {
		l := w.locker()
		k := w.take(l, "n")
		waiters := []<-chan outcome{w.queue(bg, l, "n"), w.queue(bg, l, "n"), w.queue(bg, l, "n")}
		await(w, "all wait", func() bool { return l.Seated() == 3 })
		w.ok(w.rdb.Del(bg, keys.Of(w.prefix, "n").Queue).Err())
		w.waiters(l, "n", 3)
		for _, waiter := range waiters {
			w.ok(k.Unlock(bg))
			k = w.granted(waiter)
		}
		w.ok(k.Unlock(bg))
	})
}

// The entry of a waiter that has gone stays in Redis when its leaving is lost.
func TestGrantToADepartedWaiterIsGivenBack(t *testing.T) {
	w := standalone(t)
	l, proxy := w.proxied()
	k := w.take(l, "n", core.WithTTL(time.Hour))
	ctx, cancel := context.WithCancel(bg)
	ghost := w.queue(ctx, l, "n")
	w.subscribed(l)
	var declined atomic.Bool
	proxy.Set(func(request []byte) redistest.Fault {
		if redistest.Carries(request, "leave") { // a re-check that comes back late sends a second
			<-w.Context().Done()
		} else if redistest.Carries(request, "decline") {
			declined.Store(true)
		}
		return redistest.Pass
	})
	cancel()
	w.is(redistest.Receive(w, ghost).err, context.Canceled)
	w.ok(w.locker().Unlock(bg, "n", k.Token()))
	await(w, "the grant is declined", declined.Load)
	w.emptied()
}
