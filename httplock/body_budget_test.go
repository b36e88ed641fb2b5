package httplock_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redlatch/redlatch/httplock"
	"github.com/redlatch/redlatch/internal/redistest"
	"github.com/redlatch/redlatch/internal/rig"
)

func TestBudgetsAreApartUnlessTheOptionIsTheSame(t *testing.T) {
	s := rig.Real(t)
	defer s.Occupy(rig.HugeBody, rig.Idempotent("s", httplock.WithBodyBudget(rig.Budget)))()
	for _, y := range []rig.Layer{rig.Idempotent("s"), rig.Idempotent("s", httplock.WithBodyBudget(rig.Budget))} {
		s.Answered(s.SendText(s.Router("/p", rig.Done, y), rig.LargeBody, rig.FreshKey()), 200, "done")
	}
}

// It is not parallel, since it takes the budget of the whole process.
func TestDefaultBudgetIsSharedByAllMiddlewares(t *testing.T) {
	s, other, body := rig.Real(t), rig.Real(t), strings.Repeat("x", 8<<20)
	for range 7 { // three quarters of 64 MiB, and the one that may go past it
		defer s.Occupy(body, rig.Idempotent("s"))()
	}
	other.Refused(other.SendText(other.Router("/p", rig.Done, rig.Idempotent("s")), body, rig.Key), 503, "server_busy")
}

func TestLargeBodiesLeaveRoomForSmallOnes(t *testing.T) {
	s := rig.Real(t)
	y, small := rig.Idempotent("s", httplock.WithBodyBudget(rig.Budget)), rig.JSONOfLength(64<<10)
	for _, body := range []string{rig.LargeBody, rig.LargeBody, rig.HugeBody, small, small, small} {
		defer s.Occupy(body, y)()
	}
	h := s.Router("/p", rig.Done, y)
	s.Refused(s.SendText(h, rig.JSONOfLength(64<<10+1), rig.FreshKey()), 503, "server_busy")
	s.Answered(s.Send(h, strings.NewReader(small), -1, rig.FreshKey()), 200, "done")

	defer s.Occupy(small, y)()
	s.Refused(s.SendText(h, small, rig.FreshKey()), 503, "server_busy") // small ones are bounded too
}

func TestOneBodyOverTheBudgetLeavesItToOthers(t *testing.T) {
	s, budget := rig.Real(t), httplock.WithBodyBudget(rig.Budget)
	defer s.Occupy(rig.HugeBody, rig.Idempotent("s", budget))()
	s.Answered(s.SendText(s.Router("/p", rig.Done, rig.Idempotent("s", budget)), rig.LargeBody, rig.Key), 200, "done")
}

func TestReadAheadLeavesRoomForBodiesThatAreNeeded(t *testing.T) {
	s, budget := rig.Real(t), httplock.WithBodyBudget(rig.Budget)
	for range 2 * rig.Budget / 60_000 {
		defer s.Occupy(rig.JSONOfLength(60_000), rig.Lock("l", budget, httplock.WithShared(), httplock.WithWait(time.Hour)))()
	}
	defer s.Occupy(rig.LargeBody, rig.Idempotent("s", budget))()
	defer s.Occupy(rig.HugeBody, rig.Idempotent("s", budget))()
}

// pause is an empty part of a body, at which its reader calls the function.
type pause func()

func (p pause) Read([]byte) (int, error) {
	p()
	return 0, io.EOF
}

func TestDeclaredLengthTakesNoBudget(t *testing.T) {
	s := rig.Real(t)
	budget := httplock.WithBodyBudget(rig.Budget)
	h := s.Router("/p", rig.Done, rig.Idempotent("s", budget))
	for _, sent := range []int{0, 1, 600} {
		s.Send(h, io.MultiReader(strings.NewReader(rig.HugeBody[:sent]), pause(func() {
			s.Unspent(budget)
			s.Answered(s.SendText(h, rig.HugeBody, rig.FreshKey()), 200, "done")
		})), 8<<20, rig.Key)
	}
}

func TestSomeOfManyHalfReadBodiesAreServed(t *testing.T) {
	s := rig.Real(t)
	budget := httplock.WithBodyBudget(rig.Budget)
	h := s.Router("/p", rig.Done, rig.Idempotent("s", budget))
	const clients = 200
	var halfRead sync.WaitGroup
	halfRead.Add(clients)
	answers := make(chan rig.Reply, clients)
	for range clients {
		go func() {
			arrived := sync.OnceFunc(halfRead.Done)
			defer arrived()
			wait := pause(func() { arrived(); halfRead.Wait() })
			body := io.MultiReader(strings.NewReader(rig.HugeBody[:4000]), wait, strings.NewReader(rig.HugeBody[4000:]))
			answers <- s.Send(h, body, len(rig.HugeBody), rig.FreshKey())
		}()
	}
	for range clients {
		if got := redistest.Receive(s, answers); got.StatusCode != 200 {
			s.Refused(got, 503, "server_busy")
		}
	}
	rig.Equal(s, s.Runs.Load() > 0, true)
	s.Unspent(budget)
}

func TestHangUpGivesTheBudgetBack(t *testing.T) {
	s := rig.Real(t)
	s.Take("7")
	budget, returned := httplock.WithBodyBudget(rig.Budget), make(chan struct{})
	h := s.Router("/p", rig.Done, rig.Lock("{json:id}", budget, httplock.WithWait(time.Hour)))
	url := s.Listen(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer close(returned)
		h.ServeHTTP(w, r)
	}))
	ctx, hangUp := context.WithCancel(bg)
	s.Start(ctx, url+"/p", rig.LargeBody, rig.IsJSON)
	s.Waiters("7", 1)
	hangUp()
	redistest.Receive(s, returned)
	s.Unspent(budget)
}

func TestSharedBufferIsChargedUntilItsLastMiddlewareReturns(t *testing.T) {
	s, budget := rig.Real(t), httplock.WithBodyBudget(rig.Budget)
	d, returned := s.Door(), make(chan struct{})
	inner := httplock.Lock(s.Locker, "inner:{json:id}", budget)(http.HandlerFunc(d.Handle))
	// As a timeout does, this leaves the rest of the chain running.
	s.SendText(s.Router("/p", func(_ http.ResponseWriter, r *http.Request) {
		go func() {
			defer close(returned)
			inner.ServeHTTP(httptest.NewRecorder(), r.WithContext(bg))
		}()
		redistest.Receive(s, d.Entered)
	}, rig.Lock("outer:{json:id}", budget)), rig.HugeBody)

	s.Refused(s.SendText(s.Router("/p", rig.Done, rig.Idempotent("s", budget)), rig.HugeBody, rig.Key), 503, "server_busy")
	d.Open()
	redistest.Receive(s, returned)
	s.Unspent(budget)
}

func TestReadAheadStreamsWithoutBudget(t *testing.T) {
	s := rig.Real(t)
	body := rig.JSONOfLength(60_000)
	source := strings.NewReader(body)
	h := s.Router("/p", func(w http.ResponseWriter, r *http.Request) {
		rig.Equal(s, source.Len() > 59_000, true)
		rig.EchoBody(w, r)
	}, rig.Lock("l", s.Exhaust(), httplock.WithWait(time.Hour)))
	s.Answered(s.Send(h, source, len(body)), 200, body)
	rig.Equal(s, s.ErrorLines(), 0)
}
