// Command gin guards one Gin payment route. It needs a Redis on localhost, or at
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

	"github.com/gin-gonic/gin"
	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/ginlock"
)

func main() {
	locker, err := core.New(redis.NewClient(&redis.Options{Addr: cmp.Or(os.Getenv("REDIS_ADDR"), "localhost:6379")}))
	if err != nil {
		log.Fatal(err)
	}
	r := gin.Default()
	r.POST("/payments",
		gin.BasicAuth(gin.Accounts{"ann": "secret"}), // yours goes here, and sets "user"
		ginlock.Idempotent(locker, "user:{var:user}"),
		ginlock.Lock(locker, "account:{var:user}"),
		func(c *gin.Context) {
			log.Print("charging")
			c.JSON(http.StatusCreated, gin.H{"receipt": rand.Text()})
		})
	log.Fatal(r.Run(cmp.Or(os.Getenv("ADDR"), "localhost:8080")))
}
