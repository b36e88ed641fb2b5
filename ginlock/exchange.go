package ginlock

import (
	"net/http"
	"strings"

	"github.com/gin-gonic/gin"

	"github.com/redlatch/redlatch/internal/adapter"
)

// exchange is an adapter.Exchange.
type exchange struct {
	http.ResponseWriter
	c         *gin.Context
	continued bool
}

func (x *exchange) Writer(bool) http.ResponseWriter { return x.ResponseWriter }

func (x *exchange) Route() (string, adapter.Routing) {
	if x.c.FullPath() == "" {
		return "", adapter.NoRoute
	}
	return x.c.FullPath(), adapter.Routed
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

func (x *exchange) Next(w http.ResponseWriter, r *http.Request, _ bool) adapter.Ending {
	c := x.c
	x.continued = true
	outer, request, errs := c.Writer, c.Request, len(c.Errors)
	defer func() { c.Writer, c.Request = outer, request }()
	inner := &writer{ResponseWriter: outer, through: w, size: outer.Size()}
	c.Writer, c.Request = inner, r
	c.Next()
	switch {
	case inner.size > 0 && len(c.Errors) > errs && c.IsAborted(): // as when rendering fails
		return adapter.Interrupted
	case inner.Written():
	case outer.Written(): // HandleContext resets c.Writer
		w.WriteHeader(outer.Status())
		return adapter.Bypassed
	case len(c.Errors) > errs:
		if inner.status != 0 {
			outer.WriteHeader(inner.status)
		}
		return adapter.Failed
	case inner.status != 0 || outer.Status() != http.StatusOK:
		w.WriteHeader(inner.Status()) // which Gin only notes
	}
	return adapter.Answered
}
