package interop

import (
	"net/http"
	"strings"
	"testing"

	"github.com/gofiber/fiber/v3"
	"github.com/gofiber/fiber/v3/middleware/adaptor"

	"github.com/redlatch/redlatch/httplock"
)

func postToFiber(t *testing.T, app *fiber.App) answer {
	response, err := app.Test(newRequest(t, "http://shop.example", strings.NewReader(form)), fiber.TestConfig{})
	if err != nil {
		t.Fatal(err)
	}
	return read(response)
}

func TestFiberAdaptorNeverGivesASuccessThatTheClientDidNotSee(t *testing.T) {
	locker, logs := newLocker(t)
	tr, app := &trial{}, fiber.New()
	app.Post("/orders/:id", adaptor.HTTPMiddleware(httplock.Idempotent(locker, "s")), func(fiber.Ctx) error {
		tr.runs.Add(1)
		return fiber.ErrPaymentRequired
	})
	first := postToFiber(t, app)
	if first.status != 402 {
		t.Errorf("got %v", first)
	}
	logs.require(t, "use fiberlock")
	checkRetry(t, tr, unknown, first, postToFiber(t, app))
}

func TestFiberAdaptorUnderLockIsReported(t *testing.T) {
	locker, logs := newLocker(t)
	app := fiber.New()
	app.Post("/orders/:id", adaptor.HTTPMiddleware(httplock.Lock(locker, "l")), func(c fiber.Ctx) error { return c.SendString("done") })
	postToFiber(t, app)
	logs.require(t, "unguarded")
}

func TestNetHTTPHandlerMountedInFiber(t *testing.T) {
	locker, _ := newLocker(t)
	tr, app := &trial{}, fiber.New()
	app.Post("/orders/:id", adaptor.HTTPHandler(httplock.Idempotent(locker, "s")(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		tr.runs.Add(1)
		text(w, 201, "made")
	}))))
	checkRetry(t, tr, replayed, postToFiber(t, app), postToFiber(t, app))
}
