package batch

import (
	"context"
	"sync"

	"github.com/redis/go-redis/v9"
)

// knownNode returns op's Cluster node, or nil if that cannot be had at once. Once
// go-redis has a topology it keeps one, and reloads it in the background.
func (b *Batcher) knownNode(op *Op) *redis.Client {
	if !b.mapped.Load() {
		return nil
	}
	owner, _ := b.config.Cluster.MasterForKey(context.Background(), op.Keys[0]) // locate reports the error
	return owner
}

// locate finds the Cluster node of each attempt's Op.
func (b *Batcher) locate(ctx context.Context, to route, attempts []attempt) {
	masters := sync.OnceValue(func() []*redis.Client {
		all, _ := Masters(ctx, b.config.Cluster) // without them, the slot's owner is asked again
		return all
	})
	for i := range attempts {
		a := &attempts[i]
		owner, err := b.config.Cluster.MasterForKey(ctx, a.op.Keys[0])
		if err != nil {
			// The topology cannot be had, and asking for each Op would only take longer.
			failUnsent(attempts[i:], err)
			return
		}
		b.mapped.Store(true)
		a.verdict, a.node = located, owner
		// Only a durable Op is sent to its node directly. go-redis redirects the others.
		if to.durable && a.askAt != "" {
			a.node = withAddr(masters(), a.askAt, owner)
		}
	}
}

func withAddr(nodes []*redis.Client, addr string, otherwise *redis.Client) *redis.Client {
	for _, node := range nodes {
		if node.Options().Addr == addr {
			return node
		}
	}
	return otherwise
}

// Masters reloads a Cluster's topology, and returns a client for each master.
func Masters(ctx context.Context, cluster *redis.ClusterClient) ([]*redis.Client, error) {
	var mu sync.Mutex
	var masters []*redis.Client
	err := cluster.ForEachMaster(ctx, func(_ context.Context, master *redis.Client) error {
		mu.Lock()
		defer mu.Unlock()
		masters = append(masters, master)
		return nil
	})
	if err == nil && len(masters) == 0 {
		err = ErrNoReply
	}
	return masters, err
}
