package interop

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/labstack/echo/v4"
	"github.com/labstack/echo/v4/middleware"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/echolock"
)

var echoHandlers = []handler[echo.HandlerFunc]{
	{"nothing", replayed, func(echo.Context) error { return nil }},
	{"JSON 201", replayed, func(c echo.Context) error {
		c.Response().Header().Set("Location", "/orders/1")
		return c.JSON(201, echo.Map{"paid": true})
	}},
	{"JSON 500", unknown, func(c echo.Context) error { return c.JSON(500, echo.Map{"paid": false}) }},
	{"bad JSON", unknown, func(c echo.Context) error { return c.JSON(201, func() {}) }},
	{"NoContent 202", replayed, func(c echo.Context) error { return c.NoContent(202) }},
	{"NoContent 204", replayed, func(c echo.Context) error { return c.NoContent(204) }},
	{"Status field", replayed, func(c echo.Context) error {
		c.Response().Status = 201
		_, err := io.WriteString(c.Response(), "made")
		return err
	}},
	{"sized", replayed, func(c echo.Context) error {
		c.Response().Header().Set("Content-Length", "20000")
		return c.Blob(201, "text/csv", []byte(strings.Repeat("1,2\n", 5000)))
	}},
	{"Redirect", replayed, func(c echo.Context) error { return c.Redirect(303, "/orders/1") }},
	{"HTTPError 402", replayed, func(c echo.Context) error {
		c.Response().Header().Set("X-Reason", "funds")
		return echo.NewHTTPError(402, "declined")
	}},
	{"HTTPError 429", runs, func(echo.Context) error { return echo.ErrTooManyRequests }},
	{"error", unknown, func(echo.Context) error { return errUpstream }},
	{"c.Error", replayed, func(c echo.Context) error { c.Error(echo.ErrPaymentRequired); return echo.ErrPaymentRequired }},
	{"stream", replayed, func(c echo.Context) error {
		c.Response().Header().Set("Content-Type", "text/event-stream")
		for range 3 {
			_, _ = io.WriteString(c.Response(), "data: row\n\n")
			c.Response().Flush()
		}
		return nil
	}},
	{"broken stream", gone, func(c echo.Context) error { return c.Stream(200, "text/csv", halfAStream()) }},
	{"form", replayed, func(c echo.Context) error { return c.String(200, c.FormValue("amount")) }},
	{"raw body", replayed, func(c echo.Context) error { return c.Stream(200, "text/plain", c.Request().Body) }},
	{"panic", unknown, func(echo.Context) error { panic("boom") }},
}

func echoRouter(tr *trial, neighbour echo.MiddlewareFunc, h echo.HandlerFunc) http.Handler {
	watch := func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c echo.Context) (err error) {
			defer func() {
				tr.note(err, c.Response().Status, c.Response().Committed, c.Response().Size, c.Request().PostForm, c.Request().Context().Err())
			}()
			return next(c)
		}
	}
	e := echo.New()
	e.Logger.SetOutput(io.Discard)
	e.Use(neighbour, watch)
	e.POST("/orders/:id", func(c echo.Context) error {
		tr.runs.Add(1)
		return h(c)
	}, mount(tr, echolock.Lock, echolock.Idempotent)...)
	return e
}

func requestLogger(handleError bool) func(*trial) echo.MiddlewareFunc {
	return func(tr *trial) echo.MiddlewareFunc {
		return middleware.RequestLoggerWithConfig(middleware.RequestLoggerConfig{
			HandleError: handleError, LogStatus: true, LogError: true, LogResponseSize: true, LogFormValues: []string{"amount"},
			LogValuesFunc: func(_ echo.Context, v middleware.RequestLoggerValues) error {
				tr.note(v.Status, v.Error, v.ResponseSize, v.FormValues)
				return nil
			},
		})
	}
}

func TestEcho(t *testing.T) {
	compare(t, echoHandlers, map[string]func(*trial) echo.MiddlewareFunc{
		"Recover":        func(*trial) echo.MiddlewareFunc { return middleware.Recover() },
		"Gzip":           func(*trial) echo.MiddlewareFunc { return middleware.Gzip() },
		"ContextTimeout": func(*trial) echo.MiddlewareFunc { return middleware.ContextTimeout(time.Hour) },
		"BodyLimit":      func(*trial) echo.MiddlewareFunc { return middleware.BodyLimit("1K") },
		"CSRF": func(*trial) echo.MiddlewareFunc {
			return middleware.CSRFWithConfig(middleware.CSRFConfig{TokenLookup: "form:csrf"})
		},
		"RequestLogger":                requestLogger(false),
		"RequestLogger handles errors": requestLogger(true),
	}, echoRouter)
}

func TestEchoBodyLimitOnAChunkedBody(t *testing.T) {
	locker, _ := newLocker(t)
	for _, g := range append(everyGuard, nil) {
		router := echoRouter(&trial{locker: locker, guards: g, name: "n"}, middleware.BodyLimit("4B"), func(c echo.Context) error {
			_, err := io.ReadAll(c.Request().Body)
			return err
		})
		if got := listen(t, router).post(t, io.MultiReader(strings.NewReader(form))); got.status != 413 {
			t.Errorf("%v: got %v", g, got)
		}
	}
}

func TestEchoContextTimeoutTranslatesTheError(t *testing.T) {
	inFakeTime(t, func(t *testing.T, locker *core.Locker, _ *syncLog) {
		stops := func(c echo.Context) error {
			<-c.Request().Context().Done()
			return c.Request().Context().Err()
		}
		tr := &trial{locker: locker, guards: guards{"Idempotent", "Lock"}, name: "n"}
		first := listen(t, echoRouter(tr, middleware.ContextTimeout(time.Second), stops)).post(t, strings.NewReader(form))
		if first.status != 503 || first.code() != "" {
			t.Errorf("got %v, want Echo's 503", first)
		}
		patient := echoRouter(tr, middleware.Recover(), func(echo.Context) error { return nil })
		checkRetry(t, tr, unknown, first, listen(t, patient).post(t, strings.NewReader(form)))
	})
}
