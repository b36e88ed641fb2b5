// Command echo guards one Echo v4 payment route. It needs a Redis on localhost, or at
// REDIS_ADDR. Send this twice, and it charges once:
//
//	curl -i -u ann:secret localhost:8080/payments -H 'Idempotency-Key: k1' --json '{"cents":1999}'
package main

import (
	"cmp"
	"crypto/rand"
	"log"
	"net/http"
	"os"

	"github.com/labstack/echo/v4"
	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/echolock"
)

func main() {
	locker, err := core.New(redis.NewClient(&redis.Options{Addr: cmp.Or(os.Getenv("REDIS_ADDR"), "localhost:6379")}))
	if err != nil {
		log.Fatal(err)
	}
	pay := func(c echo.Context) error {
		log.Print("charging")
		return c.JSON(http.StatusCreated, map[string]string{"receipt": rand.Text()})
	}
	e := echo.New()
	e.POST("/payments", pay, authenticate, echolock.Idempotent(locker, "user:{var:user}"), echolock.Lock(locker, "account:{var:user}"))
	if err := e.Start(cmp.Or(os.Getenv("ADDR"), "localhost:8080")); err != nil {
		log.Fatal(err)
	}
}

// authenticate stands for yours.
func authenticate(next echo.HandlerFunc) echo.HandlerFunc {
	return func(c echo.Context) error {
		user, password, _ := c.Request().BasicAuth()
		if user != "ann" || password != "secret" {
			return echo.ErrUnauthorized
		}
		c.Set("user", user)
		return next(c)
	}
}
