package interop

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gofiber/fiber/v3"
	"github.com/gofiber/fiber/v3/middleware/sse"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/fiberlock"
	"github.com/redlatch/redlatch/httplock"
	"github.com/redlatch/redlatch/internal/redistest"
)

// fiberDeadline only sets a deadline.
func fiberDeadline(limit time.Duration) fiber.Handler {
	return func(c fiber.Ctx) error {
		ctx, cancel := context.WithTimeout(c.Context(), limit)
		defer cancel()
		c.SetContext(ctx)
		return c.Next()
	}
}

// Fiber's timeout answers 503 and leaves the handler running. A retry must not run beside it.
func TestFiberTimeoutAroundTheGuards(t *testing.T) {
	inFakeTime(t, func(t *testing.T, locker *core.Locker, logs *syncLog) {
		tr, finish := &trial{locker: locker, guards: guards{"Idempotent", "Lock"}, name: "n"}, make(chan struct{})
		app := fiber.New()
		app.Post("/orders/:id", fiberTimeout(fiberlock.Idempotent(locker, tr.name), time.Second), fiberlock.Lock(locker, tr.name), func(c fiber.Ctx) error {
			tr.runs.Add(1)
			<-finish
			return c.Status(201).JSON("paid")
		})
		first := listen(t, fiberApp{app: app}).post(t, strings.NewReader(form))
		held, _ := locker.Inspect(t.Context(), tr.name)
		close(finish)
		if first.status != 503 || len(held.Holders) != 1 {
			t.Errorf("got %v, with the lock %+v", first, held)
		}
		synctest.Wait() // until the first request has ended
		patient := listen(t, fiberRouter(tr, fiber.Ctx.Next, fiberHandlers[0].serve))
		checkRetry(t, tr, unknown, first, patient.post(t, strings.NewReader(form)))
		if strings.Contains(logs.String(), "mount the timeout outside") {
			t.Errorf("it is outside, and the log says:\n%s", logs)
		}
	})
}

// The Lock is left to refuse on the timeout's goroutine while Idempotent concludes. Under -race
// this fails if they share anything then.
func TestFiberTimeoutBetweenTheGuards(t *testing.T) {
	inFakeTime(t, func(t *testing.T, locker *core.Locker, _ *syncLog) {
		if _, err := locker.Lock(t.Context(), "held"); err != nil {
			t.Fatal(err)
		}
		refused, lock := make(chan struct{}, 1), fiberlock.Lock(locker, "held", httplock.WithWait(time.Hour))
		for i := range 20 {
			app := fiber.New()
			app.Post("/orders/:id", fiberlock.Idempotent(locker, fmt.Sprint(i)), fiberTimeout(func(c fiber.Ctx) error {
				defer func() { refused <- struct{}{} }()
				return lock(c)
			}, time.Second), func(fiber.Ctx) error { t.Error("the handler ran"); return nil })
			if got := listen(t, fiberApp{app: app}).post(t, strings.NewReader(form)); got.status != 503 && got.status != 409 {
				t.Errorf("got %v", got)
			}
			redistest.Receive(t, refused)
		}
	})
}

// Under -race this fails if the guard's look for a timeout's answer is not ordered before that.
func TestFiberTimeoutAfterTheHandlerHasReturned(t *testing.T) {
	inFakeTime(t, func(t *testing.T, locker *core.Locker, _ *syncLog) {
		var deadline <-chan struct{}
		concluded := make(chan struct{})
		idempotent := fiberlock.Idempotent(locker, "s", httplock.WithStoreIf(func(int) bool {
			<-deadline
			return true
		}))
		app := fiber.New()
		app.Post("/orders/:id", fiberTimeout(func(c fiber.Ctx) error {
			defer close(concluded)
			deadline = c.Context().Done()
			return idempotent(c)
		}, time.Second), fiberHandlers[0].serve)
		if got := listen(t, fiberApp{app: app}).post(t, strings.NewReader(form)); got.status == 0 {
			t.Errorf("got %v", got)
		}
		redistest.Receive(t, concluded)
	})
}

// Once a timeout has its answer ready, Fiber's ErrorHandler writes nothing.
func TestFiberErrorAtTheDeadlineIsNotReplayedAsASuccess(t *testing.T) {
	inFakeTime(t, func(t *testing.T, locker *core.Locker, _ *syncLog) {
		guard, app, patient := fiberlock.Idempotent(locker, "n"), fiber.New(), fiber.New()
		app.Post("/orders/:id", fiberDeadline(time.Second), guard, func(c fiber.Ctx) error {
			httplock.Keep(c)
			<-c.Context().Done()
			c.RequestCtx().TimeoutError("late") // as the timeout does just before it abandons c
			return c.Context().Err()
		})
		first := listen(t, fiberApp{app: app}).post(t, strings.NewReader(form))
		patient.Post("/orders/:id", guard)
		if second := listen(t, fiberApp{app: patient}).post(t, strings.NewReader(form)); second.code() != "response_gone" {
			t.Errorf("got %v, then %v", first, second)
		}
	})
}

// Fiber's SSE middleware abandons c, as its timeout does.
func TestFiberEventsAreSentUnderTheirGuards(t *testing.T) {
	locker, logs := newLocker(t)
	holders := func() int {
		held, err := locker.Inspect(t.Context(), "l")
		if err != nil {
			t.Error(err)
		}
		return len(held.Holders)
	}
	app := fiber.New()
	app.Post("/orders/:id", fiberlock.Idempotent(locker, "s"), fiberlock.Lock(locker, "l"), sse.New(sse.Config{Handler: func(c fiber.Ctx, s *sse.Stream) error {
		return s.Event(sse.Event{Data: fmt.Sprint(holders(), " ", httplock.Key(c), " ", s.Context().Err())})
	}}))
	s := listen(t, fiberApp{app: app})
	first := s.post(t, strings.NewReader(form))
	if first.status != http.StatusOK || !strings.Contains(first.body, "1 s:k <nil>") || holders() != 0 {
		t.Errorf("got %v, and the lock has %d holders", first, holders())
	}
	if second := s.post(t, strings.NewReader(form)); second.code() != "response_gone" || logs.String() != "" {
		t.Errorf("a retry got %v, and the log says:\n%s", second, logs)
	}
}
