package ginlock

import (
	"bufio"
	"net"
	"net/http"
	"sync/atomic"

	"github.com/gin-gonic/gin"

	"github.com/redlatch/redlatch/httplock"
)

// writer sends what Gin's handlers write through httplock's writer, which passes
// it on to the embedded one. Like Gin's own, it keeps the status until the first
// write.
//
//	unwritten --a write, Flush or Hijack--> begun
//	    |                                     |
//	    '--------a timeout's abort------------'--> overtaken
//
// It keeps that state itself, since writers further out disagree on what Size and
// Written mean before a write.
//
// A timeout middleware may answer on the writer below. It aborts through c.Writer
// from its own goroutine, and lets Gin reuse the context while the handler still
// runs. Its status is not the handler's, so from then on nothing goes through
// httplock's writer. The two atomic fields are all that this other goroutine
// changes here.
type writer struct {
	gin.ResponseWriter
	tap           httplock.Tap
	through       http.ResponseWriter
	writtenBefore bool // the embedded writer said Written from the start, so that shows nothing
	statusBefore  int  // of the embedded writer, at the start

	status  int  // 0 until one is set
	size    int  // of the body
	suspect bool // the status is a failure that may not be the handler's last word

	begun, overtaken atomic.Bool // neither is ever cleared
}

func (w *writer) Written() bool                     { return w.begun.Load() || w.ResponseWriter.Written() }
func (w *writer) Unwrap() http.ResponseWriter       { return w.through }
func (w *writer) WriteString(s string) (int, error) { return w.Write([]byte(s)) }

func (w *writer) Size() int {
	if w.begun.Load() {
		return w.size
	}
	return w.ResponseWriter.Size()
}

func (w *writer) Status() int {
	if w.overtaken.Load() || w.status == 0 {
		return w.ResponseWriter.Status()
	}
	return w.status
}

// writtenBelow reports whether the embedded writer has been written to since the
// handlers began.
func (w *writer) writtenBelow() bool { return !w.writtenBefore && w.ResponseWriter.Written() }

// noticeOvertaking reports whether the writer is overtaken. Before it has begun, any
// write below shows that.
func (w *writer) noticeOvertaking() bool {
	// begun is read again: commit sets it before it writes, so a write of our own is
	// never taken for someone else's.
	if !w.begun.Load() && w.writtenBelow() && !w.begun.Load() {
		w.overtaken.Store(true)
	}
	return w.overtaken.Load()
}

func (w *writer) WriteHeader(status int) {
	if w.isTimeouts(status) {
		w.overtaken.Store(true)
	}
	switch {
	case w.noticeOvertaking():
		w.ResponseWriter.WriteHeader(status) // which may be a guard's too, and must notice
	case status <= 0:
	case !w.begun.Load():
		w.status = status
		w.tap.StatusSet()
	case status < http.StatusBadRequest: // whoever began the answer, the handler went on
		w.suspectTimeout()
	}
}

// suspectTimeout notes that the status is no ground for a second run, if it is one that
// a timeout gives. A guard just further out has been given the same status.
func (w *writer) suspectTimeout() {
	if w.status != http.StatusRequestTimeout && w.status < http.StatusInternalServerError {
		return
	}
	w.suspect = true
	if outer, ok := w.ResponseWriter.(*writer); ok {
		outer.suspect = true
	}
}

// isTimeouts reports whether status comes from a timeout's abort. That is known by its
// caller. Under a second timeout it is not, but a handler's own 408 is the first answer,
// and gin-contrib/timeout's comes second: to the handler's, or to the one that it gave below.
func (w *writer) isTimeouts(status int) bool {
	second := w.begun.Load() || w.ResponseWriter.Status() != w.statusBefore
	return status == http.StatusRequestTimeout && second || status >= http.StatusBadRequest && calledFromFurtherOut()
}

// leaveStatus leaves a status that was set but not written to middleware further
// out, which is to write the answer.
func (w *writer) leaveStatus() {
	if w.status != 0 && !w.begun.Load() {
		w.ResponseWriter.WriteHeader(w.status)
	}
}

// commit passes the status on, once, and returns the writer for what follows. It
// does not send the header: a writer further out may still change that at the
// first write.
func (w *writer) commit() http.ResponseWriter {
	if w.noticeOvertaking() {
		return w.ResponseWriter
	}
	if !w.begun.Swap(true) {
		w.through.WriteHeader(w.Status())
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
		w.begun.Store(true)
	}
	return conn, rw, err
}

func (w *writer) CloseNotify() <-chan bool {
	return w.through.(interface{ CloseNotify() <-chan bool }).CloseNotify()
}
