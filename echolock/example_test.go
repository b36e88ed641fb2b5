package echolock_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/labstack/echo/v4"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/core/embedded"
	"github.com/redlatch/redlatch/echolock"
)

func ExampleLock() {
	server, err := embedded.Start()
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	locker, _ := core.New(server.Client())
	defer locker.Close()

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
	server, err := embedded.Start()
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	locker, _ := core.New(server.Client())
	defer locker.Close()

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
