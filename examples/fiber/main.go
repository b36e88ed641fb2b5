// Command fiber guards one Fiber payment route. It needs a Redis on localhost, or at
// REDIS_ADDR. Send this twice, and it charges once:
//
//	curl -i -u ann:secret localhost:8080/payments -H 'Idempotency-Key: k1' --json '{"cents":1999}'
package main

import (
	"cmp"
	"crypto/rand"
	"encoding/base64"
	"log"
	"os"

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
	pay := func(c fiber.Ctx) error {
		log.Print("charging")
		return c.Status(fiber.StatusCreated).JSON(fiber.Map{"receipt": rand.Text()})
	}
	app := fiber.New()
	app.Post("/payments", authenticate, fiberlock.Idempotent(locker, "user:{var:user}"), fiberlock.Lock(locker, "account:{var:user}"), pay)
	log.Fatal(app.Listen(cmp.Or(os.Getenv("ADDR"), "localhost:8080")))
}

// authenticate stands for yours.
func authenticate(c fiber.Ctx) error {
	if c.Get("Authorization") != "Basic "+base64.StdEncoding.EncodeToString([]byte("ann:secret")) {
		return fiber.ErrUnauthorized
	}
	c.Locals("user", "ann")
	return c.Next()
}
