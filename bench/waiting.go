package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redlatch/redlatch/core"
)

const processes = 4

func (r *run) hot() (err error) {
	r.waits, err = r.contend("Hot name: 32 waiters on 4 clients, 1 ms hold", loopback)
	if err == nil {
		_, err = r.contend("Hot name, 1 ms added", far)
	}
	return err
}

// contend leaves out the contestants' other ways to pipeline, which 8 callers of a client have no use for.
func (r *run) contend(title string, on network) (findings, error) {
	where, err := r.reach(on)
	if err != nil {
		return nil, err
	}
	var entries []entry
	for _, who := range contestants {
		if strings.HasSuffix(who.name, unordered.suffix) || strings.HasSuffix(who.name, fullDuplex.suffix) {
			continue
		}
		entries = append(entries, entry{who.name, func() ([]float64, error) {
			s := &session{endpoint: endpoint{addr: where.endpoint.addr, sent: new(atomic.Int64)}}
			defer s.close()
			clients, err := s.openAll(who.open, processes)
			if err = errors.Join(err, where.empty()); err != nil {
				return nil, err
			}
			return contendOnce(clients, s.sent, 10*r.span)
		}})
	}
	return r.compare(title, []string{"wait p99, ms", "longest wait, ms", "Jain fairness", "commands/grant", "grants/s"}, min(r.rounds, 3), r.entered(entries))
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
				unlock, err := clients[i%len(clients)](ctx, "hot")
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
	_, err := r.compare("A crowd on one name, 4 Lockers", []string{"µs/grant", "commands/s while held"}, min(r.rounds, 3), []entry{
		{large, func() ([]float64, error) { return r.crowdOnce(10000 / r.shrink) }},
		{small, func() ([]float64, error) { return r.crowdOnce(1000 / r.shrink) }},
	})
	return err
}

// crowdOnce fails unless every waiter is served.
func (r *run) crowdOnce(waiters int) ([]float64, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	s := &session{endpoint: endpoint{addr: r.home.endpoint.addr, sent: new(atomic.Int64)}}
	defer s.close()
	clients, err := s.openAll(openOurs, processes)
	if err != nil {
		return nil, err
	}
	watcher := s.locker()
	release, err := clients[0](ctx, "crowd")
	if err != nil {
		return nil, err
	}
	errs := make([]error, waiters)
	var all sync.WaitGroup
	for i := range waiters {
		all.Go(func() {
			var unlock func() error
			if unlock, errs[i] = clients[i%processes](ctx, "crowd"); errs[i] == nil {
				errs[i] = unlock()
			}
		})
	}
	for info := (core.Info{}); info.Waiters < waiters; time.Sleep(10 * time.Millisecond) {
		if info, err = watcher.Inspect(ctx, "crowd"); err != nil {
			return nil, err
		}
	}
	before, held := s.sent.Load(), 15*r.span
	time.Sleep(held)
	idle, start := float64(s.sent.Load()-before)/held.Seconds(), time.Now()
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
