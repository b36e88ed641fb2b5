package httplock

import (
	"context"
	"errors"
	"net/http"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/internal/adapter"
)

// record runs the handler and returns its answer for storing.
func (q *request) record(ctx context.Context, out *tap) ([]byte, error) {
	w := q.x.Writer(true)
	rec := &recorder{ctx: ctx, live: w.Header(), outer: w.Header().Clone(), limit: q.maxResponse}
	out.rec = rec
	ending := q.run(context.WithValue(ctx, recorderKey{}, rec), out.wrap(w), true)
	lost := rec.lockLost.Load() || errors.Is(context.Cause(ctx), core.ErrLost)
	stopped := lost || ctx.Err() != nil
	switch {
	case ending == adapter.Failed || ending == adapter.Bypassed:
		out.commit(http.StatusInternalServerError) // unless it has a status
		rec.lose()
	case out.missing < 0 && out.status < http.StatusBadRequest && (ending == adapter.Interrupted || stopped && rec.beganInTime):
		rec.lose() // no Content-Length vouches for a body that may have been cut
	case out.status == 0 && stopped:
		// It was told to stop and said nothing, which is not a 200. A deadline is
		// for whoever set it to answer.
		if lost {
			q.refuse(outcomeUnknown())
		}
		return nil, core.ErrOutcomeUnknown
	}
	out.commit(http.StatusOK)
	if rec.status = out.status; rec.isRefusal() || !q.storeIf(rec.status) {
		return nil, errNotStored
	}
	rec.trailers(w.Header())
	if out.missing > 0 || rec.status < http.StatusOK { // short of its Content-Length, or an upgrade
		rec.lose()
	}
	return rec.encode(), nil
}

func (q *request) replay(stored []byte) {
	a, err := decodeAnswer(stored)
	if err != nil {
		q.unreadable(err)
		return
	}
	if a.gone {
		first := http.Header{}
		if a.applyTo(first); first.Get("Location") != "" {
			q.w.Header().Set("Location", first.Get("Location"))
		}
		p := problem(http.StatusGone, "response_gone", "The request was carried out, but its answer could not be kept.")
		p.OriginalStatus = a.status
		q.refuse(p)
		return
	}
	a.applyTo(q.w.Header())
	q.w.Header().Set("Idempotent-Replayed", "true")
	q.w.WriteHeader(a.status)
	_, _ = q.w.Write(a.body) // fails only if the client has gone
}

func (q *request) unreadable(err error) {
	q.log("redlatch: an idempotency record cannot be read", err)
	q.refuse(problem(http.StatusInternalServerError, "record_unreadable", "The record for this key cannot be read. The request was not run again."))
}
