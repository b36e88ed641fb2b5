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
)

func (r *run) held() error {
	small, large := fmt.Sprint(10_000/r.shrink, " locks"), fmt.Sprint(100_000/r.shrink, " locks")
	_, err := r.compare("Held and renewed for three leases", []string{"CPU µs/lock, Go and Redis", "heap bytes/lock", "lost"}, 1, []entry{
		{large, func() ([]float64, error) { return r.holdOnce(100_000 / r.shrink) }},
		{small, func() ([]float64, error) { return r.holdOnce(10_000 / r.shrink) }},
	})
	return err
}

// heldFar finds holds that are lost only because each name needs a script call of its own.
func (r *run) heldFar() error {
	where, err := r.reach(farOneAddress)
	if err != nil {
		return err
	}
	locks := make(holds, 5000/r.shrink)
	_, err = r.tabulate("Held past a lease behind one address, 1 ms added", []string{"lost"}, 1, []entry{{fmt.Sprint(len(locks), " locks"), func() ([]float64, error) {
		l, closeIt := newLocker(where.endpoint.addr)
		defer closeIt()
		locks.take(context.Background(), l)
		time.Sleep(r.scaled(lease * 6 / 5))
		return []float64{locks.release()}, nil
	}}})
	return err
}

func (r *run) holdOnce(n int) ([]float64, error) {
	l, closeIt := newLocker(r.home.endpoint.addr)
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

// ownCPU returns the seconds of processor time that this process has used.
func ownCPU() float64 {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return float64(usage.Utime.Nano()+usage.Stime.Nano()) / 1e9
}

// cpu is that and Redis's.
func (r *run) cpu() float64 {
	redis, _ := r.home.spent()
	return ownCPU() + redis
}

func (r *run) readers() error {
	beside := func(readers int) func() ([]float64, error) {
		return func() ([]float64, error) {
			l, closeIt := newLocker(r.home.endpoint.addr)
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
	_, err := r.compare("Shared acquire and release", []string{"µs/cycle"}, r.rounds, []entry{{"1000 readers", beside(1000)}, {"10 readers", beside(10)}})
	return err
}
