package batch

import (
	"context"
	"errors"
	"runtime"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// So many round trips may be in flight on one lane, whatever they carry.
	baseWorkers = 2

	// More may be if each has enough Ops to be worth its system calls. Else a crowd that
	// finds the workers gone, with one Op each, would wait out a whole round trip.
	maxWorkers = 6
	worthATrip = 32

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
// times out, but once dismissed it has given up its place, and its Ops are tried again.
type worker struct {
	state  workerState
	since  time.Time // when it last sent a batch or fell idle
	ops    []*Op     // in flight
	bytes  int       // of those
	woken  chan struct{}
	cancel context.CancelFunc // keeps it from sending any more
}

type workerState uint8

const (
	working workerState = iota
	idle
	dismissed
)

// wakeWorker finds a worker for the lane's queue, unless that has to wait for one that
// is working. b.mu must be held.
func (b *Batcher) wakeWorker(ln *lane) {
	if !ln.maySend(nil) {
		return
	}
	for _, w := range ln.workers {
		if w.state == idle {
			w.state = working
			w.woken <- struct{}{} // there is room: it took the last one before it fell idle
			return
		}
	}
	ctx, cancel := context.WithCancel(context.Background())
	w := &worker{since: time.Now(), woken: make(chan struct{}, 1), cancel: cancel}
	ln.workers = append(ln.workers, w)
	go b.work(ctx, ln, w)
}

// maySend reports whether the queue may leave with w, or with one more worker if w is
// nil. If not, another is working, and will ask in its turn.
func (ln *lane) maySend(w *worker) bool {
	others, allStalled := 0, ln.class == Renew
	for _, other := range ln.workers {
		if other != w && other.state == working {
			others++
			allStalled = allStalled && time.Since(other.since) >= stallAfter
		}
	}
	return others < baseWorkers ||
		others < maxWorkers && len(ln.queue) >= worthATrip && !ln.bulk ||
		others < maxRenewers && allStalled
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
	delete(b.stragglers, w)
	for w.state != dismissed {
		if ln.shared {
			// Callers that are ready to run get to join this batch. A worker that has
			// no Ops and is not idle cannot be dismissed meanwhile.
			b.mu.Unlock()
			runtime.Gosched()
			b.mu.Lock()
		}
		if ln.maySend(w) {
			w.ops, w.bytes = ln.takeBatch()
		}
		w.since = time.Now()
		if len(w.ops) > 0 {
			for _, op := range w.ops {
				attempts = append(attempts, attempt{op: op, askAt: op.askAt, alone: op.alone, retry: op.tries > 0})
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
	ln.health.noteReturn(w, sent, failureOf(attempts))
	finished, w.ops = w.ops[:0], nil
	for i := range attempts {
		a, op := &attempts[i], attempts[i].op
		// If the Op is done, this attempt is not its reply. Nor is a failure, if the Op has
		// passed to another worker. But it may have taken effect, and after whatever came
		// since. An answer counts whoever brings it, so dismissing a slow worker loses nothing.
		if op.state == done || w.state == dismissed && a.verdict != answered {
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
	if a.verdict == refused && op.Stubborn && time.Now().Before(op.Deadline) && !errors.Is(a.reply.Err, redis.ErrClosed) {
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
