package batch

import (
	"slices"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// MaxBacklog is how many Ops may wait in one lane before it refuses; see Class.
	MaxBacklog = 1 << 15

	maxBatch      = 128     // then the slowest kind of Op blocks Redis for about 5 ms
	maxBatchKeys  = 1024    // which is as much, for Ops of many names
	maxBatchBytes = 1 << 20 // and a script's arguments and replies stay small

	// Bulk is the size above which an Op travels apart, so that it holds up no small one.
	Bulk = 16 << 10
)

// A route identifies a lane. The Ops of one route can travel together.
type route struct {
	// On Cluster the lanes without a node are for Ops whose node it may take I/O to
	// find. Their workers only look it up. Elsewhere node is always nil.
	node *redis.Client

	class    Class
	bulk     bool
	durable  bool // each round trip ends in WAIT
	escorted bool // the Ops have a Stake, and each round trip may end in WAIT
	shortcut bool // the Ops go as their plain commands
}

// A lane is the Ops and the workers of one route. Batcher.mu guards it.
type lane struct {
	route
	health  *node
	queue   []*Op     // in order of arrival
	parked  []*Op     // waiting to be tried again
	workers []*worker // Invariant: none is dismissed.
	shared  bool      // the last batch had more than one Op
}

func (ln *lane) backlog() int { return len(ln.queue) + len(ln.parked) }

func (ln *lane) busy() bool {
	return ln.backlog() > 0 || slices.ContainsFunc(ln.workers, func(w *worker) bool { return w.state == working })
}

// refusal returns why op may not join the lane, if it may not.
func (ln *lane) refusal(op *Op, timeout time.Duration) error {
	unbounded := op.Class == Acquire || op.Class == CleanUp || op.Class == Release && !op.awaited
	switch {
	case unbounded && ln.backlog() >= MaxBacklog:
		return ErrBacklog
	case op.FailFast:
		return ln.health.down(timeout)
	}
	return nil
}

// takeBatch moves Ops from the front of the queue into flight.
func (ln *lane) takeBatch() (ops []*Op, bytes int) {
	ops = make([]*Op, 0, min(len(ln.queue), maxBatch))
	passed, keys := 0, 0
	for _, op := range ln.queue {
		if len(ops) == maxBatch || keys > maxBatchKeys || bytes > maxBatchBytes {
			break
		}
		passed++
		if op.state == queued {
			op.state = flying
			ops, keys, bytes = append(ops, op), keys+len(op.Keys), bytes+op.bytes
		}
	}
	ln.queue = slices.Delete(ln.queue, 0, passed)
	if len(ops) > 0 {
		ln.shared = len(ops) > 1
	}
	return ops, bytes
}

// park sets op aside until its next try. That is never by the shortcut, which
// would fail on its own earlier write, and cost a round trip before the script.
func (ln *lane) park(op *Op, now time.Time) {
	op.state, op.shortcutSpent = parked, true
	op.retryAt = now.Add(pause(op.tries))
	op.tries++
	ln.parked = append(ln.parked, op)
}

// pause doubles from 5 ms to 160 ms. After 35 tries the outage has lasted five
// seconds, and it doubles on to 1.3 s.
func pause(tries int) time.Duration {
	doublings := min(tries, 5) + min(max(tries-35, 0), 3)
	return 5 * time.Millisecond << doublings
}
