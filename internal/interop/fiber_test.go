package interop

import (
	"bufio"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/gofiber/fiber/v3"
	"github.com/gofiber/fiber/v3/middleware/compress"
	"github.com/gofiber/fiber/v3/middleware/cors"
	"github.com/gofiber/fiber/v3/middleware/etag"
	"github.com/gofiber/fiber/v3/middleware/helmet"
	"github.com/gofiber/fiber/v3/middleware/logger"
	"github.com/gofiber/fiber/v3/middleware/recover"
	"github.com/gofiber/fiber/v3/middleware/timeout"
	"github.com/valyala/fasthttp"

	"github.com/redlatch/redlatch/fiberlock"
)

// A fiberApp is served by fasthttp. It is an http.Handler only so that listen takes it.
type fiberApp struct {
	http.Handler
	app *fiber.App
}

// The first response that fasthttp writes starts a clock for good, which must not be in a bubble.
func init() { new(fasthttp.ResponseHeader).Header() }

// serve does without Serve, whose workers would sleep on after the test.
func (f fiberApp) serve(t *testing.T, listener pipes, returned chan<- struct{}) {
	serve, server := f.app.Handler(), f.app.Server()
	server.Handler = func(c *fasthttp.RequestCtx) {
		serve(c)
		returned <- struct{}{}
	}
	go func() {
		for conn := range listener {
			go func() { _ = server.ServeConn(conn) }()
		}
	}()
	t.Cleanup(func() { _ = listener.Close() })
}

var fiberHandlers = []handler[fiber.Handler]{
	{"nothing", replayed, func(fiber.Ctx) error { return nil }},
	{"JSON 201", replayed, func(c fiber.Ctx) error {
		c.Location("/orders/1")
		c.Vary("Accept")
		return c.Status(201).JSON(fiber.Map{"paid": true})
	}},
	{"JSON 500", unknown, func(c fiber.Ctx) error { return c.Status(500).JSON(fiber.Map{"paid": false}) }},
	{"bad JSON", unknown, func(c fiber.Ctx) error { return c.Status(201).JSON(func() {}) }},
	{"SendStatus 202", replayed, func(c fiber.Ctx) error { return c.SendStatus(202) }},
	{"SendStatus 204", replayed, func(c fiber.Ctx) error { return c.SendStatus(204) }},
	{"long", replayed, func(c fiber.Ctx) error { return c.Type("csv").SendString(strings.Repeat("1,2\n", 5000)) }},
	{"Redirect", replayed, func(c fiber.Ctx) error { return c.Redirect().To("/orders/1") }},
	{"Error 402", replayed, func(c fiber.Ctx) error {
		c.Set("X-Reason", "funds")
		_, _ = c.WriteString("half")
		return fiber.NewError(402, "declined")
	}},
	{"Error 429", runs, func(fiber.Ctx) error { return fiber.ErrTooManyRequests }},
	{"error", unknown, func(fiber.Ctx) error { return errUpstream }},
	{"SendStream", gone, func(c fiber.Ctx) error { return c.SendStream(strings.NewReader("rows")) }},
	{"SendStreamWriter", gone, func(c fiber.Ctx) error {
		return c.SendStreamWriter(func(w *bufio.Writer) { _, _ = w.WriteString("rows") })
	}},
	{"form", replayed, func(c fiber.Ctx) error { return c.SendString(c.FormValue("amount") + c.Params("id")) }},
	{"raw body", replayed, func(c fiber.Ctx) error { return c.Send(c.Body()) }},
	{"panic", unknown, func(fiber.Ctx) error { panic("boom") }},
}

func fiberRouter(tr *trial, neighbour fiber.Handler, h fiber.Handler) http.Handler {
	app := fiber.New()
	app.Use(recover.New(), neighbour, func(c fiber.Ctx) (err error) {
		defer func() {
			size := -1
			if !c.Response().IsBodyStream() {
				size = len(c.Response().Body())
			}
			tr.note(err, c.Response().StatusCode(), size, c.FormValue("amount"), c.Route().Path, c.Context().Err())
		}()
		return c.Next()
	})
	var chain []any
	for _, guard := range mount(tr, fiberlock.Lock, fiberlock.Idempotent) {
		chain = append(chain, guard)
	}
	chain = append(chain, func(c fiber.Ctx) error {
		tr.runs.Add(1)
		return h(c)
	})
	app.Post("/orders/:id", chain[0], chain[1:]...)
	return fiberApp{app: app}
}

func fiberTimeout(h fiber.Handler, limit time.Duration) fiber.Handler {
	return timeout.New(h, timeout.Config{Timeout: limit})
}

func TestFiber(t *testing.T) {
	compare(t, fiberHandlers, map[string]func(*trial) fiber.Handler{
		"compress": func(*trial) fiber.Handler { return compress.New() },
		"cors": func(*trial) fiber.Handler {
			return cors.New(cors.Config{AllowOrigins: []string{"https://shop.example"}})
		},
		"etag":    func(*trial) fiber.Handler { return etag.New() },
		"helmet":  func(*trial) fiber.Handler { return helmet.New() },
		"timeout": func(*trial) fiber.Handler { return fiberTimeout(fiber.Ctx.Next, time.Hour) },
		"logger": func(tr *trial) fiber.Handler {
			return logger.New(logger.Config{
				Stream: io.Discard, Format: "${status} ${error} ${body}", DisableColors: true,
				Done: func(_ fiber.Ctx, line []byte) { tr.note(string(line)) },
			})
		},
	}, fiberRouter)
}
