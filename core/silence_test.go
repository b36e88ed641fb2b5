package core_test

import (
	"bytes"
	"context"
	"net"
	"strconv"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/internal/bridge"
	"github.com/redlatch/redlatch/internal/redistest"
)

// These tests are about connections and servers that stay open, and are of no more use.

// The client would wait on a dead connection for ever, so a call can succeed only by
// leaving it within the timeout.
func TestCallsOutliveConnectionsThatHaveGoneSilent(t *testing.T) {
	aloneInFakeTime(t, func(w *world) {
		rdb, proxy := w.viaProxy(redis.UniversalOptions{PoolSize: 20, ReadTimeout: time.Hour})
		l := w.lockerOn(rdb, core.WithTimeout(8*time.Second))
		k := w.take(l, "held", core.WithTTL(time.Hour))
		fillPools(rdb)

		proxy.SwallowAll()
		atOnce(3, func(i int) {
			err := []func() error{
				func() error { return k.Extend(bg, time.Hour) },
				func() error { return l.Do(bg, "new", func(context.Context) error { return nil }) },
				func() error {
					return onceErr(l.Once(bg, "new", nil, func(context.Context) ([]byte, error) { return nil, nil }))
				},
			}[i]()
			if err != nil {
				w.Errorf("call %d: %v", i, err)
			}
		})
		w.ok(k.Unlock(bg))
		equal(w, w.logs.has("failed"), false)
	})
}

// fillPools leaves a client as many idle connections for pipelines as it keeps by default, and some for single commands.
func fillPools(rdb redis.UniversalClient) {
	atOnce(20, func(i int) {
		if i%2 == 0 {
			rdb.BLPop(bg, time.Second, "none")
		} else {
			_, _ = rdb.Pipelined(bg, func(p redis.Pipeliner) error { return p.BLPop(bg, time.Second, "none").Err() })
		}
	})
}

func TestSilentSubscriptionIsReplaced(t *testing.T) {
	inFakeTime(t, func(w *world) {
		l, proxy := w.proxied()
		k := w.take(w.locker(), "n")
		waiter := w.queue(bg, l, "n")
		w.subscribed(l)

		var subscribed, told atomic.Bool
		proxy.SwallowAll()
		proxy.BeforeReply(func(reply []byte) {
			told.CompareAndSwap(false, subscribed.Load() && bytes.Contains(reply, []byte("message")))
			subscribed.CompareAndSwap(false, bytes.Contains(reply, []byte("subscribe")))
		})
		await(w, "the Locker subscribes again", subscribed.Load)
		w.subscribed(l) // and has closed the silent one
		w.ok(k.Unlock(bg))
		await(w, "the hand-off is told", told.Load)
		w.ok(w.granted(waiter).Unlock(bg))
	})
}

// nameOn returns a name that this master serves, or one that it does not.
func (w *world) nameOn(d *redistest.Deployment, master *redistest.Server, served bool, stem string) string {
	for i := 0; ; i++ {
		if name := stem + strconv.Itoa(i); (d.MasterOf(w.prefix+name) == master) == served {
			return name
		}
	}
}

func hang(w *world, server *redistest.Server) (resume func()) {
	w.ok(server.Process().Signal(syscall.SIGSTOP))
	resume = func() { _ = server.Process().Signal(syscall.SIGCONT) }
	w.Cleanup(resume)
	return resume
}

func TestHungMasterIsLeftForItsReplacement(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{redistest.Sentinel, redistest.Cluster} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			d := redistest.Deploy(t, kind)
			w := newWorld(t, d.Target)
			l, master := w.locker(core.WithTimeout(6*time.Second)), d.MasterOf(w.prefix+"free")
			k := w.take(l, "free", core.WithTTL(time.Hour))
			waiter := w.queue(bg, l, "free")
			w.ok(k.Unlock(bg))
			w.ok(w.granted(waiter).Unlock(bg))
			replica := must(d.ReplicaOf(master))(w)
			w.ok(replica.CatchUp(master))

			hang(w, master)
			await(w, "the replica takes over", func() bool { return replica.Info("role") == "master" })
			await(w, "the Locker meets the new master", func() bool {
				_, paused := bridge.PauseLeft(errOf(l.TryLock(bg, "free", core.WithTTL(time.Second))))
				return paused
			})
			w.endPause(replica)
			w.serves(l)
			await(w, "the Locker listens on a live server", func() bool {
				for _, node := range d.Nodes {
					if node != master && node.Admin.PubSubNumSub(bg, l.Channel()).Val()[l.Channel()] > 0 {
						return true
					}
				}
				return false
			})
		})
	}
}

// The address is a service's, which now leads to the new master. Redis closes no
// connection when it is demoted, and 6.2 buries READONLY in the text of a script's error.
func TestDemotedMasterIsLeftThoughItsConnectionsStayOpen(t *testing.T) {
	w, old := private(t)
	promoted := redistest.Start(w)
	rdb, repoint := w.movableClient(old.Addr)
	l := w.lockerOn(rdb)
	w.isExact(l)

	repoint(promoted.Addr)
	w.ok(old.Admin.Do(bg, "replicaof", "127.0.0.1", promoted.Port()).Err())
	w.paused(errOf(l.TryLock(bg, "script", shared))) // which only the new master can say
	w.endPause(promoted)
	w.ok(w.take(l, "script", shared).Unlock(bg))
	equal(w, once(w, l, "key", "paid"), "paid")
	equal(w, promoted.Admin.Exists(bg, w.recordKey("key")).Val(), 1)
}

// It may lack what the new master has granted, so its word for that is worth nothing.
func TestDemotedMasterCannotRefuse(t *testing.T) {
	privateOnFakeClock(t, func(w *world, old *redistest.Server) {
		k := w.take(w.locker(), "n", core.WithoutRenewal(), forAnHour)
		w.ok(old.Admin.FlushAll(bg).Err())
		w.demote(old)
		w.is(k.Extend(bg, time.Hour), core.ErrUnavailable)
		w.is(k.Unlock(bg), core.ErrUnavailable)
	})
}

// movableClient returns a client whose new connections go where it was last pointed.
func (w *world) movableClient(addr string) (_ *redis.Client, repoint func(addr string)) {
	var current atomic.Pointer[string]
	current.Store(&addr)
	rdb := redis.NewClient(&redis.Options{Addr: addr, Dialer: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return (&net.Dialer{}).DialContext(ctx, network, *current.Load())
	}})
	w.Cleanup(func() { _ = rdb.Close() })
	return rdb, func(addr string) { current.Store(&addr) }
}

// The application has all of its own pool, so renewals and pings must do with the other.
func TestHoldRidesOutASilenceThatHasTakenTheApplicationsConnections(t *testing.T) {
	t.Run("defaults", func(t *testing.T) { ridesOutASilence(t, 0) })
	t.Run("a small pool and a long timeout", func(t *testing.T) { ridesOutASilence(t, 4, core.WithTimeout(8*time.Second)) })
}

func ridesOutASilence(t *testing.T, pipelinePool int, opts ...core.Option) {
	const ttl = 6 * time.Second
	aloneInFakeTime(t, func(w *world) {
		rdb, proxy := w.viaProxy(redis.UniversalOptions{PoolSize: 2, PipelinePoolSize: pipelinePool, ReadTimeout: time.Hour})
		k := w.take(w.lockerOn(rdb, opts...), "n", core.WithTTL(ttl))
		await(w, "a renewal is nearly due", func() bool { return w.pttl("n") < ttl*3/4 })

		proxy.Set(redistest.Always(redistest.Swallow))
		for range 2 {
			go rdb.Get(bg, "the application's")
		}
		await(w, "the silence has lasted", func() bool { return w.pttl("n") < ttl*3/8 })
		proxy.Set(nil)
		await(w, "it is renewed or lost", func() bool { return w.pttl("n") > ttl/2 || k.Context().Err() != nil })
		w.ok(k.Context().Err())
	})
}

// A new connection costs several round trips, which on such a link is a lease.
func TestSlowLinkKeepsItsConnections(t *testing.T) {
	inFakeTime(t, func(w *world) {
		proxy := redistest.NewProxyInMemory(w, func() (net.Conn, error) { return w.dial(bg, "", "") })
		var closed atomic.Int64
		rdb := w.connect(redis.UniversalOptions{Addrs: w.target.Addrs, Dialer: func(ctx context.Context, network, addr string) (net.Conn, error) {
			conn, err := proxy.Dial(ctx, network, addr)
			return watchedConn{conn, &closed}, err
		}})
		l := w.lockerOn(rdb, core.WithTimeout(8*time.Second))
		k := w.take(l, "n", core.WithTTL(time.Hour))
		pass(0) // for what a Locker's first call sets off in the background

		proxy.BeforeReply(func([]byte) { time.Sleep(650 * time.Millisecond) })
		for range 3 {
			w.ok(k.Extend(bg, time.Hour))
		}
		equal(w, closed.Load(), 0)
		proxy.BeforeReply(nil)
	})
}

type watchedConn struct {
	net.Conn
	closed *atomic.Int64
}

func (c watchedConn) Close() error {
	c.closed.Add(1)
	return c.Conn.Close()
}

func TestWrappedClientGetsPastAWholePoolOfDeadConnections(t *testing.T) {
	aloneInFakeTime(t, func(w *world) {
		rdb, proxy := w.viaProxy(redis.UniversalOptions{PoolSize: 20, ReadTimeout: time.Hour, ContextTimeoutEnabled: true})
		k := w.take(w.lockerOn(wrapped{rdb}, core.WithTimeout(12*time.Second)), "n", forAnHour)
		fillPools(rdb)
		proxy.SwallowAll()
		w.ok(k.Extend(bg, time.Hour))
	})
}
