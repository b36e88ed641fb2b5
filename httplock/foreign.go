package httplock

import (
	"errors"
	"net/http"
	"reflect"
	"runtime"
	"slices"
	"strings"
)

// A foreignFramework can run a net/http middleware through a shim. Its handlers
// then answer in ways that the middleware's writer never sees, such as by
// returning an error. So there, silence does not mean 200.
type foreignFramework struct {
	packages string   // how the import paths of its writers start
	mounts   []string // its functions that mount an http.Handler, whose silence does
	unlocked bool     // its shim runs the handler after the middleware has returned
	fix      error
}

var foreignFrameworks = []foreignFramework{
	{
		packages: "github.com/labstack/echo", mounts: []string{".WrapHandler."},
		fix: errors.New("httplock cannot see the errors of Echo's handlers: use echolock in place of WrapMiddleware"),
	},
	{
		packages: "github.com/gin-", mounts: []string{".WrapH.", ".WrapF."},
		fix: errors.New("httplock cannot see the answers of Gin's handlers: use ginlock"),
	},
	{
		packages: "github.com/valyala/fasthttp", unlocked: true,
		fix: errors.New("the adaptor of Fiber runs a Fiber handler after httplock has returned, unguarded: call Do or Once of package core in the handler. " +
			"A net/http handler must write its status here"),
	},
}

// shim returns the framework whose handler may stand behind a net/http middleware,
// or nil. It is slow, and asked only after a handler has written nothing.
func (q *request) shim() *foreignFramework {
	if _, ok := q.x.(*plainExchange); !ok {
		return nil
	}
	for w := q.w; w != nil; w = unwrap(w) {
		if f := frameworkOf(w); f != nil {
			if f.mountedHandler() {
				return nil
			}
			return f
		}
	}
	return nil
}

// frameworkOf goes by the name of the writer's package, since importing the
// frameworks would link them into every program.
func frameworkOf(w http.ResponseWriter) *foreignFramework {
	t := reflect.TypeOf(w)
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	for i := range foreignFrameworks {
		if strings.HasPrefix(t.PkgPath(), foreignFrameworks[i].packages) {
			return &foreignFrameworks[i]
		}
	}
	return nil
}

// mountedHandler reports whether the framework's nearest call on this stack is to
// a mounted http.Handler. The writer is the same either way, so only the stack can
// tell. Whatever it does not show counts as a shim, which is the safe side.
func (f *foreignFramework) mountedHandler() bool {
	var callers [64]uintptr
	frames := runtime.CallersFrames(callers[:runtime.Callers(0, callers[:])])
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		// A closure that was inlined bears its caller's package, but its own file.
		if strings.Contains(frame.File, f.packages) || strings.HasPrefix(frame.Function, f.packages) {
			return slices.ContainsFunc(f.mounts, func(mount string) bool { return strings.Contains(frame.Function, mount) })
		}
	}
	return false
}
