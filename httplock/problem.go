package httplock

import (
	"encoding/json"
	"net/http"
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

func problem(status int, code, detail string) *Problem {
	return &Problem{Status: status, Title: http.StatusText(status), Code: code, Detail: detail}
}

func writeProblem(w http.ResponseWriter, p *Problem) {
	w.Header().Set("Content-Type", "application/problem+json")
	w.WriteHeader(p.Status)
	_ = json.NewEncoder(w).Encode(p) // fails only if the client has gone
}
