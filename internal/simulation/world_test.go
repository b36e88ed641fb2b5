package simulation

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core"
)

const (
	readTimeout = 5 * time.Second // go-redis's default

	// giveUp is when a call that still waits is cancelled, and counts as never served.
	giveUp = 10 * time.Minute

	// quiet is long enough for every lease to run out, and every late packet to land.
	quiet = time.Minute

	// frozen is far more real time than a seed takes on a loaded machine.
	frozen = 5 * time.Minute
)

// A world carries out a plan inside a synctest bubble.
type world struct {
	plan    *plan
	start   time.Time
	redis   *observedRedis
	lockers []*core.Locker

	operations atomic.Int64

	// Each call writes its own entry of the history, and the observedRedis writes
	// the steps. mu guards the rest.
	mu      sync.Mutex
	history *history
}

// simulate carries out a plan, and returns what happened.
func simulate(t *testing.T, p plan) *history {
	// A goroutine that spins or waits for a mutex stops the fake clock, and only the
	// real one can tell.
	defer time.AfterFunc(frozen, func() {
		panic(fmt.Sprintf("seed %d: the fake clock has stopped\n%s", p.seed, stacks(true)))
	}).Stop()
	h := newHistory(p)
	h.stuck = inBubble(t, func() { (&world{plan: &h.plan, start: time.Now(), history: h}).run() })
	h.separateRushes()
	return h
}

// inBubble runs f in fake time. If that leaves goroutines blocked, it returns
// their stacks.
func inBubble(t *testing.T, f func()) (stuck string) {
	var bubble string
	defer func() {
		if deadlock := recover(); deadlock != nil {
			stuck = fmt.Sprint(deadlock)
			for stack := range strings.SplitSeq(stacks(true), "\n\n") {
				if strings.Contains(stack, bubble) {
					stuck += "\n\n" + stack
				}
			}
		}
	}()
	synctest.Test(t, func(*testing.T) {
		header, _, _ := strings.Cut(stacks(false), "\n")
		_, bubble, _ = strings.Cut(header, "synctest") // such as " bubble 7]:"
		f()
	})
	return ""
}

func stacks(all bool) string {
	size := 1 << 10
	if all {
		size = 1 << 22
	}
	buf := make([]byte, size)
	return string(buf[:runtime.Stack(buf, all)])
}

func (w *world) run() {
	w.redis = newObservedRedis(w)
	defer w.redis.close()

	var clients []*redis.Client
	for i, n := range w.plan.nodes {
		client := redis.NewClient(&redis.Options{
			Addr:     "127.0.0.1:0",
			Dialer:   func(context.Context, string, string) (net.Conn, error) { return w.dial(i) },
			PoolSize: 1000, // waiting for a connection would share a timer between bubbles
		})
		opts := []core.Option{core.WithTimeout(n.timeout), core.WithLogger(slog.New(slog.DiscardHandler))}
		if w.plan.unguarded {
			opts = append(opts, core.WithoutLossGuard())
		}
		locker, err := core.New(client, opts...)
		w.must(err)
		clients, w.lockers = append(clients, client), append(w.lockers, locker)
	}

	w.callAll()
	time.Sleep(quiet)
	w.history.keys = w.redis.keys()
	for i, client := range clients {
		w.must(w.lockers[i].Close())
		w.must(client.Close())
	}
	w.history.operations = int(w.operations.Load())
	time.Sleep(quiet)
}

// callAll makes every call, Close and loss at its time, and waits for them.
func (w *world) callAll() {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	defer time.AfterFunc(giveUp, cancel).Stop()

	var running sync.WaitGroup
	running.Go(w.redis.loseAll)
	for _, c := range w.history.calls {
		running.Go(func() {
			w.sleepUntil(c.at)
			w.perform(ctx, c)
		})
	}
	for i, n := range w.plan.nodes {
		if n.closeAt != never {
			running.Go(func() {
				w.sleepUntil(n.closeAt)
				w.operations.Add(1)
				w.must(w.lockers[i].Close())
			})
		}
	}
	returned := make(chan struct{})
	go func() {
		running.Wait()
		close(returned)
	}()
	select {
	case <-returned:
	case <-time.After(giveUp + quiet): // the judge reports those that hang
	}
}

func (w *world) now() instant { return time.Since(w.start) }

func (w *world) note(h hit) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.history.hits = append(w.history.hits, h)
}

// must stops the test binary on an error of the simulation's own plumbing.
func (w *world) must(err error) {
	if err != nil {
		panic(fmt.Sprintf("seed %d: %v", w.plan.seed, err))
	}
}
