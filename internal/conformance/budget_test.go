package conformance

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/redlatch/redlatch/ginlock"
	"github.com/redlatch/redlatch/httplock"
	"github.com/redlatch/redlatch/internal/redistest"
	"github.com/redlatch/redlatch/internal/rig"
)

func TestBodyPastTheBudgetIsRefusedAndMayBeRetried(t *testing.T) {
	each(t, func(s *rig.Site) {
		budget := httplock.WithBodyBudget(rig.Budget)
		opts := []httplock.Option{budget, httplock.WithFailOpen()}
		tellAttempt := func(w http.ResponseWriter, r *http.Request) { _, _ = fmt.Fprint(w, httplock.Attempt(r.Context())) }
		once := s.Router("/p", tellAttempt, rig.Idempotent("s", append(opts, httplock.WithStoreIf(func(int) bool { return true }))...))
		locked := s.Router("/p", rig.Done, rig.Lock("{json:id}", opts...))

		leave := s.Fill(budget)
		for _, h := range []http.Handler{once, locked} {
			s.Refused(s.SendText(h, rig.LargeBody, rig.Key), 503, "server_busy")
			s.Refused(s.Send(h, strings.NewReader(rig.LargeBody), -1, rig.Key), 503, "server_busy")
		}
		rig.Equal(s, s.Runs.Load(), 3)
		s.Logged("WithBodyBudget")
		rig.Equal(s, s.ErrorLines(), 1)

		leave()
		s.Answered(s.SendText(once, rig.LargeBody, rig.Key), 200, "1")
		s.Answered(s.SendText(locked, rig.LargeBody), 200, "done")
	})
}

func TestLoneBodyOverTheBudgetIsServed(t *testing.T) {
	each(t, func(s *rig.Site) {
		budget := httplock.WithBodyBudget(1)
		inner := s.Router("/p", rig.EchoBody, rig.Lock("{json:id}", budget))
		for _, h := range []http.Handler{
			s.Router("/p", rig.EchoBody, rig.Idempotent("s", budget), rig.Lock("{json:id}", budget)),
			s.Router("/p", http.MaxBytesHandler(inner, 1<<30).ServeHTTP, rig.Idempotent("s", budget)), // which makes a second copy
		} {
			for _, body := range []string{rig.JSONOfLength(2000), rig.LargeBody} {
				s.Answered(s.SendText(h, body, rig.FreshKey()), 200, body)
				s.Answered(s.Send(h, strings.NewReader(body), -1, rig.FreshKey()), 200, body)
			}
		}
	})
}

func TestBudgetIsGivenBack(t *testing.T) {
	each(t, func(s *rig.Site) {
		budget := httplock.WithBodyBudget(rig.Budget)
		plain, length := s.Router("/p", rig.Done, rig.Idempotent("s", budget)), len(rig.LargeBody)
		skip := func(hook func() bool) httplock.Option {
			return httplock.WithSkip(func(r *http.Request) bool {
				_, _ = io.Copy(io.Discard, r.Body)
				return hook()
			})
		}
		panics := func(h http.Handler) {
			defer func() { rig.Equal(s, recover() != nil, true) }()
			s.SendText(h, rig.LargeBody, rig.FreshKey())
		}
		s.Answered(s.SendText(plain, rig.LargeBody, rig.Key), 200, "done")
		s.Replayed(s.SendText(plain, rig.LargeBody, rig.Key), 200, "done")
		s.Refused(s.SendText(plain, rig.HugeBody, rig.Key), 422, "idempotency_key_reused")
		s.Refused(s.Send(plain, io.MultiReader(strings.NewReader(rig.LargeBody), iotest.ErrReader(io.ErrUnexpectedEOF)), 2*length, rig.Key), 400, "bad_request")
		s.Refused(s.Send(s.Router("/p", rig.Done, rig.Idempotent("s", budget, httplock.WithMaxBody(300<<10))), strings.NewReader(rig.LargeBody), -1, rig.Key), 413, "body_too_large")
		s.Answered(s.SendText(s.Router("/p", rig.Done, rig.Idempotent("s", budget, skip(func() bool { return true }))), rig.LargeBody), 200, "done")
		s.Answered(s.SendText(s.Router("/p", rig.Done, rig.Idempotent("s", budget), rig.Lock("{json:id}", budget)), rig.LargeBody, rig.FreshKey()), 200, "done")
		panics(s.Router("/p", func(http.ResponseWriter, *http.Request) { panic("handler") }, rig.Idempotent("s", budget)))
		panics(s.Router("/p", rig.Done, rig.Idempotent("s", budget, skip(func() bool { panic("hook") }))))
		s.Unspent(budget)
	})
}

func TestHijackGivesTheBudgetBack(t *testing.T) {
	each(t, func(s *rig.Site) {
		budget, proceed, returned := httplock.WithBodyBudget(rig.Budget), make(chan struct{}), make(chan struct{})
		close(proceed)
		h := s.Router("/p", upgrade(proceed), rig.Idempotent("s", budget))
		url := s.Listen(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			defer close(returned)
			h.ServeHTTP(w, r)
		}))
		s.Answered(s.Post(url+"/p", rig.LargeBody, rig.Key, "Connection: Upgrade", "Upgrade: websocket"), 101, "hello")
		redistest.Receive(s, returned)
		s.Unspent(budget)
	})
}

func TestNestedMiddlewaresChargeABodyOnce(t *testing.T) {
	each(t, func(s *rig.Site) {
		budget := httplock.WithBodyBudget(rig.Budget)
		for i := range 3 {
			defer s.Occupy(rig.LargeBody, rig.Idempotent("s", budget), rig.Lock(fmt.Sprint(i, "a:{json:id}"), budget), rig.Lock(fmt.Sprint(i, "b:{json:id}"), budget))()
		}
	})
}

func TestBusyLockInsideIdempotentIsNotStored(t *testing.T) {
	each(t, func(s *rig.Site) {
		budget := httplock.WithBodyBudget(rig.Budget)
		inner := httplock.Lock(s.Locker, "{json:id}", budget)(http.HandlerFunc(rig.Done))
		h := s.Router("/p", http.MaxBytesHandler(inner, 1<<30).ServeHTTP, rig.Idempotent("s", httplock.WithStoreIf(func(int) bool { return true })))
		leave := s.Fill(budget)
		s.Refused(s.SendText(h, rig.LargeBody, rig.Key), 503, "server_busy")
		leave()
		if s.Framework.Name == "fiber" { // where a net/http handler has a writer of its own, so the Lock is a part of its work
			s.Refused(s.SendText(h, rig.LargeBody, rig.Key), 500, "outcome_unknown")
			return
		}
		s.Answered(s.SendText(h, rig.LargeBody, rig.Key), 200, "done")
	})
}

func TestHookThatFindsNoBudgetDecidesNothing(t *testing.T) {
	each(t, func(s *rig.Site) {
		budget, wait := s.Exhaust(), httplock.WithWait(time.Hour)
		read := func(r *http.Request) error {
			_, err := io.ReadAll(r.Body)
			return err
		}
		skip := httplock.WithSkip(func(r *http.Request) bool { return read(r) != nil })
		for _, y := range []rig.Layer{
			rig.Idempotent("s", budget, skip),
			rig.Lock("l", budget, wait, skip),
			rig.Lock("{var:v}", budget, wait, httplock.WithVar("v", func(r *http.Request) (string, error) { return "v", read(r) })),
			rig.Lock("{var:v}", budget, wait, httplock.WithVar("v", func(r *http.Request) (string, error) { return fmt.Sprint(read(r)), nil })),
		} {
			s.Refused(s.SendText(s.Router("/p", rig.Done, y), rig.JSONOfLength(60_000), rig.Key), 503, "server_busy")
		}
		rig.Equal(s, s.Runs.Load(), 1)
		rig.Equal(s, s.ErrorLines(), 1)
	})
}

func TestStringerThatFindsNoBudgetDoesNotCutTheBody(t *testing.T) {
	s, r := rig.Real(t), gin.New()
	r.POST("/p", func(c *gin.Context) { c.Set("v", bodyName{c}) },
		ginlock.Lock(s.Locker, "{var:v|hash}", s.Exhaust(), httplock.WithWait(time.Hour)), gin.WrapF(rig.EchoBody))
	s.Refused(s.SendText(r, rig.JSONOfLength(60_000)), 503, "server_busy")
}

func TestBusyAnswerDoesNotWaitForTheRestOfTheBody(t *testing.T) {
	each(t, func(s *rig.Site) {
		url := s.Serve("/p", rig.Done, rig.Idempotent("s", s.Exhaust()))
		conn, err := net.Dial("tcp", strings.TrimPrefix(url, "http://"))
		s.OK(err)
		defer conn.Close()
		_, _ = io.WriteString(conn, "POST /p HTTP/1.1\r\nHost: h\r\n"+rig.Key+"\r\nContent-Length: 100000\r\n\r\n"+rig.LargeBody[:2000])
		s.OK(conn.SetReadDeadline(time.Now().Add(redistest.Patience)))
		response, err := http.ReadResponse(bufio.NewReader(conn), nil)
		s.OK(err)
		defer response.Body.Close()
		rig.Equal(s, response.StatusCode, 503)
	})
}

// The server holds on to a request while it waits for the rest of its body.
func TestRefusedRequestKeepsNoPartOfItsBody(t *testing.T) {
	each(t, func(s *rig.Site) {
		peek := httplock.WithSkip(func(r *http.Request) bool {
			_, _ = r.Body.Read(make([]byte, 1))
			return false
		})
		var refused *http.Request
		note := httplock.WithRefusal(func(_ http.ResponseWriter, r *http.Request, _ *httplock.Problem) { refused = r })
		for _, c := range []struct {
			layer rig.Layer
			limit int64 // of middleware further out
		}{
			{rig.Lock("{json:id}", note, s.Exhaust()), rig.Budget},
			{rig.Lock("{json:id}", note, httplock.WithMaxBody(1000)), rig.Budget},
			{rig.Lock("{json:id}", note), 1000},
			{rig.Idempotent("s", note, httplock.WithMaxBody(1000), peek), rig.Budget}, // it has no key
		} {
			got := s.Send(http.MaxBytesHandler(s.Router("/p", rig.Done, c.layer), c.limit), strings.NewReader(rig.LargeBody), -1)
			rig.Equal(s, got.Header.Get("Connection"), "close")
			left, err := io.ReadAll(refused.Body)
			rig.Equal(s, len(left), 0)
			rig.Equal(s, err != nil, true)
		}
	})
}
