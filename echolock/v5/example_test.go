package echolock_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/labstack/echo/v5"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/core/embedded"
	"github.com/redlatch/redlatch/echolock/v5"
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

func ExampleLock() {
	locker, stop := newLocker()
	defer stop()

	e := echo.New()
	e.POST("/orders/:id/pay", func(c *echo.Context) error {
		_, held := locker.Enclosing(c.Request().Context(), "order:42")
		fmt.Println("held:", held)
		return c.String(http.StatusOK, "paid")
	}, echolock.Lock(locker, "order:{id}"))

	w := httptest.NewRecorder()
	e.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/orders/42/pay", nil))
	fmt.Println(w.Code, w.Body)
	// Output:
	// held: true
	// 200 paid
}

// A transfer holds both accounts.
func ExampleLockAll() {
	locker, stop := newLocker()
	defer stop()

	e := echo.New()
	e.POST("/transfers", func(c *echo.Context) error {
		_, from := locker.Enclosing(c.Request().Context(), "account:ann")
		_, to := locker.Enclosing(c.Request().Context(), "account:bob")
		fmt.Println("held:", from, to)
		return c.NoContent(http.StatusCreated)
	}, echolock.LockAll(locker, []string{"account:{json:from}", "account:{json:to}"}))

	e.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/transfers", strings.NewReader(`{"from":"ann","to":"bob"}`)))
	// Output: held: true true
}

// The handler's error is replayed like any other answer.
func ExampleIdempotent() {
	locker, stop := newLocker()
	defer stop()

	e := echo.New()
	e.POST("/accounts/:id/payments", func(*echo.Context) error {
		fmt.Println("charging")
		return echo.NewHTTPError(http.StatusPaymentRequired, "declined")
	}, echolock.Idempotent(locker, "account:{id}"))

	for range 2 {
		w, request := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/accounts/ann/payments", nil)
		request.Header.Set("Idempotency-Key", "8e03978e")
		e.ServeHTTP(w, request)
		fmt.Print(w.Code, " ", w.Body)
	}
	// Output:
	// charging
	// 402 {"message":"declined"}
	// 402 {"message":"declined"}
}

// Redeliveries run the handler until it succeeds. In production, check the signature first.
func ExampleOnce() {
	locker, stop := newLocker()
	defer stop()

	e := echo.New()
	e.POST("/stripe", func(c *echo.Context) error {
		attempt := httplock.Attempt(c.Request().Context())
		fmt.Println("attempt", attempt)
		if attempt == 1 {
			return echo.NewHTTPError(http.StatusServiceUnavailable, "the database is down")
		}
		return c.NoContent(http.StatusNoContent)
	}, echolock.Once(locker, "stripe:{json:id}"))

	for range 3 {
		w := httptest.NewRecorder()
		e.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/stripe", strings.NewReader(`{"id":"evt_1"}`)))
		fmt.Println(w.Code)
	}
	// Output:
	// attempt 1
	// 503
	// attempt 2
	// 204
	// 204
}

// The lock is named after a field of the session that earlier middleware has stored.
func ExampleWithVar() {
	locker, stop := newLocker()
	defer stop()

	type Session struct{ Cart string }
	loadSession := func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c *echo.Context) error {
			c.Set("session", Session{"c-17"})
			return next(c)
		}
	}
	cart := echolock.WithVar("cart", func(c *echo.Context) (string, error) {
		session, err := echo.ContextGet[Session](c, "session")
		return session.Cart, err
	})

	e := echo.New()
	e.POST("/checkout", func(c *echo.Context) error {
		_, held := locker.Enclosing(c.Request().Context(), "cart:c-17")
		fmt.Println("held:", held)
		return c.NoContent(http.StatusCreated)
	}, loadSession, echolock.Lock(locker, "cart:{var:cart}", cart))

	e.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/checkout", nil))
	// Output: held: true
}

// Refusals go to Echo's error handler, and look like the application's other errors.
func ExampleWithRefusal() {
	locker, stop := newLocker()
	defer stop()

	asError := echolock.WithRefusal(func(_ *echo.Context, p *httplock.Problem) error { return echo.NewHTTPError(p.Status, p.Code) })

	e := echo.New()
	e.POST("/payments", func(c *echo.Context) error {
		return c.NoContent(http.StatusCreated)
	}, echolock.Idempotent(locker, "payment", asError))

	w := httptest.NewRecorder()
	e.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/payments", nil))
	fmt.Print(w.Code, " ", w.Body)
	// Output: 400 {"message":"missing_idempotency_key"}
}
