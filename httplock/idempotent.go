package httplock

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/httplock/internal/fingerprint"
	"github.com/redlatch/redlatch/internal/bridge"
	"github.com/redlatch/redlatch/internal/retry"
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
// A 5xx or a 408 may follow the work, so retries get 500 outcome_unknown, as after a crash.
// A retry runs again after 401, 403, 409, 425 or 429, or where you say so: see [NothingDone],
// [WithStoreIf] and [WithRerun].
//
// A request that only waits for a [Lock] further in has not begun, so a crash then
// leaves its key free to run. Middleware between the two must be repeatable.
//
// Idempotent panics if the scope or an option is bad.
func Idempotent(l *core.Locker, scope string, opts ...Option) func(http.Handler) http.Handler {
	return middleware(plain.Idempotent(l, scope, opts...))
}

func (q *request) isSafeMethod() bool {
	return q.r.Method == http.MethodGet || q.r.Method == http.MethodHead || q.r.Method == http.MethodOptions
}

func (q *request) serveIdempotent() {
	lines := q.r.Header[q.keyHeader]
	if q.isSafeMethod() || len(lines) == 0 && q.optionalKey {
		q.pass()
		return
	}
	key, refusal := q.onceKey(lines)
	if refusal != nil {
		q.refuse(refusal)
		return
	}
	digest, refusal := q.digest()
	if refusal != nil {
		q.refuse(refusal)
		return
	}
	q.runOnce(key, digest)
}

// onceKey returns the scope and the client's key as one name, or the refusal.
func (q *request) onceKey(lines []string) (string, *Problem) {
	if len(lines) == 0 {
		return "", problem(http.StatusBadRequest, "missing_idempotency_key", "The "+q.keyHeader+" header is missing.")
	}
	key, ok := parseKey(lines)
	if !ok {
		return "", problem(http.StatusBadRequest, "bad_idempotency_key",
			"The "+q.keyHeader+" header must be one value of 1 to 255 visible ASCII characters, bare or as a quoted string.")
	}
	names, refusal := q.names()
	if refusal != nil {
		return "", refusal
	}
	names[0] += ":" + core.Name(key)
	return names[0], q.aimAt(names)
}

// digest returns the request's fingerprint, or the refusal.
func (q *request) digest() ([]byte, *Problem) {
	if q.fingerprint == nil {
		if q.content.origin == consumed {
			return nil, q.misconfigured(fmt.Errorf("the request %w", errConsumed))
		}
		if q.unordered {
			return fingerprint.Unordered(q.r, q.content.bytes), nil
		}
		return fingerprint.Of(q.r, q.content.bytes), nil
	}
	var digest []byte
	var err error
	q.callHook(func(r *http.Request) { digest, err = q.fingerprint(r, q.content.bytes) })
	if err != nil {
		q.log("redlatch: WithFingerprint's function failed; answering 400", err)
		return nil, problem(http.StatusBadRequest, "bad_request", "The request could not be compared with earlier ones.")
	}
	return digest, nil
}

// runOnce runs the handler under the key's claim, or answers from its record.
func (q *request) runOnce(key string, digest []byte) {
	q.scope.locks = locksOf(q.r.Context())
	ctx, cleanUp := detach(q.r.Context(), q.scope.locks)
	defer q.afterWork(cleanUp)
	// A hang-up ends a wait, but never the work. ignoreHangUp settles the race
	// between the two: it reports false if the hang-up came first.
	ignoreHangUp := func() bool { return true }
	if q.wait > 0 {
		var giveUp func()
		ctx, giveUp = context.WithCancel(ctx)
		defer q.afterWork(giveUp)
		ignoreHangUp = context.AfterFunc(q.r.Context(), giveUp)
		defer ignoreHangUp()
	}
	wait := q.startWaiting(q.scope.names)
	defer q.stopWaiting()
	defer q.out.finish() // after the store, also in a panic

	attempted := false
	stored, replayed, err := q.locker.Once(ctx, key, digest, func(ctx context.Context) ([]byte, error) {
		q.stopWaiting()
		if err := q.resume(); err != nil || !ignoreHangUp() || ended(ctx) {
			bridge.AttemptOf(ctx).Verdict = retry.NotBegun
			return nil, errors.Join(err, errNotBegun)
		}
		attempted = true
		return (&attempt{q: q}).run(ctx)
	}, append(slices.Clip(q.onceOptions), wait)...)
	q.stopWaiting()

	switch {
	case attempted: // the client has the handler's answer, whatever became of the record
	case replayed:
		q.replay(stored)
	default:
		q.notClaimed(err)
	}
}

// notClaimed answers for a Once call that neither ran the handler nor found an answer.
func (q *request) notClaimed(err error) {
	switch {
	case errors.Is(err, core.ErrMismatch):
		q.refuse(q.keyReused(errForeignRecord))
	case errors.Is(err, core.ErrOutcomeUnknown):
		q.refuse(outcomeUnknown())
	case slices.ContainsFunc(denials, func(denial error) bool { return errors.Is(err, denial) }):
		q.denied(err, problem(http.StatusConflict, "request_in_progress", "A request with this key is still running."))
	default:
		q.refuse(q.unreadable(err))
	}
}

// keyReused returns the 422. For a webhook that is the developer's fault, and fix is logged.
func (q *request) keyReused(fix error) *Problem {
	detail := "The key was used before for a different request."
	switch {
	case q.kind == forOnce:
		q.log("redlatch: the route is misconfigured", fix)
	case q.fingerprint == nil && !q.unordered:
		detail += " The order of query and form fields counts."
	}
	return problem(http.StatusUnprocessableEntity, "idempotency_key_reused", detail)
}

// denials are the errors of Once that say nothing against the record.
var denials = []error{core.ErrHeld, core.ErrUnavailable, core.ErrInvalid, core.ErrClosed, context.Canceled, context.DeadlineExceeded, errNotBegun}
