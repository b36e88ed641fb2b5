package ginlock

import (
	"errors"
	"reflect"

	"github.com/gin-gonic/gin"
)

// A timeout middleware runs the chain on a goroutine of its own. When the time is up it
// aborts the context and returns, and Gin gives the context to another request while
// that goroutine runs on. This file keeps a guard from touching it then.

// ownsContext reports whether c still serves this request. It must be asked before each
// change to c.
func (x *exchange) ownsContext() bool {
	// Reuse undoes the abort only once c has another writer, so asking in this order
	// cannot miss both. After the later handlers have started an abort may be theirs,
	// and the timeout's shows in their writer instead.
	timedOut := x.inner.overtaken.Load() || !x.continued && x.c.IsAborted()
	return !timedOut && !x.reused()
}

// reused reports whether Gin has given c to another request.
func (x *exchange) reused() bool {
	return x.server.Comparable() && !x.server.Equal(serverWriter(x.c))
}

var ownWriter, hasOwnWriter = reflect.TypeFor[gin.Context]().FieldByName("writermem")

// serverWriter returns the writer that Gin was called with. It is private to Gin, and so
// the one part of a context that tells requests apart and that no middleware replaces.
func serverWriter(c *gin.Context) reflect.Value {
	if !hasOwnWriter {
		return reflect.Value{}
	}
	return reflect.ValueOf(c).Elem().FieldByIndex(ownWriter.Index).Field(0).Elem()
}

// errReused is a panic, which the timeout's goroutine recovers from.
var errReused = errors.New("redlatch: a timeout middleware let Gin reuse the context of a request that was waiting")

// leaveReused does not return if the guard was to stop the chain and no longer can.
// Gin's loop would go on with the other request's handlers, past its guards.
func (x *exchange) leaveReused() {
	if x.unwinding || !x.continued && x.reused() {
		panic(errReused)
	}
}

// runChain starts the later handlers. It holds back the errReused of a guard among
// them, so that an Idempotent can first record that nothing began.
func (x *exchange) runChain() {
	defer func() {
		if !x.reused() {
			return
		}
		value := recover()
		x.unwinding = value == any(errReused)
		if value != nil && !x.unwinding {
			panic(value)
		}
	}()
	x.continued = true
	x.c.Next()
}
