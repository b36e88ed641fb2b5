package fiberlock_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/gofiber/fiber/v3"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/core/embedded"
	"github.com/redlatch/redlatch/fiberlock"
	"github.com/redlatch/redlatch/httplock"
)

// newLocker stands for core.New(redis.NewClient(...)).
func newLocker() (locker *core.Locker, stop func()) {
	server, err := embedded.Start()
	if err != nil {
		log.Fatal(err)
	}
	if locker, err = core.New(server.Client()); err != nil {
		log.Fatal(err)
	}
	return locker, func() { _, _ = locker.Close(), server.Close() }
}

// send stands for a client.
func send(app *fiber.App, request *http.Request) (status int, body string) {
	response, err := app.Test(request, fiber.TestConfig{}) // without a timeout
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		return 0, err.Error()
	}
	return response.StatusCode, string(text)
}

func ExampleWithVar() {
	locker, stop := newLocker()
	defer stop()

	type User struct{ ID string }
	authenticate := func(c fiber.Ctx) error {
		c.Locals("user", &User{"ann"})
		return c.Next()
	}
	user := fiberlock.WithVar("user", func(c fiber.Ctx) (string, error) { return c.Locals("user").(*User).ID, nil })

	app := fiber.New()
	app.Post("/checkout", authenticate, fiberlock.Lock(locker, "cart:{var:user}", user), func(c fiber.Ctx) error {
		_, held := locker.Enclosing(c.Context(), "cart:ann")
		fmt.Println("held:", held)
		return c.SendString("paid")
	})

	fmt.Println(send(app, httptest.NewRequest(http.MethodPost, "/checkout", nil)))
	// Output:
	// held: true
	// 200 paid
}

// While one order is being paid, only requests for that order are refused.
func ExampleLock() {
	locker, stop := newLocker()
	defer stop()
	paying, _ := locker.TryLock(context.Background(), "order:42")
	defer paying.Unlock(context.Background())

	app := fiber.New()
	app.Post("/orders/:id/pay", fiberlock.Lock(locker, "order:{id}"), func(c fiber.Ctx) error { return c.SendString("paid") })

	for _, path := range []string{"/orders/42/pay", "/orders/43/pay"} {
		status, _ := send(app, httptest.NewRequest(http.MethodPost, path, nil))
		fmt.Println(path, status)
	}
	// Output:
	// /orders/42/pay 409
	// /orders/43/pay 200
}

// An order holds the stock of each of its items.
func ExampleLockAll() {
	locker, stop := newLocker()
	defer stop()

	app := fiber.New()
	app.Post("/orders", fiberlock.LockAll(locker, []string{"sku:{json:items.*.sku}"}), func(c fiber.Ctx) error {
		_, hat := locker.Enclosing(c.Context(), "sku:hat")
		_, scarf := locker.Enclosing(c.Context(), "sku:scarf")
		return c.SendString(fmt.Sprint("held: ", hat, scarf))
	})

	order := strings.NewReader(`{"items":[{"sku":"hat"},{"sku":"scarf"}]}`)
	fmt.Println(send(app, httptest.NewRequest(http.MethodPost, "/orders", order)))
	// Output: 200 held: true true
}

// A retry gets the first receipt, and a new key gets the next.
func ExampleIdempotent() {
	locker, stop := newLocker()
	defer stop()

	receipts := 0
	app := fiber.New()
	app.Post("/accounts/:id/payments", fiberlock.Idempotent(locker, "account:{id}"), func(c fiber.Ctx) error {
		receipts++
		return c.Status(http.StatusCreated).SendString(fmt.Sprint("receipt ", receipts))
	})

	for _, key := range []string{"8e03978e", "8e03978e", "40d5f1c2"} {
		request := httptest.NewRequest(http.MethodPost, "/accounts/ann/payments", nil)
		request.Header.Set("Idempotency-Key", key)
		fmt.Println(send(app, request))
	}
	// Output:
	// 201 receipt 1
	// 201 receipt 1
	// 201 receipt 2
}

// A redelivery is known by its id, though its body differs. In production, check the signature first.
func ExampleOnce() {
	locker, stop := newLocker()
	defer stop()

	app := fiber.New()
	app.Post("/parcels", fiberlock.Once(locker, "carrier:{json:id}"), func(c fiber.Ctx) error {
		fmt.Println("telling the customer")
		return c.SendString("noted")
	})

	for _, event := range []string{`{"id":"e-1","delivery":1}`, `{"id":"e-1","delivery":2}`} {
		fmt.Println(send(app, httptest.NewRequest(http.MethodPost, "/parcels", strings.NewReader(event))))
	}
	// Output:
	// telling the customer
	// 200 noted
	// 200 noted
}

// Refusals are written in the application's own format.
func ExampleWithRefusal() {
	locker, stop := newLocker()
	defer stop()

	type Failure struct {
		Error string `json:"error"`
	}
	asFailure := fiberlock.WithRefusal(func(c fiber.Ctx, p *httplock.Problem) error { return c.Status(p.Status).JSON(Failure{p.Code}) })

	app := fiber.New()
	app.Post("/seats/:id", fiberlock.Lock(locker, "seat:{id|int}", asFailure), func(c fiber.Ctx) error { return c.SendString("booked") })

	fmt.Println(send(app, httptest.NewRequest(http.MethodPost, "/seats/window", nil)))
	// Output: 400 {"error":"bad_lock_key"}
}
