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
	"github.com/redlatch/redlatch/internal/rig"
)

func TestEveryWayOfWritingReplaysExactly(t *testing.T) {
	long := strings.Repeat("long ", 20_000)
	handlers := map[string]func(http.ResponseWriter){
		"nothing": func(http.ResponseWriter) {},
		"write":   func(w http.ResponseWriter) { _, _ = w.Write([]byte("a\x00")); _, _ = w.Write([]byte("\xff")) },
		"string":  func(w http.ResponseWriter) { w.WriteHeader(201); _, _ = io.WriteString(w, "<html>") },
		"copy":    func(w http.ResponseWriter) { _, _ = io.Copy(w, io.LimitReader(strings.NewReader(long), 1<<30)) },
		"sized":   func(w http.ResponseWriter) { sized(long, rig.Flush)(w, nil) },
		"204":     func(w http.ResponseWriter) { w.WriteHeader(204) },
		"103":     func(w http.ResponseWriter) { w.WriteHeader(103); w.WriteHeader(202); _, _ = io.WriteString(w, "late") },
		"flushed": func(w http.ResponseWriter) { rig.Flush(w); _, _ = io.WriteString(w, "<html>") },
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
	describe := func(got rig.Reply) string {
		for _, name := range []string{"Date", "Idempotent-Replayed", "Content-Length", "Trailer"} {
			got.Header.Del(name)
		}
		maps.DeleteFunc(got.Trailer, func(_ string, values []string) bool { return len(values) == 0 }) // fasthttp only announces it
		return fmt.Sprint(got.StatusCode, got.Header, got.Trailer, len(got.Text))
	}
	each(t, func(s *rig.Site) {
		h := func(w http.ResponseWriter, r *http.Request) { handlers[r.URL.Path[1:]](w) }
		bare, first := s.Serve("/{how}", h), s.Serve("/{how}", h, rig.Idempotent("{how}"))
		everyFramework := map[string]string{}
		for name, router := range frameworks {
			everyFramework[name] = s.Listen(router(s.Locker, "/{how}", http.NotFoundHandler(), rig.Idempotent("{how}")))
		}
		for how := range handlers {
			want := s.Post(bare+"/"+how, "")
			got := s.Post(first+"/"+how, "", rig.Key)
			s.Answered(got, want.StatusCode, want.Text)
			rig.Equal(s, describe(got), describe(want))
			for name, url := range everyFramework {
				got := s.Post(url+"/"+how, "", rig.Key)
				s.Replayed(got, want.StatusCode, want.Text)
				if (name == "fiber") == (s.Framework.Name == "fiber") { // it neither guesses a Content-Type nor sends trailers
					rig.Equal(s, how+describe(got), how+describe(want))
				}
			}
		}
	})
}

func TestOnlyTheHandlersHeadersAreStored(t *testing.T) {
	each(t, func(s *rig.Site) {
		router := s.Router("/p", func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Add("Vary", "Accept")
			w.Header().Set("Cache-Control", "private")
			w.Header().Del("X-Default")
			w.Header().Set("Set-Cookie", "sid=secret")
			w.Header()["set-cookie"] = []string{"raw=secret"} // which net/http sends as it is spelt
			w.Header().Set("Connection", "X-Hop")
			w.Header().Set("X-Hop", "1")
		}, rig.Idempotent("s"))
		var requests atomic.Int64
		url := s.Listen(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Add("X-Request-Id", fmt.Sprint(requests.Add(1)))
			w.Header().Add("Access-Control-Allow-Origin", r.Header.Get("Origin"))
			w.Header().Add("Vary", "Origin")
			w.Header().Set("Cache-Control", "no-store")
			w.Header().Set("X-Default", "1")
			router.ServeHTTP(w, r)
		})) + "/p"
		rig.Equal(s, s.Post(url, "", rig.Key, "Origin: a").Header.Get("Set-Cookie"), "sid=secret")
		got := s.Post(url, "", rig.Key, "Origin: b").Header
		got.Del("Date")
		rig.Equal(s, fmt.Sprint(got), "map[Access-Control-Allow-Origin:[b] Cache-Control:[private] Content-Length:[0] "+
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
		rig.Done(w, r)
	})
	each(t, func(s *rig.Site) {
		for url, encodings := range map[string][]string{
			s.Listen(zipped(s.Router("/p", h, rig.Idempotent("out")))): {"gzip", "identity", "gzip"},
			s.Serve("/p", zipped(h), rig.Idempotent("in")):             {"gzip", "gzip"},
		} {
			for _, encoding := range encodings {
				got := s.Post(url+"/p", "", rig.Key, "Accept-Encoding: "+encoding)
				s.OK(got.Err)
				if got.Header.Get("Content-Encoding") == "gzip" {
					reader, err := gzip.NewReader(strings.NewReader(got.Text))
					s.OK(err)
					body, err := io.ReadAll(reader)
					got.Text, got.Err = string(body), err
				}
				s.Answered(got, 200, "done")
			}
		}
		rig.Equal(s, s.Runs.Load(), 2)
	})
}

func TestAnswerThatCannotBeKeptGets410(t *testing.T) {
	each(t, func(s *rig.Site) {
		url := s.Serve("/p", func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Location", "/orders/1")
			w.WriteHeader(201)
			rig.EchoBody(w, r)
		}, rig.Idempotent("s", httplock.WithMaxResponse(4))) + "/p"
		s.Answered(s.Post(url, "12345", rig.Key), 201, "12345")
		got := s.Post(url, "12345", rig.Key)
		rig.Equal(s, s.Refused(got, 410, "response_gone").OriginalStatus, 201)
		rig.Equal(s, got.Header.Get("Location"), "/orders/1")
		s.Answered(s.Post(url, "1234", rig.Key+"b"), 201, "1234")
		s.Replayed(s.Post(url, "1234", rig.Key+"b"), 201, "1234")
		if s.Framework.Name == "fiber" { // which has a Hijack of its own
			return
		}

		d := s.Door()
		d.Open()
		router := s.Router("/p", upgrade(d.Opened), rig.Idempotent("upgrade"))
		url = s.Listen(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if s.Framework.Name != "gin" { // which cannot hijack through such a writer
				w = opaque{w}
			}
			router.ServeHTTP(w, r)
		})) + "/p"
		s.Answered(s.Post(url, "", rig.Key, "Connection: Upgrade", "Upgrade: websocket"), 101, "hello")
		rig.Equal(s, s.Refused(s.Retry(url), 410, "response_gone").OriginalStatus, 101)
		rig.Equal(s, s.Runs.Load(), 3)
	})
}

func TestStreamThatFailsMidwayIsNotReplayed(t *testing.T) {
	s := rig.Real(t)
	failing := func() io.Reader {
		return io.MultiReader(strings.NewReader("half"), iotest.ErrReader(io.ErrUnexpectedEOF))
	}
	r, e := gin.New(), echo.New()
	r.POST("/p", ginlock.Idempotent(s.Locker, "gin"), func(c *gin.Context) { c.DataFromReader(200, -1, "text/csv", failing(), nil) })
	e.POST("/p", func(c echo.Context) error { return c.Stream(200, "text/csv", failing()) }, echolock.Idempotent(s.Locker, "echo"))
	for _, url := range []string{s.Listen(r), s.Listen(e)} {
		s.Answered(s.Post(url+"/p", "", rig.Key), 200, "half")
		s.Refused(s.Post(url+"/p", "", rig.Key), 410, "response_gone")
	}
}
