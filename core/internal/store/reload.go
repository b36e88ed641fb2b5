package store

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core/internal/batch"
)

// reloadEvery spaces the reloads of a wrapped client, each of which sends a command to every master.
const reloadEvery = time.Second

// reload has a Cluster client ask anew for its topology, in the background. Unasked it does so
// once a minute, and after a redirection, which a master that hangs never sends.
func (s *Store) reload() {
	switch s.kind {
	case cluster:
		s.client.(*redis.ClusterClient).ReloadState(context.Background())
	case wrappedCluster: // which has no ReloadState, but reloads before it asks all masters for something
		last := s.reloadedAt.Load()
		if (last == nil || time.Since(*last) >= reloadEvery) && s.reloadedAt.CompareAndSwap(last, new(time.Now())) {
			go func() { _ = batch.Shield(func() { s.client.DBSize(context.Background()) }) }()
		}
	case single, unknown:
	}
}
