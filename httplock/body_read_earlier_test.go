package httplock_test

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/redlatch/redlatch/httplock"
	"github.com/redlatch/redlatch/internal/rig"
)

func TestDecompressedBodyMayBeShorterThanDeclared(t *testing.T) {
	const text = `{"id":7,"amount":5}`
	var zipped bytes.Buffer
	z := gzip.NewWriter(&zipped)
	_, _ = io.WriteString(z, text)
	_ = z.Close()
	s := rig.Real(t)
	for name, wrap := range map[string]func(io.ReadCloser) io.ReadCloser{
		"streamed": func(body io.ReadCloser) io.ReadCloser { return body },
		"limited":  func(body io.ReadCloser) io.ReadCloser { return http.MaxBytesReader(nil, body, 100) },
		"buffered": func(body io.ReadCloser) io.ReadCloser {
			all, _ := io.ReadAll(body)
			return io.NopCloser(bytes.NewReader(all))
		},
		"logged": func(body io.ReadCloser) io.ReadCloser {
			all, _ := io.ReadAll(body)
			return logging{io.NopCloser(bytes.NewReader(all)), new(bytes.Buffer)}
		},
		"keepsAnotherToClose": func(body io.ReadCloser) io.ReadCloser {
			all, _ := io.ReadAll(body)
			return struct {
				io.ReadCloser
				original io.ReadCloser
			}{io.NopCloser(bytes.NewBuffer(all)), http.NoBody}
		},
	} {
		url := s.After(func(r *http.Request) {
			unzipped, _ := gzip.NewReader(r.Body)
			r.Body = wrap(unzipped)
			r.Header.Del("Content-Encoding")
		}, s.Router("/p", rig.EchoBody, rig.Idempotent(name), rig.Lock("l:{json:id}")))
		s.Answered(s.Post(url+"/p", zipped.String(), rig.Key, "Content-Encoding: gzip", rig.IsJSON), 200, text)
	}
}

func TestBodyThatWasPutBackAndThenPartlyRead(t *testing.T) {
	s := rig.Real(t)
	url := s.After(func(r *http.Request) {
		all, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(all))
		_, _ = io.CopyN(io.Discard, r.Body, 3)
	}, s.Router("/p", rig.Done, rig.Idempotent("s")))
	s.Refused(s.Post(url+"/p", "a=5&b=1", rig.Key), 500, "misconfigured")
}

// logging keeps a copy of what is read.
type logging struct {
	io.ReadCloser
	seen *bytes.Buffer
}

func (r logging) Read(p []byte) (int, error) { return io.TeeReader(r.ReadCloser, r.seen).Read(p) }

func TestBodyThatWasPartlyReadThroughALogger(t *testing.T) {
	s := rig.Real(t)
	url := s.After(func(r *http.Request) {
		r.Body = logging{r.Body, new(bytes.Buffer)}
		_, _ = io.CopyN(io.Discard, r.Body, 3)
	}, httplock.Idempotent(s.Locker, "s")(http.HandlerFunc(rig.Done)))
	s.Refused(s.Post(url, "100 EUR", rig.Key), 500, "misconfigured")
}

func TestHookDoesNotAddToTheHandlersForm(t *testing.T) {
	parts := rig.FormData("a=5")
	user := httplock.WithVar("u", func(r *http.Request) (string, error) { return "u", r.ParseMultipartForm(1 << 20) })
	s := rig.Real(t)
	for _, y := range []rig.Layer{rig.Lock("{var:u}", user), rig.Lock("{var:u}", user, httplock.WithWait(time.Hour)), rig.Idempotent("{var:u}", user)} {
		// ParseForm makes the maps, and leaves a multipart body unread.
		url := s.After(func(r *http.Request) { _ = r.ParseForm() }, s.Router("/p", func(w http.ResponseWriter, r *http.Request) {
			_ = r.ParseMultipartForm(1 << 20)
			_, _ = fmt.Fprint(w, r.Form["a"], r.PostForm["a"])
		}, y))
		s.Answered(s.Post(url+"/p", parts, rig.Key, rig.IsFormData), 200, "[5] [5]")
	}
}

func TestMaxBytesReaderStillLiftsTheLimitOnForms(t *testing.T) {
	s := rig.Real(t)
	url := s.Listen(http.MaxBytesHandler(s.Router("/p", func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprint(w, len(r.FormValue("a")))
	}, rig.Idempotent("s", httplock.WithMaxBody(32<<20))), 32<<20))
	s.Answered(s.Post(url+"/p", "a="+strings.Repeat("x", 11<<20), rig.Key, rig.IsForm), 200, fmt.Sprint(11<<20))
}

func TestFormWhoseMethodWasOverridden(t *testing.T) {
	s := rig.Real(t)
	guarded := httplock.Lock(s.Locker, "{form:id}")(http.HandlerFunc(s.TellName))
	url := s.Listen(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Method = r.FormValue("_method")
		guarded.ServeHTTP(w, r)
	}))
	s.Answered(s.Post(url, "_method=DELETE&id=7", rig.IsForm), 200, "7")
}

func TestFormFieldOfABodyThatWasReadEarlier(t *testing.T) {
	s := rig.Real(t)
	after := func(read func(*http.Request)) string {
		guarded := httplock.Lock(s.Locker, "{form:id}")(http.HandlerFunc(s.TellName))
		return s.Listen(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			read(r)
			guarded.ServeHTTP(w, r)
		}))
	}
	parsed := after(func(r *http.Request) { r.FormValue("signature") })
	s.Answered(s.Post(parsed, "id=1", rig.IsForm), 200, "1")
	s.Answered(s.Post(parsed, rig.FormData("id=1"), rig.IsFormData), 200, "1")
	for _, body := range []string{"id=1&id=2", "id=1%"} {
		s.Refused(s.Post(parsed, body, rig.IsForm), 400, "bad_lock_key")
	}
	s.Refused(s.Post(parsed, strings.Replace(rig.FormData("id=1"), `"id"`, `"id"; filename="f"`, 1), rig.IsFormData), 400, "bad_lock_key")
	s.Refused(s.Post(after(func(r *http.Request) { _, _ = io.CopyN(io.Discard, r.Body, 5) }), "id=1&id=2", rig.IsForm), 500, "misconfigured")
}
