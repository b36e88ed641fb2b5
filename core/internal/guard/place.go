package guard

import (
	"cmp"
	"context"
	"errors"
	"slices"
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
	if m := g.masterAt(to); m != nil && m.isPlaced(g.ownerOf(m.slot)) {
		return m, nil
	}
	l := g.layout()
	g.placeAll(l)
	if m := g.findOrAdd(l, to); m != nil {
		return m, nil
	}
	return nil, errNoSlot
}

// markerElsewhere returns the latest marker in any slot of the master that has this one, or none.
// It is for a Locker that knows none and finds none, which may be because the slot is new to the master.
func (g *Guard) markerElsewhere(ctx context.Context, client redis.UniversalClient, slot int) (latest loss.Marker, _ error) {
	l := g.layout()
	if g.config.Cluster == nil && l.ownerOf(slot) == (owner{}) {
		return latest, nil
	}
	pipe := client.Pipeline()
	var reads []*redis.SliceCmd
	for slot := range l.slotsOf(l.ownerOf(slot), g.config.Prefix) {
		reads = append(reads, pipe.MGet(ctx, keys.Marker(g.config.Prefix, slot))) // whose nil is no error
	}
	_, tripErr := pipe.Exec(ctx)
	for _, read := range reads {
		switch values, err := read.Result(); {
		case len(values) == 1:
			text, _ := values[0].(string)
			if found := loss.Parse(text); found.Began > latest.Began {
				latest = found
			}
		case redis.HasErrorPrefix(err, "ASK "), redis.HasErrorPrefix(err, "CLUSTERDOWN Hash slot not served"): // so it is not there
		default:
			return latest, cmp.Or(err, tripErr, batch.ErrNoReply)
		}
	}
	return latest, nil
}

// survey finds out what the client does not show.
func (g *Guard) survey(ctx context.Context) error {
	if err := g.askForLayout(ctx); err != nil {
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

// masterAt returns a master that is known, or nil. g.mu must be held, here and below.
func (g *Guard) masterAt(o owner) *Master {
	if i := slices.IndexFunc(g.masters, func(m *Master) bool { return m.owner == o }); i >= 0 {
		return g.masters[i]
	}
	return nil
}

// findOrAdd returns nil if the owner has no slot.
func (g *Guard) findOrAdd(l *layout, o owner) *Master {
	if m := g.masterAt(o); m != nil {
		return m
	}
	slot, found := g.highestSlot(l, o, keys.Slots)
	if !found {
		return nil
	}
	m := &Master{guard: g, owner: o, slot: slot, placedAt: time.Now()}
	g.masters = append(g.masters, m)
	return m
}

// isPlaced takes the owner of the marker's slot.
func (m *Master) isPlaced(o owner) bool {
	return !m.slotIsLeaving && time.Since(m.placedAt) < placeFor && o == m.owner
}

// placeAll brings the masters up to date with a layout.
func (g *Guard) placeAll(l *layout) {
	for _, m := range slices.Clone(g.masters) {
		o := l.ownerOf(m.slot)
		if m.isPlaced(o) {
			continue
		}
		below := keys.Slots
		if m.slotIsLeaving {
			below = m.slot
		}
		m.placedAt, m.slotIsLeaving = time.Now(), false
		switch slot, found := g.highestSlot(l, m.owner, below); {
		case found:
			m.slot = slot
		case o == m.owner: // it has no other
		case o == owner{}: // its heir is not known yet
		case g.masterAt(o) == nil: // a failover
			m.owner = o
		default: // it has given all its slots away
			g.masters = slices.DeleteFunc(g.masters, func(other *Master) bool { return other == m })
		}
	}
}

func (g *Guard) highestSlot(l *layout, o owner, below int) (slot int, found bool) {
	for slot := range l.slotsOf(o, g.config.Prefix) {
		if slot < below {
			return slot, true
		}
	}
	return 0, false
}
