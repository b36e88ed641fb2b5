package guard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core/internal/batch"
	"github.com/redlatch/redlatch/core/internal/info"
	"github.com/redlatch/redlatch/core/internal/keys"
	"github.com/redlatch/redlatch/core/internal/loss"
	"github.com/redlatch/redlatch/core/internal/script"
	"github.com/redlatch/redlatch/internal/bridge"
)

// maxWrites is how often a look tries to store its marker while other Lockers store theirs.
const maxWrites = 4

// miniredisSays is its answer to INFO replication. Tests empty it on purpose.
const miniredisSays = "section (replication) is not supported"

var (
	errContended = errors.New("the master's marker keeps changing")
	errReplica   = errors.New("the server is a replica")
)

var allSections = []string{"replication", "stats", "server", "memory"}

// A sight is one reply of script.Look.
type sight struct {
	marker  string
	now     int64 // in milliseconds
	info    info.Text
	refusal string // of INFO
}

// lookArgs is a call of script.Look.
func (m *Master) lookArgs(key, old, next string, sections []string) []any {
	args := []any{"eval", script.Look, 1, key, old, next}
	if m.via != "" {
		args = []any{"eval", script.Look, 2, m.via, key, old, next}
	}
	for _, section := range sections {
		args = append(args, section)
	}
	return args
}

func readSight(value any, err error) (sight, error) {
	list, _ := value.([]any)
	if err != nil || len(list) != 5 {
		return sight{}, cmp.Or(err, batch.ErrNoReply)
	}
	text := func(i int) string { s, _ := list[i].(string); return s }
	s := sight{marker: text(0), now: time.Now().UnixMilli(), info: info.Text(text(3)), refusal: text(4)}
	if seconds, err := strconv.ParseInt(text(1), 10, 64); err == nil { // or else our clock must do
		micros, _ := strconv.ParseInt(text(2), 10, 64)
		s.now = seconds*1000 + micros/1000
	}
	return s, nil
}

func (s sight) server() loss.Server {
	online, keepingUp := s.info.Replicas()
	return loss.Server{
		Now: s.now, Process: brief(s.info.Field("run_id")), History: s.history(),
		Promoted: strings.Trim(s.info.Field("master_replid2"), "0") != "",
		Evicted:  s.info.Number("evicted_keys"), Evicts: s.info.EvictionPolicy() != "",
		Online: online, KeepingUp: keepingUp,
	}
}

func (s sight) history() string { return brief(s.info.Field("master_replid")) }

// brief shortens a random id.
func brief(id string) string { return id[:min(len(id), 16)] }

// address returns a client that reaches the master, and its marker's slot.
func (m *Master) address() (_ redis.UniversalClient, slot int) {
	m.guard.mu.Lock()
	defer m.guard.mu.Unlock()
	if m.owner.node != nil {
		return m.owner.node, m.slot // which follows no redirection to another master
	}
	return m.guard.config.Client, m.slot
}

// look brings the master's marker up to date, and returns the view that results.
func (m *Master) look(ctx context.Context) (*view, error) {
	g := m.guard
	client, slot := m.address()
	key, at := keys.Marker(g.config.Prefix, slot), time.Now()
	send := func(old, next string) (sight, error) {
		values, err := batch.SendAlone(ctx, client, m.lookArgs(key, old, next, allSections))
		return readSight(values[0], m.noteRedirection(err))
	}

	s, err := send("", "")
	if err != nil {
		return nil, err
	}
	if !g.config.Strict && strings.Contains(s.refusal, miniredisSays) {
		g.off.Store(true)
		return nil, nil
	}
	w := m.witness(key)
	if w.Known.Epoch == "" && s.marker == "" {
		if w.Known, err = g.markerElsewhere(ctx, client, slot); err != nil {
			return nil, err
		}
		w.Moved, w.Restored = w.Known.Epoch != "", w.Known.Term
	}
	for range maxWrites {
		if bar := g.barTo(s); bar != nil {
			return m.barred(at, bar), nil
		}
		next := loss.Decide(loss.Parse(s.marker), s.server(), w)
		seen := s
		if next.String() != s.marker {
			s, err = send(s.marker, next.String())
		}
		switch {
		case errors.As(err, new(redis.Error)): // it can still replay
			return m.barred(at, err), nil
		case err != nil:
			return nil, err
		case next.String() == s.marker:
			v := g.viewOf(key, slot, next, seen, at)
			m.testAbilities(ctx, client, v)
			m.adopt(v, w)
			return v, nil
		}
	}
	return nil, errContended
}

// barTo returns why a server is to grant nothing, whatever its marker says.
func (g *Guard) barTo(s sight) error {
	switch {
	case s.info.Field("role") == "slave":
		return errReplica
	case g.config.Strict && s.history() == "":
		return bridge.AnsweredError(fmt.Sprint("WithFailoverGrace needs master_replid from INFO in a script: ", cmp.Or(s.refusal, "it has none")))
	}
	return nil
}

func (m *Master) barred(at time.Time, bar error) *view {
	v := view{stale: new(atomic.Bool)}
	m.guard.mu.Lock()
	if m.view != nil {
		v = *m.view
	}
	m.guard.mu.Unlock()
	v.at, v.bar = at, bar
	m.adopt(&v, loss.Witness{})
	return &v
}

// viewOf puts a marker's times on our clock. They are counted from after the reply, so no pause
// ends here before it does there.
func (g *Guard) viewOf(key string, slot int, marker loss.Marker, s sight, at time.Time) *view {
	now := time.Now()
	ours := func(theirs int64) time.Time { return now.Add(time.Duration(theirs-s.now) * time.Millisecond) }
	v := &view{
		key: key, slot: slot, marker: marker, text: marker.String(), at: at, began: ours(marker.Began),
		blind: s.history() == "", policy: s.info.EvictionPolicy(), room: math.MaxInt64, stale: new(atomic.Bool),
	}
	locks, claims := marker.Opens(g.config.Terms)
	v.locksOpen, v.claimsOpen = ours(locks), ours(claims)
	if marker.ShortSince != 0 {
		v.shortUntil = ours(marker.ShortSince).Add(loss.ReplicaPatience)
	}
	if most := s.info.Number("maxmemory"); most > 0 {
		v.room = most - s.info.Number("used_memory")
	}
	return v
}

// noteRedirection has the marker move if err says that its slot is leaving the master.
func (m *Master) noteRedirection(err error) error {
	if err != nil && redis.HasErrorPrefix(err, "ASK ") {
		m.guard.mu.Lock()
		m.slotIsLeaving = true
		m.guard.mu.Unlock()
		return errors.New("the master's marker is moving") // an Op must not follow that redirection
	}
	return err
}
