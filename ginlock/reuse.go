package ginlock

import (
	"net/http"
	"reflect"
	"runtime"
	"strings"

	"github.com/gin-gonic/gin"
)

// A timeout middleware runs the chain on a goroutine of its own. When the time is up it
// aborts the context and returns, and Gin resets the context for another request while
// that goroutine runs on. This file keeps a guard from touching it then.
//
// A reset drops the map in c.Keys and brings another request, so the guard remembers
// both. The application may change both too, as with HandleContext, but only while c is
// lent to it, and it keeps some of the request.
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

// mark takes c as it is now for ours.
func (x *exchange) mark() {
	if x.c.Keys == nil {
		makeKeys(x.c)
	}
	x.keys, x.request = reflect.ValueOf(x.c.Keys), x.c.Request
}

// makeKeys has Gin make the map in c.Keys, under its lock. A Gin without Delete is left with
// the key: removing it without that lock could crash a reader on another goroutine.
func makeKeys(c *gin.Context) {
	const key = "redlatch/ginlock"
	c.Set(key, nil)
	if newer, ok := any(c).(interface{ Delete(key any) }); ok {
		newer.Delete(key)
	}
}

func (x *exchange) wasReset() bool {
	return x.c.Request != x.request && reflect.ValueOf(x.c.Keys).Pointer() != x.keys.Pointer()
}

// lend calls the application's code with c.
func (x *exchange) lend(use func()) {
	x.guarding = false
	defer func() {
		x.guarding = true
		switch {
		case !x.wasReset():
		case madeFrom(x.c.Request, x.request):
			x.mark()
		case x.c.Writer == gin.ResponseWriter(&x.inner):
			// A reset takes our writer out of c. But middleware further in may have put
			// it back after one, with the status that it was keeping.
			x.mark()
			x.inner.suspectTimeout()
		default:
			x.inDoubt = true
		}
	}()
	use()
}

// madeFrom goes by this: a copy of a request has its URL, and a clone its context.
func madeFrom(r, original *http.Request) bool {
	done := original.Context().Done()
	return r.URL == original.URL || done != nil && r.Context().Done() == done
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

// calledFromFurtherOut reports whether the caller serves a request in Gin, yet neither
// under a guard nor in a second engine, which would write through Gin's own writer. A
// guard's writer meets such a caller only in a timeout that is giving up.
func calledFromFurtherOut() (serving bool) {
	var stack [256]uintptr
	frames := runtime.CallersFrames(stack[:runtime.Callers(1, stack[:])])
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		if strings.HasSuffix(frame.Function, "/ginlock.(*exchange).Next") || strings.Contains(frame.Function, "/gin.(*responseWriter).") {
			return false
		}
		serving = serving || strings.HasSuffix(frame.Function, "/gin.(*Engine).ServeHTTP")
	}
	return serving
}
