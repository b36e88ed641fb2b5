package batch

import (
	"fmt"
	"slices"
	"time"
)

const (
	maxTick = 20 * time.Millisecond
	maxIdle = 100 * time.Millisecond // then a worker ends
)

// watch keeps time for all ops, so that none needs a timer of its own. It ends
// with the last lane.
func (b *Batcher) watch() {
	ticker := time.NewTicker(max(time.Millisecond, min(maxTick, b.timeout/10)))
	defer ticker.Stop()
	for active := true; active; {
		<-ticker.C
		b.mu.Lock()
		var failed []*Op
		now := time.Now()
		for to, ln := range b.lanes {
			failed = append(failed, b.sweep(ln, now)...)
			if len(ln.workers)+len(ln.queue)+len(ln.parked) == 0 {
				delete(b.lanes, to)
			}
		}
		active = len(b.lanes) > 0
		b.watching = active
		b.mu.Unlock()
		deliver(failed...)
	}
}

// sweep fails a lane's overdue ops, dismisses its idle and stuck workers, and
// sends parked ops again. It returns the ops that it failed.
func (b *Batcher) sweep(ln *lane, now time.Time) (failed []*Op) {
	over := func(op *Op) bool {
		if !op.finished && now.After(op.Deadline) {
			err := ErrTimeout
			if op.reply.Err != nil {
				err = fmt.Errorf("%w: %w", err, op.reply.Err)
			}
			op.fail(err)
			failed = append(failed, op)
		}
		return op.finished
	}

	ln.workers = slices.DeleteFunc(ln.workers, func(w *worker) bool {
		wanted := false
		for _, op := range w.ops {
			over(op)
			wanted = wanted || !now.After(op.Deadline)
		}
		age := now.Sub(w.since)
		stuck := len(w.ops) > 0 && (!wanted || age > b.timeout)
		if !stuck && (!w.idle || age < maxIdle) {
			return false
		}
		// go-redis cannot be interrupted: a stuck worker lingers until its read
		// times out, but gives up its place now.
		for _, op := range w.ops {
			if !op.finished {
				op.flying, op.reply.Doubt = false, true
				ln.park(op)
			}
		}
		w.dismissed = true
		w.cancel()
		close(w.wake)
		return true
	})
	if ln.queue = slices.DeleteFunc(ln.queue, over); len(ln.queue) > 0 {
		b.staff(ln)
	}

	var due []*Op
	ln.parked = slices.DeleteFunc(ln.parked, func(op *Op) bool {
		if over(op) {
			return true
		}
		if now.Before(op.retryAt) {
			return false
		}
		due = append(due, op)
		return true
	})
	for _, op := range due {
		if !b.enqueue(op, nil) {
			failed = append(failed, op)
		}
	}
	return failed
}
