package httplock

import (
	"bufio"
	"errors"
	"io"
	"net"
	"net/http"
	"strconv"

	"github.com/felixge/httpsnoop"
)

// A tap passes a handler's response on, but keeps the client from having all of
// it until finish. net/http ends a response when the handler returns, unless it
// has a Content-Length: then the tap holds back its last byte.
type tap struct {
	w       http.ResponseWriter
	rec     *recorder // set by Idempotent
	status  int       // 0 until the final header
	missing int64     // bytes until the response is whole; -1 if unknown
	held    []byte
	closed  chan bool // stands in for CloseNotify while recording
}

// wrap returns a writer with w's abilities, all of which go through the tap.
func (t *tap) wrap(w http.ResponseWriter) http.ResponseWriter {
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

func (t *tap) writeHeader(status int) {
	if status >= http.StatusOK || status == http.StatusSwitchingProtocols {
		t.commit(status)
	}
	t.w.WriteHeader(status)
}

// commit notes the final header, before any writer further out can change it.
func (t *tap) commit(status int) {
	if t.status != 0 {
		return
	}
	t.status, t.missing = status, -1
	if status == http.StatusNoContent || status == http.StatusNotModified {
		t.missing = 0
	} else if length := t.w.Header().Get("Content-Length"); length != "" {
		if n, err := strconv.ParseInt(length, 10, 64); err == nil && n >= 0 {
			t.missing = n
		}
	}
	if t.rec != nil {
		t.rec.header(t.w.Header())
	}
}

func (t *tap) Write(p []byte) (int, error) {
	t.commit(http.StatusOK)
	if len(t.held) > 0 && len(p) > 0 {
		return 0, http.ErrContentLength
	}
	now := p
	if len(p) > 0 && int64(len(p)) == t.missing {
		now, t.held = p[:len(p)-1], []byte{p[len(p)-1]}
	}
	n, err := t.w.Write(now)
	if errors.Is(err, http.ErrContentLength) || errors.Is(err, http.ErrBodyNotAllowed) || errors.Is(err, http.ErrHijacked) {
		t.held = nil
		return n, err
	}
	if t.missing > 0 {
		t.missing = max(0, t.missing-int64(len(p)))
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
func (t *tap) recording() bool { return t.rec != nil && !t.rec.gone }

func (t *tap) closeNotify(plain httpsnoop.CloseNotifyFunc) httpsnoop.CloseNotifyFunc {
	if t.rec == nil {
		return plain
	}
	t.closed = make(chan bool, 1)
	return func() <-chan bool { return t.closed }
}

func (t *tap) flush() error {
	t.commit(http.StatusOK)
	if t.rec == nil {
		t.finish() // the handler asks for it
	} else if t.rec.flushed(t.w.Header()); t.missing == 0 && len(t.held) == 0 {
		return nil // the header is all there is, and it must be stored first
	}
	err := http.NewResponseController(t.w).Flush()
	if t.recording() && !errors.Is(err, http.ErrNotSupported) {
		return nil
	}
	return err
}

func (t *tap) hijack() (net.Conn, *bufio.ReadWriter, error) {
	t.finish()
	conn, rw, err := http.NewResponseController(t.w).Hijack()
	if err == nil && t.rec != nil {
		t.commit(http.StatusSwitchingProtocols)
		t.rec.lose()
	}
	return conn, rw, err
}

// finish lets the response end.
func (t *tap) finish() {
	if len(t.held) > 0 {
		_, _ = t.w.Write(t.held) // fails only if the client has gone
		t.held = nil
	}
}

// hides reports whether w has the ability T only by way of Unwrap. A
// ResponseController would use it behind the tap's back.
func hides[T any](w http.ResponseWriter) bool {
	for depth := 0; ; depth++ {
		if _, ok := w.(T); ok {
			return depth > 0
		}
		wrapper, ok := w.(interface{ Unwrap() http.ResponseWriter })
		if !ok {
			return false
		}
		w = wrapper.Unwrap()
	}
}

// reaching shows the abilities that its writer hides.
type reaching struct{ http.ResponseWriter }

func (w reaching) Unwrap() http.ResponseWriter { return w.ResponseWriter }
func (w reaching) Flush()                      { _ = w.FlushError() }
func (w reaching) FlushError() error           { return http.NewResponseController(w.ResponseWriter).Flush() }

func (w reaching) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	return http.NewResponseController(w.ResponseWriter).Hijack()
}
