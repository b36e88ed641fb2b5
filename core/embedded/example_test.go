package embedded_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/core/embedded"
	"github.com/redlatch/redlatch/httplock"
)

// post sends one request to pay, behind the lock, and returns the status.
func post(locker *core.Locker, pay http.HandlerFunc) int {
	mux := http.NewServeMux()
	mux.Handle("POST /orders/{id}/pay", httplock.Lock(locker, "order:{id}")(pay))
	w := httptest.NewRecorder()
	mux.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/orders/42/pay", nil))
	return w.Code
}

// To see a route while its lock is held, take the lock first.
func Example_held() {
	server, err := embedded.Start()
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	locker, _ := core.New(server.Client())
	defer locker.Close()

	lock, _ := locker.TryLock(context.Background(), core.Name("order", "42"))
	defer lock.Unlock(context.Background())

	fmt.Println(post(locker, http.NotFound))
	// Output: 409
}

// To see a handler lose its lock, take the lock away while it runs.
func Example_lost() {
	server, err := embedded.Start()
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	locker, _ := core.New(server.Client())
	defer locker.Close()

	post(locker, func(_ http.ResponseWriter, r *http.Request) {
		ctx := r.Context()
		_ = locker.ForceUnlock(ctx, core.Name("order", "42"))
		lock, _ := core.FromContext(ctx)
		_ = lock.Extend(ctx, time.Second) // finds out now, not at the next renewal

		<-ctx.Done()
		fmt.Println(context.Cause(ctx))
	})
	// Output: redlatch: lock was lost: Redis no longer has this hold
}

// To see a route while Redis is down, close the server.
func Example_redisDown() {
	server, err := embedded.Start()
	if err != nil {
		log.Fatal(err)
	}
	locker, _ := core.New(server.Client())
	defer locker.Close()

	server.Close()

	fmt.Println(post(locker, http.NotFound))
	// Output: 503
}

// Outside a synctest bubble, the Server runs on the real clock.
func ExampleStartInMemory() {
	server, err := embedded.StartInMemory()
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	locker, _ := core.New(server.Client())
	defer locker.Close()

	fmt.Println(post(locker, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusCreated) }))
	// Output: 201
}
