// Package ginlock puts a Redis lock, or idempotency, on a Gin route:
//
//	r.POST("/orders/:id/pay", ginlock.Lock(locker, "order:{id}"), pay)
//
// Patterns, options and answers are those of [httplock]. Handlers find the lock
// in c.Request.Context(), which also ends if the lock is lost.
package ginlock

import (
	"net/http"

	"github.com/gin-gonic/gin"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/httplock"
	"github.com/redlatch/redlatch/internal/adapter"
)

const name = "ginlock"

// Lock holds the lock named by pattern while the later handlers run; see
// [httplock.Lock].
func Lock(l *core.Locker, pattern string, opts ...httplock.Option) gin.HandlerFunc {
	return adapt(httplock.Lock(l, pattern, adapter.Own(name, opts)...))
}

// LockAll is [Lock] for several names; see [httplock.LockAll].
func LockAll(l *core.Locker, patterns []string, opts ...httplock.Option) gin.HandlerFunc {
	return adapt(httplock.LockAll(l, patterns, adapter.Own(name, opts)...))
}

// Idempotent runs the later handlers once for each Idempotency-Key; see
// [httplock.Idempotent]. If they add to c.Errors and write nothing, their answer
// counts as a 500.
func Idempotent(l *core.Locker, scope string, opts ...httplock.Option) gin.HandlerFunc {
	return adapt(httplock.Idempotent(l, scope, adapter.Own(name, opts)...))
}

// WithRefusal is [httplock.WithRefusal] with Gin's arguments. The chain is
// aborted whatever render does.
func WithRefusal(render func(*gin.Context, *httplock.Problem)) httplock.Option {
	if render == nil {
		return httplock.WithRefusal(nil)
	}
	return owned{httplock.WithRefusal(func(w http.ResponseWriter, _ *http.Request, p *httplock.Problem) {
		c := w.(*exchange).c
		c.Abort()
		render(c, p)
	})}
}

type owned struct{ httplock.Option }

func (o owned) Owner() (string, httplock.Option) { return name, o.Option }

func adapt(middleware func(http.Handler) http.Handler) gin.HandlerFunc {
	policy := middleware(nil)
	return func(c *gin.Context) {
		x := &exchange{ResponseWriter: c.Writer, c: c}
		defer func() {
			if !x.continued {
				c.Abort()
			}
		}()
		policy.ServeHTTP(x, c.Request)
	}
}
