package echolock

import (
	"net/http"

	"github.com/labstack/echo/v4"
)

// handOver leaves an answer that has not begun to the outer Response, with the
// status and the hooks that the handler put on the inner one. Echo does not export
// hooks, so they are set off by writing to the inner Response, which by then leads
// nowhere.
func handOver(inner, outer *echo.Response) {
	if inner.Committed || outer.Committed {
		return
	}
	outer.Status = inner.Status
	inner.Writer = headerOnly{outer}
	outer.Before(func() {
		asked := outer.Status
		if inner.WriteHeader(asked); inner.Status != asked { // a hook may have changed either
			outer.Status = inner.Status
		}
	})
	outer.After(func() { _, _ = inner.Write(nil) })
}

// headerOnly shares a response's header, and drops what is written.
type headerOnly struct{ http.ResponseWriter }

func (headerOnly) WriteHeader(int)             {}
func (headerOnly) Write(p []byte) (int, error) { return len(p), nil }

// hinting sends a 103 past the Response, which would take it for the answer.
type hinting struct{ *echo.Response }

func (w hinting) WriteHeader(status int) {
	if status < http.StatusOK && status != http.StatusSwitchingProtocols {
		w.Writer.WriteHeader(status)
	} else {
		w.Response.WriteHeader(status)
	}
}
