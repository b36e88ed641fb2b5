package bridge

import "context"

// finders lead from a framework's own context to its request's. They are set while packages
// are initialised, and only read after that.
var finders []func(context.Context) context.Context

// AddFinder is httplock.RegisterContext.
func AddFinder(find func(context.Context) context.Context) { finders = append(finders, find) }

// Find returns a value of ctx, or of the request's context that ctx stands for.
func Find[T any, K comparable](ctx context.Context, key K) T {
	value, found := ctx.Value(key).(T)
	for i := 0; !found && i < len(finders); i++ {
		if request := finders[i](ctx); request != nil {
			value, found = request.Value(key).(T)
		}
	}
	return value
}
