package httplock

import (
	"net/http"
	"reflect"
	"time"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/httplock/internal/body"
	"github.com/redlatch/redlatch/internal/clientkey"
)

// An Option configures a middleware of this package or of a framework's. One
// that is invalid, or does not apply to the middleware, panics at set-up.
type Option interface{ describe() option }

type option struct {
	name  string
	uses  use
	valid bool
	set   func(*guard)
}

func (o option) describe() option { return o }

// use is a set of middlewares.
type use uint8

const (
	forLock use = 1 << iota
	forIdempotent
	forOnce
	forRecords = forIdempotent | forOnce
	forAll     = forLock | forRecords
)

// ownedOption is an option that works with one type of Exchange only.
type ownedOption struct {
	exchange reflect.Type
	option
}

// lockOption passes an option on to core, which checks it.
func lockOption(name string, uses use, opt core.LockOption) Option {
	return option{name, uses, true, func(g *guard) { g.flow.LockOptions = append(g.flow.LockOptions, opt) }}
}

func onceOption(name string, opt core.OnceOption) Option {
	return option{name, forRecords, true, func(g *guard) { g.flow.OnceOptions = append(g.flow.OnceOptions, opt) }}
}

// WithWait makes a request wait up to d for its turn, or for the first answer to
// its idempotency key, before it gets 409. The default is not to wait.
//
// A Lock that may wait first reads a body with a declared length of up to 64 KiB,
// so that a hang-up is noticed and the server's ReadTimeout cannot cut the body.
// Where [WithBodyBudget] has no room for it, that body streams instead.
func WithWait(d time.Duration) Option {
	return option{"WithWait", forAll, d >= 0, func(g *guard) { g.flow.Wait = d }}
}

// WithMaxWaiters bounds how many requests wait for one name in this middleware.
// Further ones get 409 if it is held. The default is 1,000.
func WithMaxWaiters(n int) Option {
	return option{"WithMaxWaiters", forAll, n >= 0, func(g *guard) { g.flow.MaxWaiters = n }}
}

// WithTTL sets how long a crashed instance blocks others; see [core.WithTTL]. It
// does not limit the handler.
func WithTTL(d time.Duration) Option { return lockOption("WithTTL", forAll, core.WithTTL(d)) }

// WithMaxHold ends a stuck handler's context after d, and lets its lock or key go; see
// [core.WithMaxHold]. Under Idempotent and Once that leaves the outcome unknown. There d includes
// the wait for a [Lock] further in, which stays held unless it has the option too.
func WithMaxHold(d time.Duration) Option {
	return lockOption("WithMaxHold", forAll, core.WithMaxHold(d))
}

// WithMinHold keeps the name taken for d, however soon the handler returns; see
// [core.WithMinHold]. It applies to Lock and LockAll only.
func WithMinHold(d time.Duration) Option {
	return lockOption("WithMinHold", forLock, core.WithMinHold(d))
}

// WithShared takes a read lock; see [core.WithShared]. It applies to Lock and
// LockAll only.
func WithShared() Option {
	return option{"WithShared", forLock, true, func(g *guard) {
		g.flow.LockOptions, g.flow.Mode.Shared = append(g.flow.LockOptions, core.WithShared()), true
	}}
}

// WithLimit admits n requests for a name at a time; see [core.WithLimit]. It
// applies to Lock and LockAll only.
func WithLimit(n int) Option {
	return option{"WithLimit", forLock, true, func(g *guard) {
		g.flow.LockOptions, g.flow.Mode.Limit = append(g.flow.LockOptions, core.WithLimit(n)), n
	}}
}

// WithFailOpen runs the handler unguarded, in place of answering 503, when Redis
// is unavailable. Requests may then overlap or run twice.
//
// An error reply, such as OOM, counts as unavailable, and so does a master's pause. Some requests still get 503, such as those
// in a [core.WithFailoverGrace], those whose key is known to have a record, and one that has
// queued for a [Lock] inside [Idempotent] if Redis cannot record that its work begins.
func WithFailOpen() Option {
	return option{"WithFailOpen", forAll, true, func(g *guard) { g.flow.FailOpen = true }}
}

// WithSkip lets the requests for which skip returns true through untouched.
func WithSkip(skip func(*http.Request) bool) Option {
	return option{"WithSkip", forAll, skip != nil, func(g *guard) { g.skip = skip }}
}

// WithVar supplies the placeholder {var:name}. An error or an empty value is
// answered with 400; the error is logged, and not shown to the client. Each framework's
// package has a WithVar of its own, for a value in the framework's context.
func WithVar(name string, value func(*http.Request) (string, error)) Option {
	return option{"WithVar", forAll, name != "" && value != nil, func(g *guard) {
		g.vars[name] = func(_ *request, r *http.Request) (string, error) { return value(r) }
	}}
}

// WithMaxBody bounds the request body that Idempotent, {json:...} or {form:...}
// reads into memory. A longer one is answered with 413. The default is 8 MiB.
func WithMaxBody(bytes int64) Option {
	return option{"WithMaxBody", forAll, bytes > 0, func(g *guard) { g.body.Limit = bytes }}
}

// WithBodyBudget bounds the memory that request bodies take together while they are
// buffered. A request that finds no room is answered with 503. Bodies over 64 KiB
// may fill three quarters of the budget. One request at a time may go past it, so a
// lone body within [WithMaxBody] is always served: allow for that much more.
//
// Each call makes one budget, which all middlewares that are given the returned
// Option share. Those without the option share 64 MiB for the whole process.
func WithBodyBudget(bytes int64) Option {
	shared := &body.Budget{Limit: bytes}
	return option{"WithBodyBudget", forAll, bytes > 0, func(g *guard) { g.body.Budget = shared }}
}

// WithRefusal renders refusals in place of the default problem+json. Any
// Retry-After or Location header is set before it is called.
func WithRefusal(render func(http.ResponseWriter, *http.Request, *Problem)) Option {
	return option{"WithRefusal", forAll, render != nil, func(g *guard) {
		g.refusal = func(q *request, p *Problem) int {
			return q.statusOf(func(w http.ResponseWriter) { render(w, q.r, p) })
		}
	}}
}

// WithKeyHeader makes Idempotent read its key from another header than
// Idempotency-Key. For webhooks see [Once].
func WithKeyHeader(name string) Option {
	return option{"WithKeyHeader", forIdempotent, clientkey.Visible(name), func(g *guard) { g.keyHeader = http.CanonicalHeaderKey(name) }}
}

// WithOptionalKey makes Idempotent or Once let a request without a key through, unguarded.
// For Once that is one which lacks a value of the pattern, such as a sender's check of the
// URL. A value that is ambiguous, empty or unreadable still gets 400.
func WithOptionalKey() Option {
	return option{"WithOptionalKey", forRecords, true, func(g *guard) { g.optionalKey = true }}
}

// WithAnyPath makes Once replay an event that was done at another path, in place of answering
// 422. It is for routes that share their work, such as an old and a new URL.
func WithAnyPath() Option {
	return option{"WithAnyPath", forOnce, true, func(g *guard) { g.anyPath = true }}
}

// WithRetention sets how long an answer is kept. The default is 24 hours for
// Idempotent, and 96 for Once. An unknown outcome is kept longer; see [core.WithRetention].
func WithRetention(d time.Duration) Option { return onceOption("WithRetention", core.WithRetention(d)) }

// WithRerun makes Idempotent or Once run the handler again after an attempt whose outcome
// is unknown, in place of answering 500. The handler must check, when [Attempt] is
// over 1, what was done before.
func WithRerun() Option { return onceOption("WithRerun", core.WithRerun()) }

// WithStoreIf decides for every status: an answer that store accepts is replayed, and after
// any other a retry runs the handler again. So reject only a status that never follows the
// work. It replaces Idempotent's table, in which a 5xx is neither, and Once's "2xx".
func WithStoreIf(store func(status int) bool) Option {
	return option{"WithStoreIf", forRecords, store != nil, func(g *guard) { g.storeIf = store }}
}

// WithMaxResponse bounds the response body that is stored. The first
// caller gets all of a longer one, and retries get 410. The default is 1 MiB.
func WithMaxResponse(bytes int64) Option {
	return option{"WithMaxResponse", forRecords, bytes > 0, func(g *guard) { g.maxResponse = bytes }}
}

// WithFingerprint replaces Idempotent's comparison of method, path, query and
// body: requests with one key are the same if the function returns the same bytes
// for them. It must not change body. If earlier middleware has consumed the body,
// that is Gin's cached copy, the URL-encoded form encoded anew, or else what was
// left. An error is answered with 400.
func WithFingerprint(fingerprint func(r *http.Request, body []byte) ([]byte, error)) Option {
	return option{"WithFingerprint", forIdempotent, fingerprint != nil, func(g *guard) { g.fingerprint = fingerprint }}
}
