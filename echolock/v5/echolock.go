// Package echolock puts a Redis lock, or idempotency, on an Echo v5 route:
//
//	e.POST("/stock/:sku", reserve, echolock.Lock(locker, "stock:{sku}"))
//
// Patterns, options and answers are those of [httplock]. Handlers find the lock
// in c.Request().Context(), which also ends if the lock is lost.
//
// Errors are treated as package echolock describes for v4. In Pre, only a pattern with a route parameter is
// misconfigured.
package echolock

import (
	"net/http"

	"github.com/labstack/echo/v5"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/httplock"
)

var adapter httplock.Adapter[*exchange]

// Lock holds the lock named by pattern while the handler runs; see
// [httplock.Lock]. The handler's error is returned as it is.
func Lock(l *core.Locker, pattern string, opts ...httplock.Option) echo.MiddlewareFunc {
	return adapt(adapter.Lock(l, pattern, opts...))
}

// LockAll is [Lock] for several names; see [httplock.LockAll].
func LockAll(l *core.Locker, patterns []string, opts ...httplock.Option) echo.MiddlewareFunc {
	return adapt(adapter.LockAll(l, patterns, opts...))
}

// Idempotent runs the handler once for each Idempotency-Key; see
// [httplock.Idempotent]. The handler's error is returned as it is. To store it,
// Echo's HTTPErrorHandler is called one more time, with a response that goes to
// the record only. So a retry gets the error as that renders it, whatever
// middleware further out made of it.
func Idempotent(l *core.Locker, scope string, opts ...httplock.Option) echo.MiddlewareFunc {
	return adapt(adapter.Idempotent(l, scope, opts...))
}

// Once runs the handler once for each webhook event; see [httplock.Once]. It treats the
// handler's error as [Idempotent] does.
func Once(l *core.Locker, pattern string, opts ...httplock.Option) echo.MiddlewareFunc {
	return adapt(adapter.Once(l, pattern, opts...))
}

// WithVar is [httplock.WithVar] with Echo's context, for a user or claims that earlier
// middleware has stored there.
func WithVar(name string, value func(*echo.Context) (string, error)) httplock.Option {
	if value == nil {
		return httplock.WithVar(name, nil)
	}
	return adapter.WithVar(name, func(x *exchange) (string, error) { return value(x.c) })
}

// WithRefusal is [httplock.WithRefusal] with Echo's arguments. The middleware
// returns render's error.
func WithRefusal(render func(*echo.Context, *httplock.Problem) error) httplock.Option {
	if render == nil {
		return httplock.WithRefusal(nil)
	}
	return adapter.WithRefusal(func(x *exchange, p *httplock.Problem) int {
		x.err = render(x.c, p)
		if response := responseIn(x.c.Response()); response != nil && response.Committed {
			return response.Status
		}
		return 0
	})
}

func adapt(serve func(*exchange, http.ResponseWriter, *http.Request)) echo.MiddlewareFunc {
	return func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c *echo.Context) error {
			x := &exchange{c: c, next: next, routing: routingOf(c)}
			serve(x, c.Response(), c.Request())
			return x.err
		}
	}
}

// routingOf tells the requests that Echo answers with 404 or 405. Before routing, as in Pre,
// it cannot tell: a lock that needs no route parameter then works as it does anywhere.
func routingOf(c *echo.Context) httplock.Routing {
	route := c.RouteInfo()
	if route.Method == echo.RouteNotFound || route.Name == echo.NotFoundRouteName || route.Name == echo.MethodNotAllowedRouteName {
		return httplock.NoRoute
	}
	return httplock.Routed
}
