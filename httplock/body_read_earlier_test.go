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

func TestDecompressedBodyMayBeShorterThanDeclaredIfTheRequestSaysSo(t *testing.T) {
	const text = `{"id":7,"amount":5}`
	s := rig.Real(t)
	post := func(amend func(*http.Request)) rig.Reply {
		url := s.After(func(r *http.Request) {
			r.Body, _ = gzip.NewReader(r.Body)
			amend(r)
		}, s.Router("/p", rig.EchoBody, rig.Idempotent("s"), rig.Lock("l:{json:id}")))
		return s.Post(url+"/p", rig.Gzipped(text), rig.FreshKey(), "Content-Encoding: gzip", rig.IsJSON)
	}
	s.Answered(post(func(*http.Request) {}), 200, text)
	s.Answered(post(func(r *http.Request) { r.Header.Del("Content-Encoding"); r.Header.Del("Content-Length") }), 200, text)
	s.Answered(post(func(r *http.Request) { r.Header.Del("Content-Encoding"); r.ContentLength = -1 }), 200, text)
	s.Refused(post(func(r *http.Request) { r.Header.Del("Content-Encoding") }), 500, "misconfigured")
	s.Logged("correct ContentLength")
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
