// Package ginlock puts a Redis lock, or idempotency, on a Gin route:
//
//	r.POST("/stock/:sku", ginlock.Lock(locker, "stock:{sku}"), reserve)
//
// Patterns, options and answers are those of [httplock]. Handlers find the lock
// in c.Request.Context(), which also ends if the lock is lost.
//
// The constructors panic in a program that is built with gin-contrib/timeout before 1.2.1.
//
// Under [Idempotent], what outer middleware writes for c.Errors is not stored. A handler that adds an error
// and writes nothing counts as a 500 or, if it has set a status below 400, as that status with a body that
// cannot be replayed.
package ginlock

import (
	"net/http"

	"github.com/gin-gonic/gin"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/httplock"
)

var adapter httplock.Adapter[*exchange]

// Lock holds the lock named by pattern while the later handlers run; see
// [httplock.Lock].
func Lock(l *core.Locker, pattern string, opts ...httplock.Option) gin.HandlerFunc {
	return adapt(adapter.Lock(l, pattern, opts...), false)
}

// LockAll is [Lock] for several names; see [httplock.LockAll].
func LockAll(l *core.Locker, patterns []string, opts ...httplock.Option) gin.HandlerFunc {
	return adapt(adapter.LockAll(l, patterns, opts...), false)
}

// Idempotent runs the later handlers once for each Idempotency-Key; see
// [httplock.Idempotent]. If they add to c.Errors and write nothing, the answer is
// left to middleware further out and cannot be replayed. Unless they set a status
// below 400 it counts as a 500, so mount the middleware that renders errors after this one.
func Idempotent(l *core.Locker, scope string, opts ...httplock.Option) gin.HandlerFunc {
	return adapt(adapter.Idempotent(l, scope, opts...), true)
}

// Once runs the later handlers once for each webhook event; see [httplock.Once].
func Once(l *core.Locker, pattern string, opts ...httplock.Option) gin.HandlerFunc {
	return adapt(adapter.Once(l, pattern, opts...), true)
}

// WithVar is [httplock.WithVar] with Gin's context, for a user or claims that earlier
// middleware has stored there.
func WithVar(name string, value func(*gin.Context) (string, error)) httplock.Option {
	if value == nil {
		return httplock.WithVar(name, nil)
	}
	return adapter.WithVar(name, func(x *exchange) (string, error) { return value(x.c) })
}

// WithRefusal is [httplock.WithRefusal] with Gin's arguments. The chain is
// aborted whatever render does.
func WithRefusal(render func(*gin.Context, *httplock.Problem)) httplock.Option {
	if render == nil {
		return httplock.WithRefusal(nil)
	}
	return adapter.WithRefusal(func(x *exchange, p *httplock.Problem) int { return x.refuse(render, p) })
}

func adapt(serve func(*exchange, http.ResponseWriter, *http.Request), keyed bool) gin.HandlerFunc {
	refuseOldTimeout()
	return func(c *gin.Context) {
		x := &exchange{c: c, keyed: keyed}
		// Gin runs the later handlers unless it is told not to, even after a panic
		// that middleware further out has recovered from.
		defer func() {
			if !x.continued {
				c.Abort()
			}
		}()
		serve(x, c.Writer, c.Request)
	}
}
