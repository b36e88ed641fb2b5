package core_test

import (
	"context"
	"errors"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/core/internal/batch"
	"github.com/redlatch/redlatch/internal/redistest"
)

// An outage is a hook that lets nothing through while it is on.
type outage struct{ on atomic.Bool }

func (o *outage) pass(cmds []redis.Cmder, send func([]redis.Cmder) error) error {
	if o.on.Load() {
		return errOpen
	}
	return send(cmds)
}

// took is how long a call that must fail takes, in fake time.
func (w *world) took(call func() error) time.Duration {
	w.Helper()
	began := time.Now()
	w.is(call(), core.ErrUnavailable, errOpen)
	return time.Since(began)
}

func TestInAnOutageOnlyNewCallsFailAtOnce(t *testing.T) {
	var redisIs outage
	hookedInFakeTime(t, redisIs.pass, func(w *world, l *core.Locker) {
		const timeout = 2 * time.Second
		k := w.take(l, "held", core.WithTTL(time.Hour))
		lock := func() error { return errOf(l.Lock(bg, "new")) }

		redisIs.on.Store(true)
		equal(w, w.took(lock) >= timeout, true)
		equal(w, w.took(lock), 0)
		equal(w, w.took(func() error { return refused(w, l, "key", "") }), 0)
		equal(w, w.took(func() error { return k.Extend(bg, time.Hour) }) >= timeout, true)
		equal(w, w.took(func() error { return errOf(k.Fence(bg)) }) >= timeout, true)
		equal(w, w.took(func() error { return k.Unlock(bg) }) >= timeout, true)

		redisIs.on.Store(false)
		time.Sleep(200 * time.Millisecond)
		w.ok(w.take(l, "new").Unlock(bg))
	})
}

func TestCallersOwnDeadlinesAreNoOutage(t *testing.T) {
	hookedInFakeTime(t, func(cmds []redis.Cmder, send func([]redis.Cmder) error) error {
		time.Sleep(500 * time.Millisecond)
		return send(cmds)
	}, func(w *world, l *core.Locker) {
		for _, name := range numbered(100) {
			ctx, cancel := context.WithTimeout(bg, 100*time.Millisecond)
			w.is(errOf(l.Lock(ctx, name)), context.DeadlineExceeded)
			cancel()
		}
		w.ok(w.take(l, "patient").Unlock(bg))
	})
}

func TestWaiterThatIsHandedTheLockConfirmsItThoughNewCallsFailFast(t *testing.T) {
	var redisIs outage
	hookedInFakeTime(t, redisIs.pass, func(w *world, l *core.Locker) {
		k := w.take(w.locker(), "n")
		waiter := w.queue(bg, l, "n")
		redisIs.on.Store(true)
		w.took(func() error { return errOf(l.Lock(bg, "new")) })
		time.Sleep(300 * time.Millisecond)
		equal(w, w.took(func() error { return errOf(l.Lock(bg, "new")) }), 0)

		w.ok(k.Unlock(bg))
		time.Sleep(time.Second)
		redisIs.on.Store(false)
		w.ok(w.granted(waiter).Unlock(bg))
	})
}

func TestRefusalsAndMissingReplicasAreNoOutage(t *testing.T) {
	privateOnFakeClock(t, func(w *world, server *redistest.Server) {
		failsInFull := func(l *core.Locker, cause string) {
			for _, name := range numbered(3) {
				err := errOf(l.TryLock(bg, name))
				w.is(err, core.ErrUnavailable)
				w.mentions(err.Error(), cause)
				equal(w, errors.Is(err, batch.ErrDown), false)
			}
		}
		failsInFull(w.lackingAReplica(), "0 of 1 replicas")
		w.demote(server)
		failsInFull(w.locker(), "READONLY")
	})
}

func TestOneMasterThatIsDownFailsFastForItsOwnNamesOnly(t *testing.T) {
	t.Parallel()
	clocked(t, deployment(t, redistest.Cluster).Target, func(w *world) {
		rdb := w.client(w.target).(*redis.ClusterClient)
		masterOf := func(name string) string {
			return must(w.rdb.(*redis.ClusterClient).MasterForKey(bg, w.prefix+name))(w).Options().Addr
		}
		master := masterOf("there")
		elsewhere := slices.DeleteFunc(numbered(50), func(name string) bool { return masterOf(name) == master })
		var hung atomic.Bool
		rdb.OnNewNode(func(node *redis.Client) {
			node.AddHook(hook(func(cmds []redis.Cmder, send func([]redis.Cmder) error) error {
				if hung.Load() && node.Options().Addr == master && cmds[0].Name() != "cluster" {
					time.Sleep(node.Options().ReadTimeout)
					return os.ErrDeadlineExceeded
				}
				return send(cmds)
			}))
		})
		l := w.lockerOn(rdb)
		k := w.take(l, elsewhere[0], forAnHour)

		hung.Store(true)
		await(w, "its names fail fast", func() bool { return errors.Is(errOf(l.TryLock(bg, "there")), batch.ErrDown) })
		w.ok(w.take(l, elsewhere[1]).Unlock(bg))
		w.ok(k.Unlock(bg))

		hung.Store(false)
		await(w, "it serves again", func() bool { return errOf(l.TryLock(bg, "there", core.WithoutRenewal())) == nil })
	})
}

// Another Locker's waiter keeps the queue alive. Without messages, each place that was
// left in it would cost the next waiter a handed lease.
func TestWaitersThatLeftInALongOutageDoNotComeBack(t *testing.T) {
	var redisIs outage
	hookedInFakeTime(t, redisIs.pass, func(w *world, l *core.Locker) {
		other := w.locker()
		k := w.take(other, "n")
		first := w.queue(bg, other, "n")
		var gone []<-chan outcome
		for range 5 {
			gone = append(gone, w.queue(bg, l, "n"))
		}
		redisIs.on.Store(true)
		for _, waiter := range gone {
			w.is(redistest.Receive(w, waiter).err, core.ErrUnavailable)
		}
		time.Sleep(2 * time.Minute)
		redisIs.on.Store(false)
		w.waiters(other, "n", 1)
		w.ok(k.Unlock(bg))
		w.ok(w.granted(first).Unlock(bg))
	})
}

// They are more than a lane takes of any work that can be refused.
func TestCrowdThatGivesUpAtOnceLeavesNoPlaceBehind(t *testing.T) {
	const crowd = batch.MaxBacklog + 2000
	w := newWorld(t, redistest.Deploy(t, redistest.Standalone).Target) // not parallel: it takes both cores
	var redisIs outage
	l := w.hooked(func(cmds []redis.Cmder, send func([]redis.Cmder) error) error {
		if carries(cmds, "leave") {
			return redisIs.pass(cmds, send)
		}
		return send(cmds)
	})
	other := w.locker()
	k := w.take(other, "n", core.WithTTL(time.Hour))
	first := w.queue(bg, other, "n")

	ctx, cancel := context.WithCancel(bg)
	defer cancel()
	var waiters sync.WaitGroup
	for n := 1; n <= crowd; n++ {
		waiters.Go(func() { _, _ = l.Lock(ctx, "n") })
		if n%5000 == 0 || n == crowd {
			await(w, "they wait", func() bool { return l.Seated() == n })
		}
	}
	redisIs.on.Store(true)
	cancel()
	waiters.Wait()
	redisIs.on.Store(false)
	w.waiters(other, "n", 1)
	w.ok(k.Unlock(bg))
	w.ok(w.granted(first).Unlock(bg))
}
