// Command gintimeout sets up a Gin route that has a timeout and a lock.
package main

import (
	"log"

	"github.com/gin-contrib/timeout"
	"github.com/gin-gonic/gin"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/core/embedded"
	"github.com/redlatch/redlatch/ginlock"
)

func main() {
	server, err := embedded.StartInMemory()
	if err != nil {
		log.Fatal(err)
	}
	locker, err := core.New(server.Client())
	if err != nil {
		log.Fatal(err)
	}
	gin.New().POST("/pay", timeout.New(), ginlock.Lock(locker, "l"))
}
