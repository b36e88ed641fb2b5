// Command echo5 locks one Echo v5 route. It needs a Redis on localhost, or at
// REDIS_ADDR. Send two of these at once, and one gets 409:
//
//	curl -X POST localhost:8080/orders/42/pay
package main

import (
	"cmp"
	"log"
	"net/http"
	"os"
	"time"

	"github.com/labstack/echo/v5"
	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/echolock/v5"
)

func main() {
	locker, err := core.New(redis.NewClient(&redis.Options{Addr: cmp.Or(os.Getenv("REDIS_ADDR"), "localhost:6379")}))
	if err != nil {
		log.Fatal(err)
	}
	e := echo.New()
	e.POST("/orders/:id/pay", func(c *echo.Context) error {
		time.Sleep(time.Second) // the work
		return c.String(http.StatusOK, "paid\n")
	}, echolock.Lock(locker, "order:{id}"))
	if err := e.Start(cmp.Or(os.Getenv("ADDR"), "localhost:8080")); err != nil {
		log.Fatal(err)
	}
}
