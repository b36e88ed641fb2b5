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

func TestFiberAdaptorIsRefused(t *testing.T) {
	locker, logs := newLocker(t)
	for _, guard := range mount(&trial{locker: locker, guards: guards{"Lock", "Idempotent"}, name: "n"}, httplock.Lock, httplock.Idempotent) {
		app := fiber.New()
		app.Post("/orders/:id", adaptor.HTTPMiddleware(guard), func(fiber.Ctx) error { t.Error("the handler ran"); return nil })
		if got := postToFiber(t, app); got.status != 500 || got.code() != "misconfigured" {
			t.Errorf("got %v", got)
		}
	}
	logs.require(t, "use fiberlock")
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
