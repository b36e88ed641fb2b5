package interop

import (
	"bufio"
	"fmt"
	"io"
	"net"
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
	"github.com/redlatch/redlatch/httplock"
	"github.com/redlatch/redlatch/internal/redistest"
)

// A fiberApp is served by fasthttp. It is an http.Handler only so that listen takes it.
type fiberApp struct {
	http.Handler
	app *fiber.App
}

func (f fiberApp) listen(t *testing.T, returned chan<- struct{}) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	serve, server := f.app.Handler(), f.app.Server()
	server.Handler = func(c *fasthttp.RequestCtx) {
		serve(c)
		returned <- struct{}{}
	}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = listener.Close() })
	return "http://" + listener.Addr().String()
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

// Fiber's timeout answers 503 and leaves the handler running. A retry must not run beside it.
func TestFiberTimeoutAroundTheGuards(t *testing.T) {
	locker, logs := newLocker(t)
	// On a busy machine the time can be up before the handler has begun.
	for limit := 200 * time.Millisecond; limit < redistest.Patience; limit *= 2 {
		tr, finish := &trial{locker: locker, guards: guards{"Idempotent", "Lock"}, name: limit.String()}, make(chan struct{})
		app := fiber.New()
		app.Post("/orders/:id", fiberTimeout(fiberlock.Idempotent(locker, tr.name), limit), fiberlock.Lock(locker, tr.name), func(c fiber.Ctx) error {
			tr.runs.Add(1)
			<-finish
			return c.Status(201).JSON("paid")
		})
		first := listen(t, fiberApp{app: app}).post(t, strings.NewReader(form))
		held, _ := locker.Inspect(t.Context(), tr.name)
		close(finish)
		if tr.runs.Load() == 0 {
			continue
		}
		if first.status != 503 || len(held.Holders) != 1 {
			t.Errorf("got %v, with the lock %+v", first, held)
		}
		patient, second := listen(t, fiberRouter(tr, fiber.Ctx.Next, fiberHandlers[0].serve)), answer{}
		redistest.Await(t, "the first request ends", func() bool {
			second = patient.post(t, strings.NewReader(form))
			return second.status != 409
		})
		checkRetry(t, tr, unknown, first, second)
		if strings.Contains(logs.String(), "mount the timeout outside") {
			t.Errorf("it is outside, and the log says:\n%s", logs)
		}
		return
	}
	t.Fatal("the handler never began")
}

// The Lock is left to refuse on the timeout's goroutine while Idempotent concludes. Under -race
// this fails if they share anything then.
func TestFiberTimeoutBetweenTheGuards(t *testing.T) {
	locker, _ := newLocker(t)
	if _, err := locker.Lock(t.Context(), "held"); err != nil {
		t.Fatal(err)
	}
	refused, lock := make(chan struct{}, 1), fiberlock.Lock(locker, "held", httplock.WithWait(time.Hour))
	for i := range 20 {
		app := fiber.New()
		app.Post("/orders/:id", fiberlock.Idempotent(locker, fmt.Sprint(i)), fiberTimeout(func(c fiber.Ctx) error {
			defer func() { refused <- struct{}{} }()
			return lock(c)
		}, 20*time.Millisecond), func(fiber.Ctx) error { t.Error("the handler ran"); return nil })
		if got := listen(t, fiberApp{app: app}).post(t, strings.NewReader(form)); got.status != 503 && got.status != 409 {
			t.Errorf("got %v", got)
		}
		redistest.Receive(t, refused)
	}
}

// Under -race this fails if the guard's look for a timeout's answer is not ordered before that.
func TestFiberTimeoutAfterTheHandlerHasReturned(t *testing.T) {
	locker, _ := newLocker(t)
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
	}, 200*time.Millisecond), fiberHandlers[0].serve)
	if got := listen(t, fiberApp{app: app}).post(t, strings.NewReader(form)); got.status == 0 {
		t.Errorf("got %v", got)
	}
	redistest.Receive(t, concluded)
}
