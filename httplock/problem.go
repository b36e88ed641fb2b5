package httplock

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/felixge/httpsnoop"

	"github.com/redlatch/redlatch/httplock/internal/answer"
	"github.com/redlatch/redlatch/httplock/internal/body"
	"github.com/redlatch/redlatch/httplock/internal/names"
	"github.com/redlatch/redlatch/internal/flow"
	"github.com/redlatch/redlatch/internal/pattern"
)

// A Problem is a refusal. By default it is sent as RFC 9457
// application/problem+json. It never shows a token, a lock name or an address.
//
// Code is stable, and one of:
//
//	400 bad_lock_key             a part of the name is missing or unusable
//	400 bad_request              the body cannot be read, or WithFingerprint failed
//	400 missing_idempotency_key
//	400 bad_idempotency_key
//	409 lock_held
//	409 request_in_progress      the first request with this key still runs
//	410 response_gone            it was done, but its answer could not be kept
//	413 body_too_large
//	422 idempotency_key_reused   for another request, or a webhook at another path
//	500 misconfigured            the log says how to fix the route
//	500 outcome_unknown          an attempt began, and failed or left no answer
//	500 record_unreadable
//	503 lock_unavailable
//	503 server_busy              WithBodyBudget has no room for the body
type Problem struct {
	Status int    `json:"status"`
	Title  string `json:"title"`
	Code   string `json:"code"`
	Detail string `json:"detail"`

	// OriginalStatus is, for response_gone, the status of the first answer.
	OriginalStatus int `json:"original_status,omitempty"`
}

// serverBusy is a reason that only HTTP has.
const serverBusy flow.Reason = "server_busy"

var statuses = map[flow.Reason]int{
	flow.BadName: 400, flow.BadRequest: 400, flow.MissingKey: 400, flow.BadKey: 400,
	flow.Held: 409, flow.InProgress: 409, flow.Gone: 410, flow.TooLarge: 413, flow.Reused: 422,
	flow.Misconfigured: 500, flow.Unknown: 500, flow.Unreadable: 500,
	flow.Unavailable: 503, serverBusy: 503,
}

// refusalOf takes an error of the body's or of the names'.
func (q *request) refusalOf(err error) *flow.Refusal {
	if err == nil {
		return nil
	}
	over, isOver := errors.AsType[*http.MaxBytesError](err)
	unreadable := errors.Is(err, body.ErrUnreadable)
	switch budget := q.guard.body.Budget; {
	case isOver:
		return &flow.Refusal{Reason: flow.TooLarge, Detail: fmt.Sprintf("The body is over %d bytes.", over.Limit)}
	case unreadable && q.x.TooLarge(err):
		return &flow.Refusal{Reason: flow.TooLarge}
	case unreadable:
		return &flow.Refusal{Reason: flow.BadRequest}
	case errors.Is(err, body.ErrNoBudget):
		q.visit.LogRarely(&budget.Refusals, "redlatch: no room to buffer request bodies; answering 503",
			fmt.Errorf("the budget of %d bytes is used up (see WithBodyBudget)", budget.Limit))
		return &flow.Refusal{Reason: serverBusy, Detail: "The server has no room for the body now. The request was not run."}
	case errors.Is(err, body.ErrConsumed), errors.As(err, new(names.SetupError)):
		return q.visit.Misconfigured(fmt.Errorf("the %w", err))
	case q.kind == forOnce: // otherwise only the sender would know
		hint := ""
		if errors.Is(err, pattern.ErrMissing) {
			hint = ": if the sender has events without it, pass WithOptionalKey"
		}
		q.visit.LogRarely(&q.eventLog, "redlatch: a webhook has no usable id; answering 400", fmt.Errorf("the %w%s", err, hint))
	}
	return &flow.Refusal{Reason: flow.BadName, Detail: "The " + err.Error() + "."}
}

// refuse answers in place of the handler. first is the answer that is gone, if that is the reason.
func (q *request) refuse(refusal *flow.Refusal, first *answer.Stored) {
	status, header := statuses[refusal.Reason], q.w.Header()
	p := &Problem{Status: status, Title: http.StatusText(status), Code: string(refusal.Reason), Detail: refusal.Text()}
	if first != nil {
		p.OriginalStatus = first.Status
		if location := first.Location(); location != "" {
			header.Set("Location", location)
		}
	}
	if p.Status == http.StatusConflict || p.Status == http.StatusServiceUnavailable {
		header.Set("Retry-After", strconv.FormatInt(int64(refusal.PauseLeft/time.Second)+1, 10))
	}
	q.body.Rewind()
	if q.body.Abandon() && q.r.ProtoMajor == 1 {
		header.Set("Connection", "close") // to keep it, net/http would wait for the rest before it sent the refusal
	}
	q.visit.Refuse(p.Status, func() int { return q.refusal(q, p) })
}

func writeProblem(q *request, p *Problem) (status int) {
	q.w.Header().Set("Content-Type", "application/problem+json")
	q.w.WriteHeader(p.Status)
	_ = json.NewEncoder(q.w).Encode(p) // fails only if the client has gone
	return p.Status
}

// statusOf has write answer the request, and returns its status if an attempt needs it.
func (q *request) statusOf(write func(http.ResponseWriter)) int {
	if !q.visit.Watched() {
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
