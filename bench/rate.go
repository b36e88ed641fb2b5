package main

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"
)

// stranded is how long a step may lag behind before a rate goes on without it.
const stranded = 2 * time.Second

type step func(ctx context.Context, worker int) error

// repeat has workers repeat a step, each until its first error, and returns
// thousands of steps a second and those errors. A step of each worker and a fifth
// of the span come first, to open connections and load scripts.
func (r *run) repeat(workers int, do step) (rate float64, failures []error) {
	var steps atomic.Int64
	var stop atomic.Bool
	var warm, all sync.WaitGroup
	errs, cancels := make([]error, workers), make([]context.CancelFunc, workers)
	warm.Add(workers)
	for worker := range workers {
		ctx, cancel := context.WithTimeout(context.Background(), 2*r.span+time.Minute)
		cancels[worker] = cancel
		all.Go(func() {
			errs[worker] = do(ctx, worker)
			warm.Done()
			for errs[worker] == nil && !stop.Load() {
				steps.Add(1)
				errs[worker] = do(ctx, worker)
			}
		})
	}
	within(stranded, warm.Wait)
	time.Sleep(r.span / 5)
	start, before := time.Now(), steps.Load()
	time.Sleep(r.span)
	rate = float64(steps.Load()-before) / time.Since(start).Seconds() / 1000
	stop.Store(true)
	within(stranded, all.Wait)
	for _, cancel := range cancels {
		cancel()
	}
	all.Wait()
	for _, err := range errs {
		if err != nil {
			failures = append(failures, err)
		}
	}
	return rate, failures
}

// rate is repeat for steps that must not fail.
func (r *run) rate(workers int, do step) ([]float64, error) {
	rate, failures := r.repeat(workers, do)
	return []float64{rate}, errors.Join(failures...)
}

// within waits for wait to return, or for the limit.
func within(limit time.Duration, wait func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		wait()
	}()
	select {
	case <-done:
	case <-time.After(limit):
	}
}
