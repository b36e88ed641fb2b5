package conformance

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/redlatch/redlatch/ginlock"
	"github.com/redlatch/redlatch/httplock"
	"github.com/redlatch/redlatch/internal/redistest"
)

// testBudget has room for two large bodies, and not for three.
const testBudget = 1 << 20

var (
	largeBody = jsonOfLength(380 << 10)
	hugeBody  = jsonOfLength(2 * testBudget)
	freshKeys atomic.Int64
)

func jsonOfLength(n int) string { return `{"id":7,"x":"` + strings.Repeat("x", n-15) + `"}` }
func freshKey() string          { return fmt.Sprint("Idempotency-Key: fresh", freshKeys.Add(1)) }

// send serves a request on this goroutine, so all of its middlewares have returned with it.
func (s *site) send(h http.Handler, body io.Reader, length int, headers ...string) reply {
	r, w := httptest.NewRequest(http.MethodPost, "/p", body), httptest.NewRecorder()
	r.ContentLength, r.Header = int64(length), s.request(bg, "/p", "", append(headers, isJSON)...).Header
	h.ServeHTTP(w, r)
	return reply{Response: w.Result(), body: w.Body.String()}
}

func (s *site) sendText(h http.Handler, body string, headers ...string) reply {
	return s.send(h, strings.NewReader(body), len(body), headers...)
}

// occupy keeps a request with this body in its handler, until leave is called.
func (s *site) occupy(body string, layers ...layer) (leave func()) {
	s.Helper()
	d, answer := s.door(), make(chan reply, 1)
	h := s.router("/p", d.handle, layers...)
	go func() { answer <- s.sendText(h, body, freshKey()) }()
	select {
	case <-d.entered:
	case got := <-answer:
		s.Fatalf("got %d %s", got.StatusCode, got.body)
	}
	return func() {
		d.open()
		s.answered(redistest.Receive(s, answer), 200, "done")
	}
}

// fill leaves a budget of testBudget without room for a large body, until leave is called.
func (s *site) fill(budget httplock.Option) (leave func()) {
	s.Helper()
	y := idempotent("s", budget)
	occupants := []func(){s.occupy(hugeBody, y), s.occupy(largeBody, y), s.occupy(largeBody, y)}
	return func() {
		for _, leave := range occupants {
			leave()
		}
	}
}

// unspent checks that the budget has room for as many large bodies as a new one.
func (s *site) unspent(budget httplock.Option) {
	s.Helper()
	defer s.occupy(largeBody, idempotent("s", budget))()
	defer s.occupy(largeBody, idempotent("s", budget))()
	defer s.occupy(largeBody, idempotent("s", budget))() // the one that may go past it
}

func TestBodyPastTheBudgetIsRefusedAndMayBeRetried(t *testing.T) {
	eachReal(t, func(s *site) {
		budget := httplock.WithBodyBudget(testBudget)
		opts := []httplock.Option{budget, httplock.WithFailOpen()}
		tellAttempt := func(w http.ResponseWriter, r *http.Request) { _, _ = fmt.Fprint(w, httplock.Attempt(r.Context())) }
		once := s.router("/p", tellAttempt, idempotent("s", append(opts, httplock.WithStoreIf(func(int) bool { return true }))...))
		locked := s.router("/p", done, lock("{json:id}", opts...))

		leave := s.fill(budget)
		for _, h := range []http.Handler{once, locked} {
			s.refused(s.sendText(h, largeBody, key), 503, "server_busy")
			s.refused(s.send(h, strings.NewReader(largeBody), -1, key), 503, "server_busy")
		}
		equal(s, s.runs.Load(), 3)
		s.logged("WithBodyBudget")
		equal(s, s.logLines(), 1)

		leave()
		s.answered(s.sendText(once, largeBody, key), 200, "1")
		s.answered(s.sendText(locked, largeBody), 200, "done")
	})
}

func (s *site) logLines() int {
	return strings.Count(s.logs.String(), "level=ERROR")
}

func TestBudgetsAreApartUnlessTheOptionIsTheSame(t *testing.T) {
	eachReal(t, func(s *site) {
		defer s.occupy(hugeBody, idempotent("s", httplock.WithBodyBudget(testBudget)))()
		for _, y := range []layer{idempotent("s"), idempotent("s", httplock.WithBodyBudget(testBudget))} {
			s.answered(s.sendText(s.router("/p", done, y), largeBody, freshKey()), 200, "done")
		}
	})
}

// It is not parallel, since it takes the budget of the whole process.
func TestDefaultBudgetIsSharedByAllMiddlewares(t *testing.T) {
	s, body := realSite(t, "mux"), strings.Repeat("x", 8<<20)
	for range 7 { // three quarters of 64 MiB, and the one that may go past it
		defer s.occupy(body, idempotent("s"))()
	}
	for framework := range frameworks {
		other := realSite(t, framework)
		other.refused(other.sendText(other.router("/p", done, idempotent("s")), body, key), 503, "server_busy")
	}
}

func TestBadBudgetPanics(t *testing.T) {
	eachReal(t, func(s *site) {
		for _, bytes := range []int64{0, -1} {
			func() {
				defer func() { equal(s, strings.Contains(fmt.Sprint(recover()), "WithBodyBudget has an invalid"), true) }()
				s.router("/p", done, lock("l", httplock.WithBodyBudget(bytes)))
			}()
		}
	})
}

func TestLoneBodyOverTheBudgetIsServed(t *testing.T) {
	eachReal(t, func(s *site) {
		budget := httplock.WithBodyBudget(1)
		inner := s.router("/p", echoBody, lock("{json:id}", budget))
		for _, h := range []http.Handler{
			s.router("/p", echoBody, idempotent("s", budget), lock("{json:id}", budget)),
			s.router("/p", http.MaxBytesHandler(inner, 1<<30).ServeHTTP, idempotent("s", budget)), // which makes a second copy
		} {
			for _, body := range []string{jsonOfLength(2000), largeBody} {
				s.answered(s.sendText(h, body, freshKey()), 200, body)
				s.answered(s.send(h, strings.NewReader(body), -1, freshKey()), 200, body)
			}
		}
	})
}

func TestLargeBodiesLeaveRoomForSmallOnes(t *testing.T) {
	eachReal(t, func(s *site) {
		y, small := idempotent("s", httplock.WithBodyBudget(testBudget)), jsonOfLength(64<<10)
		for _, body := range []string{largeBody, largeBody, hugeBody, small, small, small} {
			defer s.occupy(body, y)()
		}
		h := s.router("/p", done, y)
		s.refused(s.sendText(h, jsonOfLength(64<<10+1), freshKey()), 503, "server_busy")
		s.answered(s.send(h, strings.NewReader(small), -1, freshKey()), 200, "done")

		defer s.occupy(small, y)()
		s.refused(s.sendText(h, small, freshKey()), 503, "server_busy") // small ones are bounded too
	})
}

func TestOneBodyOverTheBudgetLeavesItToOthers(t *testing.T) {
	s, budget := realSite(t, "mux"), httplock.WithBodyBudget(testBudget)
	defer s.occupy(hugeBody, idempotent("s", budget))()
	s.answered(s.sendText(s.router("/p", done, idempotent("s", budget)), largeBody, key), 200, "done")
}

func TestReadAheadLeavesRoomForBodiesThatAreNeeded(t *testing.T) {
	s, budget := realSite(t, "mux"), httplock.WithBodyBudget(testBudget)
	for range 2 * testBudget / 60_000 {
		defer s.occupy(jsonOfLength(60_000), lock("l", budget, httplock.WithShared(), httplock.WithWait(time.Hour)))()
	}
	defer s.occupy(largeBody, idempotent("s", budget))()
	defer s.occupy(hugeBody, idempotent("s", budget))()
}

// pause is an empty part of a body, at which its reader calls the function.
type pause func()

func (p pause) Read([]byte) (int, error) {
	p()
	return 0, io.EOF
}

func TestDeclaredLengthTakesNoBudget(t *testing.T) {
	eachReal(t, func(s *site) {
		budget := httplock.WithBodyBudget(testBudget)
		h := s.router("/p", done, idempotent("s", budget))
		for _, sent := range []int{0, 1, 600} {
			s.send(h, io.MultiReader(strings.NewReader(hugeBody[:sent]), pause(func() {
				s.unspent(budget)
				s.answered(s.sendText(h, hugeBody, freshKey()), 200, "done")
			})), 8<<20, key)
		}
	})
}

func TestSomeOfManyHalfReadBodiesAreServed(t *testing.T) {
	eachReal(t, func(s *site) {
		budget := httplock.WithBodyBudget(testBudget)
		h := s.router("/p", done, idempotent("s", budget))
		const clients = 200
		var halfRead sync.WaitGroup
		halfRead.Add(clients)
		answers := make(chan reply, clients)
		for range clients {
			go func() {
				arrived := sync.OnceFunc(halfRead.Done)
				defer arrived()
				wait := pause(func() { arrived(); halfRead.Wait() })
				body := io.MultiReader(strings.NewReader(hugeBody[:4000]), wait, strings.NewReader(hugeBody[4000:]))
				answers <- s.send(h, body, len(hugeBody), freshKey())
			}()
		}
		for range clients {
			if got := redistest.Receive(s, answers); got.StatusCode != 200 {
				s.refused(got, 503, "server_busy")
			}
		}
		equal(s, s.runs.Load() > 0, true)
		s.unspent(budget)
	})
}

func TestBudgetIsGivenBack(t *testing.T) {
	eachReal(t, func(s *site) {
		budget := httplock.WithBodyBudget(testBudget)
		plain, length := s.router("/p", done, idempotent("s", budget)), len(largeBody)
		skip := func(hook func() bool) httplock.Option {
			return httplock.WithSkip(func(r *http.Request) bool {
				_, _ = io.Copy(io.Discard, r.Body)
				return hook()
			})
		}
		panics := func(h http.Handler) {
			defer func() { equal(s, recover() != nil, true) }()
			s.sendText(h, largeBody, freshKey())
		}
		s.answered(s.sendText(plain, largeBody, key), 200, "done")
		s.replayed(s.sendText(plain, largeBody, key), 200, "done")
		s.refused(s.sendText(plain, hugeBody, key), 422, "idempotency_key_reused")
		s.refused(s.send(plain, io.MultiReader(strings.NewReader(largeBody), iotest.ErrReader(io.ErrUnexpectedEOF)), 2*length, key), 400, "bad_request")
		s.refused(s.send(s.router("/p", done, idempotent("s", budget, httplock.WithMaxBody(300<<10))), strings.NewReader(largeBody), -1, key), 413, "body_too_large")
		s.answered(s.sendText(s.router("/p", done, idempotent("s", budget, skip(func() bool { return true }))), largeBody), 200, "done")
		s.answered(s.sendText(s.router("/p", done, idempotent("s", budget), lock("{json:id}", budget)), largeBody, freshKey()), 200, "done")
		panics(s.router("/p", func(http.ResponseWriter, *http.Request) { panic("handler") }, idempotent("s", budget)))
		panics(s.router("/p", done, idempotent("s", budget, skip(func() bool { panic("hook") }))))
		s.unspent(budget)
	})
}

func TestHangUpGivesTheBudgetBack(t *testing.T) {
	eachReal(t, func(s *site) {
		k, err := s.locker.Lock(bg, "7")
		s.ok(err)
		defer func() { _ = k.Unlock(bg) }()
		budget, returned := httplock.WithBodyBudget(testBudget), make(chan struct{})
		h := s.router("/p", done, lock("{json:id}", budget, httplock.WithWait(time.Hour)))
		url := s.listen(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			defer close(returned)
			h.ServeHTTP(w, r)
		}))
		ctx, hangUp := context.WithCancel(bg)
		s.start(ctx, url+"/p", largeBody, isJSON)
		s.waiters("7", 1)
		hangUp()
		redistest.Receive(s, returned)
		s.unspent(budget)
	})
}

func TestHijackGivesTheBudgetBack(t *testing.T) {
	eachReal(t, func(s *site) {
		budget, proceed, returned := httplock.WithBodyBudget(testBudget), make(chan struct{}), make(chan struct{})
		close(proceed)
		h := s.router("/p", upgrade(proceed), idempotent("s", budget))
		url := s.listen(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			defer close(returned)
			h.ServeHTTP(w, r)
		}))
		s.answered(s.post(url+"/p", largeBody, key, "Connection: Upgrade", "Upgrade: websocket"), 101, "hello")
		redistest.Receive(s, returned)
		s.unspent(budget)
	})
}

func TestNestedMiddlewaresChargeABodyOnce(t *testing.T) {
	eachReal(t, func(s *site) {
		budget := httplock.WithBodyBudget(testBudget)
		for i := range 3 {
			defer s.occupy(largeBody, idempotent("s", budget), lock(fmt.Sprint(i, "a:{json:id}"), budget), lock(fmt.Sprint(i, "b:{json:id}"), budget))()
		}
	})
}

func TestSharedBufferIsChargedUntilItsLastMiddlewareReturns(t *testing.T) {
	s, budget := realSite(t, "mux"), httplock.WithBodyBudget(testBudget)
	d, returned := s.door(), make(chan struct{})
	inner := httplock.Lock(s.locker, "inner:{json:id}", budget)(http.HandlerFunc(d.handle))
	// As a timeout does, this leaves the rest of the chain running.
	s.sendText(s.router("/p", func(_ http.ResponseWriter, r *http.Request) {
		go func() {
			defer close(returned)
			inner.ServeHTTP(httptest.NewRecorder(), r.WithContext(bg))
		}()
		redistest.Receive(s, d.entered)
	}, lock("outer:{json:id}", budget)), hugeBody)

	s.refused(s.sendText(s.router("/p", done, idempotent("s", budget)), hugeBody, key), 503, "server_busy")
	d.open()
	redistest.Receive(s, returned)
	s.unspent(budget)
}

func TestBusyLockInsideIdempotentIsNotStored(t *testing.T) {
	eachReal(t, func(s *site) {
		budget := httplock.WithBodyBudget(testBudget)
		inner := httplock.Lock(s.locker, "{json:id}", budget)(http.HandlerFunc(done))
		h := s.router("/p", http.MaxBytesHandler(inner, 1<<30).ServeHTTP, idempotent("s", httplock.WithStoreIf(func(int) bool { return true })))
		leave := s.fill(budget)
		s.refused(s.sendText(h, largeBody, key), 503, "server_busy")
		leave()
		if s.framework == "fiber" { // where a net/http handler has a writer of its own, so the Lock is a part of its work
			s.refused(s.sendText(h, largeBody, key), 500, "outcome_unknown")
			return
		}
		s.answered(s.sendText(h, largeBody, key), 200, "done")
	})
}

// exhaust leaves a budget without room for any body, and returns it.
func (s *site) exhaust() httplock.Option {
	budget := httplock.WithBodyBudget(1)
	s.Cleanup(s.occupy(largeBody, idempotent("s", budget)))
	return budget
}

func TestReadAheadStreamsWithoutBudget(t *testing.T) {
	eachReal(t, func(s *site) {
		body := jsonOfLength(60_000)
		source := strings.NewReader(body)
		h := s.router("/p", func(w http.ResponseWriter, r *http.Request) {
			equal(s, source.Len() > 59_000, true)
			echoBody(w, r)
		}, lock("l", s.exhaust(), httplock.WithWait(time.Hour)))
		s.answered(s.send(h, source, len(body)), 200, body)
		equal(s, s.logLines(), 0)
	})
}

func TestHookThatFindsNoBudgetDecidesNothing(t *testing.T) {
	eachReal(t, func(s *site) {
		budget, wait := s.exhaust(), httplock.WithWait(time.Hour)
		read := func(r *http.Request) error {
			_, err := io.ReadAll(r.Body)
			return err
		}
		skip := httplock.WithSkip(func(r *http.Request) bool { return read(r) != nil })
		for _, y := range []layer{
			idempotent("s", budget, skip),
			lock("l", budget, wait, skip),
			lock("{var:v}", budget, wait, httplock.WithVar("v", func(r *http.Request) (string, error) { return "v", read(r) })),
			lock("{var:v}", budget, wait, httplock.WithVar("v", func(r *http.Request) (string, error) { return fmt.Sprint(read(r)), nil })),
		} {
			s.refused(s.sendText(s.router("/p", done, y), jsonOfLength(60_000), key), 503, "server_busy")
		}
		equal(s, s.runs.Load(), 1)
		equal(s, s.logLines(), 1)
	})
}

func TestStringerThatFindsNoBudgetDoesNotCutTheBody(t *testing.T) {
	s, r := realSite(t, "gin"), gin.New()
	r.POST("/p", func(c *gin.Context) { c.Set("v", bodyName{c}) },
		ginlock.Lock(s.locker, "{var:v|hash}", s.exhaust(), httplock.WithWait(time.Hour)), gin.WrapF(echoBody))
	s.refused(s.sendText(r, jsonOfLength(60_000)), 503, "server_busy")
}

func TestBusyAnswerDoesNotWaitForTheRestOfTheBody(t *testing.T) {
	eachReal(t, func(s *site) {
		url := s.serve("/p", done, idempotent("s", s.exhaust()))
		conn, err := net.Dial("tcp", strings.TrimPrefix(url, "http://"))
		s.ok(err)
		defer conn.Close()
		_, _ = io.WriteString(conn, "POST /p HTTP/1.1\r\nHost: h\r\n"+key+"\r\nContent-Length: 100000\r\n\r\n"+largeBody[:2000])
		s.ok(conn.SetReadDeadline(time.Now().Add(redistest.Patience)))
		response, err := http.ReadResponse(bufio.NewReader(conn), nil)
		s.ok(err)
		defer response.Body.Close()
		equal(s, response.StatusCode, 503)
	})
}

// The server holds on to a request while it waits for the rest of its body.
func TestRefusedRequestKeepsNoPartOfItsBody(t *testing.T) {
	eachReal(t, func(s *site) {
		peek := httplock.WithSkip(func(r *http.Request) bool {
			_, _ = r.Body.Read(make([]byte, 1))
			return false
		})
		var refused *http.Request
		note := httplock.WithRefusal(func(_ http.ResponseWriter, r *http.Request, _ *httplock.Problem) { refused = r })
		for _, c := range []struct {
			layer layer
			limit int64 // of middleware further out
		}{
			{lock("{json:id}", note, s.exhaust()), testBudget},
			{lock("{json:id}", note, httplock.WithMaxBody(1000)), testBudget},
			{lock("{json:id}", note), 1000},
			{idempotent("s", note, httplock.WithMaxBody(1000), peek), testBudget}, // it has no key
		} {
			got := s.send(http.MaxBytesHandler(s.router("/p", done, c.layer), c.limit), strings.NewReader(largeBody), -1)
			equal(s, got.Header.Get("Connection"), "close")
			left, err := io.ReadAll(refused.Body)
			equal(s, len(left), 0)
			equal(s, err != nil, true)
		}
	})
}
