package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/internal/redistest"
)

func (r *run) held() error {
	small, large := fmt.Sprint(10_000/r.shrink, " locks"), fmt.Sprint(100_000/r.shrink, " locks")
	m, err := r.compare("Held and renewed for three leases", []string{"CPU µs/lock, Go and Redis", "heap bytes/lock", "lost"}, 1, []entry{
		{large, func() ([]float64, error) { return r.holdOnce(100_000 / r.shrink) }},
		{small, func() ([]float64, error) { return r.holdOnce(10_000 / r.shrink) }},
	})
	if err != nil {
		return err
	}
	r.atMost(0, "100,000 locks: lost", m.median(large, 2))
	r.atMost(1536, "100,000 locks: bytes of Go heap each", m.median(large, 1))
	r.atMost(2, "100,000 locks: cost per lock ÷ that of 10,000", m.ratio(large, small))
	return nil
}

func (r *run) holdOnce(n int) ([]float64, error) {
	l, closeIt := newLocker(r.redis.Addr)
	defer closeIt()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	locks, heapBefore, cpuBefore := make(holds, n), heap(), r.cpu()
	locks.take(ctx, l)
	time.Sleep(r.scaled(3 * lease))
	cpu, grown := r.cpu()-cpuBefore, heap()-heapBefore
	return []float64{cpu * 1e6 / float64(n), grown / float64(n), locks.release()}, nil
}

// holds are locks on distinct names. One that was not granted is nil.
type holds []*core.Lock

func (h holds) take(ctx context.Context, l *core.Locker) {
	_ = inParallel(len(h), func(i int) (err error) {
		if h[i], err = l.Lock(ctx, "order:"+strconv.Itoa(i)); err == nil {
			_ = h[i].Context().Err() // a holder's context counts towards its heap
		}
		return nil
	})
}

// release returns how many were not granted, were lost or could not be released.
func (h holds) release() float64 {
	var failed atomic.Int64
	_ = inParallel(len(h), func(i int) error {
		if h[i] == nil || h[i].Unlock(context.Background()) != nil {
			failed.Add(1)
		}
		return nil
	})
	return float64(failed.Load())
}

func inParallel(n int, do func(int) error) error {
	errs := make([]error, 256)
	var all sync.WaitGroup
	for worker := range errs {
		all.Go(func() {
			for i := worker; i < n && errs[worker] == nil; i += len(errs) {
				errs[worker] = do(i)
			}
		})
	}
	all.Wait()
	return errors.Join(errs...)
}

func heap() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

// cpu returns the seconds of processor time that this process and Redis have used.
func (r *run) cpu() float64 {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return float64(usage.Utime.Nano()+usage.Stime.Nano())/1e9 + redisCPU(r.redis)
}

func info(server *redistest.Server, field string) float64 {
	value, _ := strconv.ParseFloat(server.Info(field), 64)
	return value
}

func (r *run) readers() error {
	beside := func(readers int) func() ([]float64, error) {
		return func() ([]float64, error) {
			l, closeIt := newLocker(r.redis.Addr)
			defer closeIt()
			locks := make([]*core.Lock, readers)
			if err := inParallel(readers, func(i int) (err error) {
				locks[i], err = l.Lock(context.Background(), "doc", core.WithShared())
				return err
			}); err != nil {
				return nil, err
			}
			rate, err := r.rate(1, func(ctx context.Context, _ int) error {
				return l.Do(ctx, "doc", func(context.Context) error { return nil }, core.WithShared())
			})
			return []float64{1000 / rate[0]}, errors.Join(err, inParallel(readers, func(i int) error { return locks[i].Unlock(context.Background()) }))
		}
	}
	m, err := r.compare("Shared acquire and release", []string{"µs/cycle"}, r.rounds, []entry{{"1000 readers", beside(1000)}, {"10 readers", beside(10)}})
	if err == nil {
		r.atMost(2, "Shared acquire beside 1,000 readers ÷ beside 10", m.ratio("1000 readers", "10 readers"))
	}
	return err
}
