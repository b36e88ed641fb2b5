package core

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/google/uuid"

	"github.com/redlatch/redlatch/core/internal/batch"
	"github.com/redlatch/redlatch/core/internal/keys"
	"github.com/redlatch/redlatch/core/internal/script"
)

// maxSlowGrants is how often a grant may arrive after its own lease has ended
// before the call fails.
const maxSlowGrants = 3

var errSlow = errors.New("the lease ran out before the grant could be used")

// acquire takes the names in order, or none of them.
func (k *Lock) acquire(ctx context.Context, names []string) error {
	k.locker.acquiring.Add(1)
	defer k.locker.acquiring.Add(-1)
	id, err := uuid.NewV7()
	if err != nil {
		return err
	}
	k.token, k.since = id.String()+" "+k.owner, time.Now()

	k.holds = make([]hold, len(names))
	tried := 0
	for err == nil && tried < len(names) {
		h := &k.holds[tried]
		h.lock, h.keys = k, keys.Of(k.locker.prefix, names[tried])
		k.locker.register(h)
		err = h.take(ctx)
		tried++
	}
	if err == nil && len(names) > 1 && (k.fixed || k.minHold > 0) {
		// Both count from the grant of the last name.
		err = k.prolong(ctx, max(k.ttl, k.minHold), func(h *hold) *batch.Op { return h.acquireOp(false) })
	}
	began := k.since
	if err == nil {
		err = k.begin()
	}
	if errors.Is(err, ErrLost) {
		err = because(ErrUnavailable, "a name was lost before the call could return")
	}
	if err != nil {
		k.abandon(ctx, k.holds[:tried], err)
	}
	k.observeOutcome(began, err)
	return err
}

// take gets one name. Waiting is the same operation sent again whenever the
// queue wakes this hold.
func (h *hold) take(ctx context.Context) error {
	k, l := h.lock, h.lock.locker
	began := k.since
	if h != &k.holds[0] {
		began = time.Now()
	}
	queue := k.wait > began.Sub(k.since)
	defer l.unseat(h)

	// waiting also ends with WithWait, which takes effect only once Redis has
	// said that the lock is held: until then the truth may be ErrUnavailable.
	waiting, seated, slow := ctx, false, 0
	for asked := began; ; asked = time.Now() {
		op := h.acquireOp(queue)
		op.Deadline = asked.Add(l.timeout)
		reply := l.batch.Wait(waiting, l.closed, l.batch.Start(op))
		h.touched = h.touched || reply.Doubt || reply.N != 0
		h.answered = reply.N > 0 || reply.IsText
		switch {
		case l.isClosed():
			return ErrClosed
		case reply.Err != nil && !seated:
			return unavailable(reply.Err)
		case reply.Err != nil:
			if waiting.Err() == nil {
				l.missed(h, asked, reply.Err)
			}
		case reply.IsText:
			h.touched = reply.Doubt
			return k.once.settle(reply.Text)
		case reply.N == 0:
			return ErrHeld
		case reply.N > 0:
			if k.once != nil {
				k.once.attempt = int(reply.N)
			}
			if h.adopt(reply.Sent, max(k.ttl, k.minHold)) {
				return nil
			}
			if slow++; slow == maxSlowGrants {
				return unavailable(errSlow)
			}
			continue
		default:
			l.seat(h, -reply.N)
			if !seated && k.wait != forever {
				var cancel context.CancelFunc
				waiting, cancel = context.WithDeadline(ctx, k.since.Add(k.wait))
				defer cancel()
			}
			seated = true
			k.observeQueued()
		}

		select {
		case <-h.wake:
		case <-waiting.Done():
		case <-l.closed:
			return ErrClosed
		}
		handed, err := l.news(h)
		switch {
		case ctx.Err() != nil:
			return fmt.Errorf("%w: %w", ErrHeld, ctx.Err())
		case h != &k.holds[0] && k.state() != nil:
			return ErrLost
		case handed && h.accept(began):
			return nil
		case waiting.Err() != nil:
			return ErrHeld
		case err != nil:
			return unavailable(err)
		}
	}
}

// accept takes a grant that came by message without asking Redis, if it can.
//
// The message's age is unknown. But the grant followed this hold's first call,
// sent after began, and is leased for the TTL or until the sign of life of that
// call or a later one lapses. So the lease can be counted from began. Any grant
// that needs more than this, or has too little of it left, is confirmed instead.
func (h *hold) accept(began time.Time) bool {
	k := h.lock
	lease := min(k.ttl, script.Life)
	plain := !k.fixed && k.minHold == 0 && k.once == nil && k.locker.replicas == 0
	return plain && time.Since(began) < lease/8 && h.adopt(began, lease)
}

// abandon gives back what a failed acquisition may have left in Redis. After
// ErrHeld it waits briefly for that, so that the caller finds nothing left.
func (k *Lock) abandon(ctx context.Context, holds []hold, cause error) {
	k.end(ErrNotHeld)
	k.retire()
	done, sent := make(chan struct{}, len(holds)), 0
	for i := range holds {
		if h := &holds[i]; h.touched {
			op := h.undoOp(false)
			op.Then = func(batch.Reply) { done <- struct{}{} }
			k.insist(op, k.ttl)
			sent++
		}
	}
	if sent == 0 || !errors.Is(cause, ErrHeld) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, min(k.locker.timeout, 500*time.Millisecond))
	defer cancel()
	for ; sent > 0 && ctx.Err() == nil; sent-- {
		select {
		case <-done:
		case <-ctx.Done():
		}
	}
}

// late gives back what an attempt may have done after its token was retired.
func (h *hold) late() {
	k := h.lock
	if k.locker.registered(h.id()) {
		return
	}
	k.mu.Lock()
	granted := k.granted
	k.mu.Unlock()
	k.insist(h.undoOp(granted), k.ttl)
}

// insist sends a clean-up in the background for as long as there may be
// something to clean up.
func (k *Lock) insist(op *batch.Op, lease time.Duration) {
	if k.once != nil { // a wrong record would outlast the lease by far
		lease, op.Stubborn = max(lease, storeFor), true
	}
	op.Deadline = time.Now().Add(max(lease, k.minHold, script.Life)).Add(k.locker.timeout)
	k.locker.batch.Go(op)
}
