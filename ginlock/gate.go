package ginlock

import (
	"net/http"

	"github.com/gin-gonic/gin"
)

// A gate is how a guard reaches the response. Gin's writer is a part of the context, so
// after a timeout it leads to a response that is over, or to another request's. The gate
// then drops what the guard writes: a refusal, a replay, or a body's last byte.
type gate struct {
	gin.ResponseWriter
	x      *exchange
	header http.Header // the response's at the start
}

func (g *gate) shut() bool { return g.x.guarding && !g.x.ownsContext() }

func (g *gate) Unwrap() http.ResponseWriter       { return g.ResponseWriter }
func (g *gate) WriteString(s string) (int, error) { return g.Write([]byte(s)) }

func (g *gate) Header() http.Header {
	if g.shut() {
		return g.header
	}
	return g.ResponseWriter.Header()
}

func (g *gate) WriteHeader(status int) {
	if !g.shut() {
		g.ResponseWriter.WriteHeader(status)
	}
}

func (g *gate) Write(p []byte) (int, error) {
	if g.shut() {
		return 0, http.ErrHandlerTimeout
	}
	return g.ResponseWriter.Write(p)
}

func (g *gate) Flush() {
	if !g.shut() {
		g.ResponseWriter.Flush()
	}
}
