package main

import (
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/labstack/echo/v4"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/echolock"
	"github.com/redlatch/redlatch/ginlock"
	"github.com/redlatch/redlatch/httplock"
)

const stock = 5 // of every item

// shop stands for a database: each read and write is safe, a sequence is not.
type shop struct {
	mu      sync.Mutex
	sold    map[string]int
	charges int
}

func (s *shop) count(sku string, add int) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sold[sku] += add
	return s.sold[sku]
}

// buy checks and then acts, so it oversells unless its caller holds a lock.
func (s *shop) buy(sku string) (int, string) {
	if s.count(sku, 0) >= stock {
		return http.StatusGone, "sold out\n"
	}
	time.Sleep(20 * time.Millisecond) // the payment provider
	return http.StatusOK, fmt.Sprintf("sold number %d of %d\n", s.count(sku, 1), stock)
}

func (s *shop) charge(add int) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.charges += add
	return s.charges
}

// pay charges and then mails a receipt. With ?mail=down that fails, after the charge.
func (s *shop) pay(r *http.Request) (int, string) {
	time.Sleep(20 * time.Millisecond)
	number := s.charge(1)
	if r.URL.Query().Get("mail") == "down" {
		return http.StatusInternalServerError, "the mail server is down\n"
	}
	return http.StatusCreated, fmt.Sprintf("charge number %d\n", number)
}

const item, payments = "stock:{sku}", "payments"

var patient = httplock.WithWait(10 * time.Second)

func (s *shop) gin(l *core.Locker) http.Handler {
	gin.SetMode(gin.ReleaseMode)
	r := gin.New()
	buy := func(c *gin.Context) {
		status, text := s.buy(c.Param("sku"))
		c.String(status, "%s", text)
	}
	r.POST("/unlocked/:sku", buy)
	r.POST("/refusing/:sku", ginlock.Lock(l, item), buy)
	r.POST("/waiting/:sku", ginlock.Lock(l, item, patient), buy)
	r.POST("/pay", ginlock.Idempotent(l, payments, patient), func(c *gin.Context) {
		status, text := s.pay(c.Request)
		c.String(status, "%s", text)
	})
	return r
}

func (s *shop) echo(l *core.Locker) http.Handler {
	e := echo.New()
	buy := func(c echo.Context) error { return c.String(s.buy(c.Param("sku"))) }
	e.POST("/unlocked/:sku", buy)
	e.POST("/refusing/:sku", buy, echolock.Lock(l, item))
	e.POST("/waiting/:sku", buy, echolock.Lock(l, item, patient))
	e.POST("/pay", func(c echo.Context) error { return c.String(s.pay(c.Request())) }, echolock.Idempotent(l, payments, patient))
	return e
}

func (s *shop) mux(l *core.Locker) http.Handler {
	handler := func(do func(*http.Request) (int, string)) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			status, text := do(r)
			w.WriteHeader(status)
			fmt.Fprint(w, text)
		}
	}
	buy := handler(func(r *http.Request) (int, string) { return s.buy(r.PathValue("sku")) })
	mux := http.NewServeMux()
	mux.Handle("POST /unlocked/{sku}", buy)
	mux.Handle("POST /refusing/{sku}", httplock.Lock(l, item)(buy))
	mux.Handle("POST /waiting/{sku}", httplock.Lock(l, item, patient)(buy))
	mux.Handle("POST /pay", httplock.Idempotent(l, payments, patient)(handler(s.pay)))
	return mux
}
