package batch

import (
	"context"
	"sync"

	"github.com/redis/go-redis/v9"
)

// locate finds the Cluster node of each op.
func (b *Batcher) locate(ctx context.Context, to route, ops []*Op, results []result) {
	masters := sync.OnceValue(func() *sync.Map { // it reloads the topology
		var byAddr sync.Map
		_ = b.cluster.ForEachMaster(ctx, func(_ context.Context, master *redis.Client) error {
			byAddr.Store(master.Options().Addr, master)
			return nil
		})
		return &byAddr
	})
	for i, op := range ops {
		node, err := b.cluster.MasterForKey(ctx, op.Keys[0])
		if err != nil {
			for j := i; j < len(ops); j++ {
				results[j] = result{Reply: Reply{Err: err}, retry: failure(err).retry}
			}
			break
		}
		results[i].next, results[i].node = true, node
		// Only a durable op is sent to its node directly. go-redis redirects the others.
		if askAt := op.askAt.Load(); askAt != nil && to.durable {
			if importer, ok := masters().Load(*askAt); ok {
				results[i].node = importer.(*redis.Client)
			}
		}
	}
}
