package httplock

import (
	"context"
	"errors"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync"
)

// A foreignFramework can run a net/http middleware through a shim. Its handlers
// then answer or fail in ways that the middleware's writer never sees, such as by
// returning an error. So there, silence does not mean 200, nor a return that the
// body is whole.
//
// The writer is the same for a shim and for a mounted http.Handler. What differs is
// that a shim's next handler needs the framework's context. So either it is a closure
// that was made during the request, or it finds that context in the request's.
type foreignFramework struct {
	path     []string // what its shim's import path has; importing it would link it into every program
	mounts   []string // its functions that call a mounted http.Handler, or code that sets routes up
	unlocked bool     // its shim runs the handler after the middleware has returned, so every request is refused
	fix      error
}

var foreignFrameworks = []foreignFramework{
	{
		path: []string{"github.com/labstack/echo"}, mounts: []string{".WrapHandler."},
		fix: errors.New("httplock cannot see the errors of Echo's handlers: use echolock in place of WrapMiddleware"),
	},
	{
		path: []string{"github.com/gin-gonic/gin"}, mounts: []string{".WrapH.", ".WrapF.", ".(*Engine).With"},
		fix: errors.New("httplock cannot see the answers of Gin's handlers: use ginlock"),
	},
	{
		path: []string{"github.com/gofiber/", "/adaptor"}, unlocked: true,
		fix: errors.New("the adaptor of Fiber runs a Fiber handler after httplock has returned, unguarded: use fiberlock"),
	},
}

// shim returns the framework whose handler may stand behind a net/http middleware,
// or nil. The slow search for a shim that was built at set-up is made only after a
// handler has written nothing.
func (q *request) shim(silent bool) *foreignFramework {
	if _, plain := q.x.(*plainExchange); !plain || !silent || q.builtIn() != nil {
		return q.builtIn()
	}
	// A walk of the context costs less than one of the stack.
	if f := carriedBy(reflect.ValueOf(q.r.Context()), maxContexts); f != nil {
		if _, mounted := nearestFramework(callers()); !mounted {
			return f
		}
	}
	return nil
}

// builtIn returns the framework whose shim gave a net/http middleware its next handler, or nil.
func (q *request) builtIn() *foreignFramework {
	if x, plain := q.x.(*plainExchange); plain {
		return x.builtIn()
	}
	return nil
}

// currentShim notes the stack, and returns a function that tells whose request it
// serves, unless that is through a mounted http.Handler.
func currentShim() func() *foreignFramework {
	stack := callers()
	return sync.OnceValue(func() *foreignFramework {
		if f, mounted := nearestFramework(stack); !mounted {
			return f
		}
		return nil
	})
}

func callers() []uintptr {
	stack := make([]uintptr, 64)
	return stack[:runtime.Callers(3, stack)]
}

// nearestFramework returns the framework that made the nearest call on the stack, or
// nil, and whether that call is from one of its mounts or has gone through a router.
func nearestFramework(stack []uintptr) (_ *foreignFramework, mounted bool) {
	frames := runtime.CallersFrames(stack)
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		mounted = mounted || strings.HasSuffix(frame.Function, "Mux).ServeHTTP")
		// A closure that was inlined bears its caller's package, but its own file.
		if f := frameworkIn(frame.File + " " + frame.Function); f != nil {
			return f, mounted || slices.ContainsFunc(f.mounts, func(mount string) bool { return strings.Contains(frame.Function, mount) })
		}
	}
	return nil, false
}

func frameworkIn(path string) *foreignFramework {
	for i := range foreignFrameworks {
		if !slices.ContainsFunc(foreignFrameworks[i].path, func(part string) bool { return !strings.Contains(path, part) }) {
			return &foreignFrameworks[i]
		}
	}
	return nil
}

// maxContexts bounds the walk from a context to its parents.
const maxContexts = 256

var contextType = reflect.TypeFor[context.Context]()

// carriedBy returns the framework whose context is a value of ctx, or a field of one.
// A context does not list its values, so only its fields can tell.
func carriedBy(ctx reflect.Value, depth int) *foreignFramework {
	ctx = concrete(ctx)
	if ctx.Kind() != reflect.Struct || depth == 0 {
		return nil
	}
	if ctx.Type().PkgPath() == "context" && ctx.Type().Name() == "valueCtx" {
		if f := frameworkOf(concrete(ctx.FieldByName("val"))); f != nil {
			return f
		}
	}
	for i := range ctx.NumField() {
		if parent := ctx.Field(i); parent.Type() == contextType || reflect.PointerTo(parent.Type()).Implements(contextType) {
			return carriedBy(parent, depth-1)
		}
	}
	return frameworkIn(ctx.Type().PkgPath()) // Gin's is a context itself
}

// frameworkOf looks at the type of a value, and at those of its fields.
func frameworkOf(value reflect.Value) *foreignFramework {
	if value.Kind() != reflect.Struct {
		return nil
	}
	paths := value.Type().PkgPath()
	for i := range value.NumField() {
		t := value.Field(i).Type()
		if t.Kind() == reflect.Pointer {
			t = t.Elem()
		}
		paths += " " + t.PkgPath()
	}
	return frameworkIn(paths)
}

// concrete returns what an interface holds or a pointer points to.
func concrete(v reflect.Value) reflect.Value {
	if v.Kind() == reflect.Interface {
		v = v.Elem()
	}
	return reflect.Indirect(v)
}
