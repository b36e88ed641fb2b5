package httplock

import (
	"context"
	"net/http"
	"reflect"
	"slices"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/internal/bridge"
)

// An Adapter makes this package's middlewares for a framework whose requests are
// described by X. It is for authors of packages such as ginlock; applications
// have no use for it. The zero value is ready.
//
// Each constructor returns the function to call for a request. That function gets
// the Exchange, a writer for refusals and replays, and the request. It calls the
// Exchange's Pass or Next at most once. If it calls neither, it has answered, and
// the rest of the chain must not run.
type Adapter[X Exchange] struct{}

// Lock is [Lock] for the framework.
func (Adapter[X]) Lock(l *core.Locker, pattern string, opts ...Option) func(X, http.ResponseWriter, *http.Request) {
	return serveWith[X](newGuard("Lock", forLock, reflect.TypeFor[X](), l, []string{pattern}, opts))
}

// LockAll is [LockAll] for the framework.
func (Adapter[X]) LockAll(l *core.Locker, patterns []string, opts ...Option) func(X, http.ResponseWriter, *http.Request) {
	return serveWith[X](newGuard("LockAll", forLock, reflect.TypeFor[X](), l, patterns, opts))
}

// Idempotent is [Idempotent] for the framework.
func (Adapter[X]) Idempotent(l *core.Locker, scope string, opts ...Option) func(X, http.ResponseWriter, *http.Request) {
	return serveWith[X](newGuard("Idempotent", forIdempotent, reflect.TypeFor[X](), l, []string{scope}, opts))
}

// Once is [Once] for the framework.
func (Adapter[X]) Once(l *core.Locker, pattern string, opts ...Option) func(X, http.ResponseWriter, *http.Request) {
	return serveWith[X](newGuard("Once", forOnce, reflect.TypeFor[X](), l, []string{pattern}, slices.Concat(onceDefaults, opts)))
}

// WithVar is [WithVar] with the Exchange as its argument. While value runs, the Exchange has
// been given the request that a hook is to see, by SwapRequest. Another framework's
// middleware panics at set-up if it is given this option.
func (Adapter[X]) WithVar(name string, value func(X) (string, error)) Option {
	return ownedOption{reflect.TypeFor[X](), option{"WithVar", forAll, name != "" && value != nil, func(g *guard) {
		g.vars[name] = func(q *request, r *http.Request) (string, error) {
			defer q.x.SwapRequest(q.x.SwapRequest(r))
			return value(q.x.(X))
		}
	}}}
}

// WithRefusal is [WithRefusal] with the Exchange as its argument. render returns the
// status that it has set, or 0 for none, by which an [Idempotent] or [Once] further out tells
// the refusal from a handler's answer. Another framework's middleware panics at set-up if it
// is given this option.
func (Adapter[X]) WithRefusal(render func(X, *Problem) (status int)) Option {
	return ownedOption{reflect.TypeFor[X](), option{"WithRefusal", forAll, render != nil, func(g *guard) {
		g.refusal = func(q *request, p *Problem) int { return render(q.x.(X), p) }
	}}}
}

func serveWith[X Exchange](g *guard) func(X, http.ResponseWriter, *http.Request) {
	return func(x X, w http.ResponseWriter, r *http.Request) { g.serve(x, w, r) }
}

// An Exchange is one request inside a framework. It reports facts and runs the
// rest of the chain; it decides nothing. Its methods are called on the request's
// goroutine, and only until the middleware returns.
type Exchange interface {
	// Route returns the route's pattern, if known, and how far routing has come.
	Route() (string, Routing)

	// Param returns a route parameter as the framework gives it to handlers, and
	// whether the route has it.
	Param(name string) (string, bool)

	// Var returns what earlier middleware stored in the framework's context, or nil.
	Var(name string) any

	// CachedBody returns the framework's copy of a request body that earlier
	// middleware has consumed, or nil.
	CachedBody() []byte

	// TooLarge reports whether an error from reading the request body is the
	// framework's own for a body over its limit.
	TooLarge(err error) bool

	// SwapRequest makes r the request that the framework hands out from now on,
	// and returns the one that it replaces.
	SwapRequest(r *http.Request) *http.Request

	// Pass runs the rest of the chain as if the middleware were not there.
	Pass()

	// Next runs the rest of the chain, with its response going through the Tap.
	// An error of the chain stays as it is, for middleware further out to see.
	Next(Tap) Ending

	// PreviewError is called after a Next that ended as [Failed] with nothing
	// written. It writes to w as much as it can tell of the framework's answer to
	// the error, and reports whether that is all of it. The real response stays
	// unwritten. stores tells whether an answer with a status would be stored.
	//
	// If the framework can tell, it calls sent with the status of the real answer
	// when that is written, which is after the middleware has returned.
	PreviewError(w http.ResponseWriter, stores func(status int) bool, sent func(status int)) (whole bool)
}

// A LooseBinder is an Exchange whose framework may fill a struct's field sku from SKU or
// sku[]. {query:sku} and {cookie:sku} then refuse a request in which those disagree.
type LooseBinder interface {
	// BindsLoosely reports whether the query keys or cookies SKU and sku[] can take the
	// place of sku, even when that is there too.
	BindsLoosely() bool
}

// A Chained is an Exchange whose framework has middleware that gives later handlers a
// header map of their own, by which the middlewares of one request otherwise know each other.
type Chained interface {
	// SameChain reports whether other is of this same request. It may be called on any goroutine.
	SameChain(other Exchange) bool
}

// A SharedBody is a request's Body that the framework must be given back once it has been read. It
// need not keep a copy of its own, which the body budget would not count.
type SharedBody interface {
	// Share is called before the middleware begins to read and keep the body. kept returns all that it
	// has read so far, or nil once the request has been refused half read.
	Share(kept func() []byte)
}

// RegisterContext lets handlers pass their framework's own context to [Key], [Attempt], [Keep]
// and [NothingDone]. find returns the request's context if ctx is the framework's or descends
// from it, and otherwise nil. Call RegisterContext from an init function only.
func RegisterContext(find func(ctx context.Context) context.Context) { bridge.AddFinder(find) }

// A Tap is where a middleware sees the chain's response.
type Tap interface {
	// Wrap is called once, before the chain runs, with the writer that the response
	// would go to. The response must go to the result instead, which is comparable.
	Wrap(http.ResponseWriter) http.ResponseWriter

	// Records reports whether the response is to be stored. If so, whatever
	// middleware further out does to it must happen below Wrap's writer.
	Records() bool

	// NoteError is told of the error that the chain has left, if the framework has errors.
	NoteError(error)

	// Streams is called if the chain has left a body that is produced while the framework
	// sends it. The lock or claim, and its context, then last until sent is called, which
	// may be on any goroutine. Only its first call counts. With goesOn, what produced the body
	// may still be running, and the lock or claim is kept for one more TTL.
	Streams() (sent func(goesOn bool))
}

// Routing is how far a request has come.
type Routing int

// The stages of routing.
const (
	Routed   Routing = iota // it has a route, or the framework cannot tell
	TooEarly                // routing is still to come: the route is misconfigured
	NoRoute                 // routing found nothing: the request passes if a pattern needs a parameter that it lacks
)

// Ending is how the rest of the chain ended.
type Ending int

// The endings of [Exchange.Next].
const (
	// Answered means that the whole answer, which may be empty, went to the Tap's writer.
	Answered Ending = iota

	// Failed means that the chain left an error, before or after it began to answer.
	Failed

	// Bypassed means that the answer went, or will go, past the Tap's writer. That
	// writer has been given the status if it is known to be the chain's.
	Bypassed

	// Abandoned means that a timeout further in has answered, and the handler may still be
	// running. A timeout that leaves its deadline in the request's context is noticed without it.
	Abandoned

	// Unrouted means that no handler took the request, and the router gives its own 404 or 405.
	Unrouted
)
