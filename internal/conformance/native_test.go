package conformance

import (
	"context"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"
	chimiddleware "github.com/go-chi/chi/v5/middleware"
	"github.com/gofiber/fiber/v3"
	fiberrecover "github.com/gofiber/fiber/v3/middleware/recover"
	"github.com/labstack/echo/v4"
	echo5 "github.com/labstack/echo/v5"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/echolock"
	echolock5 "github.com/redlatch/redlatch/echolock/v5"
	"github.com/redlatch/redlatch/fiberlock"
	"github.com/redlatch/redlatch/ginlock"
	"github.com/redlatch/redlatch/httplock"
	"github.com/redlatch/redlatch/internal/rig"
)

// A native route serves POST /p in its framework's own way. From the outside in, it has the
// layers, a recovery, a deadline and the work.
type native struct {
	layers   []rig.Layer
	deadline time.Duration // 0 for none

	// work's error is left to the framework. Without one the answer is a 201 with receipt.
	work func(context.Context) error
}

// context returns what the route's deadline middleware gives to the work.
func (n native) context(ctx context.Context) (context.Context, context.CancelFunc) {
	if n.deadline == 0 {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, n.deadline)
}

// recovered calls next as a recovery middleware of Echo does.
func recovered(next func() error) (err error) {
	defer func() {
		if recover() != nil {
			err = io.ErrUnexpectedEOF
		}
	}()
	return next()
}

var natives = map[string]func(*core.Locker, native) http.Handler{
	"mux": func(l *core.Locker, n native) http.Handler {
		quiet := chimiddleware.RequestLogger(quietLog{})
		chain := append(rig.Build(l, n.layers, httplock.Lock, httplock.Idempotent, httplock.Once, httplock.LockAll), quiet, chimiddleware.Recoverer)
		return chi.Chain(chain...).HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			ctx, cancel := n.context(r.Context())
			defer cancel()
			if n.work(ctx) != nil {
				w.WriteHeader(500)
			} else {
				rig.Paid(w, r)
			}
		})
	},
	"gin": func(l *core.Locker, n native) http.Handler {
		r := gin.New()
		r.Use(func(c *gin.Context) {
			if c.Next(); len(c.Errors) > 0 {
				c.Status(500)
			}
		})
		r.POST("/p", append(rig.Build(l, n.layers, ginlock.Lock, ginlock.Idempotent, ginlock.Once, ginlock.LockAll), gin.RecoveryWithWriter(nil), func(c *gin.Context) {
			ctx, cancel := n.context(c.Request.Context())
			defer cancel()
			c.Request = c.Request.WithContext(ctx)
			if err := n.work(ctx); err != nil {
				_ = c.Error(err)
			} else {
				rig.Paid(c.Writer, c.Request)
			}
		})...)
		return r
	},
	"echo": func(l *core.Locker, n native) http.Handler {
		e := echo.New()
		e.POST("/p", func(c echo.Context) error {
			ctx, cancel := n.context(c.Request().Context())
			defer cancel()
			c.SetRequest(c.Request().WithContext(ctx))
			if err := recovered(func() error { return n.work(ctx) }); err != nil {
				return err
			}
			return c.JSONBlob(201, []byte(rig.Receipt))
		}, rig.Build(l, n.layers, echolock.Lock, echolock.Idempotent, echolock.Once, echolock.LockAll)...)
		return e
	},
	"echo5": func(l *core.Locker, n native) http.Handler {
		e := echo5.New()
		e.Logger = slog.New(slog.DiscardHandler)
		e.POST("/p", func(c *echo5.Context) error {
			ctx, cancel := n.context(c.Request().Context())
			defer cancel()
			c.SetRequest(c.Request().WithContext(ctx))
			if err := recovered(func() error { return n.work(ctx) }); err != nil {
				return err
			}
			return c.JSONBlob(201, []byte(rig.Receipt))
		}, rig.Build(l, n.layers, echolock5.Lock, echolock5.Idempotent, echolock5.Once, echolock5.LockAll)...)
		return e
	},
	"fiber": func(l *core.Locker, n native) http.Handler {
		app := fiber.New()
		for _, guard := range rig.Build(l, n.layers, fiberlock.Lock, fiberlock.Idempotent, fiberlock.Once, fiberlock.LockAll) {
			app.Use(guard)
		}
		app.Post("/p", fiberrecover.New(), func(c fiber.Ctx) error {
			ctx, cancel := n.context(c.Context())
			defer cancel()
			c.SetContext(ctx)
			if err := n.work(ctx); err != nil {
				return err
			}
			return c.Status(201).Type("json").SendString(rig.Receipt)
		})
		return fiberApp{app}
	},
}

// quietLog keeps chi's Recoverer from printing.
type quietLog struct{}

func (l quietLog) NewLogEntry(*http.Request) chimiddleware.LogEntry { return l }

func (quietLog) Write(int, int, http.Header, time.Duration, any) {}

func (quietLog) Panic(any, []byte) {}

// eachNative runs a test in each of the five frameworks, on the real Redis.
func eachNative(t *testing.T, test func(*rig.Site)) {
	eachOf(t, maps.Keys(natives), func(t *testing.T, framework string) { test(in(t, framework)) })
}

// nativeRoute builds the route, and counts the runs of its work.
func nativeRoute(s *rig.Site, n native) http.Handler {
	work := n.work
	n.work = func(ctx context.Context) error {
		s.Runs.Add(1)
		return work(ctx)
	}
	return natives[s.Framework.Name](s.Locker, n)
}
