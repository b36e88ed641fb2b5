package ginlock

import (
	"cmp"
	"regexp"
	"runtime/debug"
	"sync"
)

const timeoutModule = "github.com/gin-contrib/timeout"

// unsafeTimeout matches the versions before 1.2.1.
var unsafeTimeout = regexp.MustCompile(`^v(0\.|1\.[01]\.|1\.2\.0|1\.2\.1-)`)

// refuseOldTimeout panics, at every call, if the program has a timeout middleware that lets Gin give
// a context to another request while the handler still uses it. No guard can be safe beside it.
var refuseOldTimeout = sync.OnceFunc(func() {
	build, ok := debug.ReadBuildInfo()
	if !ok {
		return
	}
	for _, dependency := range build.Deps {
		if used := cmp.Or(dependency.Replace, dependency); used.Path == timeoutModule && unsafeTimeout.MatchString(used.Version) {
			panic("redlatch: gin-contrib/timeout " + used.Version + " can run a handler past its guards, and give one user another's response: " +
				"upgrade with go get " + timeoutModule + "@v1.2.1")
		}
	}
})
