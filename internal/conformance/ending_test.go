package conformance

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/gofiber/fiber/v3"
	"github.com/gofiber/fiber/v3/middleware/adaptor"

	"github.com/redlatch/redlatch/fiberlock"
	"github.com/redlatch/redlatch/ginlock"
	"github.com/redlatch/redlatch/httplock"
	"github.com/redlatch/redlatch/internal/rig"
)

func TestFibersAdaptorIsRefused(t *testing.T) {
	s := rig.Real(t)
	layers := []rig.Layer{rig.Lock("l"), rig.Idempotent("s"), rig.Once("hook:{json:id}")}
	for _, guard := range rig.Build(s.Locker, layers, httplock.Lock, httplock.Idempotent, httplock.Once, httplock.LockAll) {
		s.Refused(s.Post(fiberRoute(s, fiber.Config{}, adaptor.HTTPMiddleware(guard), fiberEcho), `{"id":1}`, rig.Key), 500, "misconfigured")
	}
	s.Logged("use fiberlock")
	rig.Equal(t, s.Runs.Load(), 0)
	rig.Equal(t, len(s.Keys()), 0)

	// A whole net/http handler is guarded, even if it is put together for each request.
	mounted := func(c fiber.Ctx) error {
		return adaptor.HTTPHandler(httplock.Lock(s.Locker, "l")(http.HandlerFunc(s.TellName)))(c)
	}
	s.Answered(s.Post(fiberRoute(s, fiber.Config{}, mounted), ""), 200, "l")
}

// eachThatShowsItsContext runs a test in fake time, in each framework whose chain leaves its context to be seen.
func eachThatShowsItsContext(t *testing.T, test func(*rig.Site)) {
	eachOf(t, slices.Values([]string{"gin", "echo", "echo5", "fiber"}), inFakeTime(test))
}

// outlast is work that ends with its context, and then as after does.
func outlast(after func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error {
		<-ctx.Done()
		return after(ctx)
	}
}

func TestTimeoutFurtherInKeepsEveryHoldForOneMoreTTL(t *testing.T) {
	eachThatShowsItsContext(t, func(s *rig.Site) {
		layers := []rig.Layer{rig.Lock("a", httplock.WithTTL(time.Minute)), rig.Once("hook:{header:X-Id}"), rig.Lock("b")}
		h := nativeRoute(s, native{layers, time.Second, outlast(func(ctx context.Context) error {
			httplock.NothingDone(ctx) // which the timeout's answer does not speak for
			return ctx.Err()
		})})
		rig.Equal(s, s.Call(bg, h, "X-Id: 1").StatusCode, 500)
		rig.Equal(s, strings.Count(s.Logs.String(), "mount the timeout outside"), 1)

		time.Sleep(9 * time.Second)
		rig.Equal(s, s.State("hook:1"), "running 1")
		rig.Equal(s, s.Held(), "a b")
		time.Sleep(2 * time.Second)
		rig.Equal(s, s.State("hook:1"), "unknown 1")
		rig.Equal(s, s.Held(), "a")
		time.Sleep(time.Minute)
		s.Refused(s.Call(bg, h, "X-Id: 1"), 500, "outcome_unknown")
		rig.Equal(s, s.Held(), "")
		s.OK(s.Locker.Shutdown(bg))
	})
}

func TestWhatARetryGetsAfterATimeoutFurtherIn(t *testing.T) {
	eachThatShowsItsContext(t, func(s *rig.Site) {
		late := nativeRoute(s, native{[]rig.Layer{rig.Idempotent("late")}, time.Second, outlast(func(context.Context) error { return nil })})
		s.Answered(s.Call(bg, late, rig.Key), 201, rig.Receipt)
		s.Replayed(s.Call(bg, late, rig.Key), 201, rig.Receipt)

		kept := nativeRoute(s, native{[]rig.Layer{rig.Idempotent("kept")}, time.Second, outlast(func(ctx context.Context) error {
			httplock.Keep(ctx)
			return ctx.Err()
		})})
		failed := nativeRoute(s, native{[]rig.Layer{rig.Idempotent("failed")}, time.Second, outlast(context.Context.Err)})
		s.Call(bg, kept, rig.Key)
		s.Call(bg, failed, rig.Key)
		s.OK(s.Locker.Shutdown(bg)) // which waits for both claims
		rig.Equal(s, s.Record("kept:k1")[:6]+s.Record("failed:k1")[:9], "1 done1 running")
		rig.Equal(s, s.Runs.Load(), 3)
	})
}

func TestSilenceAfterATimeoutFurtherInIsNoSuccess(t *testing.T) {
	rig.InFakeTime(t, func(s *rig.Site) {
		r := gin.New()
		r.POST("/p", ginlock.Idempotent(s.Locker, "s"), func(c *gin.Context) {
			ctx, cancel := context.WithTimeout(c.Request.Context(), time.Second)
			defer cancel()
			c.Request = c.Request.WithContext(ctx)
			<-ctx.Done()
		})
		s.Call(bg, r, rig.Key)
		time.Sleep(time.Minute)
		s.Refused(s.Call(bg, r, rig.Key), 500, "outcome_unknown")
	})
}

func TestLockIsFreeAtOnceWithoutATimeoutThatHasFiredFurtherIn(t *testing.T) {
	eachThatShowsItsContext(t, func(s *rig.Site) {
		layers := []rig.Layer{rig.Lock("l")}
		s.Call(bg, nativeRoute(s, native{layers, time.Second, func(context.Context) error { return errBank }}))
		rig.Equal(s, s.Held(), "")

		if s.Framework.Name == "fiber" { // whose test route takes no context from outside
			return
		}
		ctx, cancel := context.WithTimeout(bg, time.Second)
		defer cancel()
		s.Call(ctx, nativeRoute(s, native{layers, time.Minute, outlast(context.Context.Err)}))
		rig.Equal(s, s.Held(), "")

		ctx, hangUp := context.WithCancel(bg)
		defer hangUp()
		s.Call(ctx, nativeRoute(s, native{layers, time.Minute, func(context.Context) error { hangUp(); return errBank }}))
		rig.Equal(s, s.Held(), "")
		rig.Equal(s, s.Runs.Load(), 3)
	})
}

// From the deadline on, a timeout may keep Fiber from calling its ErrorHandler.
func TestFiberErrorWhosePreviewMeetsTheDeadlineIsNotReplayed(t *testing.T) {
	rig.InFakeTime(t, func(s *rig.Site) {
		app := fiber.New(fiber.Config{ErrorHandler: func(fiber.Ctx, error) error { time.Sleep(2 * time.Second); return nil }})
		app.Post("/p", func(c fiber.Ctx) error {
			ctx, cancel := context.WithTimeout(c.Context(), time.Second)
			defer cancel()
			c.SetContext(ctx)
			return c.Next()
		}, fiberlock.Idempotent(s.Locker, "s"), func(fiber.Ctx) error { return errBank })
		s.Call(bg, fiberApp{app}, rig.Key)
		s.Refused(s.Call(bg, fiberApp{app}, rig.Key), 500, "outcome_unknown")
	})
}
