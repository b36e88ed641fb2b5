package ginlock

import (
	"reflect"
	"runtime"
)

// A timeout middleware runs the chain on a goroutine of its own. When the time is up it
// aborts the context and returns, and Gin resets the context for another request while
// that goroutine runs on. This file keeps a guard from touching it then.
//
// A reset drops the map in c.Keys, so the guard remembers that map. HandleContext resets
// the context too, but only the application calls that, and it keeps the request.
//
//	ours --a reset while the guard runs-----------------------------> reused
//	 | ^
//	 | '--a reset while it is lent out, and the request is the same
//	 '----a reset while it is lent out, and the request is another--> inDoubt

// ownsContext reports whether c still serves this request. It must be asked before each
// change to c.
func (x *exchange) ownsContext() bool {
	// After the later handlers have started an abort may be theirs, and the timeout's
	// shows in their writer instead.
	timedOut := x.inner.overtaken.Load() || !x.continued && x.c.IsAborted()
	return !timedOut && !x.wasReset()
}

// mark remembers c's map. Set makes one if there is none, under Gin's lock.
func (x *exchange) mark() {
	x.c.Set(x, nil)
	x.c.Delete(x)
	x.keys = x.c.Keys
}

func (x *exchange) wasReset() bool {
	return reflect.ValueOf(x.c.Keys).Pointer() != reflect.ValueOf(x.keys).Pointer()
}

// lend calls the application's code with c.
func (x *exchange) lend(use func()) {
	given := x.c.Request
	defer func() {
		if !x.wasReset() {
			return
		}
		// A copy of a request has its URL, and a clone its context.
		left, done := x.c.Request, given.Context().Done()
		if left.URL == given.URL || done != nil && left.Context().Done() == done {
			x.mark()
		} else {
			x.inDoubt = true
		}
	}()
	use()
}

// leaveIfReused ends the goroutine, which is the timeout's, if c is known to serve
// another request. Gin's loop would go on with that request's handlers, past its guards.
// A panic would not do: recovery middleware would answer that request, and without any
// the process would end.
func (x *exchange) leaveIfReused() {
	if x.wasReset() && !x.inDoubt {
		runtime.Goexit()
	}
}
