package conformance

import (
	"bufio"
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
	"github.com/redlatch/redlatch/internal/rig"
)

func TestEveryHookAndTheHandlerReadTheWholeBody(t *testing.T) {
	parts := rig.FormData("a=5")
	each(t, func(s *rig.Site) {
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
			httplock.WithRefusal(func(w http.ResponseWriter, r *http.Request, _ *httplock.Problem) {
				w.WriteHeader(418)
				rig.EchoBody(w, r)
			}),
		}
		const pattern = "{var:x}:{var:y}:{header:X-Id}"
		for i, y := range []rig.Layer{
			rig.Idempotent(pattern, hooks...),
			rig.Idempotent(pattern, append(hooks[:4:4], httplock.WithFingerprint(func(r *http.Request, body []byte) ([]byte, error) {
				return append([]byte(read("fingerprint", r)), body...), nil
			}))...),
			rig.Lock(pattern, append(hooks[:4:4], httplock.WithWait(time.Hour))...),
		} {
			raw, parsed := s.Serve("/p", rig.EchoBody, y)+"/p", s.Serve("/p", rig.TellAmount, y)+"/p"
			for body, kind := range map[string]string{"a=5": rig.IsForm, parts: rig.IsFormData} {
				id := fmt.Sprint("X-Id: ", i, len(body))
				s.Answered(s.Post(raw, body, kind, id, rig.Key), 200, body)
				s.Answered(s.Post(parsed, body, kind, id, rig.Key+"b"), 200, "5")
				s.Answered(s.Post(raw+"?skip", body, kind), 200, body)
				s.Answered(s.Post(raw, body, kind, rig.Key), 418, body)
			}
		}
	})
}

func TestSkippedBodyIsWholeWhateverItsLength(t *testing.T) {
	each(t, func(s *rig.Site) {
		peek := httplock.WithSkip(func(r *http.Request) bool {
			defer r.Body.Close()
			_, err := io.ReadAll(r.Body)
			return errors.As(err, new(*http.MaxBytesError))
		})
		url := s.Serve("/p", rig.EchoBody, rig.Idempotent("s", peek, httplock.WithMaxBody(4))) + "/p"
		s.Answered(s.Post(url, "0123456789"), 200, "0123456789")
		s.Answered(s.Chunked(url, "0123456789"), 200, "0123456789")
	})
}

// bodyName names a lock by reading the request's body.
type bodyName struct{ c *gin.Context }

func (n bodyName) String() string {
	body, _ := n.c.GetRawData()
	return string(body)
}

func TestStringerThatReadsTheBody(t *testing.T) {
	s := rig.Real(t)
	r := gin.New()
	r.POST("/p", func(c *gin.Context) { c.Set("v", bodyName{c}) }, ginlock.Idempotent(s.Locker, "{var:v}:{var:v}"), gin.WrapF(rig.EchoBody))
	s.Answered(s.Post(s.Listen(r)+"/p", "ann", rig.Key), 200, "ann")
}

func TestFormThatWasParsedEarlier(t *testing.T) {
	parts := rig.FormData("a=5")
	each(t, func(s *rig.Site) {
		url := s.After(func(r *http.Request) { r.FormValue("csrf") }, s.Router("/p", rig.TellAmount, rig.Idempotent("s"))) + "/p"
		for i, send := range []func(string, string, ...string) rig.Reply{s.Post, s.Chunked} {
			key := fmt.Sprint(rig.Key, i)
			s.Answered(send(url, "csrf=t&a=5", rig.IsForm, key), 200, "5")
			s.Replayed(send(url, "csrf=t&a=5", rig.IsForm, key), 200, "5")
			s.Refused(send(url, "csrf=t&a=900", rig.IsForm, key), 422, "idempotency_key_reused")
			s.Refused(send(url, parts, rig.IsFormData, key+"m"), 500, "misconfigured")
		}
		rig.Equal(s, s.Runs.Load(), 2)
	})
}

func TestBodyThatGinHasCached(t *testing.T) {
	s := rig.Real(t)
	bind := func(c *gin.Context) (order struct{ Amount int }) {
		if err := c.ShouldBindBodyWith(&order, binding.JSON); err != nil {
			t.Error(err)
		}
		return order
	}
	r := gin.New()
	r.Use(func(c *gin.Context) { bind(c) })
	pay := func(c *gin.Context) { c.String(200, "%d %s", bind(c).Amount, s.Held()) }
	r.POST("/p", ginlock.Idempotent(s.Locker, "s", httplock.WithMaxBody(30)), ginlock.Lock(s.Locker, "{json:id}"), pay)
	r.POST("/own", ginlock.Idempotent(s.Locker, "own", httplock.WithFingerprint(func(_ *http.Request, body []byte) ([]byte, error) { return body, nil })), pay)
	url := s.Listen(r)
	for i, send := range []func(string, string, ...string) rig.Reply{s.Chunked, s.Post} {
		key := fmt.Sprint(rig.Key, i)
		for path, want := range map[string]string{"/p": "5 7", "/own": "5 "} {
			s.Answered(send(url+path, `{"id":7,"amount":5}`, rig.IsJSON, key), 200, want)
			s.Replayed(send(url+path, `{"id":7,"amount":5}`, rig.IsJSON, key), 200, want)
			s.Refused(send(url+path, `{"id":7,"amount":900}`, rig.IsJSON, key), 422, "idempotency_key_reused")
		}
		s.Refused(send(url+"/p", `{"id":7,"amount":5,"note":"over the cap"}`, rig.IsJSON, key), 413, "body_too_large")
	}
}

func TestBodyThatWasPartlyRead(t *testing.T) {
	each(t, func(s *rig.Site) {
		url := s.After(func(r *http.Request) { _, _ = io.CopyN(io.Discard, r.Body, 3) }, s.Router("/p", rig.Done, rig.Idempotent("s"))) + "/p"
		s.Refused(s.Post(url, "a=5&b=1", rig.Key), 500, "misconfigured")
		s.Logged("consumed the body")
		// Decompressing may shorten a body too.
		s.Answered(s.Post(url, "a=5&b=1", rig.Key, "Content-Encoding: br"), 200, "done")
	})
}

func TestWaitingPostThatHangsUpLeaves(t *testing.T) {
	each(t, func(s *rig.Site) {
		s.Take("l")
		url := s.Serve("/p", rig.Done, rig.Lock("l", httplock.WithWait(time.Hour))) + "/p"
		ctx, hangUp := context.WithCancel(bg)
		s.Start(ctx, url, strings.Repeat("x", 64<<10))
		s.Waiters("l", 1)
		hangUp()
		s.Waiters("l", 0)
		rig.Equal(s, s.Runs.Load(), 0)
	})
}

func TestWaitingPastTheReadTimeoutKeepsTheBody(t *testing.T) {
	body := strings.Repeat("x", 30_000)
	eachInFakeTime(t, func(s *rig.Site) {
		k := s.Take("l")
		router := s.Router("/p", rig.EchoBody, rig.Lock("l", httplock.WithWait(time.Hour)))
		// The test ends the time for reading itself, so that it needs no clock.
		timedOut := make(chan struct{})
		url := s.After(func(r *http.Request) { r.Body = expiring{r.Body, timedOut} }, router)
		waiting := s.Start(bg, url+"/p", body)
		s.Waiters("l", 1)
		close(timedOut)
		s.OK(k.Unlock(bg))
		s.Answered(redistest.Receive(s, waiting), 200, body)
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
	each(t, func(s *rig.Site) {
		wait := httplock.WithWait(time.Hour)
		for length, y := range map[int64]rig.Layer{5: rig.Lock("l"), -1: rig.Lock("l", wait), 64<<10 + 1: rig.Lock("l", wait)} {
			source := strings.NewReader("12345")
			r := httptest.NewRequest(http.MethodPost, "/p", source)
			r.ContentLength = length
			s.Router("/p", func(http.ResponseWriter, *http.Request) { rig.Equal(s, source.Len(), 5) }, y).ServeHTTP(httptest.NewRecorder(), r)
		}
		rig.Equal(s, s.Runs.Load(), 3)
	})
}

func TestReadingAheadChangesNothingForTheHandler(t *testing.T) {
	broken, long := errors.New("broken"), strings.Repeat("x", 200_000)
	each(t, func(s *rig.Site) {
		for want, source := range map[string]io.Reader{
			"2 broken":     io.MultiReader(strings.NewReader("12"), iotest.ErrReader(broken)),
			"200000 <nil>": strings.NewReader(long), // as when decompressed
		} {
			r, w := httptest.NewRequest(http.MethodPost, "/p", source), httptest.NewRecorder()
			r.ContentLength = 5
			s.Router("/p", func(w http.ResponseWriter, r *http.Request) {
				body, err := io.ReadAll(r.Body)
				_, _ = fmt.Fprint(w, len(body), " ", err)
			}, rig.Lock("l", httplock.WithWait(time.Hour), httplock.WithMaxBody(1))).ServeHTTP(w, r)
			rig.Equal(s, w.Body.String(), want)
		}
	})
}

func TestChunkedBodyOverTheCapIsRefusedBeforeItEnds(t *testing.T) {
	each(t, func(s *rig.Site) {
		url := s.Serve("/p", rig.Done, rig.Idempotent("s", httplock.WithMaxBody(10)))
		conn, err := net.Dial("tcp", strings.TrimPrefix(url, "http://"))
		s.OK(err)
		defer conn.Close()
		_, _ = io.WriteString(conn, "POST /p HTTP/1.1\r\nHost: h\r\n"+rig.Key+"\r\nTransfer-Encoding: chunked\r\n\r\n14\r\n01234567890123456789\r\n")
		s.OK(conn.SetReadDeadline(time.Now().Add(redistest.Patience)))
		response, err := http.ReadResponse(bufio.NewReader(conn), nil)
		s.OK(err)
		defer response.Body.Close()
		rig.Equal(s, response.StatusCode, 413)
	})
}

func TestBodyConsumedByEarlierMiddleware(t *testing.T) {
	each(t, func(s *rig.Site) {
		for _, y := range []rig.Layer{rig.Idempotent("s"), rig.Lock("{json:id}")} {
			router := s.Router("/p", rig.Done, y)
			url := s.Listen(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				_, _ = io.Copy(io.Discard, r.Body)
				router.ServeHTTP(w, r)
			}))
			s.Refused(s.Post(url+"/p", `{"id":1}`, rig.Key), 500, "misconfigured")
		}
		s.Logged("consumed the body")
	})
}

func TestChunkedBodyThatWasConsumedIsNotTakenForAnEmptyOne(t *testing.T) {
	each(t, func(s *rig.Site) {
		for _, left := range []int64{0, 1} { // a JSON decoder may stop before the last newline
			const body = `{"cents":900}` + "\n"
			url := s.After(func(r *http.Request) { _, _ = io.CopyN(io.Discard, r.Body, int64(len(body))-left) }, s.Router("/p", rig.Done, rig.Idempotent("s")))
			s.Refused(s.Chunked(url+"/p", body, rig.IsJSON, rig.Key), 500, "misconfigured")
		}
		s.Logged("consumed the body")
		rig.Equal(s, s.Runs.Load(), 0)
	})
}

// curl -X POST sends neither a length nor chunks.
func TestTypedRequestWithoutABodyIsNotTakenForAConsumedOne(t *testing.T) {
	each(t, func(s *rig.Site) {
		url := s.Serve("/p", rig.Done, rig.Idempotent("s"))
		rig.Equal(s, sendRaw(s, url, "POST /p HTTP/1.1\r\nHost: shop\r\n"+rig.IsJSON+"\r\n"+rig.Key+"\r\n\r\n"), 200)
	})
}

// sendRaw sends a request as it is written, and returns the answer's status.
func sendRaw(s *rig.Site, url, request string) int {
	conn, err := net.Dial("tcp", strings.TrimPrefix(url, "http://"))
	s.OK(err)
	defer conn.Close()
	_, err = io.WriteString(conn, request)
	s.OK(err)
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	s.OK(err)
	return response.StatusCode
}
