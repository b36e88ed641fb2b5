package batch

import (
	"slices"
	"time"
)

const (
	maxTick = 20 * time.Millisecond
	maxIdle = 100 * time.Millisecond // then a worker is dismissed

	// Each abandoned worker keeps a connection, and has a copy of its Ops on the way.
	maxAbandoned = 16

	// An abandoned round trip is no longer waited for after so many timeouts. By default that
	// is longer than the client waits for it.
	lostAfter = 3

	// A round trip is given this long for each of its bytes before it is abandoned.
	perByte = time.Microsecond
)

// watch keeps time for all Ops, so that none needs a timer of its own. It ends
// with the last node.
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
		watching = len(b.nodes) > 0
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
			ln.health.lanes, ln.health.usedAt = ln.health.lanes-1, s.now
		}
	}
	s.pingOrForget()
}

// pingOrForget keeps a node while it has a lane. It keeps a silent one for longer, so
// that the next Op need not wait a timeout to learn that it is down.
func (s *sweep) pingOrForget() {
	b := s.batcher
	for client, n := range b.nodes {
		wanted := n.silent() && b.linger > 0 && s.now.Sub(n.usedAt)/forgetAfter <= b.config.Timeout
		if n.lanes == 0 && !wanted {
			delete(b.nodes, client)
			b.lastTook = n.lastTook
		} else if p, due := n.nextPing(s.now, b.config.Timeout); due {
			go b.ping(n, p)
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

func (s *sweep) inTime(op *Op) bool {
	return !s.now.After(op.Deadline) || op.Persistent && s.batcher.linger > 0
}

// dismissWorkers ends those that are unneeded, and those whose Ops another is to try.
func (s *sweep) dismissWorkers(ln *lane) {
	for _, w := range ln.workers {
		if s.unneeded(w) {
			w.dismiss()
		} else if len(w.ops) > 0 {
			ln.health.awaits(w.since)
			if s.stuck(w) || s.overtaken(ln, w) {
				s.abandon(ln, w)
			}
		}
	}
	ln.workers = slices.DeleteFunc(ln.workers, func(w *worker) bool { return w.state == dismissed })
}

func (s *sweep) abandon(ln *lane, w *worker) {
	w.dismiss()
	ln.health.abandoned++
	for _, op := range w.ops {
		if op.Late != nil {
			s.batcher.stragglers[w] = struct{}{}
		}
		if op.state == flying {
			op.reply.Doubt = true
			ln.park(op, s.now)
		}
	}
}

func (s *sweep) unneeded(w *worker) bool {
	return w.state == idle && s.now.Sub(w.since) >= s.batcher.linger
}

// stuck reports whether a round trip has outlasted the timeout, or the deadline of
// every Op in it.
func (s *sweep) stuck(w *worker) bool {
	return s.now.Sub(w.since) > s.batcher.config.Timeout || !slices.ContainsFunc(w.ops, s.inTime)
}

// overtaken reports whether a round trip's connection looks dead: its node has answered
// a later one, and it has had far longer than that took. If the node is only slow, it
// answers in order, and more copies would make it slower. So they would a slow link,
// on which anything can overtake a bulk trip.
func (s *sweep) overtaken(ln *lane, w *worker) bool {
	n := ln.health
	patience := s.batcher.config.Timeout/8 + 4*n.lastTook + time.Duration(w.bytes)*perByte
	if ln.durable || ln.escorted {
		patience += s.batcher.replicaWait()
	}
	return !ln.bulk && n.lastSent.After(w.since) && s.now.Sub(w.since) > patience && n.abandoned < maxAbandoned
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
