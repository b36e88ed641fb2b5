package flow_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/core/embedded"
	"github.com/redlatch/redlatch/internal/flow"
	"github.com/redlatch/redlatch/internal/redistest"
)

// ttl is the default.
const ttl = 10 * time.Second

var bg = context.Background()

// A world is one row's Redis and Locker, in fake time.
type world struct {
	*testing.T
	rdb    redis.UniversalClient
	locker *core.Locker
	logs   redistest.Transcript

	hangUp   func()            // of the first call
	rival    *core.Lock        // see hold
	sent     func(goesOn bool) // see streams
	trouble  atomic.Pointer[trouble]
	observed atomic.Pointer[func(core.Event)]
}

// A trouble says whether a command is to fail, given its text.
type trouble func(command string) bool

func newWorld(t *testing.T) *world {
	w := &world{T: t}
	server, err := embedded.StartInMemory()
	w.ok(err)
	w.rdb = server.Client()
	w.rdb.AddHook(troubled{w})
	w.locker, err = core.New(w.rdb, core.WithLogger(slog.New(slog.NewTextHandler(&w.logs, nil))), core.WithObserver(func(_ context.Context, e core.Event) {
		if observe := w.observed.Load(); observe != nil {
			(*observe)(e)
		}
	}))
	w.ok(err)
	t.Cleanup(func() {
		w.trouble.Store(nil)
		if w.rival != nil {
			_ = w.rival.Unlock(bg) // unless the row has
		}
		time.Sleep(3 * ttl) // for what is still kept or being stored
		w.ok(errors.Join(w.locker.Shutdown(bg), server.Close()))
	})
	return w
}

type troubled struct{ w *world }

func (troubled) DialHook(next redis.DialHook) redis.DialHook { return next }

func (h troubled) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	all := h.ProcessPipelineHook(func(ctx context.Context, cmds []redis.Cmder) error { return next(ctx, cmds[0]) })
	return func(ctx context.Context, cmd redis.Cmder) error { return all(ctx, []redis.Cmder{cmd}) }
}

func (h troubled) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		for _, cmd := range cmds {
			if fails := h.w.trouble.Load(); fails != nil && (*fails)(cmd.String()) {
				return errors.New("Redis is away")
			}
		}
		return next(ctx, cmds)
	}
}

// fail has the commands fail that mention any of these.
func (w *world) fail(words ...string) {
	w.trouble.Store(new(trouble(func(command string) bool {
		for _, word := range words {
			if strings.Contains(command, word) {
				return true
			}
		}
		return false
	})))
}

func (w *world) on(kind core.EventKind, label string, do func()) {
	w.observed.Store(new(func(e core.Event) {
		if e.Kind == kind && e.Label == label {
			do()
		}
	}))
}

type option func(*guard)

func waiting(g *guard)  { g.Wait = 5 * time.Second }
func failOpen(g *guard) { g.FailOpen = true }
func skipped(g *guard)  { g.skip = func() bool { return true } }
func rerun(g *guard)    { g.OnceOptions = append(g.OnceOptions, core.WithRerun()) }
func shared(g *guard)   { g.Mode.Shared, g.LockOptions = true, append(g.LockOptions, core.WithShared()) }

func limit(n int) option {
	return func(g *guard) { g.Mode.Limit, g.LockOptions = n, append(g.LockOptions, core.WithLimit(n)) }
}

// rendersLater has a refusal say that it has a code, and leaves writing it to others.
func rendersLater(code int) option {
	return func(g *guard) { g.render = func(*response, flow.Reason) int { return code } }
}

func (w *world) guard(keyed bool, name string, opts []option) middleware {
	g := &guard{key: flow.Key{Name: name}, render: renderAtOnce}
	g.Locker, g.Label, g.Keyed, g.MaxWaiters = w.locker, name, keyed, 1000
	for _, opt := range opts {
		opt(g)
	}
	w.ok(g.Prepare([]string{name}))
	return g.middleware
}

// once guards the key "k", which a row's retry has too.
func (w *world) once(opts ...option) middleware              { return w.guard(true, "k", opts) }
func (w *world) lock(name string, opts ...option) middleware { return w.guard(false, name, opts) }

// busy is a lock that a rival holds.
func (w *world) busy(opts ...option) middleware {
	var err error
	w.rival, err = w.locker.TryLock(bg, "busy")
	w.ok(err)
	return w.lock("busy", opts...)
}

func (w *world) release() { w.ok(w.rival.Unlock(bg)) }

func deadline(next handler) handler {
	return func(ctx context.Context, r *response) {
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		next(ctx, r)
	}
}

// timeout is a deadline that leaves its context behind, as in Gin and Echo.
func timeout(next handler) handler {
	return deadline(does(next, func(ctx context.Context, r *response) { r.left = ctx }))
}

// then does more after the rest of the chain.
func then(steps ...step) middleware {
	return func(next handler) handler { return does(next, does(steps...)) }
}

func nothingDone(ctx context.Context, _ *response) { core.NothingDone(ctx) }

func (w *world) streams(_ context.Context, r *response) { r.stream, r.cut = &w.sent, true }

// loses takes a lock away, and waits until its holder has heard.
func (w *world) loses(name string) step {
	return func(context.Context, *response) {
		w.ok(w.rdb.Del(bg, "lock:"+name).Err())
		time.Sleep(ttl / 2)
	}
}

const claim = "once\x1fk"

// record returns the state of the key's record, which is what a crash would leave.
func (w *world) record() string {
	for _, key := range w.rdb.Keys(bg, "*"+claim+"\x1fr").Val() {
		return strings.Fields(w.rdb.Get(bg, key).Val())[1]
	}
	return "none"
}

func (w *world) recordIs(state string) step {
	return func(context.Context, *response) { w.equal("the record", w.record(), state) }
}

// send makes a call, and returns what it got.
func send(ctx context.Context, h handler) (got string) {
	defer func() {
		if value := recover(); value != nil {
			got = fmt.Sprint("panic: ", value)
		}
	}()
	r := &response{}
	h(ctx, r)
	_, text := r.written()
	if r.err != nil {
		text = cmp.Or(text, "error")
	}
	return cmp.Or(text, "silence")
}

// start is send in the background. It returns when the call has, or is blocked.
func start(ctx context.Context, h handler) <-chan string {
	got := make(chan string, 1)
	go func() { got <- send(ctx, h) }()
	synctest.Wait()
	return got
}

func tellsAttempt(ctx context.Context, r *response) {
	r.write(200, fmt.Sprint("attempt ", core.Attempt(ctx)))
}

func (w *world) retry(opts ...option) string { return send(bg, chain(tellsAttempt, w.once(opts...))) }

func (w *world) isFree(name string) bool { return send(bg, chain(answers(200), w.lock(name))) == "200" }

func (w *world) equal(what, got, want string) {
	w.Helper()
	if got != want {
		w.Errorf("%s: got %q, want %q", what, got, want)
	}
}

func (w *world) ok(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}
