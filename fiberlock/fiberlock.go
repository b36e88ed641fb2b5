package fiberlock

import (
	"net/http"

	"github.com/gofiber/fiber/v3"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/httplock"
)

var adapter httplock.Adapter[*exchange]

// Lock holds the lock named by pattern while the later handlers run; see
// [httplock.Lock]. Their error is returned as it is.
func Lock(l *core.Locker, pattern string, opts ...httplock.Option) fiber.Handler {
	return adapt(adapter.Lock(l, pattern, opts...), false)
}

// LockAll is [Lock] for several names; see [httplock.LockAll].
func LockAll(l *core.Locker, patterns []string, opts ...httplock.Option) fiber.Handler {
	return adapt(adapter.LockAll(l, patterns, opts...), false)
}

// Idempotent runs the later handlers once for each Idempotency-Key; see
// [httplock.Idempotent]. Their error is returned as it is. To store it, Fiber's
// ErrorHandler is called one more time, and what that does to the response is undone.
// So a retry gets the error as that renders it, whatever middleware further out made of it.
func Idempotent(l *core.Locker, scope string, opts ...httplock.Option) fiber.Handler {
	return adapt(adapter.Idempotent(l, scope, opts...), true)
}

// Once runs the later handlers once for each webhook event; see [httplock.Once]. It treats
// their error as [Idempotent] does.
func Once(l *core.Locker, pattern string, opts ...httplock.Option) fiber.Handler {
	return adapt(adapter.Once(l, pattern, opts...), true)
}

// WithVar is [httplock.WithVar] with Fiber's context, for a user or claims that earlier
// middleware has stored there. value may return one of Fiber's strings without copying it.
func WithVar(name string, value func(fiber.Ctx) (string, error)) httplock.Option {
	if value == nil {
		return httplock.WithVar(name, nil)
	}
	return adapter.WithVar(name, func(x *exchange) (string, error) {
		x.body.putBack()
		return value(x.c)
	})
}

// WithRefusal is [httplock.WithRefusal] with Fiber's arguments. The middleware
// returns render's error.
func WithRefusal(render func(fiber.Ctx, *httplock.Problem) error) httplock.Option {
	if render == nil {
		return httplock.WithRefusal(nil)
	}
	return adapter.WithRefusal(func(x *exchange, p *httplock.Problem) int {
		x.w.storeHeader()
		x.err = render(x.c, p)
		if x.err != nil || x.w.silent() {
			return 0
		}
		return x.c.Response().StatusCode()
	})
}

func adapt(serve func(*exchange, http.ResponseWriter, *http.Request), keyed bool) fiber.Handler {
	return func(c fiber.Ctx) error {
		x := newExchange(c, keyed)
		defer x.finish()
		serve(x, &x.w, x.request)
		return x.err
	}
}
