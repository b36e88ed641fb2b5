package httplock_test

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/core/embedded"
	"github.com/redlatch/redlatch/httplock"
)

func ExampleLock() {
	server, err := embedded.Start()
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	locker, _ := core.New(server.Client())
	defer locker.Close()

	mux := http.NewServeMux()
	pay := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "paid") })
	mux.Handle("POST /orders/{id}/pay", httplock.Lock(locker, "order:{id}")(pay))

	w := httptest.NewRecorder()
	mux.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/orders/42/pay", nil))
	fmt.Println(w.Code, w.Body)
	// Output: 200 paid
}

func ExampleLockAll() {
	server, err := embedded.Start()
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	locker, _ := core.New(server.Client())
	defer locker.Close()

	mux := http.NewServeMux()
	transfer := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "moved") })
	mux.Handle("POST /transfers", httplock.LockAll(locker, []string{"account:{json:from}", "account:{json:to}"})(transfer))

	w := httptest.NewRecorder()
	mux.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/transfers", strings.NewReader(`{"from":"ann","to":"bob"}`)))
	fmt.Println(w.Code, w.Body)
	// Output: 200 moved
}

func ExampleIdempotent() {
	server, err := embedded.Start()
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	locker, _ := core.New(server.Client())
	defer locker.Close()

	mux := http.NewServeMux()
	charge := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Println("charging")
		fmt.Fprint(w, "receipt 1")
	})
	mux.Handle("POST /payments", httplock.Idempotent(locker, "account:{header:X-Account}")(charge))

	for range 2 {
		w, request := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/payments", nil)
		request.Header.Set("X-Account", "ann")
		request.Header.Set("Idempotency-Key", "8e03978e")
		mux.ServeHTTP(w, request)
		fmt.Println(w.Body)
	}
	// Output:
	// charging
	// receipt 1
	// receipt 1
}

func ExampleOnce() {
	server, err := embedded.Start()
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	locker, _ := core.New(server.Client())
	defer locker.Close()

	sign := func(body []byte) string {
		mac := hmac.New(sha256.New, []byte("the shared secret"))
		mac.Write(body)
		return hex.EncodeToString(mac.Sum(nil))
	}
	verify := func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, 1<<20))
			if err != nil || !hmac.Equal([]byte(r.Header.Get("X-Signature")), []byte(sign(body))) {
				w.WriteHeader(http.StatusForbidden)
				return
			}
			r.Body = io.NopCloser(bytes.NewReader(body))
			next.ServeHTTP(w, r)
		})
	}
	process := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { fmt.Println("processing", httplock.Key(r.Context())) })
	hook := verify(httplock.Once(locker, "stripe:{json:id}")(process))

	for _, event := range []string{`{"id":"evt_1","pending_webhooks":2}`, `{"id":"evt_1","pending_webhooks":1}`} {
		w, request := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/stripe", strings.NewReader(event))
		request.Header.Set("X-Signature", sign([]byte(event)))
		hook.ServeHTTP(w, request)
		fmt.Println(w.Code)
	}
	// Output:
	// processing stripe:evt_1
	// 200
	// 200
}

func ExampleKeep() {
	server, err := embedded.Start()
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	locker, _ := core.New(server.Client())
	defer locker.Close()

	charge := httplock.Idempotent(locker, "payment")(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Println("charging under the key", httplock.Key(r.Context()))
		httplock.Keep(r.Context()) // without it, the retry of a 502 would charge again
		http.Error(w, "charged, but the receipt could not be sent", http.StatusBadGateway)
	}))

	for range 2 {
		w, request := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/payments", nil)
		request.Header.Set("Idempotency-Key", "8e03978e")
		charge.ServeHTTP(w, request)
		fmt.Println(w.Code)
	}
	// Output:
	// charging under the key payment:8e03978e
	// 502
	// 502
}

func ExampleResolve() {
	server, err := embedded.Start()
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	locker, _ := core.New(server.Client())
	defer locker.Close()

	charge := httplock.Idempotent(locker, "payment")(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		panic("after the commit")
	}))
	send := func() {
		defer func() { _ = recover() }() // as the server does
		w, request := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/payments", nil)
		request.Header.Set("Idempotency-Key", "8e03978e")
		charge.ServeHTTP(w, request)
		fmt.Println(w.Code, w.Body)
	}

	send()
	fmt.Println(httplock.Resolve(context.Background(), locker, "payment:8e03978e", 1, http.StatusCreated, nil, []byte("receipt 1")))
	send()
	// Output:
	// <nil>
	// 201 receipt 1
}
