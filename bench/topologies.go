package main

import (
	"context"
	"fmt"
	"time"

	"github.com/redlatch/redlatch/internal/redistest"
)

func (r *run) cluster() error {
	d, err := redistest.LaunchDeployment(redistest.ClusterMasters)
	if err != nil {
		return err
	}
	defer d.Close()
	m, err := r.cycles("256 goroutines, Cluster of three masters", course{endpoint{addr: d.Addrs[0], cluster: true}, callers, d.Nodes})
	if err != nil {
		return err
	}
	r.atLeast(1.3, "Cluster ÷ the best peer", m.lead())
	r.atLeast(1.8, "Cluster ÷ rueidislock", m.ratio(ours, rueidisLib))
	return nil
}

func (r *run) oneAddress() error {
	d, err := redistest.LaunchDeployment(redistest.OneAddress)
	if err != nil {
		return err
	}
	defer d.Close()
	far, err := startDelay(d.Addrs[0])
	if err != nil {
		return err
	}
	defer far.stop()
	standalone, err := startDelay(r.redis.Addr)
	if err != nil {
		return err
	}
	defer standalone.stop()

	baseline := r.cycler(contestant{ours + " on a standalone", openOurs}, course{endpoint: endpoint{addr: standalone.addr}, callers: callers})
	m, err := r.cycles("256 goroutines, a cluster behind one address, 1 ms added", course{endpoint{addr: far.addr}, callers, d.Nodes}, baseline)
	if err != nil {
		return err
	}
	r.atLeast(0.6, "One address ÷ a standalone, both with 1 ms added", m.ratio(ours, baseline.name))

	locks := make(holds, 5000/r.shrink)
	row := fmt.Sprint(len(locks), " locks")
	m, err = r.tabulate("Held past a lease behind one address, 1 ms added", []string{"failed"}, 1, []entry{{row, func() ([]float64, error) {
		l, closeIt := newLocker(far.addr)
		defer closeIt()
		ctx, cancel := context.WithTimeout(context.Background(), 2*lease)
		defer cancel()
		err := d.Nodes[0].Admin.FlushAll(ctx).Err()
		locks.take(ctx, l)
		time.Sleep(r.scaled(lease * 6 / 5))
		return []float64{locks.release()}, err
	}}})
	r.atMost(0, "One address: healthy holds of 5,000 that fail", m.median(row, 0))
	return err
}
