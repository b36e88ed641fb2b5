// Package guard keeps a master that may have lost data from granting. Package loss decides; this
// one brings it the facts, and has every round trip that may grant keep to the result.
//
// A look reads the master's marker and INFO, stores what loss decides, and leaves a view. A round
// trip goes under the latest view. In a pause its script is told to grant nothing. Otherwise a
// glance follows the grants on their connection, and they count only if it shows the same marker
// on the same server. If not, they are tried again after a look.
package guard

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core/internal/batch"
	"github.com/redlatch/redlatch/core/internal/loss"
)

// Settings are a Locker's side of a Guard. Without a Pause it is off.
type Settings struct {
	loss.Terms

	// Remembers reports whether there are records to put back. It must not block.
	Remembers func() bool

	// Noticed is told that a master has a [Debt]. It is not told again until NextDebt has
	// reported none. It must not block.
	Noticed func(*Master)
}

// Config says how a Guard reaches Redis.
type Config struct {
	Settings
	Prefix  string
	Client  redis.UniversalClient
	Timeout time.Duration

	// ShowsNodes says that a command without a key can be sent to the server of a key.
	ShowsNodes bool

	// On Cluster one of these is set: the client, or else a way to ask for the slots' masters,
	// which may give none.
	Cluster *redis.ClusterClient
	Slots   func(context.Context) ([]redis.ClusterSlot, error)

	Reload func() // as in [batch.Config]

	// HidesShards reports whether several servers stand behind one address. It is nil on Cluster.
	HidesShards func(context.Context) (bool, error)
}

// A Guard watches the masters that one Locker uses. It is safe for concurrent use, and has no
// goroutine or timer.
type Guard struct {
	config Config

	off       atomic.Bool
	shutUntil atomic.Pointer[time.Time] // the end of the last pause on any master
	noticedAt atomic.Pointer[time.Time] // when any last began a new term
	sharded   atomic.Pointer[bool]      // what HidesShards has said

	lastLayout atomic.Pointer[layout]

	mu      sync.Mutex // guards masters, and all in them that changes. It is never held during I/O.
	masters []*Master
}

// New returns a Guard. It does not contact Redis.
func New(config Config) *Guard {
	g := &Guard{config: config}
	g.off.Store(config.Pause == 0)
	g.shutUntil.Store(new(time.Time))
	g.noticedAt.Store(new(time.Time))
	g.lastLayout.Store(undivided(time.Time{}))
	return g
}

// On is false if the Guard is not wanted, or has found the server to be miniredis.
func (g *Guard) On() bool { return !g.off.Load() }

// Escort makes a Guard a [batch.Guard].
func (g *Guard) Escort(ctx context.Context, node *redis.Client, key string, stake batch.Stake) (batch.Escort, error) {
	if !g.On() {
		return nil, nil
	}
	if stake == batch.NoStake {
		return g.noticeOfPause(node, key), nil
	}
	m, err := g.masterOf(ctx, node, key)
	if err != nil {
		return nil, err
	}
	v, looked := m.currentView(), false
	if v == nil {
		if v, err = m.look(ctx); err != nil || !g.On() {
			return nil, err
		}
		looked = true
	}
	return m.escort(ctx, v, stake, looked), nil
}

// Paused reports whether any master is known to be paused, or to be restoring.
func (g *Guard) Paused() bool { return time.Now().Before(*g.shutUntil.Load()) }

// NoticedSince reports whether a master has begun a new term since then.
func (g *Guard) NoticedSince(t time.Time) bool { return !g.noticedAt.Load().Before(t) }

// Calm reports whether a grant may be trusted that no glance has followed, if it comes moments
// after a reply that one has. A key can be evicted at any moment, and leave its queue behind.
func (g *Guard) Calm() bool {
	return !g.On() || !g.config.Strict && !g.Paused() && !g.anyView(func(v *view) bool { return v.policy != "" || v.stale.Load() })
}

// Blind reports whether some master denies INFO, so that only a wipe of it would be noticed.
func (g *Guard) Blind() bool { return g.On() && g.anyView(func(v *view) bool { return v.blind }) }

// Unsettled reports whether a look is needed to end a wait for a missing replica.
func (g *Guard) Unsettled() bool {
	return g.anyView(func(v *view) bool { return v.marker.ShortSince != 0 })
}

func (g *Guard) anyView(is func(*view) bool) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.ContainsFunc(g.masters, func(m *Master) bool { return m.view != nil && is(m.view) })
}

// Masters returns those that are worth a look. Once a Cluster has been used that is all of its
// masters, since a slot can move to any.
func (g *Guard) Masters() []*Master {
	if !g.anyView(func(*view) bool { return true }) {
		return nil
	}
	g.config.Reload() // for the next time
	l := g.layout()
	g.mu.Lock()
	defer g.mu.Unlock()
	g.placeAll(l)
	for _, s := range l.spans {
		if s.owner != (owner{}) {
			g.findOrAdd(l, s.owner)
		}
	}
	return slices.Clone(g.masters)
}
