package interop

import (
	"io"
	"log/slog"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/labstack/echo/v5"
	"github.com/labstack/echo/v5/middleware"

	"github.com/redlatch/redlatch/echolock/v5"
)

var echo5Handlers = []handler[echo.HandlerFunc]{
	{"nothing", replayed, func(*echo.Context) error { return nil }},
	{"JSON 201", replayed, func(c *echo.Context) error {
		c.Response().Header().Set("Location", "/orders/1")
		return c.JSON(201, map[string]bool{"paid": true})
	}},
	{"JSON 500", unknown, func(c *echo.Context) error { return c.JSON(500, "unpaid") }},
	{"bad JSON", unknown, func(c *echo.Context) error { return c.JSON(201, func() {}) }},
	{"NoContent 202", replayed, func(c *echo.Context) error { return c.NoContent(202) }},
	{"NoContent 204", replayed, func(c *echo.Context) error { return c.NoContent(204) }},
	{"sized", replayed, func(c *echo.Context) error {
		c.Response().Header().Set("Content-Length", "20000")
		return c.Blob(201, "text/csv", []byte(strings.Repeat("1,2\n", 5000)))
	}},
	{"Redirect", replayed, func(c *echo.Context) error { return c.Redirect(303, "/orders/1") }},
	{"HTTPError 402", replayed, func(c *echo.Context) error {
		c.Response().Header().Set("X-Reason", "funds")
		return echo.NewHTTPError(402, "declined")
	}},
	{"HTTPError 429", runs, func(*echo.Context) error { return echo.ErrTooManyRequests }},
	{"error", unknown, func(*echo.Context) error { return errUpstream }},
	{"stream", replayed, func(c *echo.Context) error {
		c.Response().Header().Set("Content-Type", "text/event-stream")
		for range 3 {
			_, _ = io.WriteString(c.Response(), "data: row\n\n")
			_ = http.NewResponseController(c.Response()).Flush()
		}
		return nil
	}},
	{"broken stream", gone, func(c *echo.Context) error { return c.Stream(200, "text/csv", halfAStream()) }},
	{"form", replayed, func(c *echo.Context) error { return c.String(200, c.FormValue("amount")) }},
	{"raw body", replayed, func(c *echo.Context) error { return c.Stream(200, "text/plain", c.Request().Body) }},
	{"panic", unknown, func(*echo.Context) error { panic("boom") }},
}

func echo5Router(tr *trial, neighbour echo.MiddlewareFunc, h echo.HandlerFunc) http.Handler {
	watch := func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c *echo.Context) (err error) {
			defer func() {
				response, _ := echo.UnwrapResponse(c.Response())
				tr.note(err, response.Status, response.Committed, response.Size, c.Request().PostForm, c.Request().Context().Err())
			}()
			return next(c)
		}
	}
	e := echo.New()
	e.Logger = slog.New(slog.DiscardHandler)
	e.Use(neighbour, watch)
	e.POST("/orders/:id", func(c *echo.Context) error {
		tr.runs.Add(1)
		return h(c)
	}, mount(tr, echolock.Lock, echolock.Idempotent)...)
	return e
}

func TestEcho5(t *testing.T) {
	logger := func(handleError bool) func(*trial) echo.MiddlewareFunc {
		return func(tr *trial) echo.MiddlewareFunc {
			return middleware.RequestLoggerWithConfig(middleware.RequestLoggerConfig{
				HandleError: handleError, LogStatus: true, LogResponseSize: true, LogFormValues: []string{"amount"},
				LogValuesFunc: func(_ *echo.Context, v middleware.RequestLoggerValues) error {
					tr.note(v.Status, v.Error, v.ResponseSize, v.FormValues)
					return nil
				},
			})
		}
	}
	compare(t, echo5Handlers, map[string]func(*trial) echo.MiddlewareFunc{
		"Recover": func(*trial) echo.MiddlewareFunc {
			return middleware.RecoverWithConfig(middleware.RecoverConfig{DisablePrintStack: true})
		},
		"Gzip":           func(*trial) echo.MiddlewareFunc { return middleware.Gzip() },
		"ContextTimeout": func(*trial) echo.MiddlewareFunc { return middleware.ContextTimeout(time.Hour) },
		"BodyLimit":      func(*trial) echo.MiddlewareFunc { return middleware.BodyLimit(1024) },
		"BodyDump": func(tr *trial) echo.MiddlewareFunc {
			return middleware.BodyDump(func(_ *echo.Context, request, response []byte, err error) { tr.note(request, response, err) })
		},
		"CSRF": func(*trial) echo.MiddlewareFunc {
			return middleware.CSRFWithConfig(middleware.CSRFConfig{TokenLookup: "form:csrf"})
		},
		"RequestLogger":                logger(false),
		"RequestLogger handles errors": logger(true),
	}, echo5Router)
}

func TestEcho5BodyLimitOnAChunkedBody(t *testing.T) {
	locker, _ := newLocker(t)
	router := echo5Router(&trial{locker: locker, guards: guards{"Idempotent"}, name: "n"}, middleware.BodyLimit(4), echo5Handlers[0].serve)
	if got := listen(t, router).post(t, io.MultiReader(strings.NewReader(form))); got.code() != "body_too_large" {
		t.Errorf("got %v", got)
	}
}
