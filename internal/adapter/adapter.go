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

	// Route returns the route's pattern, if known, and how far routing has come.
	Route() (string, Routing)

	// Param returns a route parameter as the framework gives it to handlers, and
	// whether the route has it.
	Param(name string) (string, bool)

	// Var returns what earlier middleware stored in the framework's context, or nil.
	Var(name string) any

	// Writer returns the writer below the rest of the chain. record says that the
	// answer is to be stored, so all that is further out must be below it.
	Writer(record bool) http.ResponseWriter

	// Next runs the rest of the chain on r and w, which wraps Writer(record). With
	// record it makes the framework answer a handler's error now.
	Next(w http.ResponseWriter, r *http.Request, record bool) Ending
}

// Routing is how far a request has come.
type Routing int

// The stages.
const (
	Routed   Routing = iota // or the framework cannot tell
	TooEarly                // routing is still to come
	NoRoute                 // routing found nothing
)

// Ending is how the rest of the chain ended.
type Ending int

// The endings.
const (
	Answered    Ending = iota // on w, or with nothing to say
	Failed                    // with an error that is still to be answered
	Interrupted               // with an error after the answer had begun
	Bypassed                  // with a body that did not pass w
)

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
