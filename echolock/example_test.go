package echolock_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/labstack/echo/v4"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/core/embedded"
	"github.com/redlatch/redlatch/echolock"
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
	e.POST("/orders/:id/pay", func(c echo.Context) error {
		return c.String(http.StatusOK, "paid")
	}, echolock.Lock(locker, "order:{id}"))

	w := httptest.NewRecorder()
	e.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/orders/42/pay", nil))
	fmt.Println(w.Code, w.Body)
	// Output: 200 paid
}

func ExampleIdempotent() {
	locker, stop := newLocker()
	defer stop()

	e := echo.New()
	e.POST("/payments", func(c echo.Context) error {
		fmt.Println("charging")
		return c.String(http.StatusCreated, "receipt 1")
	}, echolock.Idempotent(locker, "account:{header:X-Account}"))

	for range 2 {
		w, request := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/payments", nil)
		request.Header.Set("X-Account", "ann")
		request.Header.Set("Idempotency-Key", "8e03978e")
		e.ServeHTTP(w, request)
		fmt.Println(w.Body)
	}
	// Output:
	// charging
	// receipt 1
	// receipt 1
}

// A text message that is delivered twice is filed once. In production, check the signature first.
func ExampleOnce() {
	locker, stop := newLocker()
	defer stop()

	e := echo.New()
	e.POST("/sms", func(c echo.Context) error {
		fmt.Println("filing", c.FormValue("Body"))
		return c.NoContent(http.StatusNoContent)
	}, echolock.Once(locker, "twilio:{form:MessageSid}"))

	for range 2 {
		w, request := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/sms", strings.NewReader("MessageSid=SM1&Body=hello"))
		request.Header.Set(echo.HeaderContentType, echo.MIMEApplicationForm)
		e.ServeHTTP(w, request)
		fmt.Println(w.Code)
	}
	// Output:
	// filing hello
	// 204
	// 204
}

// Idempotency keys belong to the user whom authentication has stored.
func ExampleWithVar() {
	locker, stop := newLocker()
	defer stop()

	type User struct{ ID string }
	authenticate := func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c echo.Context) error {
			c.Set("user", &User{"ann"})
			return next(c)
		}
	}
	user := echolock.WithVar("user", func(c echo.Context) (string, error) { return c.Get("user").(*User).ID, nil })

	e := echo.New()
	e.POST("/payments", func(c echo.Context) error {
		fmt.Println("charging under the key", httplock.Key(c.Request().Context()))
		return c.NoContent(http.StatusCreated)
	}, authenticate, echolock.Idempotent(locker, "user:{var:user}", user))

	request := httptest.NewRequest(http.MethodPost, "/payments", nil)
	request.Header.Set("Idempotency-Key", "8e03978e")
	e.ServeHTTP(httptest.NewRecorder(), request)
	// Output: charging under the key user:ann:8e03978e
}
