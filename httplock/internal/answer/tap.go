package answer

import (
	"bufio"
	"errors"
	"io"
	"net"
	"net/http"
	"strconv"
	"sync/atomic"

	"github.com/felixge/httpsnoop"
)

// A Tap passes a handler's response on, but keeps the client from having all of
// it until Finish, by when the lock is released or the answer stored. net/http ends
// a response when the handler returns, unless it has a Content-Length: then the tap
// holds back its last byte.
//
//	no status --commit--> open --the last declared byte--> holding
//	    |                  |  ^                             |   |
//	    |                  |  '-- Hijack, or a Lock's Flush-'   |
//	    '------------------'--------------Finish----------------'--> finished
//
// A finished tap holds and records nothing. It can still be written to, by a
// framework that keeps the writer to answer an error with.
type Tap struct {
	w         http.ResponseWriter
	rec       *recorder // nil under a Lock, and once finished
	status    int       // 0 until the final header
	bytesLeft int64     // until the body is whole, or unsized; valid once there is a status
	held      []byte    // Invariant: empty, or the one byte that makes the body whole.
	finished  bool
	begun     atomic.Bool // there is a status
	closed    chan bool   // stands in for CloseNotify while recording
}

const unsized = -1

// Wrap returns a writer with w's abilities, all of which go through the tap.
func (t *Tap) Wrap(w http.ResponseWriter) http.ResponseWriter {
	t.w = w
	if hides[http.Flusher](w) || hides[http.Hijacker](w) {
		w = reaching{w}
	}
	return httpsnoop.Wrap(w, httpsnoop.Hooks{
		WriteHeader: func(httpsnoop.WriteHeaderFunc) httpsnoop.WriteHeaderFunc { return t.writeHeader },
		Write:       func(httpsnoop.WriteFunc) httpsnoop.WriteFunc { return t.Write },
		Flush:       func(httpsnoop.FlushFunc) httpsnoop.FlushFunc { return func() { _ = t.flush() } },
		FlushError:  func(httpsnoop.FlushErrorFunc) httpsnoop.FlushErrorFunc { return t.flush },
		Hijack:      func(httpsnoop.HijackFunc) httpsnoop.HijackFunc { return t.hijack },
		CloseNotify: t.closeNotify,
		ReadFrom: func(httpsnoop.ReadFromFunc) httpsnoop.ReadFromFunc {
			return func(src io.Reader) (int64, error) { return io.Copy(t, src) }
		},
	})
}

// Begun reports whether the response has its status. It may be called on any goroutine.
func (t *Tap) Begun() bool { return t.begun.Load() }

func (t *Tap) writeHeader(status int) {
	if t.rec != nil && t.status != 0 && status >= http.StatusBadRequest {
		t.rec.recanted = true
	}
	if status >= http.StatusOK || status == http.StatusSwitchingProtocols {
		t.commit(status)
	}
	t.w.WriteHeader(status)
}

// commit notes the final header, before any writer further out can change it.
func (t *Tap) commit(status int) {
	if t.status != 0 {
		return
	}
	t.status, t.bytesLeft = status, unsized
	t.begun.Store(true)
	if status == http.StatusNoContent || status == http.StatusNotModified {
		t.bytesLeft = 0
	} else if length := t.w.Header().Get("Content-Length"); length != "" {
		if n, err := strconv.ParseInt(length, 10, 64); err == nil && n >= 0 {
			t.bytesLeft = n
		}
	}
	if t.rec != nil {
		t.rec.header(t.w.Header())
	}
}

func (t *Tap) Write(p []byte) (int, error) {
	t.commit(http.StatusOK)
	if len(t.held) > 0 && len(p) > 0 {
		return 0, http.ErrContentLength
	}
	now := p
	if len(p) > 0 && int64(len(p)) == t.bytesLeft && !t.finished {
		now, t.held = p[:len(p)-1], []byte{p[len(p)-1]}
	}
	n, err := t.w.Write(now)
	// These are the handler's own mistakes. Any other error means that the client has gone.
	if errors.Is(err, http.ErrContentLength) || errors.Is(err, http.ErrBodyNotAllowed) || errors.Is(err, http.ErrHijacked) {
		t.held = nil
		return n, err
	}
	if t.bytesLeft > 0 {
		t.bytesLeft = max(0, t.bytesLeft-int64(len(p)))
	}
	if t.rec != nil {
		t.rec.write(p)
	}
	if err != nil && !t.recording() {
		select {
		case t.closed <- true:
		default:
		}
		return n, err
	}
	return len(p), nil
}

// recording reports whether a retry will read this response. If so the handler is
// not told that its client has gone, or it would leave a cut body.
func (t *Tap) recording() bool { return t.rec != nil && !t.rec.Gone }

func (t *Tap) closeNotify(plain httpsnoop.CloseNotifyFunc) httpsnoop.CloseNotifyFunc {
	if t.rec == nil {
		return plain
	}
	t.closed = make(chan bool, 1)
	return func() <-chan bool { return t.closed }
}

func (t *Tap) flush() error {
	t.commit(http.StatusOK)
	if t.rec == nil {
		t.sendHeld() // the handler asks for it
	} else {
		t.rec.flushed(t.w.Header())
		if t.bytesLeft == 0 && len(t.held) == 0 {
			return nil // the header is all there is, and it must be stored first
		}
	}
	err := http.NewResponseController(t.w).Flush()
	if t.recording() && !errors.Is(err, http.ErrNotSupported) {
		return nil
	}
	return err
}

func (t *Tap) hijack() (net.Conn, *bufio.ReadWriter, error) {
	t.sendHeld()
	conn, rw, err := http.NewResponseController(t.w).Hijack()
	if err != nil {
		return nil, nil, err
	}
	t.commit(http.StatusSwitchingProtocols)
	if t.rec != nil {
		t.rec.dropBody()
	}
	return conn, rw, nil
}

// Finish lets the response end.
func (t *Tap) Finish() {
	t.finished, t.rec = true, nil
	t.sendHeld()
}

func (t *Tap) sendHeld() {
	if len(t.held) > 0 {
		_, _ = t.w.Write(t.held) // fails only if the client has gone
		t.held = nil
	}
}

// hides reports whether w has the ability T only by way of Unwrap. A
// ResponseController would use it behind the tap's back.
func hides[T any](w http.ResponseWriter) bool {
	for depth := 0; w != nil; depth++ {
		if _, ok := w.(T); ok {
			return depth > 0
		}
		w = unwrap(w)
	}
	return false
}

// unwrap returns the writer below w, or nil.
func unwrap(w http.ResponseWriter) http.ResponseWriter {
	if wrapper, ok := w.(interface{ Unwrap() http.ResponseWriter }); ok {
		return wrapper.Unwrap()
	}
	return nil
}

// reaching shows the abilities that its writer hides.
type reaching struct{ http.ResponseWriter }

func (w reaching) Unwrap() http.ResponseWriter { return w.ResponseWriter }
func (w reaching) Flush()                      { _ = w.FlushError() }
func (w reaching) FlushError() error           { return http.NewResponseController(w.ResponseWriter).Flush() }

func (w reaching) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	return http.NewResponseController(w.ResponseWriter).Hijack()
}
