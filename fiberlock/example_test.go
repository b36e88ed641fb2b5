package fiberlock_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/gofiber/fiber/v3"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/core/embedded"
	"github.com/redlatch/redlatch/fiberlock"
)

func ExampleWithVar() {
	server, err := embedded.Start()
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	locker, _ := core.New(server.Client())
	defer locker.Close()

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

	response, err := app.Test(httptest.NewRequest(http.MethodPost, "/checkout", nil), fiber.TestConfig{})
	if err == nil {
		fmt.Println(response.StatusCode)
	}
	// Output:
	// held: true
	// 200
}
