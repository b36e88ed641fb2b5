package httplock

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"sync/atomic"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/internal/bridge"
	"github.com/redlatch/redlatch/internal/retry"
)

// progress is what an attempt knows of its handler from the guards further in on
// the same response. What stands between two guards is taken to be repeatable.
//
//	     .-- a guard gets the request --> heldUp <-- a guard gets it again --.
//	     |                                  |                                |
//	mayHaveBegun <-- it runs the handler, replays or starts a refusal        |
//	     |                                                                   |
//	     '-- the refusal is rendered ------------------------------------> refused
//	                                                        or refusalPending
type progress int32

const (
	mayHaveBegun   progress = iota
	heldUp                  // a guard is naming, or waiting for, its lock
	refused                 // a guard has answered in place of the handler
	refusalPending          // its answer did not arrive: it may yet, or another in its place
)

// An attempt is one run of the handler under the claim of an Idempotent or a Once.
type attempt struct {
	q      *request
	ctx    context.Context // the claim's
	shared *bridge.Attempt // with core
	rec    recorder
	stored int // the status that a retry is told of, or 0

	// Guards further in set these, from whichever goroutine the handler calls them on.
	progress         atomic.Int32
	pendingStatus    atomic.Int32 // of the pending refusal; 0 if it had none
	refusedElsewhere atomic.Int32 // the status of the last refusal on another writer
	handlerReturned  atomic.Bool  // to a guard further in
	kept             atomic.Bool  // by Keep
	begunBefore      atomic.Bool  // either was so when the last guard got the request
	unrouted         atomic.Bool  // the router behind the last guard found no handler
	innerLockLost    atomic.Bool
	innerStopped     atomic.Bool           // the handler of a Lock further in had been stopped when it returned
	innerLock        atomic.Pointer[scope] // of the innermost Lock that still runs its handler
}

var (
	errNotStored = errors.New("the answer is not one to store")
	errNotBegun  = errors.New("the handler was not run")
)

// run is the function of the Once call: it runs the handler, gives core the verdict, and
// returns the answer if that is to be stored.
func (a *attempt) run(ctx context.Context) ([]byte, error) {
	q := a.q
	a.ctx, a.shared = ctx, bridge.AttemptOf(ctx)
	a.rec = recorder{outer: q.w.Header().Clone(), limit: q.maxResponse, attempt: a}
	q.out.rec, q.scope.attempt, q.scope.Context = &a.rec, a, ctx

	var o *outcome
	defer func() {
		if o == nil {
			// A panic while the request was held up is a guard's. After a refusal it may be a fallback's.
			a.tell(retry.Decide(retry.Facts{Refused: progress(a.progress.Load()) == heldUp, Began: a.begunBefore.Load(), Kept: a.kept.Load()}))
		}
	}()
	o = a.observe(q.run())

	switch verdict := a.tell(retry.Decide(o.Facts)); verdict {
	case retry.Unknown:
		// Silence would reach the client as 200. After a deadline, answering is left
		// to the middleware that set it.
		if o.silent && !o.bypassed && a.lockLost() {
			q.render(outcomeUnknown())
		}
		return nil, o.doubt()
	case retry.Gone, retry.Replay:
		if verdict == retry.Gone {
			a.rec.dropBody()
		}
		if q.kind == forOnce {
			a.rec.fields = append(a.rec.fields, pathField(q.r))
		}
		a.stored = o.status
		return a.rec.encode(), nil
	default:
		return nil, errNotStored
	}
}

// tell gives core the verdict. Where work may go on, the claim stays, unless the
// record itself keeps a retry away from it.
func (a *attempt) tell(verdict retry.Verdict) retry.Verdict {
	a.shared.Verdict = verdict
	if verdict != retry.Replay && verdict != retry.NotBegun {
		a.shared.Stay = a.q.stay()
	}
	return verdict
}

// noteRefusal is told of a refusal that was rendered, and of its status if known.
func (a *attempt) noteRefusal(status int) {
	state := refused
	if a.unanswered() {
		state = refusalPending
		a.pendingStatus.Store(int32(status))
	}
	a.progress.Store(int32(state))
}

// refusalStands reports whether the answer is a refusal from further in. One that did
// not arrive at once may have been buffered, or returned as an error. But it may also
// have been dropped by code that went on to do work and answer for it.
func (a *attempt) refusalStands(ending Ending) bool {
	if state := progress(a.progress.Load()); state != refusalPending {
		return state == refused
	}
	pending, status := int(a.pendingStatus.Load()), a.q.out.status
	switch {
	case status == 0: // silence is a 200
		return pending == 0 || pending == http.StatusOK || ending == Bypassed || ending == Abandoned
	case pending == 0:
		return status >= http.StatusBadRequest || ending == Failed
	}
	return status == pending
}

// unanswered reports whether the handler has yet to begin its answer.
func (a *attempt) unanswered() bool { return !a.q.out.begun.Load() }

// stopped reports whether the handler has been told to stop.
func (a *attempt) stopped() bool {
	return ended(a.ctx) || a.q.scope.overrun.Load() || a.stoppedFurtherIn() || a.innerLockLost.Load() || a.anyOuterLock(ended)
}

func (a *attempt) stoppedFurtherIn() bool {
	inner := a.innerLock.Load()
	return inner != nil && inner.stopped() || a.innerStopped.Load()
}

// lockLost reports whether the claim, or a lock on either side of it, was lost.
func (a *attempt) lockLost() bool {
	return a.innerLockLost.Load() || lost(a.ctx) || a.anyOuterLock(lost)
}

// anyOuterLock asks the locks further out themselves: their end reaches the claim's
// context on another goroutine, and the handler may have heard sooner.
func (a *attempt) anyOuterLock(is func(context.Context) bool) bool {
	return slices.ContainsFunc(a.q.scope.locks, func(k *core.Lock) bool { return is(k.Context()) })
}

// lost calls Err first, which makes a lock's context read the clock.
func lost(ctx context.Context) bool {
	return ctx.Err() != nil && errors.Is(context.Cause(ctx), core.ErrLost)
}
