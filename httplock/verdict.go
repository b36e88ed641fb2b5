package httplock

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/internal/retry"
)

// This file puts what was seen of a handler into the words of package retry, which has the rule.

// answerTo is the table of what a status says of the work.
func (g *guard) answerTo(status int) retry.Answer {
	if g.storeIf != nil {
		if g.storeIf(status) {
			return retry.Final
		}
		return retry.NotApplied
	}
	switch status {
	case http.StatusUnauthorized, http.StatusForbidden, http.StatusConflict, http.StatusTooEarly, http.StatusTooManyRequests:
		return retry.NotApplied
	}
	if status == http.StatusRequestTimeout || status >= http.StatusInternalServerError {
		return retry.Doubtful
	}
	return retry.Final
}

// An outcome is how a handler that has returned ended.
type outcome struct {
	retry.Facts
	status int   // 200 if silent; 500 for an error whose status is not known
	err    error // that the chain left

	silent     bool // nothing was written and no error was left
	bypassed   bool // the answer went, or may go, where it could not be seen
	unrendered bool // the answer to the error is left to middleware further out
	broken     bool // the handler left an error, or may have unseen, after its answer had begun
}

// observe completes the recorded answer, and returns what is known of it.
func (a *attempt) observe(ending Ending) *outcome {
	q := a.q
	o := &outcome{err: q.err}
	o.bypassed = ending == Bypassed || ending == Abandoned || ending == Unrouted && a.unanswered()
	o.Facts = retry.Facts{Returned: true, Refused: a.refusalStands(ending), Began: a.begunBefore.Load(), Kept: a.kept.Load()}
	o.Unrouted = ending == Unrouted || a.unrouted.Load()
	if o.Untouched() {
		return o
	}
	o.Cancelled = a.stopped() // first, so that a stop which comes only now does not count
	out := a.complete(o, ending)
	if shim := q.shim(o.silent); shim != nil {
		a.allowForShim(o, out, shim)
	}

	o.Failed = o.status >= http.StatusBadRequest || ending == Failed
	if o.status == int(a.refusedElsewhere.Load()) { // the handler may have passed that on
		o.Refused, o.Began = true, true
	}
	timeouts := q.scope.overrun.Load() && o.Failed
	switch {
	case timeouts, o.silent && (o.bypassed || o.Cancelled):
		o.Answer = retry.Unseen
	case o.unrendered && o.status >= http.StatusBadRequest:
		o.Answer = q.answerTo(http.StatusInternalServerError)
	default:
		o.Answer = q.answerTo(o.status)
	}
	o.NothingDone = a.shared.NothingDone.Load() && !o.bypassed && !errors.Is(o.err, core.ErrOutcomeUnknown)
	o.Whole = !o.bypassed && !a.rec.gone && out.bytesLeft <= 0 && o.status >= http.StatusOK && !a.mayBeCut(o, out)
	return o
}

// complete records what the handler has left unwritten, and returns the tap that saw the answer.
func (a *attempt) complete(o *outcome, ending Ending) *tap {
	out := &a.q.out
	switch {
	case !a.unanswered():
		o.broken = ending == Failed || a.rec.recanted && !a.rec.completeJSON(out.w.Header())
	case ending == Failed:
		out, o.unrendered = a.previewError()
		o.Refused = o.Refused || progress(a.progress.Load()) == refusalPending && out.status == int(a.pendingStatus.Load())
	default:
		o.silent = true
		out.commit(http.StatusOK)
	}
	o.status, a.rec.status = out.status, out.status
	a.rec.trailers(out.w.Header())
	return out
}

// allowForShim corrects the outcome of a handler whose errors cannot be seen.
func (a *attempt) allowForShim(o *outcome, out *tap, shim *foreignFramework) {
	header := out.w.Header()
	// A Content-Type promises a body, so with one an empty body is not whole.
	o.bypassed, o.broken = o.silent, !a.rec.completeJSON(header) && (len(a.rec.body) > 0 || header.Get("Content-Type") != "")
	if o.bypassed || a.mayBeCut(o, out) {
		a.q.log("redlatch: the route is misconfigured", shim.fix)
	}
}

// mayBeCut reports whether a success of no declared length may lack its end.
func (a *attempt) mayBeCut(o *outcome, out *tap) bool {
	switch rec := &a.rec; {
	case out.bytesLeft != unsized || o.status >= http.StatusBadRequest:
		return false
	case o.broken || !o.Cancelled:
		return o.broken
	case o.Kept: // such a handler gives its answer in spite of a stop, unless that comes midway
		return !rec.beganLate && len(rec.body) > 0 && !rec.completeJSON(out.w.Header())
	default: // what was flushed may be the first of several documents
		return rec.headerFlushed || !rec.completeJSON(out.w.Header())
	}
}

// doubt says, for the log, why the outcome is unknown.
func (o *outcome) doubt() error {
	var why string
	switch {
	case o.Refused:
		why = "had begun, and then passed on a refusal"
	case o.Cancelled:
		why = "was cancelled, and left no whole success"
	case o.Answer == retry.Unseen:
		why = "answered where it could not be seen"
	case o.unrendered:
		why = "left an error unrendered, which counts as a 500 (mount the middleware that renders errors inside this one)"
	default:
		why = fmt.Sprint("answered ", o.status)
	}
	if o.err != nil {
		return fmt.Errorf("the handler %s: %w", why, o.err)
	}
	return errors.New("the handler " + why)
}
