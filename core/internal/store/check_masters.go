package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core/internal/batch"
	"github.com/redlatch/redlatch/core/internal/keys"
)

// A Master is a server that can have some of the Store's keys. It is reached as a
// lock reaches it, by a key in one of its slots, so that no wrapper or proxy is in
// the way.
//
// The slot is drawn anew each time. A fixed one could be the very slot that a
// reshard is stuck on, and would then speak for the whole master.
type Master struct {
	Addr string // empty unless it is a Cluster node whose address is known
	slot int
}

// Masters returns each master once. Where they cannot be told apart, as behind one
// address, it returns this many samples of whatever is there. It never returns none
// without an error.
func (s *Store) Masters(ctx context.Context, samples int) ([]Master, error) {
	if slot, tagged := keys.SlotOf(s.config.Prefix); tagged && s.kind.isCluster() {
		return []Master{{slot: slot}}, nil
	}
	switch s.kind {
	case cluster:
		return bounded(ctx, s, s.mastersOfClient)
	case wrappedCluster:
		masters, err := bounded(ctx, s, s.mastersOfCluster)
		if !isRefusal(err) { // as by servers that the client alone has made a cluster of
			return masters, err
		}
	}
	masters, first := make([]Master, samples), rand.IntN(keys.Slots)
	for i := range masters {
		masters[i].slot = (first + i*keys.Slots/samples) % keys.Slots
	}
	return masters, nil
}

// mastersOfClient goes by the topology that the client has, as locks do. Reloading
// it could hang on a replica that no lock needs.
func (s *Store) mastersOfClient(ctx context.Context) ([]Master, error) {
	client, slots := s.client.(*redis.ClusterClient), map[string]int{}
	for _, slot := range rand.Perm(keys.Slots) {
		node, err := client.MasterForKey(ctx, keys.Tag(slot))
		if err != nil {
			return nil, err
		}
		slots[node.Options().Addr] = slot
	}
	return byAddr(slots), nil
}

// mastersOfCluster asks Redis, for a client that keeps its topology to itself.
func (s *Store) mastersOfCluster(ctx context.Context) ([]Master, error) {
	ranges, err := s.slotRanges(ctx)
	slots := map[string]int{}
	for _, r := range ranges {
		slots[r.Nodes[0].Addr] = r.Start + rand.IntN(r.End-r.Start+1)
	}
	return byAddr(slots), err
}

// ProveCoverage returns an error if the Store can have keys in a Cluster slot that has
// no master. Asking each master does not show that.
func (s *Store) ProveCoverage(ctx context.Context) error {
	if _, tagged := keys.SlotOf(s.config.Prefix); tagged || !s.kind.isCluster() {
		return nil
	}
	ranges, err := bounded(ctx, s, s.slotRanges)
	if isRefusal(err) { // see Masters
		return nil
	} else if err != nil {
		return err
	}
	orphans := keys.Slots
	for _, r := range ranges {
		orphans -= r.End - r.Start + 1
	}
	if orphans > 0 {
		return fmt.Errorf("%d of the Cluster's slots have no master", orphans)
	}
	return nil
}

// slotRanges returns some ranges of slots, each with its master, or an error.
func (s *Store) slotRanges(ctx context.Context) ([]redis.ClusterSlot, error) {
	pipe := s.client.Pipeline()
	answer := redis.NewClusterSlotsCmd(ctx, "cluster", "slots") // Redis 6.2 has no CLUSTER SHARDS
	_ = pipe.Process(ctx, answer)                               // only queues it
	_, err := pipe.Exec(ctx)
	ranges := slices.DeleteFunc(answer.Val(), func(r redis.ClusterSlot) bool {
		return len(r.Nodes) == 0 || r.Start < 0 || r.Start > r.End || r.End >= keys.Slots
	})
	if len(ranges) == 0 {
		return nil, cmp.Or(err, batch.ErrNoReply)
	}
	return ranges, nil
}

func byAddr(slots map[string]int) (masters []Master) {
	for _, addr := range slices.Sorted(maps.Keys(slots)) {
		masters = append(masters, Master{addr, slots[addr]})
	}
	return masters
}

// route is the keys for a script that is to run on m and touches none.
func (s *Store) route(m Master) []string {
	return []string{keys.Probe(s.config.Prefix, keys.Tag(m.slot))}
}

// isRefusal reports whether err is an error reply.
func isRefusal(err error) bool {
	var reply redis.Error
	return errors.As(err, &reply) && !errors.Is(err, redis.Nil)
}
