package simulation

import (
	"slices"
	"time"
)

// A history is what happened in one run.
type history struct {
	plan
	calls      []*call           // by id
	steps      map[string][]step // by name, in the order in which Redis ran them
	hits       []hit
	watches    []watch
	keys       map[string]time.Duration // left in Redis at the end, and for how long
	stuck      string                   // the goroutines left at the end
	operations int                      // calls of the public API
}

func newHistory(p plan) *history {
	h := &history{plan: p, steps: map[string][]step{}}
	for _, r := range p.requests {
		h.calls = append(h.calls, &call{request: r, answered: never, began: never, over: never, finished: never, done: never})
	}
	return h
}

// A call is a request, and what its caller saw.
//
//	at ── waits ──► answered ── works ──► finished ── releases ──► done
//	                         └─ its context lives until over ─┘
type call struct {
	request
	answered, over, finished, done instant // or never

	granted bool
	refusal error // if it was not granted; nil for a replay
	lost    bool  // its context ended with ErrLost
	final   error // of Unlock, DoAll or Once, if it was granted
	uses    []use
	fences  map[string]int64 // by name
	rush    bool             // it is no call of its own, but the try that another gave up: see separateRushes

	attempt  int
	began    instant // the work of its Once function, or never
	unbegun  bool    // it had the claim, and only waited
	result   string
	replayed bool
}

type method string

const (
	fence       method = "Fence"
	extend      method = "Extend"
	unlockAgain method = "Unlock by token"
)

// A use is a further call of the API for a lock that was granted.
type use struct {
	method method
	span
	err error
}

// A step is a command that Redis ran, or a loss, and the state in which it left one name.
type step struct {
	at        instant
	node      int
	cmd       command
	abandoned bool     // its sender had closed the connection
	loss      lossKind // empty for a command

	holders     []entry
	queue       []entry // in the order of the tickets
	record      record
	fingerprint string // of the record, as Redis has it
	tombstone   string // left by Forget, or empty
}

type role string

const (
	holding    role = "holding"
	standingIn role = "standing in" // for what is left of a minimum hold
	queued     role = "queued"
)

// An entry is a call's place in Redis.
type entry struct {
	call  int
	token string
	role  role

	// until is the end of its lease, or of its Locker's sign of life. Redis tells it
	// in whole milliseconds, so the true end may be up to one later.
	until instant
}

func (s *step) entries() []entry { return slices.Concat(s.holders, s.queue) }

func (s *step) find(call int, role role) (entry, bool) {
	entries := s.holders
	if role == queued {
		entries = s.queue
	}
	i := slices.IndexFunc(entries, func(e entry) bool { return e.call == call && e.role == role })
	if i < 0 {
		return entry{}, false
	}
	return entries[i], true
}

// A record is the head of a Once record. Its state is empty if there is none.
type record struct {
	state   string
	attempt int
	call    int // whose claim wrote it, or that resolved it, or nobody
}

// nobody is the call of a record that only keeps a fingerprint.
const nobody = -1

// A watch is a run of the marker's script, or a loss, and the marker that it left.
type watch struct {
	at        instant
	node      int
	loss      lossKind // empty for the script
	marker    string
	restoring instant // until when the marker keeps claims shut for a restore
}

// A hit is a fault striking one command, message or dial.
type hit struct {
	node     int
	kinds    []faultKind
	cmd      command
	at, over instant // over is when the sender has its reply, or has given up reading
	harmless bool    // it excuses nothing
	stale    bool    // its connection was to a process that is gone
}

// A span is a stretch of time, ends included.
type span struct{ from, to instant }

func (s span) overlaps(other span) bool { return s.from <= other.to && other.from <= s.to }

// gapIn returns the start of the first stretch of the given length that lies within s
// and outside all of busy.
func (s span) gapIn(busy []span, length time.Duration) (from instant, found bool) {
	busy = slices.SortedFunc(slices.Values(busy), func(a, b span) int { return int(a.from - b.from) })
	from = s.from
	for _, b := range busy {
		if b.from-from >= length {
			break
		}
		from = max(from, b.to)
	}
	return from, s.to-from >= length
}
