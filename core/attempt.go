package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redlatch/redlatch/core/internal/store"
	"github.com/redlatch/redlatch/internal/bridge"
	"github.com/redlatch/redlatch/internal/retry"
)

var (
	errLostBeforeWork = fmt.Errorf("%w: %w", ErrUnavailable, bridge.AnsweredError("the claim was lost before the work could begin"))
	errPanicked       = errors.New("the work panicked")
)

// attempt runs fn under the claim's lock k, and records how it ended.
func (c *claim) attempt(ctx context.Context, k *Lock, grant store.Reply, fn func(context.Context) ([]byte, error)) (result []byte, err error) {
	run := &bridge.Attempt{Key: c.key, Number: grant.Attempt, Mark: c, Outer: bridge.AttemptOf(ctx)}
	if c.terms.Rerun && time.Since(grant.LostAt) < c.terms.Retention { // an earlier attempt's record may be lost
		run.Number = max(run.Number, 2)
	}
	c.begin(grant)
	work := c.hold.bind(bridge.WithAttempt(ctx, run))
	if work.Err() != nil {
		return nil, c.carryOut(ctx, k, retry.TakenBack, nil, cmp.Or(ctx.Err(), errLostBeforeWork))
	}

	var facts retry.Facts
	stopAlarm := c.alarmIfHung()
	defer func() { // also if fn does not return
		reported := !stopAlarm()
		verdict, cause := cmp.Or(run.Verdict, retry.Decide(facts)), cmp.Or(err, errPanicked)
		if run.Stay != nil {
			c.carryOutAfter(ctx, run.Stay, k, verdict, result)
		} else {
			err = c.carryOut(ctx, k, verdict, result, err)
		}
		if verdict == retry.Unknown && !reported {
			c.reportNewUnknown(cause)
		}
	}()
	result, err = fn(work)
	facts = factsOf(err, run.NothingDone.Load())
	if err != nil {
		return nil, err
	}
	return result, nil
}

// factsOf describes a function that has returned err.
func factsOf(err error, nothingDone bool) retry.Facts {
	f := retry.Facts{Returned: true, NothingDone: nothingDone, Failed: err != nil, Whole: true}
	switch {
	case err == nil:
		f.Answer = retry.Final
	case !errors.Is(err, ErrOutcomeUnknown):
		f.Answer = retry.Doubtful
	}
	return f
}

// carryOut leaves in Redis what the verdict asks for, and releases the claim. It returns the
// call's error, given the work's.
func (c *claim) carryOut(ctx context.Context, k *Lock, verdict retry.Verdict, result []byte, workErr error) error {
	switch verdict {
	case retry.TakenBack:
		c.disown(ctx, func() store.Command { return c.store.Unclaim(c.hold.names[0], c.terms, 0) })
	case retry.NotBegun:
		c.disown(ctx, func() store.Command { return c.store.Disclaim(c.hold.names[0], c.terms) })
	case retry.Runs:
		c.conclude(ctx, c.record(stateFailed, nil))
	case retry.Replay, retry.Gone:
		if c.conclude(ctx, c.record(stateDone, result)) == store.Refused {
			return because(ErrLost, "a newer attempt began, or this one was resolved, so its result was not stored")
		}
	case retry.Unknown: // releasing the claim alone leaves the mark
		c.markForGood(ctx)
		c.rememberOwn(stateRunning, c.record(stateRunning, nil).encode(), nil)
		return k.finish(ctx, workErr)
	}
	return workErr
}

func (c *claim) record(state string, body []byte) record {
	return record{state: state, attempt: c.mark.attempt, fingerprint: c.terms.Fingerprint, claim: c.terms.Token[:uuidLen], result: body}
}

// carryOutAfter is carryOut for work that goes on. The claim is renewed meanwhile.
func (c *claim) carryOutAfter(ctx context.Context, stay bridge.Stay, k *Lock, verdict retry.Verdict, result []byte) {
	unfinished := &c.hold.locker.unfinished.attempts
	unfinished.Add(1)
	stay(c.hold.ttl, func() {
		defer unfinished.Add(-1)
		_ = c.carryOut(ctx, k, verdict, result, nil) // the call has returned, and a loss is logged
	})
}

// conclude stores the end of the attempt and releases the claim. That works after
// the lease too, and is Refused only if the record is another's, as when a newer
// attempt has begun. If it is Unanswered, it goes on in the background.
func (c *claim) conclude(ctx context.Context, end record) store.Outcome {
	c.markForGood(ctx)
	name, stored := c.hold.names[0], end.encode()
	c.rememberOwn(end.state, stored, nil)
	return c.end(ctx, c.store.Conclude(name, c.terms, stored), func() store.Command { return c.store.Restore(name, c.terms, stored) })
}

// disown ends an attempt whose work has not begun, with a command after which it does not count.
func (c *claim) disown(ctx context.Context, command func() store.Command) {
	c.mark.freeze()
	c.dropMark()
	c.disclaimed.Store(true)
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
	deadline := time.Now().Add(h.locker.timeout)
	reply := first.Do(ctx)
	if reply.Outcome == store.Missing {
		reply = again().Until(deadline).Do(ctx)
	}
	if reply.Outcome != store.Unanswered {
		finish()
		return reply.Outcome
	}
	h.locker.unfinished.attempts.Add(1)
	again().Stubbornly().Until(time.Now().Add(storeFor)).GoThen(func(reply store.Reply) {
		defer h.locker.unfinished.attempts.Add(-1)
		defer h.logObserversPanic()
		finish()
		if reply.Outcome == store.Unanswered {
			h.logError("redlatch: gave up storing a Once record", reply.Err)
			h.locker.noteDropped()
			c.reportNewUnknown(reply.Err)
		}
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
