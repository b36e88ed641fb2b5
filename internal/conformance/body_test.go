package conformance

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/gin-gonic/gin/binding"

	"github.com/redlatch/redlatch/ginlock"
	"github.com/redlatch/redlatch/httplock"
	"github.com/redlatch/redlatch/internal/redistest"
)

const isForm = "Content-Type: application/x-www-form-urlencoded"

// chunked is post with no Content-Length.
func (s *site) chunked(url, body string, headers ...string) reply {
	r := s.request(bg, url, "", headers...)
	r.Body, r.ContentLength, r.GetBody = io.NopCloser(strings.NewReader(body)), -1, nil
	return s.do(r)
}

// after serves h behind a middleware that only does first.
func (s *site) after(first func(*http.Request), h http.Handler) string {
	return s.listen(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		first(r)
		h.ServeHTTP(w, r)
	}))
}

func tellAmount(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.FormValue("a")) }

func TestEveryHookAndTheHandlerReadTheWholeBody(t *testing.T) {
	parts, isMultipart := multipartBody("b", "5")
	eachReal(t, func(s *site) {
		read := func(hook string, r *http.Request) string {
			if got := r.FormValue("a"); got != "5" {
				s.Errorf("%s read %q", hook, got)
			}
			return hook
		}
		hooks := []httplock.Option{
			httplock.WithSkip(func(r *http.Request) bool { return read("skip", r) == r.URL.RawQuery }),
			httplock.WithVar("x", func(r *http.Request) (string, error) { return read("x", r), nil }),
			httplock.WithVar("y", func(r *http.Request) (string, error) { return read("y", r), nil }),
			httplock.WithRefusal(func(w http.ResponseWriter, r *http.Request, _ *httplock.Problem) { w.WriteHeader(418); echoBody(w, r) }),
		}
		const pattern = "{var:x}:{var:y}:{header:X-Id}"
		for i, y := range []layer{
			idempotent(pattern, hooks...),
			idempotent(pattern, append(hooks[:4:4], httplock.WithFingerprint(func(r *http.Request, body []byte) ([]byte, error) {
				return append([]byte(read("fingerprint", r)), body...), nil
			}))...),
			lock(pattern, append(hooks[:4:4], httplock.WithWait(time.Hour))...),
		} {
			raw, parsed := s.serve("/p", echoBody, y)+"/p", s.serve("/p", tellAmount, y)+"/p"
			for body, kind := range map[string]string{"a=5": isForm, parts: isMultipart} {
				id := fmt.Sprint("X-Id: ", i, len(body))
				s.answered(s.post(raw, body, kind, id, key), 200, body)
				s.answered(s.post(parsed, body, kind, id, key+"b"), 200, "5")
				s.answered(s.post(raw+"?skip", body, kind), 200, body)
				s.answered(s.post(raw, body, kind, key), 418, body)
			}
		}
	})
}

func TestSkippedBodyIsWholeWhateverItsLength(t *testing.T) {
	eachReal(t, func(s *site) {
		peek := httplock.WithSkip(func(r *http.Request) bool {
			defer r.Body.Close()
			_, err := io.ReadAll(r.Body)
			return errors.As(err, new(*http.MaxBytesError))
		})
		url := s.serve("/p", echoBody, idempotent("s", peek, httplock.WithMaxBody(4))) + "/p"
		s.answered(s.post(url, "0123456789"), 200, "0123456789")
		s.answered(s.chunked(url, "0123456789"), 200, "0123456789")
	})
}

// bodyName names a lock by reading the request's body.
type bodyName struct{ c *gin.Context }

func (n bodyName) String() string {
	body, _ := n.c.GetRawData()
	return string(body)
}

func TestStringerThatReadsTheBody(t *testing.T) {
	s := realSite(t, "gin")
	r := gin.New()
	r.POST("/p", func(c *gin.Context) { c.Set("v", bodyName{c}) }, ginlock.Idempotent(s.locker, "{var:v}:{var:v}"), gin.WrapF(echoBody))
	s.answered(s.post(s.listen(r)+"/p", "ann", key), 200, "ann")
}

func TestFormThatWasParsedEarlier(t *testing.T) {
	parts, isMultipart := multipartBody("b", "5")
	eachReal(t, func(s *site) {
		url := s.after(func(r *http.Request) { r.FormValue("csrf") }, s.router("/p", tellAmount, idempotent("s"))) + "/p"
		for i, send := range []func(string, string, ...string) reply{s.post, s.chunked} {
			key := fmt.Sprint(key, i)
			s.answered(send(url, "csrf=t&a=5", isForm, key), 200, "5")
			s.replayed(send(url, "csrf=t&a=5", isForm, key), 200, "5")
			s.refused(send(url, "csrf=t&a=900", isForm, key), 422, "idempotency_key_reused")
			s.refused(send(url, parts, isMultipart, key+"m"), 500, "misconfigured")
		}
		equal(s, s.runs.Load(), 2)
	})
}

func TestBodyThatGinHasCached(t *testing.T) {
	s := realSite(t, "gin")
	bind := func(c *gin.Context) (order struct{ Amount int }) {
		if err := c.ShouldBindBodyWith(&order, binding.JSON); err != nil {
			t.Error(err)
		}
		return order
	}
	r := gin.New()
	r.Use(func(c *gin.Context) { bind(c) })
	pay := func(c *gin.Context) { c.String(200, "%d %s", bind(c).Amount, s.held()) }
	r.POST("/p", ginlock.Idempotent(s.locker, "s", httplock.WithMaxBody(30)), ginlock.Lock(s.locker, "{json:id}"), pay)
	r.POST("/own", ginlock.Idempotent(s.locker, "own", httplock.WithFingerprint(func(_ *http.Request, body []byte) ([]byte, error) { return body, nil })), pay)
	url := s.listen(r)
	for i, send := range []func(string, string, ...string) reply{s.chunked, s.post} {
		key := fmt.Sprint(key, i)
		for path, want := range map[string]string{"/p": "5 7", "/own": "5 "} {
			s.answered(send(url+path, `{"id":7,"amount":5}`, isJSON, key), 200, want)
			s.replayed(send(url+path, `{"id":7,"amount":5}`, isJSON, key), 200, want)
			s.refused(send(url+path, `{"id":7,"amount":900}`, isJSON, key), 422, "idempotency_key_reused")
		}
		s.refused(send(url+"/p", `{"id":7,"amount":5,"note":"over the cap"}`, isJSON, key), 413, "body_too_large")
	}
}

func TestBodyThatWasPartlyRead(t *testing.T) {
	eachReal(t, func(s *site) {
		url := s.after(func(r *http.Request) { _, _ = io.CopyN(io.Discard, r.Body, 3) }, s.router("/p", done, idempotent("s"))) + "/p"
		s.refused(s.post(url, "a=5&b=1", key), 500, "misconfigured")
		s.logged("consumed the body")
		// Decompressing may shorten a body too.
		s.answered(s.post(url, "a=5&b=1", key, "Content-Encoding: br"), 200, "done")
	})
}

func TestWaitingPostThatHangsUpLeaves(t *testing.T) {
	eachReal(t, func(s *site) {
		k, err := s.locker.Lock(bg, "l")
		s.ok(err)
		defer func() { _ = k.Unlock(bg) }()
		url := s.serve("/p", done, lock("l", httplock.WithWait(time.Hour))) + "/p"
		ctx, hangUp := context.WithCancel(bg)
		s.start(ctx, url, strings.Repeat("x", 64<<10))
		s.waiters("l", 1)
		hangUp()
		s.waiters("l", 0)
		equal(s, s.runs.Load(), 0)
	})
}

func TestWaitingPastTheReadTimeoutKeepsTheBody(t *testing.T) {
	body := strings.Repeat("x", 30_000)
	eachReal(t, func(s *site) {
		k, err := s.locker.Lock(bg, "l")
		s.ok(err)
		router := s.router("/p", echoBody, lock("l", httplock.WithWait(time.Hour)))
		// The test ends the time for reading itself, so that it needs no clock.
		timedOut := make(chan struct{})
		url := s.after(func(r *http.Request) { r.Body = expiring{r.Body, timedOut} }, router)
		waiting := s.start(bg, url+"/p", body)
		s.waiters("l", 1)
		close(timedOut)
		s.ok(k.Unlock(bg))
		s.answered(redistest.Receive(s, waiting), 200, body)
	})
}

// expiring is a body that cannot be read once the server's time for that is over.
type expiring struct {
	io.ReadCloser
	over <-chan struct{}
}

func (b expiring) Read(p []byte) (int, error) {
	select {
	case <-b.over:
		return 0, context.DeadlineExceeded
	default:
		return b.ReadCloser.Read(p)
	}
}

func TestOtherBodiesStream(t *testing.T) {
	eachReal(t, func(s *site) {
		wait := httplock.WithWait(time.Hour)
		for length, y := range map[int64]layer{5: lock("l"), -1: lock("l", wait), 64<<10 + 1: lock("l", wait)} {
			source := strings.NewReader("12345")
			r := httptest.NewRequest(http.MethodPost, "/p", source)
			r.ContentLength = length
			s.router("/p", func(http.ResponseWriter, *http.Request) { equal(s, source.Len(), 5) }, y).ServeHTTP(httptest.NewRecorder(), r)
		}
		equal(s, s.runs.Load(), 3)
	})
}

func TestReadingAheadChangesNothingForTheHandler(t *testing.T) {
	broken, long := errors.New("broken"), strings.Repeat("x", 200_000)
	eachReal(t, func(s *site) {
		for want, source := range map[string]io.Reader{
			"2 broken":     io.MultiReader(strings.NewReader("12"), iotest.ErrReader(broken)),
			"200000 <nil>": strings.NewReader(long), // as when decompressed
		} {
			r, w := httptest.NewRequest(http.MethodPost, "/p", source), httptest.NewRecorder()
			r.ContentLength = 5
			s.router("/p", func(w http.ResponseWriter, r *http.Request) {
				body, err := io.ReadAll(r.Body)
				_, _ = fmt.Fprint(w, len(body), " ", err)
			}, lock("l", httplock.WithWait(time.Hour), httplock.WithMaxBody(1))).ServeHTTP(w, r)
			equal(s, w.Body.String(), want)
		}
	})
}

func TestDecompressedBodyMayBeShorterThanDeclared(t *testing.T) {
	const text = `{"id":7,"amount":5}`
	var zipped bytes.Buffer
	z := gzip.NewWriter(&zipped)
	_, _ = io.WriteString(z, text)
	_ = z.Close()
	s := realSite(t, "mux")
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
		url := s.after(func(r *http.Request) {
			unzipped, _ := gzip.NewReader(r.Body)
			r.Body = wrap(unzipped)
			r.Header.Del("Content-Encoding")
		}, s.router("/p", echoBody, idempotent(name), lock("l:{json:id}")))
		s.answered(s.post(url+"/p", zipped.String(), key, "Content-Encoding: gzip", isJSON), 200, text)
	}
}

func TestBodyThatWasPutBackAndThenPartlyRead(t *testing.T) {
	s := realSite(t, "mux")
	url := s.after(func(r *http.Request) {
		all, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(all))
		_, _ = io.CopyN(io.Discard, r.Body, 3)
	}, s.router("/p", done, idempotent("s")))
	s.refused(s.post(url+"/p", "a=5&b=1", key), 500, "misconfigured")
}

// logging keeps a copy of what is read.
type logging struct {
	io.ReadCloser
	seen *bytes.Buffer
}

func (r logging) Read(p []byte) (int, error) { return io.TeeReader(r.ReadCloser, r.seen).Read(p) }

func TestBodyThatWasPartlyReadThroughALogger(t *testing.T) {
	s := realSite(t, "mux")
	url := s.after(func(r *http.Request) {
		r.Body = logging{r.Body, new(bytes.Buffer)}
		_, _ = io.CopyN(io.Discard, r.Body, 3)
	}, httplock.Idempotent(s.locker, "s")(http.HandlerFunc(done)))
	s.refused(s.post(url, "100 EUR", key), 500, "misconfigured")
}

func TestHookDoesNotAddToTheHandlersForm(t *testing.T) {
	parts, isMultipart := multipartBody("b", "5")
	user := httplock.WithVar("u", func(r *http.Request) (string, error) { return "u", r.ParseMultipartForm(1 << 20) })
	s := realSite(t, "mux")
	for _, y := range []layer{lock("{var:u}", user), lock("{var:u}", user, httplock.WithWait(time.Hour)), idempotent("{var:u}", user)} {
		// ParseForm makes the maps, and leaves a multipart body unread.
		url := s.after(func(r *http.Request) { _ = r.ParseForm() }, s.router("/p", func(w http.ResponseWriter, r *http.Request) {
			_ = r.ParseMultipartForm(1 << 20)
			_, _ = fmt.Fprint(w, r.Form["a"], r.PostForm["a"])
		}, y))
		s.answered(s.post(url+"/p", parts, key, isMultipart), 200, "[5] [5]")
	}
}

func TestChunkedBodyOverTheCapIsRefusedBeforeItEnds(t *testing.T) {
	eachReal(t, func(s *site) {
		url := s.serve("/p", done, idempotent("s", httplock.WithMaxBody(10)))
		conn, err := net.Dial("tcp", strings.TrimPrefix(url, "http://"))
		s.ok(err)
		defer conn.Close()
		_, _ = io.WriteString(conn, "POST /p HTTP/1.1\r\nHost: h\r\n"+key+"\r\nTransfer-Encoding: chunked\r\n\r\n14\r\n01234567890123456789\r\n")
		s.ok(conn.SetReadDeadline(time.Now().Add(redistest.Patience)))
		response, err := http.ReadResponse(bufio.NewReader(conn), nil)
		s.ok(err)
		defer response.Body.Close()
		equal(s, response.StatusCode, 413)
	})
}

func TestMaxBytesReaderStillLiftsTheLimitOnForms(t *testing.T) {
	s := realSite(t, "mux")
	url := s.listen(http.MaxBytesHandler(s.router("/p", func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprint(w, len(r.FormValue("a")))
	}, idempotent("s", httplock.WithMaxBody(32<<20))), 32<<20))
	s.answered(s.post(url+"/p", "a="+strings.Repeat("x", 11<<20), key, isForm), 200, fmt.Sprint(11<<20))
}
