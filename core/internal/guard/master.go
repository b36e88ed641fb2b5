package guard

import (
	"crypto/rand"
	"sync/atomic"
	"time"

	"github.com/redlatch/redlatch/core/internal/keys"
	"github.com/redlatch/redlatch/core/internal/loss"
	"github.com/redlatch/redlatch/core/internal/script"
)

// A Master is the server that has some slots, and whichever takes its place. Guard.mu guards it.
type Master struct {
	guard *Guard
	via   string // if set, it stands for one call on this key: see masterOf

	owner         owner
	slot          int // of its marker
	placedAt      time.Time
	slotIsLeaving bool

	view *view // nil until the first look

	plainInfo, wait ability
	confirmedAt     time.Time // precedes the last grant that its replicas have acknowledged
	waited          bool      // see loss.Witness, for these and again
	acked           int

	restored   string    // the last term for which the Locker's records are back
	owingSince time.Time // when that ceased to be the present one
	again      bool
	untold     bool // a pause has begun, and no Debt has told of it
	noticed    bool // Settings.Noticed was called, and NextDebt has not yet reported none
}

// A view is what one look showed. Only stale ever changes.
type view struct {
	key    string // of the marker
	slot   int
	marker loss.Marker
	text   string    // the marker as it is stored
	at     time.Time // precedes the look

	// The marker's times, on our clock.
	began, locksOpen, claimsOpen, shortUntil time.Time

	blind  bool
	policy string // by which it evicts, if any
	room   int64  // bytes, up to maxmemory

	// bar is why the master is to grant nothing, if the look could not be completed. The rest is
	// then as of the look before.
	bar error

	stale *atomic.Bool // a glance has shown something else
}

// currentView returns nil if it takes a look.
func (m *Master) currentView() *view {
	m.guard.mu.Lock()
	defer m.guard.mu.Unlock()
	if v := m.view; v != nil && v.bar == nil && !v.stale.Load() && !m.again && v.slot == m.slot {
		return v
	}
	return nil
}

// witness is what the Locker brings to a decision. key is where the marker is now.
func (m *Master) witness(key string) loss.Witness {
	w := loss.Witness{Terms: m.guard.config.Terms, Nonce: rand.Text()[:16], Remembers: m.guard.config.Remembers()}
	m.guard.mu.Lock()
	defer m.guard.mu.Unlock()
	if v := m.view; v != nil && v.marker.Epoch != "" {
		w.Known, w.Moved = v.marker, v.key != key
		w.Remembers = w.Remembers && (m.restored == v.marker.Term || time.Since(m.owingSince) < loss.MaxRestore)
	}
	w.Restored, w.Again, w.Waited, w.Acked = m.restored, m.again, m.waited, m.acked
	return w
}

// adopt makes v the master's view, unless a later look has been quicker. w is what went into it.
func (m *Master) adopt(v *view, w loss.Witness) {
	g := m.guard
	g.mu.Lock()
	old := m.view
	if old != nil && v.at.Before(old.at) {
		g.mu.Unlock()
		return
	}
	m.view = v
	if v.claimsOpen.After(*g.shutUntil.Load()) {
		g.shutUntil.Store(&v.claimsOpen)
	}
	if v.bar == nil {
		m.again, m.waited = m.again && !w.Again, m.waited && !w.Waited
		m.noteTerm(old, v)
	}
	notice := !m.noticed && m.via == "" && m.owes()
	m.noticed = m.noticed || notice
	g.mu.Unlock()
	if notice {
		g.config.Noticed(m)
	}
}

// noteTerm finds out what the Locker has to do about a new view.
func (m *Master) noteTerm(old, v *view) {
	now := time.Now()
	if old == nil || old.marker.Epoch == "" {
		m.restored, m.untold = v.marker.Term, now.Before(v.locksOpen)
		return
	}
	if old.marker.Term == v.marker.Term {
		return
	}
	if m.restored == old.marker.Term {
		m.owingSince = now
	}
	m.guard.noticedAt.Store(&now)
	m.confirmedAt = time.Time{}
	// A loss within a pause only prolongs it.
	another := v.marker.Began != old.marker.Began || v.marker.Cause != old.marker.Cause
	m.untold = m.untold || another && v.marker.Cause != loss.None && !now.Before(old.locksOpen)
}

func (m *Master) owes() bool { return m.untold || m.restored != m.view.marker.Term }

// A Debt is what a Locker has to do when a master begins a new term: to have its holders hear,
// and to put its records back. Until it has, each of its looks keeps claims shut for a while.
type Debt struct {
	Term  string
	Pause *Pause // to be told of, if it is new
}

// NextDebt returns the present one, if there is any.
func (m *Master) NextDebt() (_ Debt, owes bool) {
	m.guard.mu.Lock()
	defer m.guard.mu.Unlock()
	m.noticed = m.owes()
	debt := Debt{Term: m.view.marker.Term}
	if m.untold {
		debt.Pause, m.untold = new(m.view.pause(m.guard, m.view.locksOpen)), false
	}
	return debt, m.noticed
}

// Paid says that the records are back for a term. With again, all Lockers are to put theirs
// back once more, which the next look tells them.
func (m *Master) Paid(term string, again bool) {
	m.guard.mu.Lock()
	defer m.guard.mu.Unlock()
	m.restored, m.again = term, m.again || again
}

// HasRoom reports whether the master had room for more records at the last look. If not, even
// to send them could have it evict.
func (m *Master) HasRoom() bool {
	m.guard.mu.Lock()
	defer m.guard.mu.Unlock()
	return m.view.room > script.Spare
}

// Serves returns a test for the keys that live on the master now.
func (m *Master) Serves() func(key string) bool {
	l := m.guard.layout()
	m.guard.mu.Lock()
	defer m.guard.mu.Unlock()
	o := l.ownerOf(m.slot)
	return func(key string) bool { return l.ownerOf(keys.Slot(key)) == o }
}

// Key returns its marker's key.
func (m *Master) Key() string {
	m.guard.mu.Lock()
	defer m.guard.mu.Unlock()
	return keys.Marker(m.guard.config.Prefix, m.slot)
}
