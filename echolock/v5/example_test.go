package echolock_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/labstack/echo/v5"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/core/embedded"
	"github.com/redlatch/redlatch/echolock/v5"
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
	e.POST("/orders/:id/pay", func(c *echo.Context) error {
		return c.String(http.StatusOK, "paid")
	}, echolock.Lock(locker, "order:{id}"))

	w := httptest.NewRecorder()
	e.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/orders/42/pay", nil))
	fmt.Println(w.Code, w.Body)
	// Output: 200 paid
}
