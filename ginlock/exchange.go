package ginlock

import (
	"net/http"
	"reflect"
	"strings"

	"github.com/gin-gonic/gin"

	"github.com/redlatch/redlatch/httplock"
)

// exchange is an [httplock.Exchange].
type exchange struct {
	c         *gin.Context
	gate      gate   // leads to the writer that c had at the start
	continued bool   // the later handlers were started
	inner     writer // what they write to, from Next on

	// What tells whether c is still ours; see reuse.go.
	keys     reflect.Value // c.Keys, whose type depends on Gin's version; only its identity matters
	request  *http.Request // the last that we found in c, or put there
	guarding bool          // the guard itself is running: it has neither lent c nor returned
	inDoubt  bool          // c was reset, either by the application or for another request
}

func (x *exchange) Route() (string, httplock.Routing) {
	if x.c.FullPath() == "" {
		return "", httplock.NoRoute
	}
	return x.c.FullPath(), httplock.Routed
}

func (x *exchange) Param(name string) (string, bool) {
	value, ok := x.c.Params.Get(name)
	if strings.HasSuffix(x.c.FullPath(), "/*"+name) {
		value = strings.TrimPrefix(value, "/") // only Gin starts a wildcard with it
	}
	return value, ok
}

func (x *exchange) Var(name string) any {
	value, _ := x.c.Get(name)
	return value
}

// CachedBody returns what ShouldBindBodyWith has kept.
func (x *exchange) CachedBody() []byte {
	body, _ := x.Var(gin.BodyBytesKey).([]byte)
	return body
}

func (x *exchange) TooLarge(error) bool { return false }

func (x *exchange) SwapRequest(r *http.Request) *http.Request {
	if !x.ownsContext() {
		return r
	}
	before := x.c.Request
	x.c.Request, x.request = r, r
	return before
}

func (x *exchange) Pass() {
	if x.ownsContext() {
		x.runChain()
	}
}

func (x *exchange) runChain() {
	x.continued = true
	x.lend(x.c.Next)
}

func (x *exchange) Next(tap httplock.Tap) httplock.Ending {
	if !x.ownsContext() {
		return httplock.NotRun
	}
	c, outer, inner := x.c, x.gate.ResponseWriter, &x.inner
	inner.ResponseWriter, inner.tap, inner.through = outer, tap, tap.Wrap(&x.gate)
	inner.writtenBefore, inner.statusBefore = outer.Written(), outer.Status()
	errorsBefore := len(c.Errors)
	c.Writer = inner
	returned := false
	defer func() {
		if !x.ownsContext() {
			return
		}
		c.Writer = outer
		if !returned { // recovery middleware is to find the status as it was set
			inner.leaveStatus()
		}
	}()
	x.runChain()
	returned = true

	if !x.ownsContext() {
		return httplock.Bypassed
	}
	return x.ending(len(c.Errors) > errorsBefore)
}

// ending passes on a status that was set but not yet written, and says how the
// later handlers ended.
func (x *exchange) ending(hasErrors bool) httplock.Ending {
	inner, outer := &x.inner, x.inner.ResponseWriter
	switch {
	case inner.suspect:
		inner.commit()
		return httplock.Bypassed
	case inner.size > 0 && hasErrors && x.c.IsAborted(): // as when rendering fails midway
		return httplock.Failed
	case inner.begun.Load():
		return httplock.Answered
	case inner.writtenBelow(): // HandleContext resets c.Writer
		inner.through.WriteHeader(outer.Status())
		return httplock.Bypassed
	case hasErrors:
		inner.leaveStatus()
		return httplock.Failed
	case inner.status != 0 || outer.Status() != http.StatusOK:
		inner.through.WriteHeader(inner.Status()) // which Gin only notes
	}
	return httplock.Answered
}

// PreviewError can tell no more than the status that the handlers set. Gin has no
// error handler: any middleware further out may write the rest, or nothing.
func (x *exchange) PreviewError(w http.ResponseWriter, _ func(int) bool, _ func(int)) bool {
	if x.inner.status != 0 {
		w.WriteHeader(x.inner.status)
	}
	return false
}
