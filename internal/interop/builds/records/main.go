// Command records writes each kind of record to a Redis, or meets each again, and prints what
// it got. It uses only what the latest release has too.
//
//	records write|read ADDRESS
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/httplock"
)

var (
	ctx     = context.Background()
	writing = os.Args[1] == "write"
	locker  *core.Locker
)

func main() {
	var err error
	locker, err = core.New(redis.NewClient(&redis.Options{Addr: os.Args[2]}), core.WithTimeout(time.Minute), core.WithLogger(slog.New(slog.DiscardHandler)))
	must(err)
	locks()
	calls()
	requests()
	if writing {
		must(locker.Resolve(ctx, "resolved", 1, []byte("by hand")))
		must(httplock.Resolve(ctx, locker, "resolved-answer:k", 1, 201, nil, []byte("by hand")))
		must(httplock.Resolve(ctx, locker, "resolved-event:7", 1, 200, nil, []byte("by hand")))
	}
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// locks leaves its holds behind, as a crash does.
func locks() {
	for name, mode := range map[string]core.LockOption{"exclusive": core.WithLabel("l"), "shared": core.WithShared(), "limited": core.WithLimit(1)} {
		if writing {
			_, err := locker.TryLock(ctx, name, mode, core.WithTTL(time.Hour))
			must(err)
		}
		_, err := locker.TryLock(ctx, name)
		fmt.Println(name, "held:", errors.Is(err, core.ErrHeld))
	}
}

func calls() {
	for key, work := range map[string]func() ([]byte, error){
		"result":   func() ([]byte, error) { return []byte("receipt"), nil },
		"large":    func() ([]byte, error) { return make([]byte, 300_000), nil },
		"error":    func() ([]byte, error) { return nil, io.ErrUnexpectedEOF },
		"doubt":    func() ([]byte, error) { return nil, core.ErrOutcomeUnknown },
		"resolved": func() ([]byte, error) { return nil, core.ErrOutcomeUnknown },
	} {
		result, replayed, err := locker.Once(ctx, key, []byte("input"), func(ctx context.Context) ([]byte, error) {
			if writing {
				return work()
			}
			return fmt.Append(nil, "attempt ", core.Attempt(ctx)), nil
		})
		fmt.Printf("%s %.9q %d replayed:%t unknown:%t\n", key, strings.Trim(string(result), "\x00"), len(result), replayed, errors.Is(err, core.ErrOutcomeUnknown))
	}
}

func requests() {
	short, busy := httplock.WithMaxResponse(1), httplock.Lock(locker, "exclusive", httplock.WithSkip(func(*http.Request) bool { return !writing }))
	send("answer", 201, httplock.Idempotent(locker, "answer"))
	send("decline", 402, httplock.Idempotent(locker, "decline"))
	send("form", 201, httplock.Idempotent(locker, "form"))
	send("gone", 201, httplock.Idempotent(locker, "gone", short))
	send("not-applied", 429, httplock.Idempotent(locker, "not-applied"))
	send("not-begun", 201, func(h http.Handler) http.Handler { return httplock.Idempotent(locker, "not-begun")(busy(h)) })
	send("failure", 500, httplock.Idempotent(locker, "failure"))
	send("panic", 0, httplock.Idempotent(locker, "panic"))
	send("resolved-answer", 0, httplock.Idempotent(locker, "resolved-answer"))
	send("event", 202, httplock.Once(locker, "event:{json:id}"))
	send("gone-event", 202, httplock.Once(locker, "gone-event:{json:id}", short))
	send("failed-event", 500, httplock.Once(locker, "failed-event:{json:id}"))
	send("resolved-event", 0, httplock.Once(locker, "resolved-event:{json:id}"))
}

// send has the handler answer with status, or panic for 0, if it is writing.
func send(name string, status int, guard func(http.Handler) http.Handler) {
	server := httptest.NewServer(guard(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case !writing:
		case status == 0:
			panic(http.ErrAbortHandler)
		default:
			w.Header().Set("Location", "/orders/1")
			w.WriteHeader(status)
		}
		fmt.Fprint(w, "attempt ", httplock.Attempt(r.Context()))
	})))
	defer server.Close()
	sent, contentType := `{"id":7,"cents":5}`, "application/json"
	if name == "form" {
		sent, contentType = "id=7&cents=5", "application/x-www-form-urlencoded"
	}
	r, err := http.NewRequest(http.MethodPost, server.URL+"/p", strings.NewReader(sent))
	must(err)
	r.Header = http.Header{"Idempotency-Key": {"k"}, "Content-Type": {contentType}}
	response, err := server.Client().Do(r)
	if err != nil {
		return // after the panic
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	must(err)
	if _, code, refused := strings.Cut(string(body), `"code":"`); refused {
		code, _, _ = strings.Cut(code, `"`)
		body = []byte(code)
	}
	for _, usual := range []string{"Date", "Content-Length", "Content-Type"} {
		response.Header.Del(usual)
	}
	fmt.Printf("%s %d %q %v\n", name, response.StatusCode, body, response.Header)
}
