package ginlock

import (
	"net/http"

	"github.com/gin-gonic/gin"

	"github.com/redlatch/redlatch/httplock"
)

// refuse aborts the chain and has render answer. Under an Idempotent, it returns the
// status that render has set, if any.
func (x *exchange) refuse(render func(*gin.Context, *httplock.Problem), p *httplock.Problem) int {
	c := x.c
	c.Abort()
	w := &statusWatcher{ResponseWriter: c.Writer}
	if httplock.Attempt(c.Request.Context()) > 0 {
		c.Writer = w
		defer func() {
			if c.Writer == gin.ResponseWriter(w) {
				c.Writer = w.ResponseWriter
			}
		}()
	}
	render(c, p)
	if w.status == 0 && c.Writer.Written() { // as by HandleContext
		return c.Writer.Status()
	}
	return w.status
}

// statusWatcher tells a status of 200 from none, which Gin's writer does not.
type statusWatcher struct {
	gin.ResponseWriter
	status int
}

func (w *statusWatcher) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *statusWatcher) WriteHeader(status int) {
	if status > 0 {
		w.status = status
	}
	w.ResponseWriter.WriteHeader(status)
}
