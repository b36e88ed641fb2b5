package httplock

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/internal/adapter"
	"github.com/redlatch/redlatch/internal/bridge"
)

// request is one request on its way through a guard.
type request struct {
	*guard
	x    adapter.Exchange
	w    http.ResponseWriter // for our own answers
	r    *http.Request
	body []byte
}

// names builds the lock names, or refuses the request and reports false.
func (q *request) names() ([]string, bool) {
	if _, routing := q.x.Route(); routing == adapter.TooEarly {
		q.misconfigured(errors.New("the middleware runs before routing: put it on the route or in Use, not in Echo's Pre"))
		return nil, false
	}
	if q.needsBody && !q.readBody() {
		return nil, false
	}
	names := make([]string, len(q.patterns))
	for i, p := range q.patterns {
		var err error
		names[i], err = p.Name(q.lookup)
		if _, ours := errors.AsType[setupError](err); ours {
			q.misconfigured(err)
			return nil, false
		} else if err != nil {
			q.refuse(badLockKey("The " + err.Error() + "."))
			return nil, false
		}
	}
	return names, true
}

func (q *request) misconfigured(mend error) {
	q.log("redlatch: the route is misconfigured", mend)
	q.refuse(problem(http.StatusInternalServerError, "misconfigured", "The route is misconfigured. The server's log says how."))
}

func badLockKey(detail string) *Problem {
	return problem(http.StatusBadRequest, "bad_lock_key", detail)
}

// run runs the handler on w, with ctx as its request's context.
func (q *request) run(ctx context.Context, w http.ResponseWriter, record bool) adapter.Ending {
	r := q.r.WithContext(ctx)
	if q.body != nil {
		r.Body = io.NopCloser(bytes.NewReader(q.body))
	}
	defer func() {
		if r.MultipartForm != nil && q.r.MultipartForm == nil {
			q.r.MultipartForm = r.MultipartForm // net/http removes the files of the original only
		}
	}()
	return q.x.Next(w, r, record)
}

// pass runs the handler unguarded.
func (q *request) pass() {
	if q.body != nil {
		q.run(q.r.Context(), q.x.Writer(false), false)
	} else {
		q.x.Next(q.x.Writer(false), q.r, false)
	}
}

// denied answers for a lock or a claim that was not granted.
func (q *request) denied(err error, held *Problem) {
	// A request that has ended must not open the door.
	down := errors.Is(err, core.ErrUnavailable) && q.r.Context().Err() == nil
	switch {
	case errors.Is(err, core.ErrHeld):
		q.refuse(held)
	case errors.Is(err, core.ErrInvalid): // all else was checked at set-up
		q.refuse(badLockKey("The values that name the resource are too long."))
	case down && q.failOpen:
		q.log("redlatch: running the handler unguarded", err)
		bridge.FailedOpen(q.r.Context(), q.locker, q.label)
		q.pass()
	default:
		if down {
			q.log("redlatch: answering 503", err)
		}
		q.refuse(problem(http.StatusServiceUnavailable, "lock_unavailable", "The lock service is unavailable. The request was not run."))
	}
}

func (q *request) refuse(p *Problem) {
	if rec, ok := q.r.Context().Value(recorderKey{}).(*recorder); ok {
		rec.noteRefusal(q.w.Header(), p.Status)
	}
	if p.Status == http.StatusConflict || p.Status == http.StatusServiceUnavailable {
		q.w.Header().Set("Retry-After", "1")
	}
	q.refusal(q.w, q.r, p)
}

func (q *request) log(message string, err error) {
	bridge.Logger(q.locker).ErrorContext(q.r.Context(), message, "middleware", q.what, "pattern", q.label, "error", err)
}
