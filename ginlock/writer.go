package ginlock

import (
	"bufio"
	"net"
	"net/http"

	"github.com/gin-gonic/gin"
)

// writer sends what Gin's handlers write through the policy's writer, which
// passes it on to the embedded one. Like Gin's own, it keeps the status until
// the first write.
type writer struct {
	gin.ResponseWriter
	through http.ResponseWriter
	status  int
	size    int // -1 until written
}

func (w *writer) Size() int                         { return w.size }
func (w *writer) Written() bool                     { return w.size >= 0 }
func (w *writer) Unwrap() http.ResponseWriter       { return w.through }
func (w *writer) WriteString(s string) (int, error) { return w.Write([]byte(s)) }

func (w *writer) Status() int {
	if w.status == 0 {
		return w.ResponseWriter.Status()
	}
	return w.status
}

func (w *writer) WriteHeader(status int) {
	if status > 0 && !w.Written() {
		w.status = status
	}
}

// commit does not send the header: a writer further out may still change it at
// the first write.
func (w *writer) commit() {
	if !w.Written() {
		w.size = 0
		w.through.WriteHeader(w.Status())
	}
}

func (w *writer) WriteHeaderNow() {
	w.commit()
	w.ResponseWriter.WriteHeaderNow()
}

func (w *writer) Write(p []byte) (int, error) {
	w.commit()
	n, err := w.through.Write(p)
	w.size += n
	return n, err
}

func (w *writer) Flush() {
	w.commit()
	_ = http.NewResponseController(w.through).Flush()
}

func (w *writer) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	w.size = max(w.size, 0)
	return http.NewResponseController(w.through).Hijack()
}

func (w *writer) CloseNotify() <-chan bool {
	return w.through.(interface{ CloseNotify() <-chan bool }).CloseNotify()
}
