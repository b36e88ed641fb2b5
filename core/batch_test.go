package core_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/core/internal/batch"
	"github.com/redlatch/redlatch/internal/redistest"
)

// jam holds up every acquire until it is opened, and counts their requests.
func jam(w *world, proxy *redistest.Proxy) (requests *atomic.Int64, open func()) {
	requests, opened := new(atomic.Int64), make(chan struct{})
	proxy.Set(func(request []byte) redistest.Fault {
		if redistest.Carries(request, "acquire") {
			requests.Add(1)
			<-opened
		}
		return redistest.Pass
	})
	open = sync.OnceFunc(func() { close(opened) })
	w.Cleanup(open)
	return requests, open
}

// together makes one TryLock for each name while earlier ones are held up, so
// that they travel in one batch. It returns their errors and how many requests
// carried them.
func together(w *world, l *core.Locker, proxy *redistest.Proxy, names []string, mode core.LockOption, ctxOf func(int) context.Context, meanwhile func()) ([]error, int64) {
	requests, open := jam(w, proxy)
	errs := make([]error, len(names))
	var all sync.WaitGroup
	for i, name := range names {
		all.Go(func() { errs[i] = errOf(l.TryLock(ctxOf(i), name, mode, core.WithTTL(time.Hour))) })
		await(w, "the call has begun", func() bool { return l.Tracked() == i+1 })
	}
	meanwhile()
	open()
	all.Wait()
	return errs, requests.Load()
}

func numbered(n int) []string {
	names := make([]string, n)
	for i := range names {
		names[i] = fmt.Sprint("n", i)
	}
	return names
}

func TestOneCallersTroubleTouchesNoOtherInItsBatch(t *testing.T) {
	t.Run("plain SETs", func(t *testing.T) { troubleInABatch(standalone(t), core.WithOwner("x")) })
	t.Run("one script", func(t *testing.T) { troubleInABatch(standalone(t), shared) })
}

func troubleInABatch(w *world, mode core.LockOption) {
	l, proxy := w.proxied()
	w.ok(w.rdb.RPush(bg, w.prefix+"n20", "item").Err())
	ctx, cancel := context.WithCancel(bg)
	errs, requests := together(w, l, proxy, numbered(50), mode, func(i int) context.Context {
		if i == 0 || i == 30 {
			return ctx
		}
		return bg
	}, func() {
		cancel()
		await(w, "the cancelled calls have returned", func() bool { return l.Tracked() == 48 })
	})
	for i, err := range errs {
		switch i {
		case 0, 30:
			w.is(err, context.Canceled)
		case 20:
			w.is(err, core.ErrUnavailable)
			equal(w, strings.Contains(err.Error(), "WRONGTYPE"), true)
		default:
			w.ok(err)
		}
	}
	if requests > 10 {
		w.Errorf("50 concurrent calls took %d requests", requests)
	}
}

func TestKeyThatAnACLForbidsFailsOnlyItsCaller(t *testing.T) {
	w, server := private(t)
	w.ok(server.Admin.ACLSetUser(bg, "default", "resetkeys", "~*n[0-9]*", "~*\x1f[pm]").Err())
	proxy := redistest.NewProxy(w, server.Addr)
	l := w.lockerOn(w.client(redistest.Target{Addrs: []string{proxy.Addr}}))
	await(w, "calls are shared", l.SharesCalls)
	errs, _ := together(w, l, proxy, append(numbered(10), "forbidden"), shared, func(int) context.Context { return bg }, func() {})
	w.ok(errors.Join(errs[:10]...))
	w.is(errs[10], core.ErrUnavailable)
}

// Not parallel: it starts tens of thousands of operations.
func TestFullBacklogRefusesAtOnceAndDelaysNoRenewal(t *testing.T) {
	w := newWorld(t, deployment(t, redistest.Standalone).Target)
	proxy := redistest.NewProxy(w, w.target.Addrs[0])
	rdb := redis.NewClient(&redis.Options{Addr: proxy.Addr, ReadTimeout: -1})
	defer func() { _ = rdb.Close() }()
	l := w.lockerOn(rdb, core.WithTimeout(time.Hour))
	k := w.take(l, "held", core.WithTTL(time.Minute))

	ctx, cancel := context.WithCancel(bg)
	refused := make(chan error, batch.MaxBacklog+2000)
	var crowd sync.WaitGroup
	proxy.Set(func(request []byte) redistest.Fault {
		if redistest.Carries(request, "acquire") {
			return redistest.Swallow
		}
		return redistest.Pass
	})
	for range cap(refused) {
		crowd.Go(func() { refused <- errOf(l.TryLock(ctx, "n")) })
	}
	w.is(redistest.Receive(w, refused), core.ErrUnavailable, batch.ErrBacklog)
	w.is(errOf(l.TryLock(bg, "n")), core.ErrUnavailable, batch.ErrBacklog)
	w.ok(k.Extend(bg, time.Minute))
	w.ok(k.Unlock(bg))
	cancel()
	crowd.Wait()
}

// Not parallel: it counts goroutines.
func TestHoldingCostsNoGoroutine(t *testing.T) {
	w := newWorld(t, deployment(t, redistest.Standalone).Target)
	l := w.locker()
	ctx, cancel := context.WithCancel(bg)
	defer cancel()
	before := runtime.NumGoroutine()
	var locks []*core.Lock
	for _, name := range numbered(500) {
		k := must(l.Lock(ctx, name))(w)
		w.ok(k.Context().Err())
		locks = append(locks, k)
	}
	if grown := runtime.NumGoroutine() - before; grown > 20 {
		w.Errorf("500 locks cost %d goroutines", grown)
	}
	for _, k := range locks {
		w.ok(k.Unlock(bg))
	}
}

// In an outage every failed call leaves a clean-up, which may well be needless.
func TestCleanUpsOutOfDoubtHoldUpNothingElse(t *testing.T) {
	w := standalone(t)
	var stuck, left atomic.Int64
	sent := make(chan struct{})
	l := w.hooked(func(cmds []redis.Cmder, send func([]redis.Cmder) error) error {
		leaves := slices.ContainsFunc(cmds, func(cmd redis.Cmder) bool { return carried(cmd, "leave") > 0 })
		switch {
		case !strings.Contains(fmt.Sprint(cmds), "unanswered"):
			if leaves {
				left.Add(1)
			}
			return send(cmds)
		case leaves:
			stuck.Add(1)
		default:
			sent <- struct{}{}
		}
		<-w.Context().Done()
		return send(cmds)
	}, core.WithTimeout(time.Hour))
	k := w.take(l, "n")
	ctx, giveUp := context.WithCancel(bg)
	defer giveUp()
	waiter := w.queue(ctx, l, "n")
	running, finish, done := make(chan struct{}), make(chan struct{}), make(chan error)
	go func() {
		done <- onceErr(l.Once(bg, "k", nil, func(context.Context) ([]byte, error) { close(running); <-finish; return nil, nil }))
	}()
	redistest.Receive(w, running)
	for workers := range int64(2) {
		ctx, cancel := context.WithCancel(bg)
		go func() { <-sent; cancel() }()
		w.is(errOf(l.TryLock(ctx, "unanswered")), context.Canceled)
		await(w, "its clean-up is stuck", func() bool { return stuck.Load() > workers })
	}

	giveUp()
	w.is(redistest.Receive(w, waiter).err, context.Canceled)
	await(w, "the waiter has left", func() bool { return left.Load() > 0 })
	close(finish)
	w.ok(redistest.Receive(w, done))
	go func() { done <- k.Unlock(bg) }()
	w.ok(redistest.Receive(w, done))
}

func TestMistakeInTheSetUpIsAQuickErrorThatLeavesNothingToDo(t *testing.T) {
	w, closed := standalone(t), redistest.Start(t)
	w.ok(closed.Admin.ConfigSet(bg, "requirepass", "secret").Err())
	addr := w.target.Addrs[0]
	for cause, rdb := range map[string]redis.UniversalClient{
		"db index":        redis.NewClient(&redis.Options{Addr: addr, DB: 99}),
		"client names":    redis.NewClient(&redis.Options{Addr: addr, ClientName: "my app"}),
		"cluster support": redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{addr}}),
		"auth":            redis.NewClient(&redis.Options{Addr: closed.Addr}),
	} {
		defer func() { _ = rdb.Close() }()
		l := w.lockerOn(rdb, core.WithTimeout(time.Hour))
		done := make(chan error, 1)
		go func() {
			done <- onceErr(l.Once(t.Context(), "k", nil, func(context.Context) ([]byte, error) { return nil, nil }))
		}()
		err := redistest.Receive(t, done)
		if !errors.Is(err, core.ErrUnavailable) || !strings.Contains(strings.ToLower(err.Error()), cause) {
			t.Errorf("got %v, want ErrUnavailable for %q", err, cause)
		}
		await(w, "nothing is retried", l.Quiet)
	}
}
