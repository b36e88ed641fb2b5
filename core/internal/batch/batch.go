// Package batch lets concurrent operations share round trips to Redis, and gives
// them what go-redis does not: a bound on the whole exchange, cancellation, and
// the knowledge of whether an unanswered attempt may have run.
//
// Nothing waits to fill a batch. An operation leaves at once if its lane has a
// free worker, and otherwise with all those that arrive before one is free.
package batch

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// MaxBacklog is how many ops may wait in one lane before it refuses; see Class.
	MaxBacklog = 1 << 15

	maxWorkers    = 2       // round trips in flight on one lane
	maxBatch      = 256     // a script blocks Redis for about a millisecond
	maxBatchBytes = 1 << 20 // and its arguments stay small

	maxRenewers = 8 // on a lane whose round trips have all stalled
	stallAfter  = 100 * time.Millisecond
)

// Batcher sends Ops. It runs goroutines only while it has work.
type Batcher struct {
	rdb      redis.UniversalClient
	cluster  *redis.ClusterClient // nil unless rdb is one
	timeout  time.Duration
	replicas int

	mu       sync.Mutex
	lanes    map[route]*lane
	watching bool
}

// route identifies a lane. On Cluster an op first passes the lane without a
// node, whose workers look its node up, since that can block.
type route struct {
	node    *redis.Client
	class   Class
	durable bool
	plain   bool
}

type lane struct {
	route
	queue   []*Op // in order of arrival
	parked  []*Op // waiting to be tried again
	workers []*worker
	crowded bool // the last batch had company
}

type worker struct {
	wake      chan struct{}
	cancel    context.CancelFunc
	ops       []*Op     // in flight
	since     time.Time // when it last sent a batch or fell idle
	idle      bool
	dismissed bool
}

// New returns a Batcher that gives each Op the timeout, and makes Durable ones
// wait for that many replicas.
func New(rdb redis.UniversalClient, timeout time.Duration, replicas int) *Batcher {
	cluster, _ := rdb.(*redis.ClusterClient)
	return &Batcher{rdb: rdb, cluster: cluster, timeout: timeout, replicas: replicas, lanes: map[route]*lane{}}
}

// Go sends op without waiting for it.
func (b *Batcher) Go(op *Op) {
	if op.Deadline.IsZero() {
		op.Deadline = time.Now().Add(b.timeout)
	}
	b.mu.Lock()
	queued := b.enqueue(op, nil)
	b.mu.Unlock()
	if !queued {
		deliver(op)
	}
}

// Quiet reports whether there is nothing left to send or to await, renewals aside.
func (b *Batcher) Quiet() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, ln := range b.lanes {
		busy := slices.ContainsFunc(ln.workers, func(w *worker) bool { return !w.idle })
		if ln.class != Renew && (busy || len(ln.queue)+len(ln.parked) > 0) {
			return false
		}
	}
	return true
}

// enqueue puts op in a lane, or fails it and reports false.
func (b *Batcher) enqueue(op *Op, node *redis.Client) bool {
	to := route{node, op.Class, op.Durable && b.replicas > 0, op.Plain && op.tries == 0}
	ln := b.lanes[to]
	if ln == nil {
		ln = &lane{route: to}
		b.lanes[to] = ln
	}
	if (op.Class == Acquire || op.Class == Release && !op.awaited) && len(ln.queue)+len(ln.parked) >= MaxBacklog {
		op.fail(ErrBacklog)
		return false
	}
	ln.queue = append(ln.queue, op)
	if len(ln.queue) == 1 {
		b.staff(ln)
	}
	if !b.watching {
		b.watching = true
		go b.watch()
	}
	return true
}

// staff finds a worker for the lane's queue, unless all are busy.
func (b *Batcher) staff(ln *lane) {
	for _, w := range ln.workers {
		if w.idle {
			w.idle = false
			w.wake <- struct{}{}
			return
		}
	}
	// A renewal cannot wait for a silent connection to time out: its lease is running.
	stalled := ln.class == Renew && len(ln.workers) < maxRenewers &&
		!slices.ContainsFunc(ln.workers, func(w *worker) bool { return time.Since(w.since) < stallAfter })
	if len(ln.workers) < maxWorkers || stalled {
		ctx, cancel := context.WithCancel(context.Background())
		w := &worker{since: time.Now(), wake: make(chan struct{}, 1), cancel: cancel}
		ln.workers = append(ln.workers, w)
		go b.work(ctx, ln, w)
	}
}

func (b *Batcher) work(ctx context.Context, ln *lane, w *worker) {
	b.mu.Lock()
	defer b.mu.Unlock()
	var results []result
	for !w.dismissed {
		if ln.crowded {
			// Callers that are ready to run get to join this batch.
			b.mu.Unlock()
			runtime.Gosched()
			b.mu.Lock()
		}
		ops, sent := ln.take(), time.Now()
		w.ops, w.since = ops, sent
		if len(ops) == 0 {
			w.idle = true
			b.mu.Unlock()
			<-w.wake
			b.mu.Lock()
			continue
		}
		if len(ln.queue) > 0 {
			b.staff(ln)
		}
		b.mu.Unlock()
		results = append(results[:0], make([]result, len(ops))...)
		b.send(ctx, ln.route, ops, results)
		b.mu.Lock()
		finished, late := b.settle(ln, w, ops, results, sent)
		b.mu.Unlock()
		deliver(finished...)
		for _, op := range late {
			op.Late()
		}
		b.mu.Lock()
	}
}

// take removes the next batch from the queue.
func (ln *lane) take() []*Op {
	ops := make([]*Op, 0, min(len(ln.queue), maxBatch))
	taken, size := 0, 0
	for _, op := range ln.queue {
		if len(ops) == maxBatch || size > maxBatchBytes || op.alone && len(ops) > 0 {
			break
		}
		taken++
		if op.finished {
			continue
		}
		op.flying = true
		ops = append(ops, op)
		if op.alone {
			break
		}
		for _, arg := range op.Args {
			size += len(arg)
		}
	}
	ln.queue = slices.Delete(ln.queue, 0, taken)
	if len(ops) > 0 {
		ln.crowded = len(ops) > 1
	}
	return ops
}

// settle applies the results of one round trip.
func (b *Batcher) settle(ln *lane, w *worker, ops []*Op, results []result, sent time.Time) (finished, late []*Op) {
	w.ops = nil
	finished = ops[:0]
	for i, op := range ops {
		res := &results[i]
		if op.finished || w.dismissed {
			if op.Late != nil && (res.Doubt || res.Err == nil && !res.next) {
				late = append(late, op)
			}
			continue
		}
		op.flying = false
		res.Sent, res.Doubt = sent, res.Doubt || op.reply.Doubt
		switch {
		case res.next:
			op.Plain = op.Plain && res.node != nil
			if !b.enqueue(op, res.node) {
				finished = append(finished, op)
			}
		case res.retry || op.Stubborn && res.Err != nil && !errors.Is(res.Err, redis.ErrClosed):
			op.reply, op.alone = res.Reply, op.alone || res.alone
			op.askAt.Store(res.askAt)
			ln.park(op)
		default:
			op.reply, op.finished = res.Reply, true
			finished = append(finished, op)
		}
	}
	return finished, late
}

// park sets op aside for a pause that grows to 160 ms and, once an outage has
// lasted five seconds, to 1.3 s.
func (ln *lane) park(op *Op) {
	op.retryAt = time.Now().Add(5 * time.Millisecond << min(op.tries, max(5, op.tries-30), 8))
	op.tries++
	ln.parked = append(ln.parked, op)
}
