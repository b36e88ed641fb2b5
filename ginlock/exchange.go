package ginlock

import (
	"bufio"
	"net"
	"net/http"
	"strings"

	"github.com/gin-gonic/gin"
)

// exchange is an adapter.Exchange.
type exchange struct {
	http.ResponseWriter
	c         *gin.Context
	continued bool
}

func (x *exchange) Route() (string, bool)       { return x.c.FullPath(), x.c.FullPath() != "" }
func (x *exchange) Writer() http.ResponseWriter { return x.ResponseWriter }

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

func (x *exchange) Next(w http.ResponseWriter, r *http.Request, _ bool) bool {
	c := x.c
	x.continued = true
	outer, request, errs := c.Writer, c.Request, len(c.Errors)
	defer func() { c.Writer, c.Request = outer, request }()
	c.Writer, c.Request = &writer{ResponseWriter: outer, through: w, size: max(0, outer.Size())}, r
	c.Next()
	if outer.Written() {
		return false
	}
	if len(c.Errors) > errs {
		return true
	}
	w.WriteHeader(outer.Status()) // which Gin only notes
	return false
}

// writer sends what Gin's handlers write through the policy's writer, which
// passes it on to the embedded one.
type writer struct {
	gin.ResponseWriter
	through http.ResponseWriter
	size    int
}

func (w *writer) WriteHeaderNow() {
	if !w.Written() {
		w.through.WriteHeader(w.Status())
		w.ResponseWriter.WriteHeaderNow()
	}
}

func (w *writer) Write(p []byte) (int, error) {
	w.WriteHeaderNow()
	n, err := w.through.Write(p)
	w.size += n
	return n, err
}

func (w *writer) Size() int {
	if !w.Written() {
		return w.ResponseWriter.Size()
	}
	return w.size
}

func (w *writer) Flush() {
	w.WriteHeaderNow()
	_ = http.NewResponseController(w.through).Flush()
}

func (w *writer) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	return http.NewResponseController(w.through).Hijack()
}

func (w *writer) WriteString(s string) (int, error) { return w.Write([]byte(s)) }
func (w *writer) Unwrap() http.ResponseWriter       { return w.through }
