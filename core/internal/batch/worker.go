package batch

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	maxWorkers = 2 // round trips in flight on one lane

	// A renewal cannot wait for a silent connection to time out, since its lease is
	// running. So a lane of renewals whose workers have all stalled gets more.
	maxRenewers = 8
	stallAfter  = 100 * time.Millisecond
)

// A worker is a goroutine that makes a lane's round trips. Batcher.mu guards it.
//
//	      the queue is empty
//	working ◄──────────► idle
//	   │    an Op comes   │
//	   │ stuck            │ unneeded
//	   └──► dismissed ◄───┘
//
// go-redis cannot be interrupted in a read. So a stuck worker lingers until the read
// times out, but once dismissed it has given up its place and its Ops.
type worker struct {
	state  workerState
	since  time.Time // when it last sent a batch or fell idle
	ops    []*Op     // in flight
	woken  chan struct{}
	cancel context.CancelFunc // keeps it from sending any more
}

type workerState uint8

const (
	working workerState = iota
	idle
	dismissed
)

// wakeWorker finds a worker for the lane's queue, unless all that it may have are
// working. b.mu must be held.
func (b *Batcher) wakeWorker(ln *lane) {
	for _, w := range ln.workers {
		if w.state == idle {
			w.state = working
			w.woken <- struct{}{} // there is room: it took the last one before it fell idle
			return
		}
	}
	if len(ln.workers) < maxWorkers || ln.class == Renew && len(ln.workers) < maxRenewers && allStalled(ln.workers) {
		ctx, cancel := context.WithCancel(context.Background())
		w := &worker{since: time.Now(), woken: make(chan struct{}, 1), cancel: cancel}
		ln.workers = append(ln.workers, w)
		go b.work(ctx, ln, w)
	}
}

func allStalled(workers []*worker) bool {
	return !slices.ContainsFunc(workers, func(w *worker) bool { return time.Since(w.since) < stallAfter })
}

func (w *worker) dismiss() {
	w.state = dismissed
	w.cancel()
	close(w.woken)
}

func (b *Batcher) work(ctx context.Context, ln *lane, w *worker) {
	var attempts []attempt
	for {
		var sent time.Time
		attempts, sent = b.nextBatch(ln, w, attempts[:0])
		if len(attempts) == 0 {
			return
		}
		b.try(ctx, ln.route, attempts)
		finished, late := b.applyVerdicts(ln, w, attempts, sent)
		for _, op := range finished {
			op.deliver()
		}
		for _, op := range late {
			op.Late()
		}
		clear(attempts)
	}
}

// nextBatch waits for Ops, and appends an attempt at each. It appends none once w
// is dismissed.
func (b *Batcher) nextBatch(ln *lane, w *worker, attempts []attempt) (_ []attempt, sent time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for w.state != dismissed {
		if ln.shared {
			// Callers that are ready to run get to join this batch. A worker that has
			// no Ops and is not idle cannot be dismissed meanwhile.
			b.mu.Unlock()
			runtime.Gosched()
			b.mu.Lock()
		}
		w.ops, w.since = ln.takeBatch(), time.Now()
		if len(w.ops) > 0 {
			for _, op := range w.ops {
				attempts = append(attempts, attempt{op: op, askAt: op.askAt, alone: op.alone})
			}
			if len(ln.queue) > 0 {
				b.wakeWorker(ln)
			}
			return attempts, w.since
		}
		w.state = idle
		if b.linger == 0 {
			b.nudge()
		}
		b.mu.Unlock()
		<-w.woken
		b.mu.Lock()
	}
	return attempts, sent
}

// applyVerdicts moves each Op on as its attempt says. It returns those that are now
// to be delivered, and those whose Late is to be called.
func (b *Batcher) applyVerdicts(ln *lane, w *worker, attempts []attempt, sent time.Time) (finished, late []*Op) {
	b.mu.Lock()
	defer b.mu.Unlock()
	finished, w.ops = w.ops[:0], nil
	for i := range attempts {
		a, op := &attempts[i], attempts[i].op
		// If the Op was given up, or has passed to another worker, then this attempt is
		// not its reply. But it may have taken effect, and after whatever came since.
		if op.state == done || w.state == dismissed {
			if op.Late != nil && a.mayHaveRun() {
				late = append(late, op)
			}
			continue
		}
		a.reply.Sent, a.reply.Doubt = sent, a.reply.Doubt || op.reply.Doubt
		b.apply(ln, a)
		if op.state == done {
			finished = append(finished, op)
		}
	}
	return finished, late
}

func (b *Batcher) apply(ln *lane, a *attempt) {
	op := a.op
	if a.verdict == refused && op.Stubborn && !errors.Is(a.reply.Err, redis.ErrClosed) {
		a.verdict = tryAgain
	}
	switch a.verdict {
	case located:
		b.enqueue(op, a.node)
	case needsScript:
		op.shortcutSpent = true
		b.enqueue(op, ln.node)
	case tryAgain, tryAlone:
		op.reply, op.askAt, op.alone = a.reply, a.askAt, op.alone || a.verdict == tryAlone
		ln.park(op, time.Now())
	case answered, refused:
		op.reply, op.state = a.reply, done
	}
}
