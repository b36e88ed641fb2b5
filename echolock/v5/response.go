package echolock

import (
	"net/http"

	"github.com/felixge/httpsnoop"
	"github.com/labstack/echo/v5"
)

// responseIn returns the Response that w is or leads to, or nil.
func responseIn(w http.ResponseWriter) *echo.Response {
	response, _ := echo.UnwrapResponse(w)
	return response
}

// handOver leaves an answer that has not begun to the outer Response, with the status and
// the hooks that the chain put on the inner one, and reports whether the inner one is needed
// no more. Echo does not export hooks, so they are set off by writing to the inner Response,
// which by then leads nowhere.
func handOver(inner, outer *echo.Response) bool {
	if inner.Committed || outer == nil || outer.Committed {
		return inner.Committed || outer != nil
	}
	outer.Status = inner.Status
	inner.ResponseWriter = headerOnly{outer}
	outer.Before(func() {
		asked := outer.Status
		if inner.WriteHeader(asked); inner.Status != asked { // a hook may have changed either
			outer.Status = inner.Status
		}
	})
	outer.After(func() { _, _ = inner.Write(nil) })
	return true
}

// headerOnly shares a response's header, and drops what is written.
type headerOnly struct{ http.ResponseWriter }

func (headerOnly) WriteHeader(int)             {}
func (headerOnly) Write(p []byte) (int, error) { return len(p), nil }

// hinting sends a 103 past the Response in w, which Echo 5.3 would take for the answer.
func hinting(w http.ResponseWriter) http.ResponseWriter {
	return httpsnoop.Wrap(w, httpsnoop.Hooks{WriteHeader: func(write httpsnoop.WriteHeaderFunc) httpsnoop.WriteHeaderFunc {
		return func(status int) {
			if response := responseIn(w); response != nil && status < http.StatusOK && status != http.StatusSwitchingProtocols {
				response.ResponseWriter.WriteHeader(status)
			} else {
				write(status)
			}
		}
	}})
}
