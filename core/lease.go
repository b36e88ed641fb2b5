package core

import (
	"context"
	"errors"
	"time"

	"github.com/redlatch/redlatch/core/internal/batch"
)

// firstRenewal is how soon a handed lease that is shorter than the TTL is made
// whole. A hold that ends sooner saves the round trip.
const firstRenewal = 50 * time.Millisecond

var (
	errExpired = because(ErrLost, "the lease ran out")
	errGone    = because(ErrLost, "Redis no longer has this hold")
	errTooLong = because(ErrLost, "it was held for longer than WithMaxHold")
)

// expiry is when a holder stops trusting a lease that began after start. The
// margin is for a late timer and for clocks that run at different rates.
func expiry(start time.Time, lease time.Duration) time.Time {
	return start.Add(lease - min(lease/10, lease/100+100*time.Millisecond))
}

// adopt starts keeping a lease that began after start, unless it is over.
func (h *hold) adopt(start time.Time, lease time.Duration) bool {
	k := h.lock
	k.mu.Lock()
	defer k.mu.Unlock()
	now := time.Now()
	if h.expires = expiry(start, lease); !now.Before(h.expires) {
		return false
	}
	at := start.Add(k.ttl / 3)
	if lease < k.ttl {
		at = now.Add(firstRenewal)
	}
	if k.taken == 0 || at.Before(k.renewAt) {
		k.renewAt = at
	}
	if k.taken++; k.taken < len(k.holds) {
		k.arm(now) // it must stay alive while the next name is awaited
	}
	return true
}

// begin hands the lock to its caller.
func (k *Lock) begin() error {
	k.mu.Lock()
	defer k.mu.Unlock()
	now := time.Now()
	if k.ended != nil || !now.Before(k.expires()) {
		return errExpired
	}
	k.granted, k.since = true, now
	k.arm(now)
	return nil
}

// expires is the end of the shortest lease. k.mu must be held.
func (k *Lock) expires() time.Time {
	first := k.holds[0].expires
	for i := 1; i < k.taken; i++ {
		if k.holds[i].expires.Before(first) {
			first = k.holds[i].expires
		}
	}
	return first
}

func (k *Lock) renews() bool { return !k.fixed || !k.granted }

// arm sets the one timer for whatever is due first. k.mu must be held.
func (k *Lock) arm(now time.Time) {
	due := k.expires().Sub(now)
	if k.renews() {
		due = min(due, k.renewAt.Sub(now))
	}
	if k.granted && k.maxHold > 0 {
		due = min(due, k.maxHold-now.Sub(k.since))
	}
	if k.timer == nil {
		k.timer = time.AfterFunc(due, k.tick)
	} else {
		k.timer.Reset(due)
	}
}

// tick ends an overdue hold or renews a live one. It never waits for Redis, so a
// renewal that hangs cannot delay the loss.
func (k *Lock) tick() {
	_ = k.state()
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.ended != nil {
		return
	}
	now := time.Now()
	if k.renews() && !now.Before(k.renewAt) {
		left := k.expires().Sub(now)
		for i := range k.taken {
			h := &k.holds[i]
			op := h.renewOp(k.ttl)
			op.Deadline = now.Add(min(left, k.locker.timeout))
			op.Then = func(reply batch.Reply) { h.renewed(reply, k.ttl) }
			k.locker.batch.Go(op)
			if k.once != nil {
				k.locker.batch.Go(h.keepOp())
			}
		}
		// Should these go unanswered, the next ones come while there is still time.
		k.renewAt = now.Add(min(k.ttl/3, max(left/3*2, 10*time.Millisecond)))
	}
	k.arm(now)
}

func (h *hold) renewed(reply batch.Reply, ttl time.Duration) {
	k := h.lock
	if reply.Err != nil {
		return
	}
	if reply.N == 0 {
		k.lose(errGone)
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	// An answer that comes after the lease revives nothing.
	if next := expiry(reply.Sent, ttl); k.ended == nil && time.Now().Before(h.expires) && next.After(h.expires) {
		h.expires = next
	}
}

// prolong sends, for every name, an operation that renews it for ttl, and waits
// for the answers.
func (k *Lock) prolong(ctx context.Context, ttl time.Duration, op func(*hold) *batch.Op) error {
	if err := k.state(); err != nil {
		return err
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	ops := make([]*batch.Op, len(k.holds))
	for i := range ops {
		ops[i] = k.locker.batch.Start(op(&k.holds[i]))
	}
	var failure error
	for i, op := range ops {
		reply := k.locker.batch.Wait(ctx, nil, op)
		k.holds[i].renewed(reply, ttl)
		if reply.Err != nil {
			failure = unavailable(reply.Err)
		}
	}
	if err := k.state(); err != nil {
		return err
	}
	return failure
}

// state is nil while the lock is held, and otherwise why it is not. It reads the
// clock itself, in case the timer is late.
func (k *Lock) state() error {
	k.mu.Lock()
	err, now := k.ended, time.Now()
	switch {
	case err != nil:
		k.mu.Unlock()
		return err
	case !now.Before(k.expires()):
		err = errExpired
	case k.granted && k.maxHold > 0 && now.Sub(k.since) >= k.maxHold:
		err = errTooLong
	}
	k.mu.Unlock()
	if err == nil {
		return nil
	}
	k.lose(err)
	return k.state()
}

func (k *Lock) lose(reason error) {
	if k.end(reason) {
		k.retire()
		k.report()
	} else {
		k.wake() // a LockAll may be waiting for its next name
	}
}

// stop ends the hold on its holder's behalf, and reports whether it was whole.
func (k *Lock) stop() bool { return k.state() == nil && k.end(ErrNotHeld) }

// end stops the renewals and ends the contexts. It reports true to the one
// caller that ended a granted hold.
func (k *Lock) end(reason error) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.ended != nil {
		return false
	}
	k.ended = reason
	k.cancelContexts()
	if k.timer != nil {
		k.timer.Stop()
	}
	return k.granted
}

// bind returns a child of ctx that carries the lock and ends with it. k.mu must
// be held.
func (k *Lock) bind(ctx context.Context) context.Context {
	ctx, cancel := context.WithCancelCause(heldContext{ctx, k})
	if k.cancels = append(k.cancels, cancel); k.ended != nil {
		k.cancelContexts()
	}
	return leaseContext{ctx, k}
}

// leaseContext reads the clock in Err. A process that wakes from a pause may ask
// before its timers have fired.
type leaseContext struct {
	context.Context
	lock *Lock
}

func (c leaseContext) Err() error {
	if c.Context.Err() == nil {
		_ = c.lock.state()
	}
	return c.Context.Err()
}

func (k *Lock) cancelContexts() {
	var cause error
	if errors.Is(k.ended, ErrLost) {
		cause = k.ended
	}
	for _, cancel := range k.cancels {
		cancel(cause)
	}
}
