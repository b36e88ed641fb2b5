package fiberlock

import (
	"context"
	"time"
)

// timeout tells whether one has answered in the handler's place, and which.
type timeout int

const (
	noTimeout  timeout = iota
	furtherOut         // the handler has returned
	furtherIn          // the handler may still be running
)

// findTimeout is called when the later handlers have returned. That c is abandoned does not show
// a timeout by itself: the SSE middleware abandons it too.
func (x *exchange) findTimeout() timeout {
	// A timeout further out sets its answer from its own goroutine, once its context has ended.
	// Stopping an AfterFunc takes that context's mutex, which puts the read below before that end.
	if _, timed := x.ours.Deadline(); timed {
		for guard := x; guard != nil; guard = guard.outer {
			defer context.AfterFunc(guard.ours, func() {})()
		}
	}
	if !x.late() {
		switch {
		case x.c.RequestCtx().LastTimeoutErrorResponse() == nil:
			return noTimeout
		case x.c.IsAbandoned():
			return furtherIn
		}
		return furtherOut // or the handler's own TimeoutError
	}
	// The end of our context fires the timeouts on both sides. One further in leaves its context in c.
	switch {
	case !x.c.IsAbandoned():
		return noTimeout
	case !x.innerDone.Load() && x.c.Context().Done() != x.request.Context().Done():
		return furtherIn
	}
	return furtherOut
}

// late reports whether a timeout further out may have fired.
func (x *exchange) late() bool {
	deadline, timed := x.ours.Deadline()
	return timed && (x.ours.Err() != nil || !time.Now().Before(deadline))
}
