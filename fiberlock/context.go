package fiberlock

import (
	"context"

	"github.com/gofiber/fiber/v3"

	"github.com/redlatch/redlatch/httplock"
)

// Among the locals, which any context that descends from c can read:
type (
	selfKey  struct{} // the first exchange
	keyedKey struct{} // the context that the innermost Idempotent or Once gave
)

func init() {
	httplock.RegisterContext(func(ctx context.Context) context.Context {
		if x, ok := ctx.Value(selfKey{}).(*exchange); ok {
			return x.c.Context()
		}
		return nil
	})
	httplock.RegisterContext(func(ctx context.Context) context.Context {
		given, _ := ctx.Value(keyedKey{}).(context.Context)
		return given
	})
}

// keepFindable keeps c's context within reach of c until undo, even if later middleware replaces
// it with one that descends from c, and so lacks its values.
func keepFindable(c fiber.Ctx) (undo func()) {
	before := c.Locals(keyedKey{})
	c.Locals(keyedKey{}, c.Context())
	return func() {
		if !c.IsAbandoned() {
			c.Locals(keyedKey{}, before)
		}
	}
}
