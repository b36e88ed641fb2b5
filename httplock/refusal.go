package httplock

import (
	"errors"
	"net/http"
	"strconv"
	"time"

	"github.com/felixge/httpsnoop"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/internal/bridge"
)

// refuse answers in place of the handler, and keeps an Idempotent further out from
// storing that as the handler's answer.
func (q *request) refuse(p *Problem) {
	q.rewindBody()
	q.abandonBody()
	// WithRefusal's function may do work of its own. Should that panic, the
	// attempt must not count as one that never began.
	q.report(mayHaveBegun)
	status := q.render(p)
	for _, a := range q.attempts {
		a.noteRefusal(status)
	}
	q.resumeForFallback()
	if status < http.StatusBadRequest { // which the handler's own success could have too
		status = p.Status
	}
	for s := range q.scope.enclosing {
		if s.attempt != nil && !s.sameResponse(&q.scope) {
			s.attempt.refusedElsewhere.Store(int32(status))
		}
	}
}

// render returns the status that the refusal was given, or 0.
func (q *request) render(p *Problem) int {
	if p.Status == http.StatusConflict || p.Status == http.StatusServiceUnavailable {
		q.w.Header().Set("Retry-After", strconv.FormatInt(int64(q.pauseLeft/time.Second)+1, 10))
	}
	if q.refusal == nil {
		writeProblem(q.w, p)
		return p.Status
	}
	return q.refusal(q, p)
}

// statusOf has write answer the request, and returns its status if an attempt needs it.
func (q *request) statusOf(write func(http.ResponseWriter)) int {
	if len(q.attempts) == 0 && core.Attempt(q.r.Context()) == 0 {
		write(q.w)
		return 0
	}
	var seen httpsnoop.Metrics
	seen.CaptureMetrics(q.w, write)
	if seen.Code == 0 && seen.Written > 0 {
		return http.StatusOK
	}
	return seen.Code
}

// denied answers for a lock or a claim that was not granted. held is the answer
// if someone else has it.
func (q *request) denied(err error, held *Problem) {
	switch {
	case errors.Is(err, errNotResumed):
		q.refuseUnavailable(err)
	case errors.Is(err, core.ErrHeld):
		q.refuse(held)
	case errors.Is(err, core.ErrInvalid): // all else was checked at set-up
		q.refuse(badLockKey("The values that name the resource are too long."))
	case q.isOutage(err) && q.failOpen && !errors.As(err, new(bridge.AnsweredError)):
		q.failOpenAfter(err)
	default:
		q.refuseUnavailable(err)
	}
}

// failOpenAfter runs the handler in spite of an outage, unless a record further out still
// says that it has not begun.
func (q *request) failOpenAfter(outage error) {
	if err := q.resume(); err != nil {
		q.refuseUnavailable(err)
		return
	}
	q.logRarely(&q.outageLog, "redlatch: running the handler unguarded", outage)
	bridge.FailedOpen(q.r.Context(), q.locker, q.label)
	if q.records() { // the key needs no Redis, and under a unique index it is all that guards the work
		keyed := bridge.WithAttempt(q.r.Context(), &bridge.Attempt{Key: q.scope.names[0]})
		q.rewindBody()
		defer q.handBack(keyed, q.give(keyed))
	}
	q.pass()
}

func (q *request) refuseUnavailable(cause error) {
	if left, paused := bridge.PauseLeft(cause); paused { // which core has logged
		q.pauseLeft = left
	} else if q.isOutage(cause) {
		q.logRarely(&q.outageLog, "redlatch: answering 503", cause)
	}
	q.refuse(lockUnavailable())
}

func lockUnavailable() *Problem {
	return problem(http.StatusServiceUnavailable, "lock_unavailable", "The lock service is unavailable. The request was not run.")
}

// isOutage tells a failure of Redis from the request's own deadline, for which core also
// says ErrUnavailable. That must not fail open.
func (q *request) isOutage(err error) bool {
	return errors.Is(err, core.ErrUnavailable) && !ended(q.r.Context())
}

// misconfigured logs how to fix the route, and returns the client's answer.
func (q *request) misconfigured(fix error) *Problem {
	q.log("redlatch: the route is misconfigured", fix)
	return problem(http.StatusInternalServerError, "misconfigured", "The route is misconfigured. The server's log says how.")
}

// unreadable logs what is wrong with a record, and returns the client's answer.
func (q *request) unreadable(err error) *Problem {
	q.log("redlatch: an idempotency record cannot be read", err)
	return problem(http.StatusInternalServerError, "record_unreadable", "The record for this key cannot be read. The request was not run again.")
}

func badLockKey(detail string) *Problem {
	return problem(http.StatusBadRequest, "bad_lock_key", detail)
}

func outcomeUnknown() *Problem {
	return problem(http.StatusInternalServerError, "outcome_unknown", "A request with this key began and left no answer that can be repeated. It may or may not have taken effect.")
}
