package conformance

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/gofiber/fiber/v3"
	"github.com/gofiber/fiber/v3/middleware/adaptor"

	"github.com/redlatch/redlatch/core/embedded"
	"github.com/redlatch/redlatch/fiberlock"
	"github.com/redlatch/redlatch/ginlock"
	"github.com/redlatch/redlatch/httplock"
)

func TestTimeoutHandlerInsideAGuardPanicsAtSetUp(t *testing.T) {
	s := embeddedSite(t, "mux")
	layers := []layer{lock("l"), lockAll([]string{"l"}), idempotent("s"), once("hook:{json:id}")}
	for _, guard := range build(s.locker, layers, httplock.Lock, httplock.Idempotent, httplock.Once, httplock.LockAll) {
		func() {
			defer func() { equal(t, strings.Contains(fmt.Sprint(recover()), "put it outside"), true) }()
			guard(http.TimeoutHandler(http.HandlerFunc(done), time.Second, ""))
		}()
	}
}

func TestFibersAdaptorIsRefused(t *testing.T) {
	s := realSite(t, "fiber")
	layers := []layer{lock("l"), idempotent("s"), once("hook:{json:id}")}
	for _, guard := range build(s.locker, layers, httplock.Lock, httplock.Idempotent, httplock.Once, httplock.LockAll) {
		s.refused(s.post(s.fiberRoute(fiber.Config{}, adaptor.HTTPMiddleware(guard), fiberEcho), `{"id":1}`, key), 500, "misconfigured")
	}
	s.logged("use fiberlock")
	equal(t, s.runs.Load(), 0)
	equal(t, len(s.keys()), 0)

	// A whole net/http handler is guarded, even if it is put together for each request.
	mounted := func(c fiber.Ctx) error {
		return adaptor.HTTPHandler(httplock.Lock(s.locker, "l")(http.HandlerFunc(s.tellName)))(c)
	}
	s.answered(s.post(s.fiberRoute(fiber.Config{}, mounted), ""), 200, "l")
}

// inFakeTime runs a test in each framework whose chain leaves its context to be seen.
func inFakeTime(t *testing.T, test func(*site)) {
	for _, framework := range []string{"gin", "echo", "echo5", "fiber"} {
		t.Run(framework, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { test(siteInMemory(t, framework)) })
		})
	}
}

func siteInMemory(t *testing.T, framework string) *site {
	server, err := embedded.StartInMemory()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = server.Close() })
	return newSite(t, framework, server.Client())
}

// call is post without a server.
func (s *site) call(ctx context.Context, h http.Handler, headers ...string) reply {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, s.request(ctx, "/p", "", headers...))
	return reply{Response: w.Result(), body: w.Body.String()}
}

// outlast is work that ends with its context, and then as after does.
func outlast(after func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error {
		<-ctx.Done()
		return after(ctx)
	}
}

func TestTimeoutFurtherInKeepsEveryHoldForOneMoreTTL(t *testing.T) {
	inFakeTime(t, func(s *site) {
		layers := []layer{lock("a", httplock.WithTTL(time.Minute)), once("hook:{header:X-Id}"), lock("b")}
		h := s.native(native{layers, time.Second, outlast(func(ctx context.Context) error {
			httplock.NothingDone(ctx) // which the timeout's answer does not speak for
			return ctx.Err()
		})})
		equal(s, s.call(bg, h, "X-Id: 1").StatusCode, 500)
		equal(s, strings.Count(s.logs.String(), "mount the timeout outside"), 1)

		time.Sleep(9 * time.Second)
		equal(s, s.state("hook:1"), "running 1")
		equal(s, len(s.held()), len("a b"))
		time.Sleep(2 * time.Second)
		equal(s, s.state("hook:1"), "unknown 1")
		equal(s, s.held(), "a")
		time.Sleep(time.Minute)
		s.refused(s.call(bg, h, "X-Id: 1"), 500, "outcome_unknown")
		equal(s, s.held(), "")
		s.ok(s.locker.Shutdown(bg))
	})
}

func TestWhatARetryGetsAfterATimeoutFurtherIn(t *testing.T) {
	inFakeTime(t, func(s *site) {
		late := s.native(native{[]layer{idempotent("late")}, time.Second, outlast(func(context.Context) error { return nil })})
		s.answered(s.call(bg, late, key), 201, receipt)
		s.replayed(s.call(bg, late, key), 201, receipt)

		kept := s.native(native{[]layer{idempotent("kept")}, time.Second, outlast(func(ctx context.Context) error {
			httplock.Keep(ctx)
			return ctx.Err()
		})})
		failed := s.native(native{[]layer{idempotent("failed")}, time.Second, outlast(context.Context.Err)})
		s.call(bg, kept, key)
		s.call(bg, failed, key)
		s.ok(s.locker.Shutdown(bg)) // which waits for both claims
		equal(s, s.record("kept:k1")[:6]+s.record("failed:k1")[:9], "1 done1 running")
		equal(s, s.runs.Load(), 3)
	})
}

func TestSilenceAfterATimeoutFurtherInIsNoSuccess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, r := siteInMemory(t, "gin"), gin.New()
		r.POST("/p", ginlock.Idempotent(s.locker, "s"), func(c *gin.Context) {
			ctx, cancel := context.WithTimeout(c.Request.Context(), time.Second)
			defer cancel()
			c.Request = c.Request.WithContext(ctx)
			<-ctx.Done()
		})
		s.call(bg, r, key)
		time.Sleep(time.Minute)
		s.refused(s.call(bg, r, key), 500, "outcome_unknown")
	})
}

func TestLockIsFreeAtOnceWithoutATimeoutThatHasFiredFurtherIn(t *testing.T) {
	inFakeTime(t, func(s *site) {
		layers := []layer{lock("l")}
		s.call(bg, s.native(native{layers, time.Second, func(context.Context) error { return errBank }}))
		equal(s, s.held(), "")

		if s.framework == "fiber" { // whose test route takes no context from outside
			return
		}
		ctx, cancel := context.WithTimeout(bg, time.Second)
		defer cancel()
		s.call(ctx, s.native(native{layers, time.Minute, outlast(context.Context.Err)}))
		equal(s, s.held(), "")

		ctx, hangUp := context.WithCancel(bg)
		defer hangUp()
		s.call(ctx, s.native(native{layers, time.Minute, func(context.Context) error { hangUp(); return errBank }}))
		equal(s, s.held(), "")
		equal(s, s.runs.Load(), 3)
	})
}

// From the deadline on, a timeout may keep Fiber from calling its ErrorHandler.
func TestFiberErrorWhosePreviewMeetsTheDeadlineIsNotReplayed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := siteInMemory(t, "fiber")
		app := fiber.New(fiber.Config{ErrorHandler: func(fiber.Ctx, error) error { time.Sleep(2 * time.Second); return nil }})
		app.Post("/p", func(c fiber.Ctx) error {
			ctx, cancel := context.WithTimeout(c.Context(), time.Second)
			defer cancel()
			c.SetContext(ctx)
			return c.Next()
		}, fiberlock.Idempotent(s.locker, "s"), func(fiber.Ctx) error { return errBank })
		s.call(bg, fiberApp{app}, key)
		s.refused(s.call(bg, fiberApp{app}, key), 500, "outcome_unknown")
	})
}
