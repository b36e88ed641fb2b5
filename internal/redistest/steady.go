package redistest

import (
	"context"
	"errors"
)

// Steady gives the nodes minutes to answer each other, so that no stall of the machine is taken
// for a failure. It is for a deployment that is not meant to fail over.
func (d *Deployment) Steady() (err error) {
	const minutes = "600000"
	ctx := context.Background()
	for _, s := range d.sentinels {
		err = errors.Join(err, s.Admin.Do(ctx, "sentinel", "set", masterName, "down-after-milliseconds", minutes).Err())
	}
	if d.sharded() {
		for _, s := range d.Nodes {
			err = errors.Join(err, s.Admin.ConfigSet(ctx, "cluster-node-timeout", minutes).Err())
		}
	}
	return err
}
