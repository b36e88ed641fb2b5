package batch

import (
	"slices"
	"time"
)

const (
	maxTick = 20 * time.Millisecond
	maxIdle = 100 * time.Millisecond // then a worker is dismissed
)

// watch keeps time for all Ops, so that none needs a timer of its own. It ends
// with the last lane.
func (b *Batcher) watch() {
	ticker := time.NewTicker(max(time.Millisecond, min(maxTick, b.config.Timeout/10)))
	defer ticker.Stop()
	for watching := true; watching; {
		select {
		case <-ticker.C:
		case <-b.nudged:
		}
		b.mu.Lock()
		s := sweep{batcher: b, now: time.Now()}
		s.run()
		watching = len(b.lanes) > 0
		b.watching = watching
		b.mu.Unlock()
		for _, op := range s.givenUp {
			op.deliver()
		}
	}
}

func (b *Batcher) nudge() {
	select {
	case b.nudged <- struct{}{}:
	default: // a sweep is due already
	}
}

// A sweep is one look at all lanes, under Batcher.mu.
type sweep struct {
	batcher *Batcher
	now     time.Time
	givenUp []*Op // still to be delivered
}

func (s *sweep) run() {
	for to, ln := range s.batcher.lanes {
		s.expire(ln)
		s.dismissWorkers(ln)
		s.retryParked(ln)
		if len(ln.queue) > 0 { // its workers may have stalled or been dismissed
			s.batcher.wakeWorker(ln)
		}
		if len(ln.workers)+ln.backlog() == 0 {
			delete(s.batcher.lanes, to)
		}
	}
}

// expire gives up the lane's overdue Ops, wherever they are.
func (s *sweep) expire(ln *lane) {
	s.giveUpOverdue(ln.queue)
	s.giveUpOverdue(ln.parked)
	for _, w := range ln.workers {
		s.giveUpOverdue(w.ops)
	}
	isDone := func(op *Op) bool { return op.state == done }
	ln.queue, ln.parked = slices.DeleteFunc(ln.queue, isDone), slices.DeleteFunc(ln.parked, isDone)
}

func (s *sweep) giveUpOverdue(ops []*Op) {
	for _, op := range ops {
		if op.state == done || s.inTime(op) {
			continue
		}
		op.giveUp(ErrTimeout)
		s.givenUp = append(s.givenUp, op)
	}
}

func (s *sweep) inTime(op *Op) bool { return !s.now.After(op.Deadline) }

// dismissWorkers ends those that are unneeded or stuck, and parks a stuck one's Ops
// for another to try.
func (s *sweep) dismissWorkers(ln *lane) {
	for _, w := range ln.workers {
		if !s.unneeded(w) && !s.stuck(w) {
			continue
		}
		w.dismiss()
		for _, op := range w.ops {
			if op.state == flying {
				op.reply.Doubt = true
				ln.park(op, s.now)
			}
		}
	}
	ln.workers = slices.DeleteFunc(ln.workers, func(w *worker) bool { return w.state == dismissed })
}

func (s *sweep) unneeded(w *worker) bool {
	return w.state == idle && s.now.Sub(w.since) >= s.batcher.linger
}

// stuck reports whether a round trip has outlasted the timeout, or the deadline of
// every Op in it.
func (s *sweep) stuck(w *worker) bool {
	return len(w.ops) > 0 && (s.now.Sub(w.since) > s.batcher.config.Timeout || !slices.ContainsFunc(w.ops, s.inTime))
}

// retryParked queues the Ops whose pause is over. On Cluster they are located anew.
func (s *sweep) retryParked(ln *lane) {
	var due []*Op
	ln.parked = slices.DeleteFunc(ln.parked, func(op *Op) bool {
		if s.now.Before(op.retryAt) {
			return false
		}
		due = append(due, op)
		return true
	})
	for _, op := range due {
		if !s.batcher.enqueue(op, nil) {
			s.givenUp = append(s.givenUp, op)
		}
	}
}
