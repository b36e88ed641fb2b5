package flow

import (
	"context"
	"errors"
	"slices"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/internal/bridge"
	"github.com/redlatch/redlatch/internal/retry"
)

// A Key is what a call is known by, as in [core.Locker.Once].
type Key struct {
	Name        string
	Fingerprint []byte
	Earlier     func() [][]byte // if set, the fingerprints that earlier releases gave this call
}

var errNotBegun = errors.New("the handler was not run")

// denials are the errors of core's Once that say nothing against the record.
var denials = []error{core.ErrHeld, core.ErrUnavailable, core.ErrInvalid, core.ErrClosed, context.Canceled, context.DeadlineExceeded, errNotBegun}

// Once runs the handler under the key's claim, or returns the record to replay.
//
// A handler that has lost its lock and stays silent would seem to have succeeded, so then there
// is a Refusal too. After a deadline, answering is left to whoever set that.
func (v *Visit) Once(ctx context.Context, key Key) (record []byte, replay bool, _ *Refusal) {
	if refusal := v.aim(ctx, []string{key.Name}); refusal != nil {
		return nil, false, refusal
	}
	v.locks = locksOf(ctx)
	asking, cleanUp := v.Detach(ctx)
	defer v.afterWork(cleanUp)
	// A hang-up ends a wait, but never the work. ignoreHangUp settles the race
	// between the two: it reports false if the hang-up came first.
	ignoreHangUp := func() bool { return true }
	if v.guard.Wait > 0 {
		var giveUp func()
		asking, giveUp = context.WithCancel(asking)
		defer v.afterWork(giveUp)
		ignoreHangUp = context.AfterFunc(ctx, giveUp)
		defer ignoreHangUp()
	}
	if key.Earlier != nil {
		asking = bridge.WithEarlier(asking, key.Name, key.Earlier)
	}
	wait := v.startWaiting()
	defer v.stopWaiting()
	record, replay, err := v.guard.Locker.Once(asking, key.Name, key.Fingerprint, func(claim context.Context) ([]byte, error) {
		v.stopWaiting()
		if err := v.resume(); err != nil || !ignoreHangUp() || ended(claim) {
			bridge.AttemptOf(claim).Verdict = retry.NotBegun
			return nil, errors.Join(err, errNotBegun)
		}
		v.attempt = &attempt{visit: v, claim: claim, shared: bridge.AttemptOf(claim)}
		return v.attempt.run()
	}, append(slices.Clip(v.guard.OnceOptions), wait)...)
	v.stopWaiting()

	switch {
	case replay:
		v.letThrough()
		return record, true, nil
	case !v.ran:
		return nil, false, v.notClaimed(err)
	case v.attempt.mute:
		return nil, false, &Refusal{Reason: Unknown}
	}
	return nil, false, nil // the caller has the handler's answer, whatever became of the record
}

func (v *Visit) notClaimed(err error) *Refusal {
	switch {
	case errors.Is(err, core.ErrMismatch):
		return &Refusal{Reason: Reused}
	case errors.Is(err, core.ErrOutcomeUnknown):
		return &Refusal{Reason: Unknown}
	case slices.ContainsFunc(denials, func(denial error) bool { return errors.Is(err, denial) }):
		return v.denied(err, InProgress)
	}
	return v.Unreadable(err)
}

// Detach returns ctx without its cancellation, which is how a hang-up arrives. What the server
// itself has set still counts: a deadline, and the end of a lock further out.
func (v *Visit) Detach(ctx context.Context) (_ context.Context, cleanUp func()) {
	detached := context.WithoutCancel(ctx)
	var stops []func()
	for _, k := range v.locks {
		held := k.Context()
		bound, cancel := context.WithCancelCause(detached)
		stop := context.AfterFunc(held, func() { cancel(context.Cause(held)) })
		detached, stops = bound, append(stops, func() { stop(); cancel(nil) })
	}
	if deadline, ok := ctx.Deadline(); ok {
		timed, stop := context.WithDeadline(detached, deadline)
		detached, stops = timed, append(stops, stop)
	}
	return detached, func() {
		for _, stop := range stops {
			stop()
		}
	}
}
