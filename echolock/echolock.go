// Package echolock puts a Redis lock, or idempotency, on an Echo v4 route:
//
//	e.POST("/orders/:id/pay", pay, echolock.Lock(locker, "order:{id}"))
//
// Patterns, options and answers are those of [httplock]. Handlers find the lock
// in c.Request().Context(), which also ends if the lock is lost.
package echolock

import (
	"net/http"

	"github.com/labstack/echo/v4"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/httplock"
	"github.com/redlatch/redlatch/internal/adapter"
)

const name = "echolock"

// Lock holds the lock named by pattern while the handler runs; see
// [httplock.Lock]. The handler's error is returned as it is.
func Lock(l *core.Locker, pattern string, opts ...httplock.Option) echo.MiddlewareFunc {
	return adapt(httplock.Lock(l, pattern, adapter.Own(name, opts)...))
}

// LockAll is [Lock] for several names; see [httplock.LockAll].
func LockAll(l *core.Locker, patterns []string, opts ...httplock.Option) echo.MiddlewareFunc {
	return adapt(httplock.LockAll(l, patterns, adapter.Own(name, opts)...))
}

// Idempotent runs the handler once for each Idempotency-Key; see
// [httplock.Idempotent]. The handler's error is rendered here, by Echo's
// HTTPErrorHandler, so that it can be stored. Middleware further out sees the
// response and no error.
func Idempotent(l *core.Locker, scope string, opts ...httplock.Option) echo.MiddlewareFunc {
	return adapt(httplock.Idempotent(l, scope, adapter.Own(name, opts)...))
}

// WithRefusal is [httplock.WithRefusal] with Echo's arguments. The middleware
// returns render's error.
func WithRefusal(render func(echo.Context, *httplock.Problem) error) httplock.Option {
	if render == nil {
		return httplock.WithRefusal(nil)
	}
	return owned{httplock.WithRefusal(func(w http.ResponseWriter, _ *http.Request, p *httplock.Problem) {
		x := w.(*exchange)
		x.err = render(x.c, p)
	})}
}

type owned struct{ httplock.Option }

func (o owned) Owner() (string, httplock.Option) { return name, o.Option }

func adapt(middleware func(http.Handler) http.Handler) echo.MiddlewareFunc {
	policy, known := middleware(nil), &routes{}
	return func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c echo.Context) error {
			x := &exchange{ResponseWriter: c.Response(), c: c, next: next, routing: known.match(c)}
			r := c.Request()
			if x.routing == adapter.NoRoute {
				// Under Pre, a later rewrite could send this request to a route after
				// all, unguarded. Echo routes by the original, so that gets a copy.
				r = r.Clone(r.Context())
			}
			policy.ServeHTTP(x, r)
			return x.err
		}
	}
}
