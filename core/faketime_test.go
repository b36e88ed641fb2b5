package core_test

import (
	"context"
	"net"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/core/embedded"
	"github.com/redlatch/redlatch/internal/redistest"
)

// A test that needs time to pass gets its world here, in a synctest bubble. Its Lockers have
// the default timeout.

// lease is for a Redis whose clock is fake too. On a real one a stall would end it.
const lease = 900 * time.Millisecond

// inFakeTime gives the test an in-memory Redis, whose leases run out in fake time.
func inFakeTime(t *testing.T, test func(*world)) {
	t.Parallel()
	inMemory(t, test)
}

// hookedInFakeTime is inFakeTime with a Locker whose client has the hook.
func hookedInFakeTime(t *testing.T, h hook, test func(*world, *core.Locker)) {
	inFakeTime(t, func(w *world) { test(w, w.hooked(h)) })
}

// aloneInFakeTime is inFakeTime for a test that uses up a pool of connections. A call that waits
// for one takes a timer from a sync.Pool of go-redis's, and a timer that enters or leaves a bubble
// is a fatal error. So no other test runs meanwhile, and that sync.Pool is emptied before and after.
func aloneInFakeTime(t *testing.T, test func(*world)) {
	dropTimers := func() { runtime.GC(); runtime.GC() }
	dropTimers()
	defer dropTimers()
	inMemory(t, test)
}

func inMemory(t *testing.T, test func(*world)) {
	inBubble(t, func(t *testing.T) {
		server := must(embedded.StartInMemory())(t)
		t.Cleanup(func() { _ = server.Close() })
		rdb := server.Client().(*redis.Client)
		test(&world{T: t, rdb: rdb, prefix: "lock:", dial: rdb.Options().Dialer, target: redistest.Target{Addrs: []string{rdb.Options().Addr}}})
	})
}

// onFakeClock gives the test the shared real server, and Lockers whose clock is fake. Timeouts
// and renewals come at once, and never by a stall, since that clock stands still while anybody
// reads from a socket. So no call may queue, which would subscribe. Redis keeps its own time: leases
// must be long, and an expiry caused.
func onFakeClock(t *testing.T, test func(*world)) {
	t.Parallel()
	clocked(t, deployment(t, redistest.Standalone).Target, test)
}

// privateOnFakeClock is onFakeClock with a server to mistreat.
func privateOnFakeClock(t *testing.T, test func(*world, *redistest.Server)) {
	t.Parallel()
	clocked(t, redistest.Deploy(t, redistest.Standalone).Target, func(w *world) { test(w, w.server(w.target.Addrs[0])) })
}

// everywhereOnFakeClock leaves out Sentinel, whose client is always subscribed.
func everywhereOnFakeClock(t *testing.T, test func(*world)) {
	t.Parallel()
	t.Run("embedded", func(t *testing.T) { inFakeTime(t, test) })
	for _, kind := range []string{redistest.Standalone, redistest.Cluster, redistest.OneAddress} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			clocked(t, deployment(t, kind).Target, test)
		})
	}
}

// clocked runs a test on a fake clock against real servers. It may use no client from outside.
func clocked(t *testing.T, target redistest.Target, test func(*world)) {
	// A read that never ends would stop the clock for good. Cutting it off lets the test fail.
	life, end := context.WithTimeout(bg, 2*redistest.Patience)
	defer end()
	life.Done() // which makes its channel here, outside the bubble
	dial := func(_ context.Context, network, addr string) (net.Conn, error) {
		if err := life.Err(); err != nil {
			return nil, err
		}
		conn, err := net.Dial(network, addr)
		if err == nil {
			context.AfterFunc(life, func() { _ = conn.Close() })
		}
		return conn, err
	}
	inBubble(t, func(t *testing.T) {
		w := &world{T: t, target: target, prefix: newPrefix(), dial: dial}
		w.rdb = w.client(target)
		test(w)
	})
}

func inBubble(t *testing.T, test func(*testing.T)) {
	synctest.Test(t, func(t *testing.T) {
		t.Cleanup(func() { time.Sleep(time.Hour) }) // for the clean-ups to find their clients closed
		test(t)
	})
}

// server stands for the server at addr within a bubble. It has no process.
func (w *world) server(addr string) *redistest.Server {
	return &redistest.Server{Addr: addr, Admin: w.client(redistest.Target{Addrs: []string{addr}}).(*redis.Client)}
}

// pass lets d go by, and all happen that is due by then. It panics in real time.
func pass(d time.Duration) {
	synctest.Wait()
	time.Sleep(d)
	synctest.Wait()
}

// staysHeld watches k for a span of fake time.
func (w *world) staysHeld(k *core.Lock, d time.Duration) {
	w.Helper()
	if pass(d); k.Context().Err() != nil {
		w.Fatalf("the hold ended: %v", context.Cause(k.Context()))
	}
}
