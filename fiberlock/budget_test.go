package fiberlock_test

import (
	"bytes"
	"log/slog"
	"mime/multipart"
	"net"
	"net/http"
	"runtime"
	"strconv"
	"testing"

	"github.com/gofiber/fiber/v3"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/core/embedded"
	"github.com/redlatch/redlatch/fiberlock"
	"github.com/redlatch/redlatch/httplock"
	"github.com/redlatch/redlatch/internal/redistest"
)

const mib = 1 << 20

// uploads is an app whose handlers stay until the test ends.
type uploads struct {
	*testing.T
	url, contentType string
	body             []byte
	statuses         chan int // 0 for a request that has reached its handler
	sent             int
}

// eachWay runs a test for each way in which fasthttp has no plain bytes of a body, of 3 MiB.
func eachWay(t *testing.T, test func(t *testing.T, serve func(guard fiber.Handler) *uploads, l *core.Locker)) {
	var form bytes.Buffer
	w := multipart.NewWriter(&form)
	file, _ := w.CreateFormFile("photo", "a.jpg")
	_, _ = file.Write(make([]byte, 3*mib))
	_ = w.Close()
	for way, contentType := range map[string]string{"parsed": w.FormDataContentType(), "streamed": "image/jpeg"} {
		t.Run(way, func(t *testing.T) {
			server, err := embedded.Start()
			if err != nil {
				t.Fatal(err)
			}
			t.Cleanup(func() { _ = server.Close() })
			l, _ := core.New(server.Client(), core.WithTimeout(redistest.Patience), core.WithLogger(slog.New(slog.DiscardHandler)))
			test(t, func(guard fiber.Handler) *uploads {
				u := &uploads{T: t, contentType: contentType, body: form.Bytes(), statuses: make(chan int, 100)}
				u.listen(fiber.New(fiber.Config{StreamRequestBody: way == "streamed"}), guard)
				return u
			}, l)
		})
	}
}

func (u *uploads) listen(app *fiber.App, guard fiber.Handler) {
	app.Post("/", guard, func(fiber.Ctx) error {
		u.statuses <- 0
		<-u.Context().Done()
		return nil
	})
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		u.Fatal(err)
	}
	u.url = "http://" + listener.Addr().String()
	go func() { _ = app.Listener(listener, fiber.ListenConfig{DisableStartupMessage: true}) }()
	u.Cleanup(func() { _ = app.Shutdown() })
}

// cost sends requests one after another, and returns the MiB that they allocate and that they hold.
func (u *uploads) cost(requests, wantStatus int) (allocated, held int64) {
	var before, after runtime.MemStats
	collect(&before)
	for range requests {
		u.sent++
		r, _ := http.NewRequestWithContext(u.Context(), http.MethodPost, u.url, bytes.NewReader(u.body))
		r.Header = http.Header{"Content-Type": {u.contentType}, "Idempotency-Key": {strconv.Itoa(u.sent)}}
		go func() {
			response, err := http.DefaultClient.Do(r)
			if err != nil { // as when a refusal closes the connection
				u.statuses <- http.StatusServiceUnavailable
				return
			}
			_ = response.Body.Close()
			u.statuses <- response.StatusCode
		}()
		if status := redistest.Receive(u, u.statuses); status != wantStatus {
			u.Fatalf("got %d, want %d", status, wantStatus)
		}
	}
	collect(&after)
	return int64(after.TotalAlloc-before.TotalAlloc) / mib, (int64(after.HeapAlloc) - int64(before.HeapAlloc)) / mib
}

func collect(stats *runtime.MemStats) {
	runtime.GC()
	runtime.GC() // which empties the pools
	runtime.ReadMemStats(stats)
}

func pass(c fiber.Ctx) error { return c.Next() }

func TestBodiesStayWithinTheBudget(t *testing.T) {
	eachWay(t, func(t *testing.T, serve func(fiber.Handler) *uploads, l *core.Locker) {
		_, unguarded := serve(pass).cost(15, 0)
		_, guarded := serve(fiberlock.Idempotent(l, "s")).cost(15, 0)
		if ours := guarded - unguarded; ours < 40 || ours > 64 {
			t.Errorf("15 bodies of 3 MiB hold %d MiB, on a budget of 64", ours)
		}
	})
}

func TestBodyIsRefusedBeforeItIsCopied(t *testing.T) {
	eachWay(t, func(t *testing.T, serve func(fiber.Handler) *uploads, l *core.Locker) {
		unguarded, _ := serve(pass).cost(10, 0)
		u := serve(fiberlock.Idempotent(l, "s", httplock.WithBodyBudget(64<<10)))
		u.cost(1, 0) // one may go past the budget
		if guarded, _ := u.cost(10, http.StatusServiceUnavailable); guarded-unguarded > 10 {
			t.Errorf("to refuse 10 bodies of 3 MiB took %d MiB", guarded-unguarded)
		}
	})
}
