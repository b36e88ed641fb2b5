package httplock

import (
	"net/http"
	"time"

	"github.com/redlatch/redlatch/core"
)

// Lock returns a middleware that holds the lock named by pattern while the
// handler runs. A request that finds it held gets 409, or waits with [WithWait].
//
// The lock is released when the handler returns or panics, never earlier, and
// before the client has the whole response unless the handler flushed all of it.
// The request's context carries the lock, for [core.FromContext], and ends if it
// is lost.
//
// Put a timeout outside this middleware. One inside may return while the handler still
// runs, so once it has fired the lock is kept for one more TTL.
//
// Lock panics if the pattern or an option is bad, and the middleware if its handler is
// an [http.TimeoutHandler].
func Lock(l *core.Locker, pattern string, opts ...Option) func(http.Handler) http.Handler {
	return middleware(plain.Lock(l, pattern, opts...))
}

// LockAll is [Lock] for several names, taken as by [core.Locker.LockAll]. In its patterns
// a * stands for each item of a JSON array, as in "sku:{json:items.*.sku}".
func LockAll(l *core.Locker, patterns []string, opts ...Option) func(http.Handler) http.Handler {
	return middleware(plain.LockAll(l, patterns, opts...))
}

// Idempotent returns a middleware that runs the handler once for each
// Idempotency-Key, and replays its answer to retries with the header
// "Idempotent-Replayed: true". GET, HEAD, QUERY and OPTIONS pass through.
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

// Once returns a middleware for webhooks. It runs the handler once for each event, and
// replays its answer to redeliveries:
//
//	httplock.Once(locker, "shop:stripe:{json:id}")
//
// The pattern is the whole key. Start it with a literal that no other pattern or scope has:
// an event that was done at another path gets 422, unless there is [WithAnyPath]. There is no
// Idempotency-Key, and bodies are not compared, since redeliveries differ. Mount it after the
// check of the sender's signature.
//
// A 2xx is stored, for 96 hours unless [WithRetention] says otherwise. If its body cannot be
// replayed, redeliveries get an empty 200. Any other status asks for redelivery, and that runs
// the handler again. OPTIONS passes through, as do GET, HEAD and QUERY unless they supply a
// {query:...} of the pattern. All else is as in [Idempotent].
//
// Once panics if the pattern or an option is bad.
func Once(l *core.Locker, pattern string, opts ...Option) func(http.Handler) http.Handler {
	return middleware(plain.Once(l, pattern, opts...))
}

// onceDefaults come before the caller's options.
var onceDefaults = []Option{
	WithRetention(96 * time.Hour),
	WithStoreIf(func(status int) bool { return status >= http.StatusOK && status < http.StatusMultipleChoices }),
}
