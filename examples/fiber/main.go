// Command fiber locks one Fiber route. It needs a Redis on localhost, or at
// REDIS_ADDR. Send two of these at once, and one gets 409:
//
//	curl -X POST localhost:8080/orders/42/pay
package main

import (
	"cmp"
	"log"
	"os"
	"time"

	"github.com/gofiber/fiber/v3"
	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/fiberlock"
)

func main() {
	locker, err := core.New(redis.NewClient(&redis.Options{Addr: cmp.Or(os.Getenv("REDIS_ADDR"), "localhost:6379")}))
	if err != nil {
		log.Fatal(err)
	}
	app := fiber.New()
	app.Post("/orders/:id/pay", fiberlock.Lock(locker, "order:{id}"), func(c fiber.Ctx) error {
		time.Sleep(time.Second) // the work
		return c.SendString("paid\n")
	})
	log.Fatal(app.Listen(cmp.Or(os.Getenv("ADDR"), "localhost:8080")))
}
