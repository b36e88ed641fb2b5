package main

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
)

// rate has workers repeat step, and returns thousands of steps a second. A fifth
// of the span comes first, to open connections and load scripts.
func (r *run) rate(workers int, step func(ctx context.Context, worker int) error) ([]float64, error) {
	var steps atomic.Int64
	var stop atomic.Bool
	var warm, all sync.WaitGroup
	errs := make([]error, workers)
	warm.Add(workers)
	for worker := range workers {
		all.Go(func() {
			ctx, cancel := context.WithTimeout(context.Background(), r.span+time.Minute)
			defer cancel()
			errs[worker] = step(ctx, worker)
			warm.Done()
			for errs[worker] == nil && !stop.Load() {
				errs[worker] = step(ctx, worker)
				steps.Add(1)
			}
		})
	}
	warm.Wait()
	time.Sleep(r.span / 5)
	start, before := time.Now(), steps.Load()
	time.Sleep(r.span)
	rate := float64(steps.Load()-before) / time.Since(start).Seconds() / 1000
	stop.Store(true)
	all.Wait()
	return []float64{rate}, errors.Join(errs...)
}

func (r *run) cycles(title, addr string, workers int) (findings, error) {
	var entries []entry
	for _, contestant := range contestants {
		entries = append(entries, entry{contestant.name, func() ([]float64, error) {
			c, err := contestant.open(endpoint{addr: addr})
			if err != nil {
				return nil, err
			}
			defer c.close()
			return r.rate(workers, func(ctx context.Context, worker int) error {
				unlock, err := c.lock(ctx, "order:"+strconv.Itoa(worker))
				if err != nil {
					return err
				}
				return unlock()
			})
		}})
	}
	return r.compare(title, []string{"thousand cycles/s"}, r.rounds, entries)
}

func (r *run) lone() error {
	m, err := r.cycles("1 goroutine", r.redis.Addr, 1)
	if err != nil {
		return err
	}
	r.atLeast(0.7, "1 goroutine ÷ the plain recipe", m.ratio(ours, plain))
	r.atLeast(1, "1 goroutine ÷ redsync", m.ratio(ours, redSync))
	return nil
}

func (r *run) many() error {
	m, err := r.cycles("256 goroutines, distinct names", r.redis.Addr, 256)
	if err != nil {
		return err
	}
	r.atLeast(4, "256 goroutines ÷ redsync", m.ratio(ours, redSync))
	r.atLeast(3.5, "256 goroutines ÷ bsm/redislock", m.ratio(ours, bsm))
	r.atLeast(2, "256 goroutines ÷ rueidislock", m.ratio(ours, rueidisLib))
	r.atLeast(1.1, "256 goroutines ÷ redsync on the faster AutoPipeline", min(m.ratio(ours, autoPipe), m.ratio(ours, fullDuplex)))
	r.panels = append(r.panels, panel{"256 goroutines, distinct names: thousand cycles a second (more is better)", m})
	return nil
}

func (r *run) delayed() error {
	addr, stop, err := startDelay(r.redis.Addr)
	if err != nil {
		return err
	}
	defer stop()
	if _, err := r.cycles("1 goroutine, 1 ms added", addr, 1); err != nil {
		return err
	}
	m, err := r.cycles("256 goroutines, 1 ms added", addr, 256)
	if err != nil {
		return err
	}
	r.atLeast(1, "256 goroutines, 1 ms added ÷ rueidislock", m.ratio(ours, rueidisLib))
	_, err = r.contend("Hot name, 1 ms added", addr)
	return err
}
