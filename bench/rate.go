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

const (
	fewestSteps        = 40
	mostSpans          = 5
	longestMeasurement = 5 * time.Minute
)

type step func(ctx context.Context, worker int) error

// repeat has workers repeat a step, which stands for weight cycles, each until its first error. It
// returns thousands of cycles a second, then how much each of the meter's readings has risen for
// one, and those errors. A step of each worker and a fifth of the span come first, to open
// connections and load scripts. Slow steps are given more spans.
func (r *run) repeat(workers, weight int, do step, meter func() []float64) (columns []float64, failures []error) {
	var steps atomic.Int64
	var stop atomic.Bool
	var warm, all sync.WaitGroup
	errs, cancels := make([]error, workers), make([]context.CancelFunc, workers)
	warm.Add(workers)
	for worker := range workers {
		ctx, cancel := context.WithTimeout(context.Background(), r.span+longestMeasurement)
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
	columns = r.sample(func() float64 { return float64(steps.Load()) }, float64(weight), meter)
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
	return columns, failures
}

func (r *run) sample(steps func() float64, weight float64, meter func() []float64) []float64 {
	readings := meter()
	start, before := time.Now(), steps()
	for spans := 0; spans < mostSpans && steps()-before < fewestSteps; spans++ {
		time.Sleep(r.span)
	}
	cycles := (steps() - before) * weight
	columns := []float64{cycles / time.Since(start).Seconds() / 1000}
	for i, reading := range meter() {
		columns = append(columns, (reading-readings[i])/cycles)
	}
	return columns
}

// rate is repeat for steps that must not fail.
func (r *run) rate(workers int, do step) ([]float64, error) {
	rate, failures := r.repeat(workers, 1, do, func() []float64 { return nil })
	return rate, errors.Join(failures...)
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
