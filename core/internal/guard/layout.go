package guard

import (
	"context"
	"iter"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core/internal/keys"
)

// A slot that no master has goes to any node, so not all readings of a topology come to agree.
const maxReadings = 4

// An owner is who serves a slot. It is zero off Cluster, and while the client takes that master for dead.
type owner struct {
	node *redis.Client // if the client shows its nodes,
	addr string        // and otherwise this
}

// A layout says who serves each slot, as of one moment. It never changes.
//
// Around a failover the nodes disagree, and a client's topology is that of whichever it has asked
// last. So what rests on more than one slot is read off one layout, and never off the client.
type layout struct {
	spans []span // in order, with no gap
	at    time.Time
}

type span struct {
	first, last int
	owner       owner
}

// add gives an owner the slots after the last span, up to last.
func (l *layout) add(last int, o owner) {
	switch n := len(l.spans); {
	case n == 0:
		l.spans = []span{{0, last, o}}
	case l.spans[n-1].owner == o:
		l.spans[n-1].last = last
	default:
		l.spans = append(l.spans, span{l.spans[n-1].last + 1, last, o})
	}
}

func (l *layout) ownerOf(slot int) owner {
	if i, _ := slices.BinarySearchFunc(l.spans, slot, func(s span, slot int) int { return s.last - slot }); i < len(l.spans) {
		return l.spans[i].owner
	}
	return owner{}
}

// slotsOf yields an owner's slots in which a prefix can have a key, the highest first.
func (l *layout) slotsOf(o owner, prefix string) iter.Seq[int] {
	spans := l.spans
	if slot, tagged := keys.SlotOf(prefix); tagged {
		spans = []span{{slot, slot, l.ownerOf(slot)}}
	}
	return func(yield func(int) bool) {
		for _, s := range slices.Backward(spans) {
			for slot := s.last; s.owner == o && slot >= s.first; slot-- {
				if !yield(slot) {
					return
				}
			}
		}
	}
}

// undivided is the layout off Cluster, and of a Cluster that does not tell its own.
func undivided(at time.Time) *layout { return &layout{[]span{{0, keys.Slots - 1, owner{}}}, at} }

// ownerOf does no I/O, since a Cluster client that has found a node keeps a topology.
func (g *Guard) ownerOf(slot int) owner {
	if g.config.Cluster != nil {
		node, _ := g.config.Cluster.MasterForKey(context.Background(), keys.Tag(slot))
		return owner{node: node}
	}
	return g.lastLayout.Load().ownerOf(slot)
}

// layout returns the present one. It does no I/O either, but can take milliseconds: a client shows
// its topology only slot by slot, so that is read until it comes out the same twice running.
func (g *Guard) layout() *layout {
	last := g.lastLayout.Load()
	for i := 0; g.config.Cluster != nil && i < maxReadings; i++ {
		next := new(layout)
		for slot := range keys.Slots {
			next.add(slot, g.ownerOf(slot))
		}
		if slices.Equal(next.spans, last.spans) {
			g.lastLayout.Store(last)
			break
		}
		last = next
	}
	return last
}

// askForLayout keeps the layout of Config.Slots as fresh as a beat. Only the first is indispensable.
func (g *Guard) askForLayout(ctx context.Context) error {
	old := g.lastLayout.Load()
	if g.config.Slots == nil || time.Since(old.at) < g.config.Beat()/2 {
		return nil
	}
	first := old.at.IsZero()
	if !first && !g.lastLayout.CompareAndSwap(old, &layout{old.spans, time.Now()}) { // another trip is asking
		return nil
	}
	ranges, err := g.config.Slots(ctx)
	if err == nil {
		g.lastLayout.Store(layoutOf(ranges))
	} else if first {
		return err
	}
	return nil
}

// layoutOf takes what Config.Slots has given.
func layoutOf(ranges []redis.ClusterSlot) *layout {
	if len(ranges) == 0 {
		return undivided(time.Now())
	}
	slices.SortFunc(ranges, func(a, b redis.ClusterSlot) int { return a.End - b.End })
	l := &layout{at: time.Now()}
	for _, r := range ranges {
		l.add(r.End, owner{addr: r.Nodes[0].Addr})
	}
	return l
}
