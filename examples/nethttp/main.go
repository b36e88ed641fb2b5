// Command nethttp locks one net/http route. It needs a Redis on localhost, or at
// REDIS_ADDR. Send two of these at once, and one gets 409:
//
//	curl -X POST localhost:8080/orders/42/pay
package main

import (
	"cmp"
	"fmt"
	"log"
	"net/http"
	"os"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/httplock"
)

func main() {
	locker, err := core.New(redis.NewClient(&redis.Options{Addr: cmp.Or(os.Getenv("REDIS_ADDR"), "localhost:6379")}))
	if err != nil {
		log.Fatal(err)
	}
	pay := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		time.Sleep(time.Second) // the work
		fmt.Fprintln(w, "paid")
	})
	http.Handle("POST /orders/{id}/pay", httplock.Lock(locker, "order:{id}")(pay))
	log.Fatal(http.ListenAndServe(cmp.Or(os.Getenv("ADDR"), "localhost:8080"), nil))
}
