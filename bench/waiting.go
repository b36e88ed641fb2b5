package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redlatch/redlatch/core"
)

const processes = 4

func (r *run) hot() error {
	m, err := r.contend("Hot name: 32 waiters on 4 clients, 1 ms hold", r.redis.Addr)
	if err != nil {
		return err
	}
	lead := math.Inf(1)
	for _, peer := range contestants[1:] {
		lead = min(lead, m.ratio(peer.name, ours))
	}
	r.atLeast(5, "Hot name: the best peer's wait p99 ÷ ours", lead)
	r.atLeast(0.99, "Hot name: Jain fairness", m.median(ours, 2))
	r.atMost(2.5, "Hot name: commands sent per grant", m.median(ours, 3))
	r.panels = append(r.panels, panel{"32 waiters on one name: 99th percentile of the wait, ms (less is better)", m})
	return nil
}

func (r *run) contend(title, addr string) (findings, error) {
	var entries []entry
	for _, contestant := range contestants {
		entries = append(entries, entry{contestant.name, func() ([]float64, error) {
			e := endpoint{addr: addr, sent: new(atomic.Int64)}
			clients, closeAll, err := openAll(contestant.open, e, processes)
			if err != nil {
				return nil, err
			}
			defer closeAll()
			return contendOnce(clients, e.sent, 10*r.span)
		}})
	}
	return r.compare(title, []string{"wait p99, ms", "longest wait, ms", "Jain fairness", "commands/grant", "grants/s"}, min(r.rounds, 5), r.entered(entries))
}

// contendOnce counts every wait that began within the span. One that is still
// stranded a span later counts with the time until then.
func contendOnce(clients []client, sent *atomic.Int64, span time.Duration) ([]float64, error) {
	const waiters = 32
	waits, grants, errs := make([][]float64, waiters), make([]float64, waiters), make([]error, waiters)
	var inside atomic.Int64
	var all sync.WaitGroup
	start := time.Now()
	ctx, cancel := context.WithTimeout(context.Background(), 2*span+time.Second)
	defer cancel()
	for i := range waiters {
		all.Go(func() {
			for errs[i] == nil && time.Since(start) < span {
				asked := time.Now()
				unlock, err := clients[i%len(clients)].lock(ctx, "hot")
				waits[i] = append(waits[i], time.Since(asked).Seconds()*1000)
				if err != nil {
					if ctx.Err() == nil {
						errs[i] = err
					}
					return
				}
				grants[i]++
				errs[i] = errors.Join(holdAlone(&inside), unlock())
			}
		})
	}
	all.Wait()
	var sum, squares float64
	for _, n := range grants {
		sum, squares = sum+n, squares+n*n
	}
	every := slices.Concat(waits...)
	return []float64{
		quantile(every, 0.99), slices.Max(every), sum * sum / (waiters * squares), float64(sent.Load()) / sum, sum / time.Since(start).Seconds(),
	}, errors.Join(errs...)
}

func (r *run) crowd() error {
	small, large := fmt.Sprint(1000/r.shrink, " waiters"), fmt.Sprint(10000/r.shrink, " waiters")
	m, err := r.compare("A crowd on one name, 4 Lockers", []string{"µs/grant", "commands/s while held"}, min(r.rounds, 3), []entry{
		{large, func() ([]float64, error) { return r.crowdOnce(10000 / r.shrink) }},
		{small, func() ([]float64, error) { return r.crowdOnce(1000 / r.shrink) }},
	})
	if err != nil {
		return err
	}
	r.atMost(50, "10,000 waiters: commands a second while held", m.median(large, 1))
	r.atMost(2, "10,000 waiters: cost per grant ÷ that of 1,000", m.ratio(large, small))
	return nil
}

// crowdOnce fails unless every waiter is served.
func (r *run) crowdOnce(waiters int) ([]float64, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	e := endpoint{addr: r.redis.Addr, sent: new(atomic.Int64)}
	clients, closeAll, err := openAll(openOurs, e, processes)
	if err != nil {
		return nil, err
	}
	defer closeAll()
	watcher, closeWatcher := newLocker(r.redis.Addr)
	defer closeWatcher()
	release, err := clients[0].lock(ctx, "crowd")
	if err != nil {
		return nil, err
	}
	errs := make([]error, waiters)
	var all sync.WaitGroup
	for i := range waiters {
		all.Go(func() {
			var unlock func() error
			if unlock, errs[i] = clients[i%processes].lock(ctx, "crowd"); errs[i] == nil {
				errs[i] = unlock()
			}
		})
	}
	for info := (core.Info{}); info.Waiters < waiters; time.Sleep(10 * time.Millisecond) {
		if info, err = watcher.Inspect(ctx, "crowd"); err != nil {
			return nil, err
		}
	}
	before, held := e.sent.Load(), 15*r.span
	time.Sleep(held)
	idle, start := float64(e.sent.Load()-before)/held.Seconds(), time.Now()
	err = release()
	all.Wait()
	return []float64{time.Since(start).Seconds() * 1e6 / float64(waiters), idle}, errors.Join(append(errs, err)...)
}

func holdAlone(inside *atomic.Int64) (err error) {
	if inside.Add(1) > 1 {
		err = errors.New("two holders at once")
	}
	time.Sleep(time.Millisecond)
	inside.Add(-1)
	return err
}
