package httplock

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/httplock/internal/fingerprint"
)

// Idempotent returns a middleware that runs the handler once for each
// Idempotency-Key, and replays its answer to retries with the header
// "Idempotent-Replayed: true". GET, HEAD and OPTIONS pass through.
//
// The scope is a pattern that says whose keys these are, such as
// "user:{var:user}". A replay skips all that is inside the middleware, so mount
// it after authentication.
//
// A duplicate of a running request gets 409, or waits with [WithWait]. The same
// key with another method, path, query or body gets 422. A client's hang-up does
// not end the handler's context: the work finishes and its answer waits for the
// retry. [Problem] lists the other answers.
//
// Idempotent panics if the scope or an option is bad.
func Idempotent(l *core.Locker, scope string, opts ...Option) func(http.Handler) http.Handler {
	g := newGuard("Idempotent", forIdempotent, l, []string{scope}, opts)
	for _, opt := range g.lock {
		g.once = append(g.once, opt)
	}
	g.check(func(ended context.Context) error {
		_, _, err := l.Once(ended, "key", nil, func(context.Context) ([]byte, error) { return nil, nil }, g.once...)
		return err
	})
	return g.middleware(serveIdempotent)
}

// Attempt returns, in a handler under [Idempotent], how many times it has been
// started for the request's key, this time included. Elsewhere it returns 0.
func Attempt(ctx context.Context) int { return core.Attempt(ctx) }

func storedByDefault(status int) bool {
	return status < http.StatusInternalServerError && !slices.Contains([]int{401, 403, 408, 409, 425, 429}, status)
}

var errNotStored = errors.New("the answer is not one to store")

func serveIdempotent(q *request) {
	lines := q.r.Header[q.keyHeader]
	if method := q.r.Method; method == http.MethodGet || method == http.MethodHead || method == http.MethodOptions || len(lines) == 0 && q.optionalKey {
		q.pass()
		return
	}
	if len(lines) == 0 {
		q.refuse(problem(http.StatusBadRequest, "missing_idempotency_key", "The "+q.keyHeader+" header is missing."))
		return
	}
	key, ok := parseKey(lines)
	if !ok {
		q.refuse(problem(http.StatusBadRequest, "bad_idempotency_key",
			"The "+q.keyHeader+" header must be one value of 1 to 255 visible ASCII characters, bare or as a quoted string."))
		return
	}
	scope, ok := q.names()
	if !ok {
		return
	}
	if digest, ok := q.digest(); ok {
		q.runOnce(scope[0]+":"+core.Name(key), digest)
	}
}

// digest returns the fingerprint, or refuses the request and reports false.
func (q *request) digest() ([]byte, bool) {
	if q.fingerprint != nil {
		digest, err := q.fingerprint(q.r, q.body)
		if err != nil {
			q.log("redlatch: WithFingerprint's function failed; answering 400", err)
			q.refuse(problem(http.StatusBadRequest, "bad_request", "The request could not be compared with earlier ones."))
		}
		return digest, err == nil
	}
	if q.drained() {
		q.misconfigured(fmt.Errorf("the request %w", errDrained))
		return nil, false
	}
	return fingerprint.Of(q.r, q.body), true
}

func (q *request) runOnce(key string, digest []byte) {
	ctx, cancel := detach(q.r.Context())
	defer cancel()
	// A hang-up ends a wait, but never the work.
	present := func() bool { return true }
	if q.wait > 0 {
		var giveUp func()
		ctx, giveUp = context.WithCancel(ctx)
		defer giveUp()
		present = context.AfterFunc(q.r.Context(), giveUp)
		defer present()
	}
	wait, waited := q.queue(key)
	defer waited()
	out, ran := &tap{}, false
	defer out.finish()
	stored, replayed, err := q.locker.Once(ctx, key, digest, func(ctx context.Context) ([]byte, error) {
		waited()
		if ran = present(); !ran {
			return nil, context.Canceled
		}
		return q.record(ctx, out)
	}, append(slices.Clip(q.once), wait)...)
	waited()

	switch {
	case ran: // the client has the handler's answer, whatever became of the record
	case replayed:
		q.replay(stored)
	case errors.Is(err, core.ErrMismatch):
		q.refuse(problem(http.StatusUnprocessableEntity, "idempotency_key_reused", "The key was used before for a different request."))
	case errors.Is(err, core.ErrOutcomeUnknown):
		q.refuse(outcomeUnknown())
	case slices.ContainsFunc(denials, func(denial error) bool { return errors.Is(err, denial) }):
		q.denied(err, problem(http.StatusConflict, "request_in_progress", "A request with this key is still running."))
	default:
		q.unreadable(err)
	}
}

func outcomeUnknown() *Problem {
	return problem(http.StatusInternalServerError, "outcome_unknown", "A request with this key began and left no answer. It may or may not have taken effect.")
}

var denials = []error{core.ErrHeld, core.ErrUnavailable, core.ErrInvalid, core.ErrClosed, context.Canceled, context.DeadlineExceeded}

// detach returns ctx without its cancellation. What the server itself has set
// still counts: a deadline, and the loss of an enclosing lock.
func detach(ctx context.Context) (context.Context, func()) {
	detached := context.WithoutCancel(ctx)
	var stops []func()
	for _, k := range enclosingLocks(ctx) {
		held := k.Context()
		bound, cancel := context.WithCancelCause(detached)
		stop := context.AfterFunc(held, func() { cancel(context.Cause(held)) })
		detached, stops = bound, append(stops, func() { stop(); cancel(nil) })
	}
	if deadline, ok := ctx.Deadline(); ok {
		timed, stop := context.WithDeadline(detached, deadline)
		detached, stops = timed, append(stops, stop)
	}
	return detached, func() {
		for _, stop := range stops {
			stop()
		}
	}
}
