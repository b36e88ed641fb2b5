package httplock

import (
	"errors"
	"net/http"

	"github.com/felixge/httpsnoop"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/internal/bridge"
)

// refuse answers in place of the handler, and keeps an Idempotent further out from
// storing that as the handler's answer.
func (q *request) refuse(p *Problem) {
	q.rewindBody()
	// WithRefusal's function may do work of its own. Should that panic, the
	// attempt must not count as one that never began.
	q.report(mayHaveBegun)
	status := q.render(p)
	for _, a := range q.attempts {
		a.noteRefusal(status)
	}
	for s := range q.scope.enclosing {
		if s.attempt != nil && !s.sameResponse(&q.scope) {
			s.attempt.refusedElsewhere.Store(int32(p.Status))
		}
	}
}

// render returns the status that the refusal was given, or 0.
func (q *request) render(p *Problem) int {
	if p.Status == http.StatusConflict || p.Status == http.StatusServiceUnavailable {
		q.w.Header().Set("Retry-After", "1")
	}
	if q.refusal == nil {
		writeProblem(q.w, p)
		return p.Status
	}
	return q.refusal(q, p)
}

// statusOf has write answer the request, and returns its status if an attempt needs it.
func (q *request) statusOf(write func(http.ResponseWriter)) int {
	if len(q.attempts) == 0 {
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
	// Core also says ErrUnavailable when the request's own deadline cut a call
	// short. That is no outage, and must not fail open.
	outage := errors.Is(err, core.ErrUnavailable) && !ended(q.r.Context())
	switch {
	case errors.Is(err, core.ErrHeld):
		q.refuse(held)
	case errors.Is(err, core.ErrInvalid): // all else was checked at set-up
		q.refuse(badLockKey("The values that name the resource are too long."))
	case outage && q.failOpen:
		q.log("redlatch: running the handler unguarded", err)
		bridge.FailedOpen(q.r.Context(), q.locker, q.label)
		q.pass()
	default:
		if outage {
			q.log("redlatch: answering 503", err)
		}
		q.refuse(problem(http.StatusServiceUnavailable, "lock_unavailable", "The lock service is unavailable. The request was not run."))
	}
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
	return problem(http.StatusInternalServerError, "outcome_unknown", "A request with this key began and left no answer. It may or may not have taken effect.")
}
