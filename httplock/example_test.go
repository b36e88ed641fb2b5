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

// newLocker stands for core.New(redis.NewClient(...)).
func newLocker() (locker *core.Locker, stop func()) {
	server, err := embedded.Start()
	if err != nil {
		log.Fatal(err)
	}
	if locker, err = core.New(server.Client()); err != nil {
		log.Fatal(err)
	}
	return locker, func() { _, _ = locker.Close(), server.Close() }
}

func ExampleLock() {
	locker, stop := newLocker()
	defer stop()

	mux := http.NewServeMux()
	pay := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "paid") })
	mux.Handle("POST /orders/{id}/pay", httplock.Lock(locker, "order:{id}")(pay))

	w := httptest.NewRecorder()
	mux.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/orders/42/pay", nil))
	fmt.Println(w.Code, w.Body)
	// Output: 200 paid
}

func ExampleLockAll() {
	locker, stop := newLocker()
	defer stop()

	mux := http.NewServeMux()
	transfer := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "moved") })
	mux.Handle("POST /transfers", httplock.LockAll(locker, []string{"account:{json:from}", "account:{json:to}"})(transfer))

	w := httptest.NewRecorder()
	mux.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/transfers", strings.NewReader(`{"from":"ann","to":"bob"}`)))
	fmt.Println(w.Code, w.Body)
	// Output: 200 moved
}

func ExampleIdempotent() {
	locker, stop := newLocker()
	defer stop()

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
	locker, stop := newLocker()
	defer stop()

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
	locker, stop := newLocker()
	defer stop()

	charge := httplock.Idempotent(locker, "payment")(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Println("charging under the key", httplock.Key(r.Context()))
		httplock.Keep(r.Context()) // without it, the retry of a 502 would get outcome_unknown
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

func ExampleNothingDone() {
	locker, stop := newLocker()
	defer stop()

	charge := httplock.Idempotent(locker, "payment")(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if httplock.Attempt(r.Context()) == 1 {
			httplock.NothingDone(r.Context())
			http.Error(w, "no connection to the bank", http.StatusServiceUnavailable)
			return
		}
		fmt.Println("charging")
		http.Error(w, "no reply from the bank", http.StatusGatewayTimeout)
	}))

	for range 3 {
		w, request := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/payments", nil)
		request.Header.Set("Idempotency-Key", "8e03978e")
		charge.ServeHTTP(w, request)
		fmt.Println(w.Code, strings.Contains(w.Body.String(), "outcome_unknown"))
	}
	// Output:
	// 503 false
	// charging
	// 504 false
	// 500 true
}

func ExampleResolve() {
	locker, stop := newLocker()
	defer stop()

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

// The key for a unique index tells accounts apart, and not the spellings of the header.
func ExampleKey() {
	locker, stop := newLocker()
	defer stop()

	charge := httplock.Idempotent(locker, "account:{header:X-Account}")(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		fmt.Println("inserting a payment with the key", httplock.Key(r.Context()))
	}))

	for _, sent := range []struct{ account, key string }{{"ann", `8e03978e`}, {"bob", `"8e03978e"`}} {
		request := httptest.NewRequest(http.MethodPost, "/payments", nil)
		request.Header.Set("X-Account", sent.account)
		request.Header.Set("Idempotency-Key", sent.key)
		charge.ServeHTTP(httptest.NewRecorder(), request)
	}
	// Output:
	// inserting a payment with the key account:ann:8e03978e
	// inserting a payment with the key account:bob:8e03978e
}

// A retry with its fields in another order is replayed. One with another amount is refused.
func ExampleIdempotent_form() {
	locker, stop := newLocker()
	defer stop()

	charge := httplock.Idempotent(locker, "payment")(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Println("charging", r.FormValue("cents"))
		w.WriteHeader(http.StatusCreated)
	}))

	for _, form := range []string{"cents=1999&note=a+hat", "note=a%20hat&cents=1999", "cents=5&note=a+hat"} {
		w, request := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/payments", strings.NewReader(form))
		request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		request.Header.Set("Idempotency-Key", "8e03978e")
		charge.ServeHTTP(w, request)
		fmt.Println(w.Code)
	}
	// Output:
	// charging 1999
	// 201
	// 201
	// 422
}

// Two routes share a budget. One body may go past it, and a second must come back later.
func ExampleWithBodyBudget() {
	locker, stop := newLocker()
	defer stop()

	mux := http.NewServeMux()
	upload := func(path string) {
		w, request := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, path, bytes.NewReader(make([]byte, 2<<20)))
		request.Header.Set("Idempotency-Key", "8e03978e")
		mux.ServeHTTP(w, request)
		fmt.Println(path, w.Code)
	}
	savePhoto := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusCreated) })
	saveVideo := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		upload("/photos") // stands for another client, while the video is in memory
		w.WriteHeader(http.StatusCreated)
	})

	budget := httplock.WithBodyBudget(1 << 20)
	mux.Handle("POST /photos", httplock.Idempotent(locker, "photo", budget)(savePhoto))
	mux.Handle("POST /videos", httplock.Idempotent(locker, "video", budget)(saveVideo))

	upload("/videos")
	upload("/photos")
	// Output:
	// /photos 503
	// /videos 201
	// /photos 201
}
