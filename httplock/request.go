package httplock

import (
	"fmt"
	"net/http"
	"time"

	"github.com/redlatch/redlatch/internal/bridge"
	"github.com/redlatch/redlatch/internal/throttle"
)

// A request is one HTTP request on its way through one guard. It belongs to the
// request's goroutine. It ends in exactly one of pass, run, refuse and replay.
type request struct {
	*guard
	x Exchange
	w http.ResponseWriter // for our own answers
	r *http.Request       // as middleware further out holds it

	body       *body         // nil if the body is left to stream
	content    content       // set by readContent
	waitingFor []string      // the names for which it counts among the waiters
	pauseLeft  time.Duration // of the pause for which it is refused
	out        tap           // between the handler and the client
	scope      scope         // the handler's context
	err        error         // that the chain has left
	stream     *stream       // nil unless the chain has left one

	// attempts are those of the Idempotents further out that had not begun to
	// answer on this same response when the request arrived here.
	attempts []*attempt
}

func newRequest(g *guard, x Exchange, w http.ResponseWriter, r *http.Request) *request {
	q := &request{guard: g, x: x, w: w, r: r}
	outer := scopeOf(r.Context())
	q.body = g.bufferFor(r, outer)
	q.scope = scope{outer: outer, guard: g, exchange: x, response: w.Header(), body: q.body}
	for s := range q.scope.enclosing {
		if s.attempt != nil && s.sameResponse(&q.scope) && s.attempt.unanswered() {
			q.attempts = append(q.attempts, s.attempt)
			s.attempt.unrouted.Store(false)
			s.attempt.begunBefore.Store(s.attempt.handlerReturned.Load() || s.attempt.kept.Load())
		}
	}
	q.report(heldUp)
	return q
}

// report tells the attempts further out how far the request has come.
func (q *request) report(p progress) {
	for _, a := range q.attempts {
		a.progress.Store(int32(p))
	}
}

// reportReturn tells the attempts further out that the rest of the chain is done. Should
// they be sent through a guard again, their handler has begun, unless it was refused.
func (q *request) reportReturn() {
	for _, a := range q.attempts {
		if progress(a.progress.Load()) == mayHaveBegun {
			a.handlerReturned.Store(true)
		}
	}
}

func (q *request) skipped() (skip bool) {
	if q.skip != nil {
		q.callHook(func(r *http.Request) { skip = q.skip(r) })
	}
	return skip
}

// aimAt notes the names that the request is about to ask for, or returns the
// refusal if it could never have them.
func (q *request) aimAt(names []string) *Problem {
	q.scope.names = names
	if err := q.scope.selfConflict(); err != nil {
		return q.misconfigured(err)
	}
	return nil
}

// pass runs the handler unguarded.
func (q *request) pass() {
	if err := q.resume(); err != nil {
		q.refuseUnavailable(err)
		return
	}
	q.rewindBody()
	q.report(mayHaveBegun)
	defer q.reportReturn()
	q.x.Pass()
}

// run runs the handler in its scope, with its response going through the tap. The
// caller has resumed the attempts.
func (q *request) run() (ending Ending) {
	q.rewindBody()
	given := q.give(&q.scope)
	defer func() { q.noteOverrun(q.handBack(&q.scope, given), ending) }()
	q.report(mayHaveBegun)
	defer q.reportReturn()
	ending = q.x.Next(q)
	if ending == Unrouted {
		for _, a := range q.attempts {
			a.unrouted.Store(true)
		}
	}
	return ending
}

// These methods, and Streams, make a request the [Tap] of its chain.
func (q *request) Wrap(w http.ResponseWriter) http.ResponseWriter { return q.out.wrap(w) }
func (q *request) Records() bool                                  { return q.records() }
func (q *request) NoteError(err error)                            { q.err = err }

func (q *request) log(message string, err error) {
	bridge.Logger(q.locker).ErrorContext(q.r.Context(), message, "middleware", q.constructor, "pattern", q.label, "error", err)
}

// logRarely is log for a trouble that every request may meet.
func (q *request) logRarely(lines *throttle.Throttle, message string, err error) {
	dropped, ok := lines.Allow(1)
	if dropped > 0 {
		err = fmt.Errorf("%w (and %d requests since the last such line were not logged)", err, dropped)
	}
	if ok {
		q.log(message, err)
	}
}
