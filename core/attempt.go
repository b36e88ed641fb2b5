package core

import (
	"context"
	"errors"
	"time"

	"github.com/redlatch/redlatch/core/internal/store"
	"github.com/redlatch/redlatch/internal/bridge"
)

// attempt runs fn as attempt n under the claim's lock k, and records how it ended.
func (c *claim) attempt(ctx context.Context, k *Lock, n int, fn func(context.Context) ([]byte, error)) (result []byte, err error) {
	run := &bridge.Attempt{Key: c.key, Number: n, Mark: c}
	c.mark.attempt = n
	known := false
	defer func() { // also if fn does not return
		switch {
		case known:
		case run.NotBegun:
			c.disclaim(ctx)
		default: // releasing the claim alone leaves the mark
			c.markForGood(ctx)
			err = k.finish(ctx, err)
		}
	}()
	work := c.hold.bind(bridge.WithAttempt(ctx, run))
	result, err = fn(work)
	if run.NotBegun || err != nil && c.cutOff(work, err) {
		return nil, err
	}
	known = true

	end := record{state: stateDone, attempt: n, fingerprint: c.terms.Fingerprint, claim: c.terms.Token[:uuidLen], result: result}
	if err != nil {
		end.state, end.result = stateFailed, nil
		c.conclude(ctx, end)
		return nil, err
	}
	if c.conclude(ctx, end) == store.Refused {
		return result, because(ErrLost, "a newer attempt began, or this one was resolved, so its result was not stored")
	}
	return result, nil
}

// cutOff reports whether work that failed with err may have been stopped halfway.
func (c *claim) cutOff(work context.Context, err error) bool {
	// The context tells of any lock that it ends with, but it keeps only its first
	// cause. So a loss of the claim after a cancellation shows only in the hold.
	stoppedByLoss := work.Err() != nil && errors.Is(context.Cause(work), ErrLost)
	return stoppedByLoss || c.hold.isLost() || errors.Is(err, ErrLost) || errors.Is(err, ErrOutcomeUnknown)
}

// conclude stores the end of the attempt and releases the claim. That works after
// the lease too, and is Refused only if the record is another's, as when a newer
// attempt has begun. If it is Unanswered, it goes on in the background.
func (c *claim) conclude(ctx context.Context, end record) store.Outcome {
	c.markForGood(ctx)
	name, stored := c.hold.names[0], end.encode()
	return c.end(ctx, c.store.Conclude(name, c.terms, stored), func() store.Command { return c.store.Restore(name, c.terms, stored) })
}

// disclaim ends an attempt whose work has not begun, so that it does not count.
func (c *claim) disclaim(ctx context.Context) {
	c.mark.freeze()
	c.disclaimed.Store(true)
	command := func() store.Command { return c.store.Disclaim(c.hold.names[0], c.terms) }
	c.end(ctx, command(), command)
}

// end sends the command that ends the attempt in Redis, and then the other one for as
// long as the record is Missing or Redis does not answer.
func (c *claim) end(ctx context.Context, first store.Command, again func() store.Command) store.Outcome {
	h := c.hold
	if h.end() {
		defer h.reportEnd()
	}
	// Until Redis has answered, the claim is renewed and the token stays registered. Were
	// the claim to end first, a duplicate would be told that the outcome is unknown.
	renewals := c.keepAlive()
	finish := func() {
		renewals.stop()
		h.giveUp()
	}
	ctx = context.WithoutCancel(ctx)
	reply := first.Do(ctx)
	if reply.Outcome == store.Missing {
		reply = again().Do(ctx)
	}
	if reply.Outcome != store.Unanswered {
		finish()
		return reply.Outcome
	}
	h.locker.unfinished.attempts.Add(1)
	again().Stubbornly().Until(time.Now().Add(storeFor)).GoThen(func(reply store.Reply) {
		finish()
		if reply.Outcome == store.Unanswered {
			h.logError("redlatch: gave up storing a Once record", reply.Err)
			h.locker.noteDropped()
		}
		h.locker.unfinished.attempts.Add(-1)
	})
	h.logError("redlatch: storing a Once record failed; retrying", reply.Err)
	return store.Unanswered
}

// keepAlive renews a claim whose hold has ended, and its mark. Nothing rests on the
// replies, and a renewal that follows the release does nothing.
func (c *claim) keepAlive() *repeater {
	h := c.hold
	every := max(h.ttl/3, time.Millisecond)
	return repeat(min(every, time.Until(h.trustedUntil(0))/2), every, func() {
		h.renewal(0, h.ttl).Go()
		c.keepRecord()
	})
}
