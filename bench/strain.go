package main

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/redlatch/redlatch/internal/redistest"
)

// scaled shortens a wait in a smoke run.
func (r *run) scaled(d time.Duration) time.Duration { return d / time.Duration(r.shrink) }

// timeout is the Locker's default, or less in a smoke run.
func (r *run) timeout() time.Duration { return max(r.scaled(2*time.Second), 100*time.Millisecond) }

// onOwnRedis is an entry that has a new server, with these lines of configuration,
// for each measurement.
func onOwnRedis(name string, measure func(*redistest.Server) ([]float64, error), lines ...string) entry {
	return entry{name, func() ([]float64, error) {
		server, err := redistest.Launch(lines...)
		if err != nil {
			return nil, err
		}
		defer server.Close()
		return measure(server)
	}}
}

// await polls until the state is reached or ctx ends.
func await(ctx context.Context, every time.Duration, reached func() bool) {
	for !reached() && ctx.Err() == nil {
		time.Sleep(every)
	}
}

// atOnce makes n concurrent calls, and returns how many of them succeeded.
func atOnce(n int, call func(i int) error) float64 {
	errs, begin := make([]error, n), make(chan struct{})
	var all sync.WaitGroup
	for i := range n {
		all.Go(func() {
			<-begin
			errs[i] = call(i)
		})
	}
	close(begin)
	all.Wait()
	return count(errs, nil)
}

// count returns how many errors match the target, which may be nil.
func count(errs []error, target error) (n float64) {
	for _, err := range errs {
		if errors.Is(err, target) {
			n++
		}
	}
	return n
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }

// bystander makes one call after another while something else strains the Locker.
// Its results can be read after stop.
type bystander struct {
	stop    func()
	longest time.Duration
	results []error
}

func watch(call func(ctx context.Context) error) *bystander {
	running, end := context.WithCancel(context.Background())
	var all sync.WaitGroup
	b := &bystander{stop: func() { end(); all.Wait() }}
	all.Go(func() {
		for ; running.Err() == nil; time.Sleep(2 * time.Millisecond) {
			ctx, cancel := context.WithTimeout(context.Background(), redistest.Patience)
			start := time.Now()
			b.results = append(b.results, call(ctx))
			b.longest = max(b.longest, time.Since(start))
			cancel()
		}
	})
	return b
}

func (b *bystander) failures() float64 { return float64(len(b.results)) - count(b.results, nil) }
