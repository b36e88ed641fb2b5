// Package batch lets concurrent operations of one Lua script share round trips to
// Redis. It gives them what go-redis does not: a bound on the whole exchange,
// cancellation, and the knowledge of whether an unanswered attempt may have run.
// It knows nothing of what the operations mean.
//
// An [Op] waits in a lane, of which there is one for each node and kind of work. A
// worker takes all that its lane has, and makes one round trip. Nothing waits to
// fill a batch: an Op leaves at once if its lane has a free worker, and otherwise
// with all those that arrive before one is free, or before they are enough to get a
// worker of their own. One watcher keeps time for all, and finds the connections and
// the nodes that have fallen silent.
package batch

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// Config says where a Batcher sends its Ops, and how.
type Config struct {
	Client redis.UniversalClient

	// Cluster is Client, if that is a Cluster client whose nodes can be reached.
	// Each node then has lanes of its own.
	Cluster *redis.ClusterClient

	// Reload has a Cluster client ask anew for its topology. It must not block.
	Reload func()

	// Script runs a batch. It gets the Ops' Keys and Args one after another, and
	// returns a list with a reply for each Op, or just 1 if each reply is 1.
	Script string

	Guard Guard // may be nil

	// OneKeyspace reports whether Ops may share a call of the script, which runs
	// where its first key lives. If not, each has its own, in one pipeline. It is
	// asked by a worker that has several Ops, and must not block.
	OneKeyspace func() bool

	// CrossSlot is told that a call was refused for its keys' slots. It must
	// not block.
	CrossSlot func()

	// Unfinished is given the Keys of an Op for which the script has left work undone,
	// which it shows by the reply {1, the Op's reply}. It precedes that reply, is called
	// even if the Op has been given up, and must not block.
	Unfinished func(keys []string)

	Timeout  time.Duration // for an Op without a Deadline, and for one round trip
	Replicas int           // that a Durable Op waits for
}

// A Batcher sends Ops. It is safe for concurrent use, and runs goroutines only
// while it has work.
type Batcher struct {
	config Config
	digest string        // of the script
	nudged chan struct{} // has the watcher sweep now
	mapped atomic.Bool   // the Cluster client has a topology, so finding a node takes no I/O

	// spareOps is not a global, since an Op has a channel, and no channel may pass from
	// one testing/synctest bubble to another.
	spareOps sync.Pool

	// mu guards these, and every lane, node, worker and Op's state. It is never held
	// during I/O or a callback.
	mu       sync.Mutex
	lanes    map[route]*lane
	nodes    map[*redis.Client]*node // Invariant: it has those of all lanes.
	watching bool                    // Invariant: true while there is a node.
	linger   time.Duration           // how long an idle worker is kept
	lastTook time.Duration           // of the node that was forgotten last, as a guess for the next

	// stragglers are the abandoned workers that may yet have a Late to call.
	stragglers map[*worker]struct{}
}

// New returns a Batcher. It does not contact Redis.
func New(config Config) *Batcher {
	return &Batcher{
		config: config, digest: redis.NewScript(config.Script).Hash(),
		nudged: make(chan struct{}, 1), lanes: map[route]*lane{}, nodes: map[*redis.Client]*node{}, linger: maxIdle,
		stragglers: map[*worker]struct{}{},
	}
}

// Go sends Ops without waiting for them. No worker leaves with only the first few.
func (b *Batcher) Go(ops ...*Op) {
	deadline, nodes := time.Now().Add(b.config.Timeout), make([]*redis.Client, 0, 1)
	for _, op := range ops {
		if op.Deadline.IsZero() {
			op.Deadline = deadline
		}
		op.bytes, nodes = op.size(), append(nodes, b.knownNode(op))
	}
	var refused []*Op
	b.mu.Lock()
	for i, op := range ops {
		if !b.enqueue(op, nodes[i]) {
			refused = append(refused, op)
		}
	}
	b.mu.Unlock()
	for _, op := range refused {
		op.deliver()
	}
}

// Start is Go for Ops that each get a later [Batcher.Wait].
func (b *Batcher) Start(ops ...*Op) {
	for _, op := range ops {
		op.awaited = true
	}
	b.Go(ops...)
}

// Wait returns op's reply. If ctx ends or stop is closed first, it gives op up: no
// new attempt is made, and one that is in flight is reported to op.Late. It is called
// once for each Start.
func (b *Batcher) Wait(ctx context.Context, stop <-chan struct{}, op *Op) Reply {
	cause := context.Canceled
	select {
	case <-op.replied:
		reply := op.reply // which no longer changes
		b.recycle(op)
		return reply
	case <-ctx.Done():
		cause = ctx.Err()
	case <-stop:
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if op.state != done { // otherwise the reply won the race, and it is the better answer
		op.giveUp(cause)
	}
	return op.reply
}

// Quiet reports whether there is nothing left to send or to await, renewals aside.
func (b *Batcher) Quiet() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, ln := range b.lanes {
		if ln.class != Renew && ln.busy() {
			return false
		}
	}
	return b.straggling() == 0
}

// straggling counts the stragglers that are still worth waiting for. A connection may have
// no read timeout, and one that is dead would then keep the Batcher from ever being Quiet.
func (b *Batcher) straggling() (n int) {
	for w := range b.stragglers {
		if time.Since(w.since)/lostAfter < b.config.Timeout {
			n++
		}
	}
	return n
}

// Pending counts the Ops that keep the Batcher from being Quiet.
func (b *Batcher) Pending() (ops int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, ln := range b.lanes {
		if ln.class == Renew {
			continue
		}
		ops += ln.backlog()
		for _, w := range ln.workers {
			ops += len(w.ops)
		}
	}
	return ops + b.straggling()
}

// StopLingering has the Batcher's goroutines end, from now on, as soon as they have
// no work. It still sends what it is given.
func (b *Batcher) StopLingering() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.linger = 0
	b.nudge()
}

// enqueue puts op in its lane for node. If that refuses it, it gives op up and
// reports false, and the caller must deliver it. b.mu must be held.
func (b *Batcher) enqueue(op *Op, node *redis.Client) bool {
	ln := b.laneFor(route{
		node:     node,
		class:    op.Class,
		bulk:     op.bytes > Bulk,
		durable:  op.Durable && b.config.Replicas > 0,
		escorted: op.Stake != NoStake,
		shortcut: op.Shortcut != nil && !op.shortcutSpent,
	})
	op.state = queued
	if err := ln.refusal(op, b.config.Timeout); err != nil {
		op.giveUp(err)
		return false
	}
	ln.queue = append(ln.queue, op)
	if len(ln.queue) == 1 || len(ln.queue) == worthATrip { // at any other length, nothing has changed for the workers
		b.wakeWorker(ln)
	}
	return true
}

func (b *Batcher) laneFor(to route) *lane {
	ln := b.lanes[to]
	if ln == nil {
		ln = &lane{route: to, health: b.nodeFor(to.node)}
		b.lanes[to] = ln
		ln.health.lanes++
	}
	if !b.watching {
		b.watching = true
		go b.watch()
	}
	return ln
}
