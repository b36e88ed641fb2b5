package httplock

import (
	"context"
	"errors"
	"fmt"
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
	rec    recorder
	stored int // the status that a retry is told of, or 0

	// Guards further in set these, from whichever goroutine the handler calls them on.
	progress         atomic.Int32
	pendingStatus    atomic.Int32 // of the pending refusal; 0 if it had none
	refusedElsewhere atomic.Int32 // the status of the last refusal on another writer
	handlerReturned  atomic.Bool  // to a guard further in
	kept             atomic.Bool  // by Keep
	begunBefore      atomic.Bool  // either was so when the last guard got the request
	statusInTime     atomic.Bool  // a status was set, though not written, before any stop
	innerLockLost    atomic.Bool
	innerStopped     atomic.Bool           // the handler of a Lock further in had been stopped when it returned
	innerLock        atomic.Pointer[scope] // of the innermost Lock that still runs its handler
}

var (
	errNotStored = errors.New("the answer is not one to store")
	errNotBegun  = errors.New("the handler was not run")
	errUnknown   = fmt.Errorf("the handler was stopped, or its answer was not seen; retries get outcome_unknown: %w", core.ErrOutcomeUnknown)
)

// disclaim tells core that the handler of the claim in ctx has not begun.
func disclaim(ctx context.Context) error {
	bridge.AttemptOf(ctx).Verdict = retry.NotBegun
	return errNotBegun
}

// disclaim is for a request that a guard has kept from the handler. That leaves the
// attempt as good as not begun, unless the request had got through before.
func (a *attempt) disclaim() error {
	if a.begunBefore.Load() {
		core.NothingDone(a.ctx)
		return errNotStored
	}
	return disclaim(a.ctx)
}

// run is the function of the Once call: it runs the handler and returns what core
// is to record.
func (a *attempt) run(ctx context.Context) ([]byte, error) {
	q := a.q
	a.ctx = ctx
	a.rec = recorder{outer: q.w.Header().Clone(), limit: q.maxResponse, attempt: a}
	q.out.rec, q.scope.attempt, q.scope.Context = &a.rec, a, ctx
	returned := false
	defer func() {
		// Core takes a function that does not return for work that was cut off.
		switch state := progress(a.progress.Load()); {
		case returned || state == mayHaveBegun:
			return
		case state != heldUp:
			// After a refusal, a panic may be a fallback's. Without one, the guard that
			// refused is ending the goroutine.
			if value := recover(); value != nil {
				panic(value)
			}
		}
		_ = a.disclaim()
	}()
	ending := q.run()
	returned = true
	return a.conclude(a.gather(ending))
}

// gather completes the recorded answer, and returns the facts about it.
func (a *attempt) gather(ending Ending) facts {
	kept, turnedAway := a.kept.Load(), ending == NotRun || a.refusalStands(ending)
	if turnedAway && !kept {
		return facts{refused: true}
	}
	q, out := a.q, &a.q.out
	// The stop is read first, so that one which comes only now does not count.
	f := facts{kept: kept, refused: turnedAway, stopped: a.stopped(), bypassed: ending == Bypassed}
	unrendered := false
	switch {
	case !a.unanswered():
		f.failed = ending == Failed
	case ending == Failed:
		out, unrendered = a.previewError()
		f.refused = f.refused || progress(a.progress.Load()) == refusalPending && out.status == int(a.pendingStatus.Load())
	default:
		f.silent = true
		out.commit(http.StatusOK)
	}
	a.rec.status = out.status
	a.rec.trailers(out.w.Header())

	f.status = out.status
	f.storable = out.status != int(a.refusedElsewhere.Load()) && q.storeIf(out.status)
	if unrendered && out.status >= http.StatusBadRequest {
		// A failure that cannot be replayed counts as a 500: 410 would call it carried out.
		f.storable = f.storable && q.storeIf(http.StatusInternalServerError)
	}
	// A status with nothing after it is all there is of the answer, which so began
	// when the status was set, however late the framework passed it on.
	f.beganLate = a.rec.beganLate && (len(a.rec.body) > 0 || !a.statusInTime.Load())
	f.sized = out.bytesLeft != unsized
	f.bodyLost = a.rec.gone || out.bytesLeft > 0 || out.status < http.StatusOK
	f.selfContained = f.stopped && a.rec.selfContained(out.w.Header()) // costly, and of no weight otherwise
	if shim := q.shim(f.silent); shim != nil {
		a.allowForShim(&f, shim)
	}
	return f
}

// allowForShim corrects the facts for a handler whose errors cannot be seen.
func (a *attempt) allowForShim(f *facts, shim *foreignFramework) {
	header := a.q.out.w.Header()
	// A Content-Type promises a body, so with one an empty body is not whole.
	whole := a.rec.selfContained(header) && (len(a.rec.body) > 0 || header.Get("Content-Type") == "")
	f.bypassed, f.failed = f.silent, !whole
	if f.bypassed || f.mayBeCut() {
		a.q.log("redlatch: the route is misconfigured", shim.fix)
	}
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
		return pending == 0 || pending == http.StatusOK || ending == Bypassed
	case pending == 0:
		return status >= http.StatusBadRequest || ending == Failed
	}
	return status == pending
}

// previewError records the framework's answer to the handler's error. The client
// is not sent it: middleware further out must first see the error, and may answer
// otherwise.
func (a *attempt) previewError() (_ *tap, unrendered bool) {
	q := a.q
	preview := &tap{rec: &a.rec}
	q.rewindBody()
	defer q.rewindBody()
	// The record is for a retry, so a hang-up must show no more than it did to the handler.
	current := q.x.SwapRequest(q.r)
	defer q.x.SwapRequest(current)
	ctx, cleanUp := detach(current.Context(), q.scope.locks)
	defer cleanUp()
	q.x.SwapRequest(current.WithContext(ctx))

	whole := q.x.PreviewError(preview.wrap(nowhere{q.out.w.Header().Clone()}), a.stores, func(sent int) {
		if a.stored != 0 && a.stored != sent && q.r.Context().Err() == nil {
			q.log("redlatch: middleware further out changed the answer to an error", fmt.Errorf(
				"the client got %d, and retries get %d: translate errors in the error handler, or inside Idempotent", sent, a.stored))
		}
	})
	if !whole || preview.status == 0 {
		preview.commit(http.StatusInternalServerError) // unless it has a status
		a.rec.dropBody()
	}
	return preview, !whole
}

func (a *attempt) stores(status int) bool { return a.kept.Load() || a.q.storeIf(status) }

// conclude turns the verdict into what core expects of a Once function.
func (a *attempt) conclude(f facts) ([]byte, error) {
	switch decide(f) {
	case notBegun:
		return nil, a.disclaim()
	case runAgain:
		core.NothingDone(a.ctx)
		return nil, errNotStored
	case unknown:
		// Silence would reach the client as 200. After a deadline, answering is left
		// to the middleware that set it.
		if f.silent && !f.bypassed && a.lockLost() {
			a.q.render(outcomeUnknown())
		}
		return nil, errUnknown
	case gone:
		a.rec.dropBody()
	case replayIt:
	}
	a.stored = f.status
	return a.rec.encode(), nil
}

func (a *attempt) noteStatus() {
	if !a.statusInTime.Load() && !a.stopped() {
		a.statusInTime.Store(true)
	}
}

// unanswered reports whether the handler has yet to begin its answer.
func (a *attempt) unanswered() bool { return !a.q.out.begun.Load() }

// stopped reports whether the handler has been told to stop.
func (a *attempt) stopped() bool {
	return ended(a.ctx) || a.stoppedFurtherIn() || a.innerLockLost.Load() || a.anyOuterLock(ended)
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

// nowhere is a ResponseWriter with no client.
type nowhere struct{ header http.Header }

func (w nowhere) Header() http.Header       { return w.header }
func (nowhere) WriteHeader(int)             {}
func (nowhere) Write(p []byte) (int, error) { return len(p), nil }
func (nowhere) Flush()                      {}
