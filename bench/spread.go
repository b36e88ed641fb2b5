package main

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/internal/redistest"
)

// spread has one Locker hold many names, and another wait once for each.
func (r *run) spread() error {
	var entries []entry
	for _, names := range []int{20_000 / r.shrink, 4000 / r.shrink, 500 / r.shrink} {
		entries = append(entries, onOwnRedis(fmt.Sprint(names, " names"), func(server *redistest.Server) ([]float64, error) {
			return r.spreadOnce(server, names), nil
		}))
	}
	_, err := r.tabulate("One waiter on each name", []string{"Redis commands/name/s", "Redis CPU, %", "longest hand-off, ms", "waits failed", "locks lost"}, 1, entries)
	return err
}

func (r *run) spreadOnce(server *redistest.Server, names int) []float64 {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	var queued, failed atomic.Int64
	s := &session{endpoint: endpoint{addr: server.Addr}}
	defer s.close()
	locks, waiting := make(holds, names), s.locker(unlogged, countQueued(&queued))
	locks.take(ctx, s.locker(unlogged))
	served := make([]time.Time, names)
	var waiters sync.WaitGroup
	for i := range names {
		waiters.Go(func() {
			if waiting.Do(ctx, "order:"+strconv.Itoa(i), func(context.Context) error { served[i] = time.Now(); return nil }) != nil {
				failed.Add(1)
			}
		})
	}
	await(ctx, poll, func() bool { return queued.Load()+failed.Load() >= int64(names) })
	time.Sleep(r.scaled(time.Second))

	// The span is that of two renewals, which count too.
	where, span := &site{masters: []*redistest.Server{server}}, r.scaled(2*lease/3)
	cpuBefore, commandsBefore := where.spent()
	time.Sleep(span)
	cpu, commands := where.spent()

	// Some names are released one by one, while the others are still waited for.
	released, lost := make([]time.Time, min(names, 50)), 0.0
	for i := range released {
		released[i] = time.Now()
		lost += locks[i : i+1].release()
		time.Sleep(r.scaled(10 * time.Millisecond))
	}
	lost += locks[len(released):].release()
	waiters.Wait()
	var longest time.Duration
	for i := range released {
		longest = max(longest, served[i].Sub(released[i]))
	}
	return []float64{(commands - commandsBefore) / float64(names) / span.Seconds(), 100 * (cpu - cpuBefore) / span.Seconds(), milliseconds(longest), float64(failed.Load()), lost}
}

func countQueued(count *atomic.Int64) core.Option {
	return core.WithObserver(func(_ context.Context, e core.Event) {
		if e.Kind == core.EventQueued {
			count.Add(1)
		}
	})
}
