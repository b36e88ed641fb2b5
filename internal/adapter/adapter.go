// Package adapter is the contract between httplock, which has the policy, and a
// framework's adapter, which has none. An adapter calls httplock's net/http
// middleware with an Exchange as the ResponseWriter.
package adapter

import (
	"net/http"
	"slices"
)

// Exchange is one request inside a framework. Its ResponseWriter methods send
// the middleware's own answers.
type Exchange interface {
	http.ResponseWriter

	// Route returns the matched route's pattern, which is empty before routing.
	// It reports false if routing is over and nothing matched.
	Route() (pattern string, matched bool)

	// Param returns a route parameter as the framework gives it to handlers, and
	// whether the route has it.
	Param(name string) (string, bool)

	// Var returns what earlier middleware stored in the framework's context, or nil.
	Var(name string) any

	// Writer returns the writer that Next's handlers would have had.
	Writer() http.ResponseWriter

	// Next runs the rest of the chain on w and r. With render it makes the
	// framework answer a handler's error now; it reports true if there is an
	// error that it could not have answered.
	Next(w http.ResponseWriter, r *http.Request, render bool) (failed bool)
}

// Owned is an httplock option that works in the named adapter only. httplock
// panics if it meets one that Own has not unwrapped.
type Owned[O any] interface{ Owner() (name string, plain O) }

// Own returns opts with the named adapter's own options unwrapped.
func Own[O any](name string, opts []O) []O {
	opts = slices.Clone(opts)
	for i, opt := range opts {
		if owned, ok := any(opt).(Owned[O]); ok {
			if owner, plain := owned.Owner(); owner == name {
				opts[i] = plain
			}
		}
	}
	return opts
}
