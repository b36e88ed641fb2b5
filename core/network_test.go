package core_test

import (
	"context"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/internal/redistest"
)

func TestUnlockCanBeRetriedAfterANetworkError(t *testing.T) {
	inFakeTime(t, func(w *world) {
		l, proxy := w.proxied()
		k := w.take(l, "n", core.WithTTL(time.Hour))
		proxy.Set(redistest.Always(redistest.Reset))
		w.is(k.Unlock(bg), core.ErrUnavailable)
		proxy.Set(nil)
		w.ok(k.Unlock(bg))
		w.empty()
	})
}

func TestFailedReleaseIsLoggedAndFinishedInTheBackground(t *testing.T) {
	inFakeTime(t, func(w *world) {
		l, proxy := w.proxied()
		w.ok(l.Do(bg, "n", func(context.Context) error {
			proxy.Set(redistest.Always(redistest.Reset))
			return nil
		}, core.WithTTL(time.Hour)))
		equal(w, w.logs.has("release failed"), true)
		proxy.Set(nil)
		w.emptied()
	})
}

func TestRenewalThatLandsAfterUnlock(t *testing.T) {
	inFakeTime(t, func(w *world) {
		for _, mode := range []core.LockOption{core.WithOwner("x"), core.WithShared()} {
			l, proxy := w.proxied()
			k := w.take(l, "n", core.WithTTL(3*time.Second), mode)
			op := "renew"
			if must(l.Inspect(bg, "n"))(w).Mode == core.ModeShared {
				op = "renewShared"
			}
			arrived, open := gate(w, proxy, op)
			redistest.Receive(w, arrived)
			w.ok(k.Unlock(bg))
			answered := make(chan struct{})
			signal := sync.OnceFunc(func() { close(answered) })
			proxy.BeforeReply(func([]byte) { signal() })
			open()
			redistest.Receive(w, answered)
			w.empty()
			w.is(k.Unlock(bg), core.ErrNotHeld)
		}
		equal(w, w.logs.has("lost"), false)
	})
}

func TestRenewalRidesOutAResetAndABusyRedis(t *testing.T) {
	const ttl = 3 * lease
	inFakeTime(t, func(w *world) {
		l, proxy := w.proxied()
		applied := proxy.Next("renew", redistest.Reset, redistest.Pass, redistest.Busy)
		k := w.take(l, "n", core.WithTTL(ttl))
		w.staysHeld(k, 2*ttl)
		redistest.Receive(w, applied)
		w.ok(k.Unlock(bg))
	})
}

func TestSilentConnectionsDoNotBlockRenewals(t *testing.T) {
	const ttl = 3 * lease
	inFakeTime(t, func(w *world) {
		l, proxy := w.proxied(core.WithTimeout(time.Minute))
		k := w.take(l, "n", core.WithTTL(time.Hour))
		ctx, cancel := context.WithCancel(bg)
		defer cancel()
		for range 2 { // as many as a lane has workers
			swallowed := proxy.Next("renew", redistest.Swallow)
			go func() { _ = k.Extend(ctx, time.Hour) }()
			redistest.Receive(w, swallowed)
		}
		other := w.take(l, "other", core.WithTTL(ttl))
		w.staysHeld(other, ttl)
		w.ok(other.Unlock(bg))
		w.ok(k.Unlock(bg))
	})
}

func TestCutOffHolderHearsBeforeARivalGetsIn(t *testing.T) {
	inFakeTime(t, func(w *world) {
		l, proxy := w.proxied(core.WithTimeout(time.Minute))
		rival := w.locker()
		first := w.take(rival, "handed")
		waiter := w.queue(bg, l, "handed", core.WithTTL(time.Hour))
		w.subscribed(l)
		proxy.Next("renew", redistest.Swallow, redistest.Swallow)
		w.ok(first.Unlock(bg))
		locks := map[string]*core.Lock{
			"handed": w.granted(waiter), // on a lease of seconds, though it asked for an hour
			"plain":  w.take(l, "plain", core.WithTTL(2*time.Second)),
			"shared": w.take(l, "shared", core.WithTTL(2*time.Second), core.WithShared()),
		}
		proxy.Set(redistest.Always(redistest.Swallow))
		equal(w, w.pttl("handed") < time.Minute, true)
		var rivals sync.WaitGroup
		for name, k := range locks {
			ctx := k.Context()
			rivals.Go(func() {
				if !redistest.Poll(func() bool { return errOf(rival.TryLock(bg, name, core.WithoutRenewal())) == nil }) || !heard(ctx) {
					w.Errorf("%s: the holder had not heard when its rival got in", name)
				}
			})
		}
		rivals.Wait()
	})
}

// The lease counts from the request: a reply that took half of it leaves half.
func TestLeaseIsCountedFromBeforeTheRequest(t *testing.T) {
	inFakeTime(t, func(w *world) {
		l, proxy := w.proxied(core.WithTimeout(time.Minute))
		must(l.Inspect(bg, "n"))(w)
		proxy.BeforeReply(func([]byte) {
			redistest.Poll(func() bool { return w.rdb.PTTL(bg, w.prefix+"n").Val() < time.Second })
		})
		ctx := w.take(l, "n", core.WithTTL(2*time.Second), core.WithoutRenewal()).Context()
		w.emptied()
		equal(w, heard(ctx), true)
	})
}

func TestGrantThatArrivesAfterItsLeaseIsNotUsed(t *testing.T) {
	inFakeTime(t, func(w *world) {
		l, proxy := w.proxied(core.WithTimeout(time.Minute))
		proxy.BeforeReply(func([]byte) {
			redistest.Poll(func() bool { return w.rdb.Exists(bg, w.prefix+"n").Val() == 0 })
		})
		w.is(errOf(l.TryLock(bg, "n", core.WithTTL(50*time.Millisecond))), core.ErrUnavailable)
	})
}

func TestDroppedRepliesGiveTheTrueResult(t *testing.T) {
	w := standalone(t)
	l, proxy := w.proxied()
	for _, mode := range []core.LockOption{core.WithOwner("x"), core.WithLimit(1)} {
		dropped := proxy.Next("acquire", redistest.DropReply, redistest.DropReply)
		k := w.take(l, "n", mode)
		redistest.Receive(w, dropped)
		equal(w, len(must(l.Inspect(bg, "n"))(w).Holders), 1)

		dropped = proxy.Next("acquire", redistest.DropReply)
		waiter := w.queue(bg, l, "n", mode)
		redistest.Receive(w, dropped)
		await(w, "the waiter has its ticket", func() bool { return l.Seated() == 1 })
		equal(w, must(l.Inspect(bg, "n"))(w).Waiters, 1)

		dropped = proxy.Next("release", redistest.DropReply)
		w.ok(k.Unlock(bg))
		redistest.Receive(w, dropped)
		next := w.granted(waiter)
		w.held(l, "n", mode)

		proxy.Next("release", redistest.DropReply)
		w.ok(l.Unlock(bg, "n", next.Token()))
		w.empty()
	}
}

func TestCallReturnsWithItsContextAndALateGrantIsGivenBack(t *testing.T) {
	inFakeTime(t, func(w *world) {
		l, proxy := w.proxied(core.WithTimeout(time.Minute))
		must(l.Inspect(bg, "n"))(w)
		arrived, open := gate(w, proxy, "acquire")
		ctx, cancel := context.WithTimeout(bg, lease)
		defer cancel()
		replies := make(chan string, 100)
		proxy.BeforeReply(func(reply []byte) { replies <- string(reply) })
		answered := func(want string) {
			for redistest.Receive(w, replies) != want {
				continue
			}
		}
		// The request is still held up when the call returns, and when it is first undone.
		w.is(errOf(l.Lock(ctx, "n", core.WithTTL(time.Hour), core.WithMinHold(time.Hour))), core.ErrUnavailable, context.DeadlineExceeded)
		redistest.Receive(w, arrived)
		answered("*1\r\n:0\r\n")
		open()
		answered("*1\r\n:1\r\n")
		w.emptied()
		equal(w, l.Tracked(), 0)
	})
}

func TestSilentRedisIsUnavailableNotHeld(t *testing.T) {
	inFakeTime(t, func(w *world) {
		l, proxy := w.proxied()
		proxy.Set(redistest.Always(redistest.Swallow))
		for range 3 { // more than a lane has workers
			w.is(errOf(l.Lock(bg, "n", core.WithWait(time.Millisecond))), core.ErrUnavailable)
		}
		proxy.Set(nil)
		w.serves(l)
	})
}

func TestEmptyRestartIsALossAndFencesStillRise(t *testing.T) {
	w, server := private(t)
	l := w.locker()
	k := w.take(l, "n", forAnHour)
	before := must(k.Fence(bg))(w)
	w.ok(server.Restart())
	w.findsLost(k)
	w.empty()
	w.paused(errOf(l.TryLock(bg, "n")))
	w.endPause(server)
	next := w.take(l, "n")
	equal(w, must(next.Fence(bg))(w) > before, true)
	w.ok(next.Unlock(bg))
}

func TestScriptCacheFlushedAtEveryStep(t *testing.T) {
	w, server := private(t)
	l, proxy := w.proxied()
	proxy.Set(func([]byte) redistest.Fault {
		server.Admin.ScriptFlush(bg)
		return redistest.Pass
	})
	k := w.take(l, "n")
	waiter := w.queue(bg, l, "n")
	w.ok(k.Extend(bg, time.Minute))
	must(k.Fence(bg))(w)
	w.ok(k.Unlock(bg))
	w.ok(w.granted(waiter).Unlock(bg))
	equal(w, once(w, l, "key", "first"), "first")
	equal(w, once(w, l, "key", "second"), "replayed first")
}

// A restart or a failover empties the cache just when all leases are in need of renewal.
func TestServerThatLacksTheScriptGetsItOnceForAWholeRoundTrip(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{redistest.OneAddress, redistest.ClusterMasters} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			d := redistest.Deploy(t, kind)
			w := newWorld(t, d.Target)
			var mu sync.Mutex // keeps one round trip's flush out of another
			var mostCalls, mostSources int
			l := w.hooked(func(cmds []redis.Cmder, send func([]redis.Cmder) error) error {
				if !carries(cmds, "renew") {
					return send(cmds)
				}
				mu.Lock()
				defer mu.Unlock()
				for _, node := range d.Nodes {
					node.Admin.ScriptFlush(bg)
				}
				sources := 0
				for _, cmd := range cmds {
					sources += carried(cmd, "eval")
				}
				mostCalls, mostSources = max(mostCalls, len(cmds)), max(mostSources, sources)
				return send(cmds)
			})
			k := must(l.LockAll(bg, numbered(200), core.WithTTL(time.Hour)))(w)
			await(w, "renewals have travelled together", func() bool {
				w.ok(k.Extend(bg, time.Hour))
				mu.Lock()
				defer mu.Unlock()
				return mostCalls >= 10
			})
			equal(w, mostSources, 1)
			w.ok(k.Unlock(bg))
		})
	}
}

func TestAtMaxmemoryOnlyAcquireFails(t *testing.T) {
	w, server := private(t)
	l := w.locker()
	locks := []*core.Lock{
		w.take(l, "a"), w.take(l, "b", core.WithMinHold(time.Minute)),
		w.take(l, "c", core.WithShared()), w.take(l, "c", core.WithShared()),
	}
	_, _, err := l.Once(bg, "key", nil, func(context.Context) ([]byte, error) {
		return []byte("stored"), server.Admin.ConfigSet(bg, "maxmemory", "1").Err()
	})
	w.ok(err)
	equal(w, once(w, l, "key", "again"), "replayed stored")
	for _, mode := range []core.LockOption{core.WithOwner("x"), core.WithShared()} {
		err := errOf(l.TryLock(bg, "new", mode))
		w.is(err, core.ErrUnavailable)
		equal(w, strings.Contains(err.Error(), "OOM"), true)
	}
	for _, k := range locks {
		w.ok(k.Extend(bg, time.Hour))
		w.ok(k.Unlock(bg))
	}
}
