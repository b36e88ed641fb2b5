package core_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/core/embedded"
	"github.com/redlatch/redlatch/core/internal/keys"
	"github.com/redlatch/redlatch/internal/redistest"
)

var (
	bg    = context.Background()
	await = redistest.Await

	// unhurried is what a Locker has in real time, so that no stall times a call out.
	unhurried = core.WithTimeout(time.Minute)

	// hurried is for a call in real time that only its timeout can end.
	hurried = core.WithTimeout(time.Second)

	forAnHour = core.WithTTL(time.Hour)

	// confirmed has a waiter ask for its whole lease before it returns. A hand-off's own lasts 2.5 s,
	// and a test that makes hundreds in real time would lose one to any such stall.
	confirmed = core.WithoutRenewal()
)

func TestMain(m *testing.M) {
	redistest.Main(m, roles, func() {
		for _, d := range deployed {
			d.Close()
		}
	})
}

// One deployment of each kind serves all tests that do it no harm.
var (
	deployMu sync.Mutex
	deployed []*redistest.Deployment
	deploy   = map[string]func() (*redistest.Deployment, error){}
	prefixes atomic.Int64
)

func deployment(t *testing.T, kind string) *redistest.Deployment {
	t.Helper()
	redistest.Require(t)
	deployMu.Lock()
	if deploy[kind] == nil {
		deploy[kind] = sync.OnceValues(func() (*redistest.Deployment, error) {
			d, err := redistest.LaunchDeployment(kind)
			deployMu.Lock()
			defer deployMu.Unlock()
			if err != nil {
				return nil, err
			}
			deployed = append(deployed, d)
			return d, d.Steady()
		})
	}
	get := deploy[kind]
	deployMu.Unlock()
	return must(get())(t)
}

// world is one test's view of a Redis: a client and a key prefix of its own.
type world struct {
	*testing.T
	rdb    redis.UniversalClient
	target redistest.Target
	prefix string
	logs   logBuffer

	// dial reaches Redis from within a bubble. It is nil in real time.
	dial func(ctx context.Context, network, addr string) (net.Conn, error)
}

func newPrefix() string { return fmt.Sprintf("t%d:", prefixes.Add(1)) }

func newWorld(t *testing.T, target redistest.Target) *world {
	w := &world{T: t, target: target, prefix: newPrefix()}
	w.rdb = w.client(target)
	return w
}

func embeddedWorld(t *testing.T) *world {
	server := must(embedded.Start())(t)
	t.Cleanup(func() { _ = server.Close() })
	return &world{T: t, rdb: server.Client(), prefix: "lock:"}
}

// everywhere runs a test on the embedded Redis, in fake time, and on each real topology.
func everywhere(t *testing.T, test func(*world)) {
	t.Parallel()
	t.Run("embedded", func(t *testing.T) { inFakeTime(t, test) })
	for _, kind := range []string{redistest.Standalone, redistest.Sentinel, redistest.Cluster, redistest.OneAddress} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			test(newWorld(t, deployment(t, kind).Target))
		})
	}
}

// standalone makes the test parallel and gives it the shared real server.
func standalone(t *testing.T) *world {
	t.Parallel()
	return newWorld(t, deployment(t, redistest.Standalone).Target)
}

// private makes the test parallel and gives it a server to mistreat.
func private(t *testing.T, config ...string) (*world, *redistest.Server) {
	t.Parallel()
	d := redistest.Deploy(t, redistest.Standalone, config...)
	return newWorld(t, d.Target), d.Nodes[0]
}

func (w *world) client(target redistest.Target) redis.UniversalClient {
	if w.dial != nil {
		return w.connect(redis.UniversalOptions{Addrs: target.Addrs})
	}
	rdb := target.Client()
	w.Cleanup(func() { _ = rdb.Close() })
	return rdb
}

// connect returns a client with these options. In a bubble no call may wait for a
// connection, unless the test asks for a small pool: see aloneInFakeTime.
func (w *world) connect(options redis.UniversalOptions) redis.UniversalClient {
	if options.Dialer == nil {
		options.Dialer = w.dial
	}
	if w.dial != nil && options.PoolSize == 0 {
		options.PoolSize, options.PipelinePoolSize = 1<<10, 1<<10
	}
	rdb := redis.NewUniversalClient(&options)
	w.Cleanup(func() { _ = rdb.Close() })
	return rdb
}

// viaProxy returns a client that reaches the world's one server through a proxy.
func (w *world) viaProxy(options redis.UniversalOptions) (redis.UniversalClient, *redistest.Proxy) {
	var proxy *redistest.Proxy
	if w.dial == nil {
		proxy = redistest.NewProxy(w, w.target.Addrs[0])
	} else {
		proxy = redistest.NewProxyInMemory(w, func() (net.Conn, error) { return w.dial(bg, "tcp", w.target.Addrs[0]) })
	}
	options.Addrs, options.Dialer = w.target.Addrs, proxy.Dial
	return w.connect(options), proxy
}

func (w *world) locker(opts ...core.Option) *core.Locker { return w.lockerOn(w.rdb, opts...) }

func (w *world) lockerOn(rdb redis.UniversalClient, opts ...core.Option) *core.Locker {
	w.Helper()
	defaults := []core.Option{core.WithPrefix(w.prefix), core.WithLogger(slog.New(slog.NewTextHandler(&w.logs, nil)))}
	if w.dial == nil {
		defaults = append(defaults, unhurried)
	}
	l := must(core.New(rdb, append(defaults, opts...)...))(w)
	w.Cleanup(func() { _ = l.Close() })
	return l
}

// proxied returns a Locker that reaches a standalone server through a proxy, and
// has loaded its script and made its probe.
func (w *world) proxied(opts ...core.Option) (*core.Locker, *redistest.Proxy) {
	w.Helper()
	rdb, proxy := w.viaProxy(redis.UniversalOptions{})
	l := w.lockerOn(rdb, opts...)
	must(w.locker().Inspect(bg, "warm-up"))(w)
	await(w, "calls are shared", l.SharesCalls)
	return l, proxy
}

// take gets a free lock.
func (w *world) take(l *core.Locker, name string, opts ...core.LockOption) *core.Lock {
	w.Helper()
	return must(l.TryLock(bg, name, opts...))(w)
}

// serves waits until l can take and release a lock, as it can soon after an outage.
func (w *world) serves(l *core.Locker) {
	w.Helper()
	await(w, "the Locker serves", func() bool {
		return l.Do(bg, "free", func(context.Context) error { return nil }, core.WithWait(0), core.WithTTL(time.Second)) == nil
	})
}

func (w *world) held(l *core.Locker, name string, opts ...core.LockOption) {
	w.Helper()
	_, err := l.TryLock(bg, name, opts...)
	w.is(err, core.ErrHeld)
}

type outcome struct {
	lock *core.Lock
	err  error
}

// queue starts a waiter and returns once Redis has it.
func (w *world) queue(ctx context.Context, l *core.Locker, name string, opts ...core.LockOption) <-chan outcome {
	w.Helper()
	direct := w.locker()
	before := must(direct.Inspect(bg, name))(w).Waiters
	done := make(chan outcome, 1)
	go func() {
		k, err := l.Lock(ctx, name, opts...)
		done <- outcome{k, err}
	}()
	w.waiters(direct, name, before+1)
	return done
}

func (w *world) waiters(l *core.Locker, name string, n int) {
	w.Helper()
	await(w, fmt.Sprint(n, " wait for ", name), func() bool { return must(l.Inspect(bg, name))(w).Waiters == n })
}

func (w *world) granted(waiter <-chan outcome) *core.Lock {
	w.Helper()
	got := redistest.Receive(w, waiter)
	w.ok(got.err)
	return got.lock
}

func (w *world) lost(k *core.Lock) {
	w.Helper()
	redistest.Receive(w, k.Context().Done())
	w.is(context.Cause(k.Context()), core.ErrLost)
}

// findsLost has k's holder ask Redis now, as its next renewal would.
func (w *world) findsLost(k *core.Lock) {
	w.Helper()
	w.is(k.Extend(bg, time.Second), core.ErrLost)
	w.lost(k)
}

// endLease ends a token's lease, and with the last one the keys that only lasted for it.
const endLease = `
if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('DEL', KEYS[1], KEYS[2]) end
if redis.call('ZADD', KEYS[2], 'XX', 'CH', 1, ARGV[1]) == 1 and redis.call('ZCOUNT', KEYS[2], 2, '+inf') == 0 then
  redis.call('DEL', KEYS[1], KEYS[2])
end
return 0`

// expire leaves Redis as it is when a token's lease on a name has run out.
func (w *world) expire(name, token string) {
	w.Helper()
	set := keys.Of(w.prefix, name)
	w.ok(w.rdb.Eval(bg, endLease, []string{set.Lock, set.Holders}, token).Err())
}

// timesOut repeats a call of a hurried Locker, which must fail, until it names this cause. A
// stall can use up the timeout before Redis has been heard.
func (w *world) timesOut(cause string, call func() error) {
	w.Helper()
	var err error
	redistest.Poll(func() bool {
		err = call()
		w.is(err, core.ErrUnavailable)
		return strings.Contains(err.Error(), cause)
	})
	w.mentions(err.Error(), cause)
}

// heard reports whether ctx tells of a loss now. Err looks at the clock; the timer is
// tested by hearsFirst.
func heard(ctx context.Context) bool {
	return ctx.Err() != nil && errors.Is(context.Cause(ctx), core.ErrLost)
}

// keys returns all keys under the world's prefix, less the markers and those of a probe that is under way.
func (w *world) keys() []string {
	w.Helper()
	return slices.DeleteFunc(w.allKeys(), func(key string) bool { return strings.HasSuffix(key, "\x1fp") || redistest.IsMarker(key) })
}

func (w *world) allKeys() []string {
	w.Helper()
	cluster, ok := w.rdb.(*redis.ClusterClient)
	if !ok {
		return slices.Sorted(slices.Values(must(w.rdb.Keys(bg, w.prefix+"*").Result())(w)))
	}
	var mu sync.Mutex
	var all []string
	w.ok(cluster.ForEachMaster(bg, func(ctx context.Context, master *redis.Client) error {
		keys, err := master.Keys(ctx, w.prefix+"*").Result()
		mu.Lock()
		defer mu.Unlock()
		all = append(all, keys...)
		return err
	}))
	return slices.Sorted(slices.Values(all))
}

func (w *world) empty() {
	w.Helper()
	if keys := w.keys(); len(keys) > 0 {
		w.Fatalf("keys are left: %q", keys)
	}
}

func (w *world) emptied() {
	w.Helper()
	await(w, "no key is left", func() bool { return len(w.keys()) == 0 })
}

func (w *world) pttl(name string) time.Duration {
	w.Helper()
	return must(w.rdb.PTTL(bg, w.prefix+name).Result())(w)
}

func (w *world) ok(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w *world) is(err error, targets ...error) {
	w.Helper()
	for _, target := range targets {
		if !errors.Is(err, target) {
			w.Fatalf("got error %v, want %v", err, target)
		}
	}
	if errors.Is(err, core.ErrHeld) && errors.Is(err, core.ErrUnavailable) {
		w.Fatalf("%v is both held and unavailable", err)
	}
}

func must[T any](value T, err error) func(testing.TB) T {
	return func(tb testing.TB) T {
		tb.Helper()
		if err != nil {
			tb.Fatal(err)
		}
		return value
	}
}

func equal[T comparable](tb testing.TB, got, want T) {
	tb.Helper()
	if got != want {
		tb.Fatalf("got %#v, want %#v", got, want)
	}
}

func errOf[T any](_ T, err error) error { return err }

type logBuffer struct{ redistest.Transcript }

func (b *logBuffer) has(text string) bool { return strings.Contains(b.String(), text) }

// gate holds up the first request that carries op until it is opened.
func gate(w *world, proxy *redistest.Proxy, op string) (arrived <-chan struct{}, open func()) {
	seen, opened := make(chan struct{}), make(chan struct{})
	var used atomic.Bool
	proxy.Set(func(request []byte) redistest.Fault {
		if redistest.Carries(request, op) && used.CompareAndSwap(false, true) {
			close(seen)
			<-opened
		}
		return redistest.Pass
	})
	open = sync.OnceFunc(func() { close(opened) })
	w.Cleanup(open)
	return seen, open
}
