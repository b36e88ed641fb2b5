package conformance

import (
	"compress/gzip"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"

	"github.com/gin-gonic/gin"
	"github.com/labstack/echo/v4"

	"github.com/redlatch/redlatch/echolock"
	"github.com/redlatch/redlatch/ginlock"
	"github.com/redlatch/redlatch/httplock"
)

func TestEveryWayOfWritingReplaysExactly(t *testing.T) {
	long := strings.Repeat("long ", 20_000)
	handlers := map[string]func(http.ResponseWriter){
		"nothing": func(http.ResponseWriter) {},
		"write":   func(w http.ResponseWriter) { _, _ = w.Write([]byte("a\x00")); _, _ = w.Write([]byte("\xff")) },
		"string":  func(w http.ResponseWriter) { w.WriteHeader(201); _, _ = io.WriteString(w, "<html>") },
		"copy":    func(w http.ResponseWriter) { _, _ = io.Copy(w, io.LimitReader(strings.NewReader(long), 1<<30)) },
		"sized":   func(w http.ResponseWriter) { sized(long, flush)(w, nil) },
		"204":     func(w http.ResponseWriter) { w.WriteHeader(204) },
		"103":     func(w http.ResponseWriter) { w.WriteHeader(103); w.WriteHeader(202); _, _ = io.WriteString(w, "late") },
		"flushed": func(w http.ResponseWriter) { flush(w); _, _ = io.WriteString(w, "<html>") },
		"headers": func(w http.ResponseWriter) {
			w.Header()["X-Many"] = []string{"a", "b"}
			_, _ = io.WriteString(w, "body")
			w.Header().Set("X-Too-Late", "1")
		},
		"trailer": func(w http.ResponseWriter) {
			w.Header().Set("Trailer", "X-Sum")
			_, _ = io.WriteString(w, "body")
			w.Header().Set("X-Sum", "1")
		},
	}
	describe := func(got reply) string {
		for _, name := range []string{"Date", "Idempotent-Replayed", "Content-Length", "Trailer"} {
			got.Header.Del(name)
		}
		maps.DeleteFunc(got.Trailer, func(_ string, values []string) bool { return len(values) == 0 }) // fasthttp only announces it
		return fmt.Sprint(got.StatusCode, got.Header, got.Trailer, len(got.body))
	}
	each(t, func(s *site) {
		h := func(w http.ResponseWriter, r *http.Request) { handlers[r.URL.Path[1:]](w) }
		bare, first := s.serve("/{how}", h), s.serve("/{how}", h, idempotent("{how}"))
		everyFramework := map[string]string{}
		for name, router := range frameworks {
			everyFramework[name] = s.listen(router(s.locker, "/{how}", http.NotFoundHandler(), idempotent("{how}")))
		}
		for how := range handlers {
			want := s.post(bare+"/"+how, "")
			got := s.post(first+"/"+how, "", key)
			s.answered(got, want.StatusCode, want.body)
			equal(s, describe(got), describe(want))
			for name, url := range everyFramework {
				got := s.post(url+"/"+how, "", key)
				s.replayed(got, want.StatusCode, want.body)
				if (name == "fiber") == (s.framework == "fiber") { // it neither guesses a Content-Type nor sends trailers
					equal(s, how+describe(got), how+describe(want))
				}
			}
		}
	})
}

func TestOnlyTheHandlersHeadersAreStored(t *testing.T) {
	each(t, func(s *site) {
		router := s.router("/p", func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Add("Vary", "Accept")
			w.Header().Set("Cache-Control", "private")
			w.Header().Del("X-Default")
			w.Header().Set("Set-Cookie", "sid=secret")
			w.Header()["set-cookie"] = []string{"raw=secret"} // which net/http sends as it is spelt
			w.Header().Set("Connection", "X-Hop")
			w.Header().Set("X-Hop", "1")
		}, idempotent("s"))
		var requests atomic.Int64
		url := s.listen(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Add("X-Request-Id", fmt.Sprint(requests.Add(1)))
			w.Header().Add("Access-Control-Allow-Origin", r.Header.Get("Origin"))
			w.Header().Add("Vary", "Origin")
			w.Header().Set("Cache-Control", "no-store")
			w.Header().Set("X-Default", "1")
			router.ServeHTTP(w, r)
		})) + "/p"
		equal(s, s.post(url, "", key, "Origin: a").Header.Get("Set-Cookie"), "sid=secret")
		got := s.post(url, "", key, "Origin: b").Header
		got.Del("Date")
		equal(s, fmt.Sprint(got), "map[Access-Control-Allow-Origin:[b] Cache-Control:[private] Content-Length:[0] "+
			"Idempotent-Replayed:[true] Vary:[Origin Accept] X-Request-Id:[2]]")
	})
}

// zipper sets its headers at the first write, as most gzip middlewares do.
type zipper struct {
	http.ResponseWriter
	zip *gzip.Writer
}

func (w zipper) WriteHeader(status int) {
	w.Header().Set("Content-Encoding", "gzip")
	w.Header().Del("Content-Length")
	w.ResponseWriter.WriteHeader(status)
}

func (w zipper) Write(p []byte) (int, error) { return w.zip.Write(p) }

func zipped(next http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Accept-Encoding") == "gzip" {
			z := zipper{w, gzip.NewWriter(w)}
			defer z.zip.Close()
			w = z
		}
		next.ServeHTTP(w, r)
	}
}

func TestGzipOutsideAndInside(t *testing.T) {
	h := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Length", "4")
		w.WriteHeader(200)
		done(w, r)
	})
	each(t, func(s *site) {
		for url, encodings := range map[string][]string{
			s.listen(zipped(s.router("/p", h, idempotent("out")))): {"gzip", "identity", "gzip"},
			s.serve("/p", zipped(h), idempotent("in")):             {"gzip", "gzip"},
		} {
			for _, encoding := range encodings {
				got := s.post(url+"/p", "", key, "Accept-Encoding: "+encoding)
				s.ok(got.err)
				if got.Header.Get("Content-Encoding") == "gzip" {
					reader, err := gzip.NewReader(strings.NewReader(got.body))
					s.ok(err)
					body, err := io.ReadAll(reader)
					got.body, got.err = string(body), err
				}
				s.answered(got, 200, "done")
			}
		}
		equal(s, s.runs.Load(), 2)
	})
}

func TestAnswerThatCannotBeKeptGets410(t *testing.T) {
	each(t, func(s *site) {
		url := s.serve("/p", func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Location", "/orders/1")
			w.WriteHeader(201)
			echoBody(w, r)
		}, idempotent("s", httplock.WithMaxResponse(4))) + "/p"
		s.answered(s.post(url, "12345", key), 201, "12345")
		got := s.post(url, "12345", key)
		equal(s, s.refused(got, 410, "response_gone").OriginalStatus, 201)
		equal(s, got.Header.Get("Location"), "/orders/1")
		s.answered(s.post(url, "1234", key+"b"), 201, "1234")
		s.replayed(s.post(url, "1234", key+"b"), 201, "1234")
		if s.framework == "fiber" { // which has a Hijack of its own
			return
		}

		d := s.door()
		d.open()
		router := s.router("/p", upgrade(d.opened), idempotent("upgrade"))
		url = s.listen(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if s.framework != "gin" { // which cannot hijack through such a writer
				w = opaque{w}
			}
			router.ServeHTTP(w, r)
		})) + "/p"
		s.answered(s.post(url, "", key, "Connection: Upgrade", "Upgrade: websocket"), 101, "hello")
		equal(s, s.refused(s.retry(url), 410, "response_gone").OriginalStatus, 101)
		equal(s, s.runs.Load(), 3)
	})
}

func TestStreamThatFailsMidwayIsNotReplayed(t *testing.T) {
	s := embeddedSite(t, "gin")
	failing := func() io.Reader {
		return io.MultiReader(strings.NewReader("half"), iotest.ErrReader(io.ErrUnexpectedEOF))
	}
	r, e := gin.New(), echo.New()
	r.POST("/p", ginlock.Idempotent(s.locker, "gin"), func(c *gin.Context) { c.DataFromReader(200, -1, "text/csv", failing(), nil) })
	e.POST("/p", func(c echo.Context) error { return c.Stream(200, "text/csv", failing()) }, echolock.Idempotent(s.locker, "echo"))
	for _, url := range []string{s.listen(r), s.listen(e)} {
		s.answered(s.post(url+"/p", "", key), 200, "half")
		s.refused(s.post(url+"/p", "", key), 410, "response_gone")
	}
}
