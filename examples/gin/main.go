// Command gin locks one Gin route. It needs a Redis on localhost, or at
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
	r.POST("/orders/:id/pay", ginlock.Lock(locker, "order:{id}"), func(c *gin.Context) {
		time.Sleep(time.Second) // the work
		c.String(http.StatusOK, "paid\n")
	})
	log.Fatal(r.Run(cmp.Or(os.Getenv("ADDR"), "localhost:8080")))
}
