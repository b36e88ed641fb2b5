// Package shim tells whether a net/http middleware is mounted through another framework's shim. It is
// the only place that reads the names of functions.
//
// That framework's handlers answer or fail in ways that the middleware's writer never sees, such as
// by returning an error. So there, silence does not mean 200, nor a return that the body is whole.
// The writer is the same for a shim and for a mounted http.Handler, and only the stack differs.
package shim

import (
	"errors"
	"runtime"
	"slices"
	"strings"
	"sync"
)

// A Framework is one that has a shim.
type Framework struct {
	Fix       error
	Unguarded bool // its shim runs the handler after the middleware has returned

	path   []string // what its shim's import path has; importing it would link it into every program
	mounts []string // its functions that call a mounted http.Handler, or code that sets routes up
}

var frameworks = []Framework{
	{
		path: []string{"github.com/labstack/echo"}, mounts: []string{".WrapHandler."},
		Fix: errors.New("httplock cannot see the errors of Echo's handlers: use echolock in place of WrapMiddleware, or mount a net/http handler with WrapHandler"),
	},
	{
		path: []string{"github.com/gin-gonic/gin"}, mounts: []string{".WrapH.", ".WrapF.", ".(*Engine).With"},
		Fix: errors.New("httplock cannot see the answers of Gin's handlers: use ginlock, or mount a net/http handler with WrapH"),
	},
	{
		path: []string{"github.com/gofiber/", "/adaptor"}, Unguarded: true,
		Fix: errors.New("the adaptor of Fiber runs a Fiber handler after httplock has returned, unguarded: use fiberlock"),
	},
}

// Later notes the stack, and returns a function that tells the framework whose request the caller
// served, unless that was through one of its mounts or through a router. Otherwise that gives nil.
func Later() func() *Framework {
	stack := callers()
	return sync.OnceValue(func() *Framework { return nearest(stack) })
}

// Now is [Later] at once, for a shim that was built at set-up. An Unguarded one never is.
func Now() *Framework {
	if f := nearest(callers()); f != nil && !f.Unguarded {
		return f
	}
	return nil
}

func callers() []uintptr {
	stack := make([]uintptr, 64)
	return stack[:runtime.Callers(3, stack)]
}

// A caller is what one frame shows. Either field settles the matter.
type caller struct {
	framework *Framework
	mounts    bool
}

var known sync.Map // of a caller for each program counter, since reading one takes a microsecond

func nearest(stack []uintptr) *Framework {
	for _, pc := range stack {
		found, ok := known.Load(pc)
		if !ok {
			found = callerAt(pc)
			known.Store(pc, found)
		}
		if c := found.(caller); c.mounts {
			return nil
		} else if c.framework != nil {
			return c.framework
		}
	}
	return nil
}

func callerAt(pc uintptr) caller {
	frame, _ := runtime.CallersFrames([]uintptr{pc}).Next()
	inFunction := func(part string) bool { return strings.Contains(frame.Function, part) }
	// A closure that was inlined bears its caller's package, but its own file.
	lacks := func(part string) bool { return !inFunction(part) && !strings.Contains(frame.File, part) }
	isRouter := strings.HasSuffix(frame.Function, "Mux).ServeHTTP")
	for i, f := range frameworks {
		if !slices.ContainsFunc(f.path, lacks) {
			return caller{&frameworks[i], isRouter || slices.ContainsFunc(f.mounts, inFunction)}
		}
	}
	return caller{mounts: isRouter}
}
