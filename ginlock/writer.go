package ginlock

import (
	"bufio"
	"cmp"
	"net"
	"net/http"
	"time"

	"github.com/gin-gonic/gin"
)

// writer sends what Gin's handlers write through httplock's writer, which passes
// it on to the embedded one. Like Gin's own, it keeps the status until the first
// write. It also keeps its own account of what has been written, since writers further
// out disagree on what Size and Written mean before that.
type writer struct {
	gin.ResponseWriter
	through http.ResponseWriter

	// As they were at the start:
	writtenBefore bool // the embedded writer said Written already, so that shows nothing
	statusBefore  int
	deadline      time.Time // the request's, or zero

	status   int // 0 until one is set
	size     int // of the body
	begun    bool
	bypassed bool // the answer began on the embedded writer
}

func (w *writer) Written() bool                     { return w.begun || w.ResponseWriter.Written() }
func (w *writer) Unwrap() http.ResponseWriter       { return w.through }
func (w *writer) WriteString(s string) (int, error) { return w.Write([]byte(s)) }

func (w *writer) Size() int {
	if w.begun && !w.bypassed {
		return w.size
	}
	return w.ResponseWriter.Size()
}

func (w *writer) Status() int {
	if w.status == 0 || w.bypassed {
		return w.ResponseWriter.Status()
	}
	return w.status
}

func (w *writer) WriteHeader(status int) {
	if status > 0 && !w.begun {
		w.status = status
	}
}

// writtenBelow reports whether the later handlers have written to the embedded writer
// themselves. After the deadline, what is there may be the answer of a timeout further out.
func (w *writer) writtenBelow() bool {
	return !w.writtenBefore && (w.deadline.IsZero() || time.Now().Before(w.deadline)) && w.ResponseWriter.Written()
}

// leaveStatus leaves a status that was set but not written to middleware further
// out, which is to write the answer.
func (w *writer) leaveStatus() {
	if w.status != 0 && !w.begun && !w.writtenBelow() {
		w.ResponseWriter.WriteHeader(w.status)
	}
}

// commit passes the status on, once, and returns the writer for what follows. It
// does not send the header: a writer further out may still change that at the
// first write.
func (w *writer) commit() http.ResponseWriter {
	if !w.begun {
		w.begun, w.bypassed = true, w.writtenBelow()
		if !w.bypassed {
			w.through.WriteHeader(cmp.Or(w.status, w.statusBefore))
		}
	}
	if w.bypassed {
		return w.ResponseWriter
	}
	return w.through
}

func (w *writer) WriteHeaderNow() {
	w.commit()
	w.ResponseWriter.WriteHeaderNow()
}

func (w *writer) Write(p []byte) (int, error) {
	n, err := w.commit().Write(p)
	w.size += n
	return n, err
}

func (w *writer) Flush() { _ = http.NewResponseController(w.commit()).Flush() }

func (w *writer) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, rw, err := http.NewResponseController(w.through).Hijack()
	if err == nil {
		w.begun = true
	}
	return conn, rw, err
}

func (w *writer) CloseNotify() <-chan bool {
	return w.through.(interface{ CloseNotify() <-chan bool }).CloseNotify()
}
