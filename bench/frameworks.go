package main

import (
	"context"
	"io"
	"net"
	"net/http"
	"slices"

	"github.com/gin-gonic/gin"
	"github.com/gofiber/fiber/v3"
	"github.com/labstack/echo/v4"
	echo5 "github.com/labstack/echo/v5"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/echolock"
	echolock5 "github.com/redlatch/redlatch/echolock/v5"
	"github.com/redlatch/redlatch/fiberlock"
	"github.com/redlatch/redlatch/ginlock"
	"github.com/redlatch/redlatch/httplock"
)

// A framework serves POST /{id} behind redlatch's guards, of which there may be none.
type framework struct {
	key, name string
	serve     func(net.Listener, guards, handler) (stop func())
}

var (
	netHTTP    = framework{"nethttp", "net/http", serveMux}
	fiberV3    = framework{"fiber", "Fiber", func(on net.Listener, g guards, h handler) func() { return serveFiber(on, g, h) }}
	frameworks = []framework{netHTTP, {"gin", "Gin", serveGin}, {"echo", "Echo", serveEcho}, {"echo5", "Echo v5", serveEcho5}, fiberV3}
)

// A request is what a handler has read of one.
type request struct {
	id, key string
	body    []byte
}

// A handler returns the body of a JSON response. Guards by hand are inside it, which spares them
// a recorder and the chain.
type handler func(context.Context, request) ([]byte, error)

func (h handler) ServeHTTP(w http.ResponseWriter, r *http.Request) { h.answer(w, r, r.PathValue("id")) }

func (h handler) answer(w http.ResponseWriter, r *http.Request, id string) {
	body := make([]byte, r.ContentLength)
	_, err := io.ReadFull(r.Body, body)
	if err == nil {
		body, err = h(r.Context(), request{id, r.Header.Get("Idempotency-Key"), body})
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusConflict)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(body)
}

// guards are redlatch's, in the order of the chain. One whose pattern is empty is left out.
type guards struct {
	locker                 *core.Locker
	idempotent, once, lock string
	lockAll                string
}

type constructor[Pattern, M any] func(*core.Locker, Pattern, ...httplock.Option) M

func chain[M any](g guards, idempotent, once, lock constructor[string, M], lockAll constructor[[]string, M]) (all []M) {
	add := func(pattern string, build constructor[string, M]) {
		if pattern != "" {
			all = append(all, build(g.locker, pattern))
		}
	}
	add(g.idempotent, idempotent)
	add(g.once, once)
	add(g.lock, lock)
	if g.lockAll != "" {
		all = append(all, lockAll(g.locker, []string{g.lockAll}))
	}
	return all
}

func serveHTTP(on net.Listener, h http.Handler) (stop func()) {
	server := &http.Server{Handler: h}
	go func() { _ = server.Serve(on) }()
	return func() { _ = server.Close() }
}

func serveMux(on net.Listener, g guards, h handler) func() {
	all, mux, guarded := chain(g, httplock.Idempotent, httplock.Once, httplock.Lock, httplock.LockAll), http.NewServeMux(), http.Handler(h)
	for i := range all {
		guarded = all[len(all)-1-i](guarded)
	}
	mux.Handle("POST /{id}", guarded)
	return serveHTTP(on, mux)
}

func serveGin(on net.Listener, g guards, h handler) func() {
	gin.SetMode(gin.ReleaseMode)
	r := gin.New()
	r.POST("/:id", append(chain(g, ginlock.Idempotent, ginlock.Once, ginlock.Lock, ginlock.LockAll), func(c *gin.Context) {
		h.answer(c.Writer, c.Request, c.Param("id"))
	})...)
	return serveHTTP(on, r)
}

func serveEcho(on net.Listener, g guards, h handler) func() {
	e := echo.New()
	e.POST("/:id", func(c echo.Context) error {
		h.answer(c.Response(), c.Request(), c.Param("id"))
		return nil
	}, chain(g, echolock.Idempotent, echolock.Once, echolock.Lock, echolock.LockAll)...)
	return serveHTTP(on, e)
}

func serveEcho5(on net.Listener, g guards, h handler) func() {
	e := echo5.New()
	e.POST("/:id", func(c *echo5.Context) error {
		h.answer(c.Response(), c.Request(), c.Param("id"))
		return nil
	}, chain(g, echolock5.Idempotent, echolock5.Once, echolock5.Lock, echolock5.LockAll)...)
	return serveHTTP(on, e)
}

func serveFiber(on net.Listener, g guards, h handler, others ...fiber.Handler) func() {
	app, route := fiber.New(), slices.Concat(others, chain(g, fiberlock.Idempotent, fiberlock.Once, fiberlock.Lock, fiberlock.LockAll))
	route = append(route, func(c fiber.Ctx) error {
		body, err := h(c.Context(), request{c.Params("id"), c.Get("Idempotency-Key"), c.Body()})
		if err != nil {
			return c.Status(http.StatusConflict).SendString(err.Error())
		}
		c.Set("Content-Type", "application/json")
		return c.Send(body)
	})
	for _, next := range route {
		app.Post("/:id", next) // Fiber joins them into one route
	}
	go func() { _ = app.Listener(on, fiber.ListenConfig{DisableStartupMessage: true}) }()
	return func() { _ = app.Shutdown() }
}
