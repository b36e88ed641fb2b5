// Package loss decides whether a master may have lost data, and for how long it then grants
// nothing. It has no mutex, timer or I/O: package guard brings the facts, and stores and
// enforces what is decided here.
//
//	             a first start
//	no marker ─────────────────────► open ◄──────────────────────────────┐
//	    │                             │ ▲                                │ nobody is
//	    │ a Locker knew       another │ │ the pause                      │ restoring
//	    │ one, or the      process, a │ │ is over                        │
//	    │ server has    promotion, an │ │                                │
//	    │ evicted            eviction ▼ │    the pause is over, and      │
//	    └─────────────────────────► paused ──────────────────────► restoring
//	                                 │  ▲    a Locker still has    (locks are granted,
//	                                 └──┘    records to put back    claims are not)
//	                             another loss
//
// It rests on one rule. A loss is over by the time that it is seen, so every holder whose key is
// missing had its grant before Marker.Began. One pause later its lease has ended, or it has asked
// and been told.
package loss

import "time"

const (
	// Pause is how long a master grants nothing, by default. It covers the default lease.
	Pause = 10 * time.Second

	// MaxRestore is how long one Locker may keep claims shut.
	MaxRestore = time.Minute

	// ReplicaPatience is how long a missing replica is waited for. A master that was frozen and
	// deposed has lost its replicas too, and is found out within that time.
	ReplicaPatience = 3 * time.Second

	// A replica that was given up on is not waited for again so soon. One that is always too
	// slow would otherwise keep grants paused.
	replicaProbation = 30 * time.Second
)

// Terms are a Locker's settings.
type Terms struct {
	Pause  time.Duration
	Strict bool // a master that nobody has seen is paused too
}

// Beat is how often a Locker that has something at stake looks at its masters.
func (t Terms) Beat() time.Duration { return max(min(t.Pause, Pause)*3/10, 10*time.Millisecond) }

// restoringFor is how long claims stay shut after a Locker has said that it is restoring. Every
// other Locker looks within that time.
func (t Terms) restoringFor() int64 { return (t.Beat() * 5 / 3).Milliseconds() }

// Server is what a master says of itself.
type Server struct {
	Now int64 // on its clock, in milliseconds

	Process, History string // as in Marker; empty if it denies INFO
	Promoted         bool   // it has been a replica of its former history
	Evicted          int64
	Evicts           bool // its policy lets it

	Online, KeepingUp int // replicas
}

// Witness is what the Locker that looks knows by itself.
type Witness struct {
	Terms
	Nonce string

	Known Marker // from its last look at this master
	Moved bool   // that was under another key, since a slot has moved

	Remembers bool   // it has records, and has not been restoring for MaxRestore
	Restored  string // the last term for which they are back
	Again     bool   // what it has just restored may have made room for others' records

	Waited bool // it has sent a WAIT since its last look,
	Acked  int  // and so many replicas answered
}

// Decide returns what the stored marker is to become.
func Decide(stored Marker, s Server, w Witness) Marker {
	m := stored
	if w.Moved && (m.Epoch == "" || m.Process != s.Process) { // what is there came with the slot
		m = w.Known
	}
	if m.Epoch == "" {
		m = Marker{Epoch: w.Nonce, Term: w.Nonce, Began: s.Now, Cause: None, Process: s.Process, History: s.History, Replicas: s.Online}
	}
	m.noteServer(s, w.Nonce)
	m.noteEpoch(s, w)
	m.noteRestore(s.Now, w)
	m.noteReplicas(s, w)

	// A time that lies ahead was read off another clock, and would make a pause of any length.
	m.Began, m.ShortSince, m.LoweredAt = min(m.Began, s.Now), min(m.ShortSince, s.Now), min(m.LoweredAt, s.Now)
	m.Restoring = min(m.Restoring, s.Now+Terms{Pause: Pause}.restoringFor())
	return m
}

// noteServer begins a pause if the master is not as the marker knew it.
func (m *Marker) noteServer(s Server, nonce string) {
	if s.History == "" {
		return
	}
	cause := None
	switch {
	case m.History == "": // until now, only Lockers without INFO have looked
		m.Began = s.Now
	case m.History != s.History && s.Promoted:
		cause = Promotion
	case m.Process != s.Process: // History alone changes with the first replica too
		cause = Restart
	case m.Evicted < s.Evicted: // also for a new marker, since the one before may have been evicted
		cause = Eviction
	case m.Evicted > s.Evicted && s.Evicts: // the count was reset, and may have risen before
		cause = Eviction
	}
	if cause == Promotion || cause == Restart { // the replicas were another server's
		m.Replicas, m.ShortSince, m.LoweredAt = s.Online, 0, 0
	}
	if cause != None {
		m.Term, m.Began, m.Cause = nonce, s.Now, cause
	}
	m.Process, m.History, m.Evicted = s.Process, s.History, s.Evicted
}

// noteEpoch turns a first start into a loss if the Locker has known an earlier marker. That was
// gone by the time that this one began.
func (m *Marker) noteEpoch(s Server, w Witness) {
	if w.Known.Epoch == "" || w.Known.Epoch == m.Epoch || w.Moved || m.Cause != None {
		return
	}
	m.Term, m.Cause = w.Nonce, Wipe
	if w.Known.Process != s.Process {
		m.Cause = Restart
	}
}

// noteRestore keeps claims shut while the Locker has records to put back.
func (m *Marker) noteRestore(now int64, w Witness) {
	if w.Again {
		m.Term = w.Nonce
	}
	owes := w.Again || w.Remembers && w.Known.Epoch != "" && w.Restored != m.Term
	// Each change has every Locker look, so it is made only when it is due.
	if shut := w.restoringFor(); owes && (w.Again || m.Restoring < now+shut*4/5) {
		m.Restoring = max(m.Restoring, now+shut)
	}
}

// noteReplicas decides how many replicas a grant waits for.
func (m *Marker) noteReplicas(s Server, w Witness) {
	if s.History == "" {
		return
	}
	answering := s.KeepingUp
	if w.Waited {
		answering = min(s.Online, w.Acked)
	}
	short, overdue := answering < m.Replicas, s.Now-m.ShortSince >= ReplicaPatience.Milliseconds()
	switch {
	case short && m.ShortSince == 0:
		m.ShortSince = s.Now
	case short && overdue:
		m.Replicas, m.ShortSince, m.LoweredAt = answering, 0, s.Now
	case short:
	case m.ShortSince != 0:
		// Only a WAIT shows that a slow replica is back, and after twice the time nobody has tried one.
		if w.Waited || s.Now-m.ShortSince >= 2*ReplicaPatience.Milliseconds() {
			m.ShortSince = 0
		}
	case s.Now-m.LoweredAt >= replicaProbation.Milliseconds():
		m.Replicas = max(m.Replicas, s.KeepingUp)
	}
}

// Opens returns from when the master grants locks, and claims, or 0 if it always has.
func (m Marker) Opens(t Terms) (locks, claims int64) {
	if m.Cause != None || t.Strict {
		locks = m.Began + t.Pause.Milliseconds()
	}
	return locks, max(locks, m.Restoring)
}
