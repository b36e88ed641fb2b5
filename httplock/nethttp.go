package httplock

import (
	"net/http"
	"reflect"
	"strings"

	"github.com/redlatch/redlatch/httplock/internal/shim"
)

// plain makes the net/http middlewares, on the same contract as any framework's.
var plain Adapter[*plainExchange]

var timeoutHandler = reflect.TypeOf(http.TimeoutHandler(nil, 0, ""))

func middleware(serve func(*plainExchange, http.ResponseWriter, *http.Request)) func(http.Handler) http.Handler {
	return func(next http.Handler) http.Handler {
		if reflect.TypeOf(next) == timeoutHandler {
			panic("redlatch: an http.TimeoutHandler returns while its handler still runs, which would leave that unguarded: put it outside the middleware")
		}
		builtIn := shim.Later()
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			serve(&plainExchange{w, r, next, builtIn}, w, r)
		})
	}
}

// plainExchange is a request under ServeMux, chi or any router that sets path
// values.
type plainExchange struct {
	w    http.ResponseWriter
	r    *http.Request
	next http.Handler

	builtIn func() *shim.Framework // during whose request the middleware was given next
}

// shimAround returns the framework whose handler may stand behind a net/http middleware, or nil. A shim
// that was built at set-up is looked for only after a handler that was silent.
func shimAround(x Exchange, silent bool) *shim.Framework {
	p, plain := x.(*plainExchange)
	switch {
	case !plain:
		return nil
	case p.builtIn() == nil && silent:
		return shim.Now()
	}
	return p.builtIn()
}

func (x *plainExchange) Route() (string, Routing) { return x.r.Pattern, Routed }
func (x *plainExchange) Var(string) any           { return nil }
func (x *plainExchange) CachedBody() []byte       { return nil }
func (x *plainExchange) TooLarge(error) bool      { return false }
func (x *plainExchange) Pass()                    { x.next.ServeHTTP(x.w, x.r) }

func (x *plainExchange) Param(name string) (string, bool) {
	value, route := x.r.PathValue(name), x.r.Pattern
	return value, value != "" || name == "*" && strings.HasSuffix(route, "*") ||
		strings.Contains(route, "{"+name+"}") || strings.Contains(route, "{"+name+"...}") || strings.Contains(route, "{"+name+":")
}

func (x *plainExchange) SwapRequest(r *http.Request) *http.Request {
	before := x.r
	x.r = r
	return before
}

func (x *plainExchange) Next(t Tap) Ending {
	x.next.ServeHTTP(t.Wrap(x.w), x.r)
	if mux, ok := x.next.(*http.ServeMux); ok && x.r.Pattern == "" {
		// A mux further in may have cleared the Pattern.
		if _, route := mux.Handler(x.r); route == "" {
			return Unrouted
		}
	}
	return Answered
}

// PreviewError has nothing to tell: an http.Handler returns no error.
func (x *plainExchange) PreviewError(http.ResponseWriter, func(int) bool, func(int)) bool {
	return false
}
