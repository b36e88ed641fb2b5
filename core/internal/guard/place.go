package guard

import (
	"context"
	"errors"
	"slices"
	"sort"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core/internal/batch"
	"github.com/redlatch/redlatch/core/internal/keys"
	"github.com/redlatch/redlatch/core/internal/loss"
)

// A master's marker is in its highest slot, so all Lockers find the same one, and so does its
// replica once that is promoted. Tools take the lowest slots first when they reshard. If the
// highest changes all the same, each Locker carries the marker over: at once if the old slot has
// gone, and otherwise within placeFor, so that a long reshard leaves few markers behind.
const placeFor = time.Minute

var errNoSlot = errors.New("the Cluster node has no slot")

// An owner is who serves a slot. Off Cluster it is always zero.
type owner struct {
	node *redis.Client // if the client shows its nodes,
	addr string        // and otherwise this
}

// A slotTable is what Config.Slots has given.
type slotTable struct {
	ranges []redis.ClusterSlot // in order
	at     time.Time
}

// ownerOf does no I/O, since a Cluster client that has found a node keeps a topology.
func (g *Guard) ownerOf(slot int) owner {
	if g.config.Cluster != nil {
		node, _ := g.config.Cluster.MasterForKey(context.Background(), keys.Tag(slot))
		return owner{node: node}
	}
	if table := g.slots.Load(); table != nil {
		if i := sort.Search(len(table.ranges), func(i int) bool { return table.ranges[i].End >= slot }); i < len(table.ranges) {
			return owner{addr: table.ranges[i].Nodes[0].Addr}
		}
	}
	return owner{}
}

// destination is where a round trip takes a call on key.
func (g *Guard) destination(node *redis.Client, key string) owner {
	if g.config.Slots != nil {
		return g.ownerOf(keys.Slot(key))
	}
	return owner{node: node}
}

// masterOf returns the master to which a round trip takes a call on key.
func (g *Guard) masterOf(ctx context.Context, node *redis.Client, key string) (*Master, error) {
	if err := g.survey(ctx); err != nil {
		return nil, err
	}
	if sharded := g.sharded.Load(); sharded != nil && *sharded {
		// Nothing says which shard has a name. But strict terms need no memory of it: the
		// name's own key leads a look to that shard, and it has a marker of its own.
		return &Master{guard: g, slot: keys.Slots - 1, via: key}, nil
	}
	to := g.destination(node, key)
	g.mu.Lock()
	defer g.mu.Unlock()
	if m := g.masterAt(to); m != nil && m.isPlaced() {
		return m, nil
	}
	g.placeAll()
	if m := g.masterAt(to); m != nil {
		return m, nil
	}
	slot, found := g.highestSlot(to, keys.Slots)
	if !found {
		return nil, errNoSlot
	}
	return g.addMaster(to, slot), nil
}

// highestSlots returns each Cluster master's, unless the prefix keeps all keys in one slot.
func (g *Guard) highestSlots() map[owner]int {
	highest := map[owner]int{}
	if _, tagged := keys.SlotOf(g.config.Prefix); tagged || g.ownerOf(0) == (owner{}) {
		return highest
	}
	for slot := range keys.Slots {
		highest[g.ownerOf(slot)] = slot
	}
	return highest
}

// markerElsewhere returns the latest marker in any of a master's slots, or none. It is for a Locker
// that knows none and finds none, which may be because the highest slot is new to the master.
func (m *Master) markerElsewhere(ctx context.Context, client redis.UniversalClient) (latest loss.Marker, _ error) {
	g := m.guard
	g.mu.Lock()
	o := m.owner
	g.mu.Unlock()
	if _, tagged := keys.SlotOf(g.config.Prefix); tagged || o == (owner{}) {
		return latest, nil
	}
	var reads [][]any
	for slot := range keys.Slots {
		if g.ownerOf(slot) == o {
			reads = append(reads, []any{"mget", keys.Marker(g.config.Prefix, slot)}) // whose nil is no error
		}
	}
	values, err := batch.SendAlone(ctx, client, reads...)
	if err != nil && !errors.As(err, new(redis.Error)) { // a slot that is moving has a refusal
		return latest, err
	}
	for _, value := range values {
		if list, _ := value.([]any); len(list) == 1 {
			text, _ := list[0].(string)
			if found := loss.Parse(text); found.Began > latest.Began {
				latest = found
			}
		}
	}
	return latest, nil
}

// survey finds out what the client does not show.
func (g *Guard) survey(ctx context.Context) error {
	if err := g.refreshSlots(ctx); err != nil {
		return err
	}
	if g.config.Strict && g.config.HidesShards != nil && g.sharded.Load() == nil {
		sharded, err := g.config.HidesShards(ctx)
		if err != nil {
			return err
		}
		g.sharded.Store(&sharded)
	}
	return nil
}

// refreshSlots keeps the slotTable as fresh as a beat. Only the first is indispensable.
func (g *Guard) refreshSlots(ctx context.Context) error {
	old := g.slots.Load()
	if g.config.Slots == nil || old != nil && time.Since(old.at) < g.config.Beat()/2 {
		return nil
	}
	if old != nil && !g.slots.CompareAndSwap(old, &slotTable{old.ranges, time.Now()}) { // another trip is asking
		return nil
	}
	ranges, err := g.config.Slots(ctx)
	if err == nil {
		slices.SortFunc(ranges, func(a, b redis.ClusterSlot) int { return a.End - b.End })
		g.slots.Store(&slotTable{ranges, time.Now()})
	} else if old == nil {
		return err
	}
	return nil
}

// masterAt returns a master that is known, or nil. g.mu must be held, here and below.
func (g *Guard) masterAt(o owner) *Master {
	if i := slices.IndexFunc(g.masters, func(m *Master) bool { return m.owner == o }); i >= 0 {
		return g.masters[i]
	}
	return nil
}

func (g *Guard) addMaster(o owner, slot int) *Master {
	m := &Master{guard: g, owner: o, slot: slot, placedAt: time.Now()}
	g.masters = append(g.masters, m)
	return m
}

func (m *Master) isPlaced() bool {
	return !m.slotIsLeaving && time.Since(m.placedAt) < placeFor && m.guard.ownerOf(m.slot) == m.owner
}

// placeAll brings the masters up to date with the slots.
func (g *Guard) placeAll() {
	for _, m := range slices.Clone(g.masters) {
		if m.isPlaced() {
			continue
		}
		below := keys.Slots
		if m.slotIsLeaving {
			below = m.slot
		}
		m.placedAt, m.slotIsLeaving = time.Now(), false
		switch slot, found := g.highestSlot(m.owner, below); {
		case found:
			m.slot = slot
		case g.ownerOf(m.slot) == m.owner: // it has no other
		case g.masterAt(g.ownerOf(m.slot)) == nil: // a failover
			m.owner = g.ownerOf(m.slot)
		default: // it has given all its slots away
			g.masters = slices.DeleteFunc(g.masters, func(other *Master) bool { return other == m })
		}
	}
}

// highestSlot returns the highest of an owner's slots below a bound, among those in which the
// prefix can have a key.
func (g *Guard) highestSlot(o owner, below int) (slot int, found bool) {
	if slot, tagged := keys.SlotOf(g.config.Prefix); tagged {
		return slot, g.ownerOf(slot) == o
	}
	for slot := below - 1; slot >= 0; slot-- {
		if g.ownerOf(slot) == o {
			return slot, true
		}
	}
	return 0, false
}
