package main

import (
	"context"
	"log"
	"math"
	"strconv"

	"github.com/redlatch/redlatch/internal/redistest"
)

const callers = 256

// course is where callers lock and unlock distinct names.
type course struct {
	endpoint
	callers int
	nodes   []*redistest.Server // emptied before each measurement, besides the run's own
}

func (r *run) cycler(who contestant, on course) entry {
	return entry{who.name, func() ([]float64, error) {
		for _, node := range on.nodes {
			if err := node.Admin.FlushAll(context.Background()).Err(); err != nil {
				return nil, err
			}
		}
		c, err := who.open(on.endpoint)
		if err != nil {
			return nil, err
		}
		defer c.close()
		rate, failures := r.repeat(on.callers, func(ctx context.Context, worker int) error {
			unlock, err := c.lock(ctx, "order:"+strconv.Itoa(worker))
			if err != nil {
				return err
			}
			return unlock()
		})
		if len(failures) > 0 {
			log.Printf("%s: %d callers failed or were stranded: %v", who.name, len(failures), failures[0])
		}
		return []float64{rate, float64(len(failures))}, nil
	}}
}

// cycles compares all the contestants, and any further entries.
func (r *run) cycles(title string, on course, further ...entry) (findings, error) {
	var entries []entry
	for _, who := range contestants {
		entries = append(entries, r.cycler(who, on))
	}
	m, err := r.compare(title, []string{"thousand cycles/s", "callers failed or stranded"}, r.rounds, r.entered(append(entries, further...)))
	if failed := m.total(ours, 1); failed > 0 {
		r.atMost(0, title+": our callers that failed, in all rounds", failed)
	}
	return m, err
}

// lead is our rate as a multiple of the best peer's.
func (f findings) lead() float64 {
	lead := math.Inf(1)
	for _, peer := range contestants[1:] {
		lead = min(lead, f.ratio(ours, peer.name))
	}
	return lead
}

func (r *run) lone() error {
	_, err := r.cycles("1 goroutine", course{endpoint: endpoint{addr: r.redis.Addr}, callers: 1})
	return err
}

func (r *run) many() error {
	m, err := r.cycles("256 goroutines, distinct names", course{endpoint: endpoint{addr: r.redis.Addr}, callers: callers})
	if err != nil {
		return err
	}
	r.atLeast(4, "256 goroutines ÷ redsync", m.ratio(ours, redSync))
	r.atLeast(3.5, "256 goroutines ÷ bsm/redislock", m.ratio(ours, bsm))
	r.atLeast(2, "256 goroutines ÷ rueidislock", m.ratio(ours, rueidisLib))
	r.atLeast(1.6, "256 goroutines ÷ the best peer", m.lead())
	r.panels = append(r.panels, panel{"256 goroutines, distinct names: thousand cycles a second (more is better)", m})
	return nil
}

func (r *run) delayed() error {
	far, err := startDelay(r.redis.Addr)
	if err != nil {
		return err
	}
	defer far.stop()
	if _, err := r.cycles("1 goroutine, 1 ms added", course{endpoint: endpoint{addr: far.addr}, callers: 1}); err != nil {
		return err
	}
	m, err := r.cycles("256 goroutines, 1 ms added", course{endpoint: endpoint{addr: far.addr}, callers: callers})
	if err != nil {
		return err
	}
	r.atLeast(1.15, "256 goroutines, 1 ms added ÷ the best peer", m.lead())
	_, err = r.contend("Hot name, 1 ms added", far.addr)
	return err
}
