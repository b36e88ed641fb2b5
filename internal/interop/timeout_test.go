//go:build !race

// When their time is up, Gin's and Echo's timeouts use the handler's context from a second
// goroutine. The race detector reports that with or without redlatch.

package interop

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/gin-contrib/timeout"
	"github.com/gin-gonic/gin"
	"github.com/gofiber/fiber/v3"
	"github.com/labstack/echo/v4"
	"github.com/labstack/echo/v4/middleware"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/echolock"
	"github.com/redlatch/redlatch/fiberlock"
	"github.com/redlatch/redlatch/ginlock"
	"github.com/redlatch/redlatch/httplock"
)

// A timedRoute has a Lock or a Once, then its framework's timeout, then the work.
type timedRoute struct {
	locker *core.Locker
	once   bool
	limit  time.Duration
	work   func()
}

func guardOf[M any](r timedRoute, lock, once constructor[M]) M {
	if r.once {
		lock = once
	}
	return lock(r.locker, "l", httplock.WithTTL(time.Hour))
}

var timeoutsInside = map[string]func(timedRoute) http.Handler{
	"gin": func(r timedRoute) http.Handler {
		e := gin.New()
		e.POST("/orders/:id", guardOf(r, ginlock.Lock, ginlock.Once), timeout.New(timeout.WithTimeout(r.limit)), func(c *gin.Context) {
			ctx, done := c.Request.Context(), make(chan struct{})
			go func() { defer close(done); r.work() }() // this timeout waits for the handler
			select {
			case <-done:
			case <-ctx.Done():
				c.Status(504)
			}
		})
		return e
	},
	"echo": func(r timedRoute) http.Handler {
		e := echo.New()
		e.POST("/orders/:id", func(echo.Context) error { r.work(); return nil }, guardOf(r, echolock.Lock, echolock.Once),
			middleware.TimeoutWithConfig(middleware.TimeoutConfig{Timeout: r.limit})) //nolint:staticcheck // people still use it
		return e
	},
	"fiber": func(r timedRoute) http.Handler {
		app := fiber.New()
		app.Post("/orders/:id", guardOf(r, fiberlock.Lock, fiberlock.Once), fiberTimeout(func(fiber.Ctx) error { r.work(); return nil }, r.limit))
		return fiberApp{app: app}
	},
	"fiber, with a deadline outside that comes first": func(r timedRoute) http.Handler {
		app := fiber.New()
		app.Post("/orders/:id", fiberDeadline(r.limit), guardOf(r, fiberlock.Lock, fiberlock.Once),
			fiberTimeout(func(fiber.Ctx) error { r.work(); return nil }, time.Hour))
		return fiberApp{app: app}
	},
}

func TestTimeoutInsideAGuardLetsNoSecondHandlerIn(t *testing.T) {
	for framework, route := range timeoutsInside {
		for once, busy := range map[bool]retry{false: "lock_held", true: "request_in_progress"} {
			t.Run(fmt.Sprint(framework, " ", busy), func(t *testing.T) {
				inFakeTime(t, func(t *testing.T, locker *core.Locker, logs *syncLog) {
					s := listen(t, route(timedRoute{locker, once, time.Second, func() { <-t.Context().Done() }}))
					first := s.post(t, strings.NewReader(form))
					if second := s.post(t, strings.NewReader(form)); first.status < 400 || second.code() != busy {
						t.Errorf("got %v, then %v", first, second)
					}
					logs.require(t, "mount the timeout outside")
				})
			})
		}
	}
}

func TestEchoTimeoutThatGivesUpAtAHangUpLetsNoSecondHandlerIn(t *testing.T) {
	locker, _ := newLocker(t)
	ctx, hangUp := context.WithCancel(t.Context())
	defer hangUp()
	h := timeoutsInside["echo"](timedRoute{locker, false, time.Hour, func() {
		hangUp()
		<-t.Context().Done()
	}})
	h.ServeHTTP(httptest.NewRecorder(), newRequest(t, "", nil).WithContext(ctx))
	if held, err := locker.Inspect(t.Context(), "l"); len(held.Holders) != 1 {
		t.Errorf("the handler still runs, and the lock is %+v, %v", held, err)
	}
}

func TestEchoMiddlewareThatLeavesItsWriterIsNoTimeout(t *testing.T) {
	locker, _ := newLocker(t)
	for name, inner := range map[string]echo.MiddlewareFunc{"gzip": middleware.Gzip(), "dump": middleware.BodyDump(func(echo.Context, []byte, []byte) {})} {
		ctx, hangUp := context.WithCancel(t.Context())
		e := echo.New()
		e.POST("/orders/:id", func(c echo.Context) error { hangUp(); return c.JSON(201, "paid") },
			middleware.ContextTimeout(time.Hour), echolock.Lock(locker, name), inner)
		e.ServeHTTP(httptest.NewRecorder(), newRequest(t, "", nil).WithContext(ctx))
		if held, err := locker.Inspect(t.Context(), name); err != nil || len(held.Holders) != 0 || ctx.Err() == nil {
			t.Errorf("%s: the handler has returned, and the lock is %+v, %v", name, held, err)
		}
		hangUp()
	}
}

func TestGinHandlerThatOutlastsATimeoutFurtherOutHasItsAnswerReplayed(t *testing.T) {
	inFakeTime(t, func(t *testing.T, locker *core.Locker, _ *syncLog) {
		timedOut, r := make(chan struct{}), gin.New()
		expire := timeout.New(timeout.WithTimeout(time.Second), timeout.WithResponse(func(c *gin.Context) {
			c.String(408, "too late")
			close(timedOut)
		}))
		guard := ginlock.Idempotent(locker, "n")
		r.POST("/orders/:id", expire, guard, ginlock.Lock(locker, "l"), func(c *gin.Context) {
			<-timedOut
			c.JSON(201, gin.H{"paid": true})
		})
		first := listen(t, r).post(t, strings.NewReader(form))
		patient := gin.New()
		patient.POST("/orders/:id", guard, ginlock.Lock(locker, "l"))
		if second := listen(t, patient).post(t, strings.NewReader(form)); first.status != 408 || !second.replayed || second.body != `{"paid":true}` {
			t.Errorf("got %v, then %v", first, second)
		}
	})
}

// The timeout gives the Lock a header map of its own.
func TestGinTimeoutBetweenTheGuardsLeavesARefusedKeyFree(t *testing.T) {
	locker, _ := newLocker(t)
	held, err := locker.Lock(t.Context(), "l")
	if err != nil {
		t.Fatal(err)
	}
	r := gin.New()
	r.POST("/orders/:id", ginlock.Idempotent(locker, "s"), timeout.New(timeout.WithTimeout(time.Hour)), ginlock.Lock(locker, "l"), ginHandlers[1].serve)
	s := listen(t, r)
	first := s.post(t, strings.NewReader(form))
	err = held.Unlock(t.Context())
	if second := s.post(t, strings.NewReader(form)); err != nil || first.code() != "lock_held" || second.status != 201 {
		t.Errorf("got %v, then %v, %v", first, second, err)
	}
}
