package ginlock

import (
	"context"
	"net/http"
	"sync"

	"github.com/gin-gonic/gin"

	"github.com/redlatch/redlatch/httplock"
)

// given has, for each *gin.Context under an Idempotent or a Once, the context that the innermost
// one gave. In c.Keys, other middleware would see it.
var given sync.Map

func init() {
	httplock.RegisterContext(func(ctx context.Context) context.Context {
		if r, _ := ctx.Value(gin.ContextRequestKey).(*http.Request); r != nil {
			return r.Context()
		}
		return nil
	})
	httplock.RegisterContext(func(ctx context.Context) context.Context {
		if found, ok := given.Load(ctx.Value(gin.ContextKey)); ok {
			return found.(context.Context)
		}
		return nil
	})
}

// keepFindable keeps the request's context within reach of c until undo, even if later middleware
// replaces it with one that descends from c, and so lacks its values.
func keepFindable(c *gin.Context) (undo func()) {
	if before, nested := given.Swap(c, c.Request.Context()); nested {
		return func() { given.Store(c, before) }
	}
	return func() { given.Delete(c) }
}
