// Command nethttp guards one net/http payment route. It needs a Redis on localhost, or at
// REDIS_ADDR. Send this twice, and it charges once:
//
//	curl -i -u ann:secret localhost:8080/payments -H 'Idempotency-Key: k1' --json '{"cents":1999}'
package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"log"
	"net/http"
	"os"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/httplock"
)

func main() {
	locker, err := core.New(redis.NewClient(&redis.Options{Addr: cmp.Or(os.Getenv("REDIS_ADDR"), "localhost:6379")}))
	if err != nil {
		log.Fatal(err)
	}
	user := httplock.WithVar("user", func(r *http.Request) (string, error) { return r.Context().Value(userKey{}).(string), nil })
	idempotent, lock := httplock.Idempotent(locker, "user:{var:user}", user), httplock.Lock(locker, "account:{var:user}", user)
	http.Handle("POST /payments", authenticate(idempotent(lock(http.HandlerFunc(pay)))))
	log.Fatal(http.ListenAndServe(cmp.Or(os.Getenv("ADDR"), "localhost:8080"), nil))
}

func pay(w http.ResponseWriter, _ *http.Request) {
	log.Print("charging")
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(http.StatusCreated)
	_ = json.NewEncoder(w).Encode(map[string]string{"receipt": rand.Text()})
}

type userKey struct{}

// authenticate stands for yours.
func authenticate(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		user, password, _ := r.BasicAuth()
		if user != "ann" || password != "secret" {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), userKey{}, user)))
	})
}
