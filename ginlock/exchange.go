package ginlock

import (
	"errors"
	"net/http"
	"strings"

	"github.com/gin-gonic/gin"

	"github.com/redlatch/redlatch/httplock"
)

// exchange is an [httplock.Exchange].
type exchange struct {
	c         *gin.Context
	keyed     bool   // the guard is an Idempotent or a Once
	continued bool   // the later handlers were started
	inner     writer // what they write to, from Next on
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

// SameChain sees through gin-contrib/timeout, which keeps the later handlers' header apart.
func (x *exchange) SameChain(other httplock.Exchange) bool {
	sibling, ok := other.(*exchange)
	return ok && sibling.c == x.c
}

func (x *exchange) SwapRequest(r *http.Request) (before *http.Request) {
	before, x.c.Request = x.c.Request, r
	return before
}

func (x *exchange) Pass() {
	x.continued = true
	if x.keyed {
		defer keepFindable(x.c)()
	}
	x.c.Next()
}

func (x *exchange) Next(tap httplock.Tap) httplock.Ending {
	c, outer, inner := x.c, x.c.Writer, &x.inner
	*inner = writer{ResponseWriter: outer, through: tap.Wrap(outer), writtenBefore: outer.Written(), statusBefore: outer.Status()}
	inner.deadline, _ = c.Request.Context().Deadline()
	_, routing := x.Route()
	errorsBefore := len(c.Errors)
	c.Writer = inner
	defer func() {
		c.Writer = outer
		inner.leaveStatus() // for a recovery, or for the middleware that renders errors
	}()
	x.Pass()

	var err error
	for _, left := range c.Errors[min(errorsBefore, len(c.Errors)):] {
		err = errors.Join(err, left)
	}
	tap.NoteError(err)
	return x.ending(err != nil, routing)
}

// ending passes on a status that was set but not yet written, and says how the
// later handlers ended.
func (x *exchange) ending(hasErrors bool, routing httplock.Routing) httplock.Ending {
	inner := &x.inner
	switch {
	case inner.bypassed || !inner.begun && inner.writtenBelow(): // as by HandleContext, which resets c.Writer
		inner.through.WriteHeader(inner.ResponseWriter.Status())
		return httplock.Bypassed
	case inner.size > 0 && hasErrors && x.c.IsAborted(): // as when rendering fails midway
		return httplock.Failed
	case inner.begun:
		return httplock.Answered
	case hasErrors:
		return httplock.Failed
	case inner.status == 0 && routing == httplock.NoRoute:
		return httplock.Unrouted
	case inner.status != 0 || inner.statusBefore != http.StatusOK:
		inner.commit() // which Gin only notes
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
