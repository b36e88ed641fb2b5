package httplock

import "net/http"

// replay answers from a record.
func (q *request) replay(stored []byte) {
	a, err := decodeAnswer(stored)
	switch {
	case err != nil:
		q.refuse(q.unreadable(err))
	case a.gone:
		q.refuseGone(a)
	default:
		q.report(mayHaveBegun)
		a.applyTo(q.w.Header())
		q.w.Header().Set("Idempotent-Replayed", "true")
		q.w.WriteHeader(a.status)
		// Even an empty body is written. Gin only notes a status until then, and
		// middleware further out could take the request for unanswered.
		_, _ = q.w.Write(a.body) // fails only if the client has gone
	}
}

// refuseGone tells what is known of an answer whose body was not kept.
func (q *request) refuseGone(a *answer) {
	first := http.Header{}
	a.applyTo(first)
	if location := first.Get("Location"); location != "" {
		q.w.Header().Set("Location", location)
	}
	p := problem(http.StatusGone, "response_gone", "The request was carried out, but its answer could not be kept.")
	p.OriginalStatus = a.status
	q.refuse(p)
}
