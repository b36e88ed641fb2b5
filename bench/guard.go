package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/internal/redistest"
)

const unguarded = "WithoutLossGuard"

// guardedWork is what the loss guard is timed on. Each n comes once.
var guardedWork = []struct {
	name string
	do   func(ctx context.Context, l *core.Locker, n string) error
}{
	{"a lock", func(ctx context.Context, l *core.Locker, n string) error {
		return l.Do(ctx, "order:"+n, func(context.Context) error { return nil })
	}},
	{"a first Once", func(ctx context.Context, l *core.Locker, n string) error {
		_, _, err := l.Once(ctx, "pay:"+n, nil, func(context.Context) ([]byte, error) { return make([]byte, 200), nil })
		return err
	}},
}

// guard measures what the loss guard costs, on one server and then on one with a replica.
func (r *run) guard() error {
	if err := r.guardOn(r.redis, "", map[int]float64{callers: 1.1, 1: 1.2}); err != nil {
		return err
	}
	master, err := redistest.Launch()
	if err != nil {
		return err
	}
	defer master.Close()
	replica, err := redistest.Launch("replicaof 127.0.0.1 " + master.Port())
	if err != nil {
		return err
	}
	defer replica.Close()
	return errors.Join(replica.CatchUp(master), r.guardOn(master, ", with a replica", nil))
}

// guardOn takes the bounds on Redis's processor time, by the number of callers.
func (r *run) guardOn(server *redistest.Server, remark string, bounds map[int]float64) error {
	for _, work := range guardedWork {
		for _, n := range []int{callers, 1} {
			measure := func(opts ...core.Option) func() ([]float64, error) {
				return func() ([]float64, error) { return r.redisCost(server, n, work.do, opts) }
			}
			title := fmt.Sprintf("The loss guard on %s, %d at a time%s", work.name, n, remark)
			m, err := r.compare(title, []string{"Redis CPU µs/call", "thousand calls/s"}, r.rounds,
				[]entry{{ours, measure()}, {unguarded, measure(core.WithoutLossGuard())}})
			if err != nil {
				return err
			}
			if bound, bounded := bounds[n]; bounded {
				r.atMost(bound, title+": Redis CPU ÷ without", m.ratio(ours, unguarded))
			}
		}
	}
	return nil
}

func (r *run) redisCost(server *redistest.Server, n int, do func(context.Context, *core.Locker, string) error, opts []core.Option) ([]float64, error) {
	if err := server.Admin.FlushAll(context.Background()).Err(); err != nil {
		return nil, err
	}
	l, closeIt := newLocker(server.Addr, opts...)
	defer closeIt()
	var calls atomic.Int64
	before := redisCPU(server)
	rate, failures := r.repeat(n, func(ctx context.Context, _ int) error { return do(ctx, l, strconv.FormatInt(calls.Add(1), 10)) })
	return []float64{(redisCPU(server) - before) * 1e6 / float64(calls.Load()), rate}, errors.Join(failures...)
}

func redisCPU(server *redistest.Server) float64 {
	return info(server, "used_cpu_user") + info(server, "used_cpu_sys")
}
