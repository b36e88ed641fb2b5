package httplock

import (
	"context"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/redlatch/redlatch/internal/bridge"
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
	graceLeft  time.Duration // of a failover grace for which it is refused
	out        tap           // between the handler and the client
	scope      scope         // the handler's context

	// attempts are those of the Idempotents further out that had not begun to
	// answer on this same response when the request arrived here.
	attempts []*attempt
}

func newRequest(g *guard, x Exchange, w http.ResponseWriter, r *http.Request) *request {
	q := &request{guard: g, x: x, w: w, r: r}
	outer := scopeOf(r.Context())
	q.body = g.bufferFor(r, outer)
	q.scope = scope{outer: outer, guard: g, response: w.Header(), body: q.body}
	for s := range q.scope.enclosing {
		if s.attempt != nil && s.sameResponse(&q.scope) && s.attempt.unanswered() {
			q.attempts = append(q.attempts, s.attempt)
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
func (q *request) run() Ending {
	q.rewindBody()
	given := q.r.WithContext(&q.scope)
	q.x.SwapRequest(given)
	defer q.handBack(given)
	q.report(mayHaveBegun)
	defer q.reportReturn()
	ending := q.x.Next(q)
	if ending == NotRun {
		q.report(refused)
	}
	return ending
}

// Wrap, Records and StatusSet make a request the [Tap] of its chain.
func (q *request) Wrap(w http.ResponseWriter) http.ResponseWriter { return q.out.wrap(w) }
func (q *request) Records() bool                                  { return q.records() }

func (q *request) StatusSet() {
	if own := q.scope.attempt; own != nil {
		own.noteStatus()
	}
	for _, a := range q.attempts {
		a.noteStatus()
	}
}

// handBack shows middleware further out what the chain did to its request, as if
// it had not been given a copy. Only the lock, and the end of the lock's context,
// stay behind.
func (q *request) handBack(given *http.Request) {
	// Changes in place. net/http too looks for them, to remove a multipart form's files.
	if !identical[context.Context](given.Context(), &q.scope) {
		*q.r = *given.WithContext(q.later(given)) // as the chain must have done
	} else {
		copyChanges(q.r, given)
	}
	// A replacement, such as by Gin's c.Request = c.Request.WithContext(ctx).
	left := q.x.SwapRequest(q.r)
	if left != given && left != q.r {
		q.x.SwapRequest(left.WithContext(q.later(left)))
	}
}

// copyChanges writes only the fields that differ, since middleware further out may be
// reading the others on another goroutine.
func copyChanges(to, from *http.Request) {
	if to.Pattern != from.Pattern {
		copyRoute(to, from)
	}
	update(&to.Method, from.Method)
	update(&to.URL, from.URL)
	update(&to.Host, from.Host)
	update(&to.RemoteAddr, from.RemoteAddr)
	update(&to.RequestURI, from.RequestURI)
	update(&to.ContentLength, from.ContentLength)
	update(&to.MultipartForm, from.MultipartForm)
	updateMap(&to.Header, from.Header)
	updateMap(&to.Form, from.Form)
	updateMap(&to.PostForm, from.PostForm)
	if !identical(to.Body, from.Body) {
		to.Body = from.Body
	}
}

// copyRoute copies a later router's pattern and values. A name that an earlier router
// has too keeps its value, since all copies of the request share that.
func copyRoute(to, from *http.Request) {
	earlier := wildcards(to.Pattern)
	to.Pattern = from.Pattern
	for _, name := range wildcards(from.Pattern) {
		if !slices.Contains(earlier, name) {
			to.SetPathValue(name, from.PathValue(name))
		}
	}
	if strings.HasSuffix(from.Pattern, "*") { // chi's wildcard
		to.SetPathValue("*", from.PathValue("*"))
	}
}

func wildcards(pattern string) []string {
	names := strings.Split(pattern, "{")[1:]
	for i, rest := range names {
		names[i] = rest[:max(0, strings.IndexAny(rest, ".:}"))]
	}
	return names
}

func update[T comparable](field *T, value T) {
	if *field != value {
		*field = value
	}
}

func updateMap[M ~map[string][]string](field *M, value M) {
	if reflect.ValueOf(*field).Pointer() != reflect.ValueOf(value).Pointer() {
		*field = value
	}
}

// later returns the context for middleware further out, given the chain's request.
func (q *request) later(left *http.Request) context.Context {
	return &laterContext{q.r.Context(), &q.scope, context.WithoutCancel(left.Context())}
}

// laterContext is the context from further out, with the values that the chain
// has added to the one that it was given.
type laterContext struct {
	context.Context
	given, left context.Context
}

func (c *laterContext) Value(key any) any {
	if value := c.left.Value(key); value != nil && !identical(value, c.given.Value(key)) {
		return value
	}
	return c.Context.Value(key)
}

// identical is == that gives false where that would panic.
func identical[T comparable](a, b T) bool {
	value := reflect.ValueOf(a)
	// A pointer is the usual case, and is spared Comparable's allocations.
	return (!value.IsValid() || value.Kind() == reflect.Pointer || value.Comparable()) && a == b
}

func (q *request) log(message string, err error) {
	bridge.Logger(q.locker).ErrorContext(q.r.Context(), message, "middleware", q.constructor, "pattern", q.label, "error", err)
}
