package echolock

import (
	"context"
	"errors"
	"net/http"
	"slices"

	"github.com/labstack/echo/v4"

	"github.com/redlatch/redlatch/httplock"
)

// exchange is an [httplock.Exchange].
type exchange struct {
	c       echo.Context
	next    echo.HandlerFunc
	routing httplock.Routing
	err     error // what the middleware returns: the handler's error, or a refusal's

	// Under Idempotent:
	inner  *echo.Response      // the one that the chain was given
	tapped http.ResponseWriter // the Writer that it had then
	lastly func()              // what leave has put off until finish
}

func (x *exchange) Route() (string, httplock.Routing) { return x.c.Path(), x.routing }
func (x *exchange) Var(name string) any               { return x.c.Get(name) }
func (x *exchange) CachedBody() []byte                { return nil }
func (x *exchange) Pass()                             { x.err = x.next(x.c) }

func (x *exchange) Param(name string) (string, bool) {
	return x.c.Param(name), slices.Contains(x.c.ParamNames(), name)
}

// TooLarge knows the error of the BodyLimit middleware.
func (x *exchange) TooLarge(err error) bool {
	return errors.Is(err, echo.ErrStatusRequestEntityTooLarge)
}

func (x *exchange) SwapRequest(r *http.Request) *http.Request {
	before := x.c.Request()
	x.c.SetRequest(r)
	return before
}

func (x *exchange) Next(tap httplock.Tap) httplock.Ending {
	// What the chain puts in place of the Response or its Writer stays there, for the
	// answer to an error to go through. It leads to the tap, which by then passes all on.
	outer := x.c.Response()
	if tap.Records() {
		// The Before hooks of middleware further out belong to the Response. With
		// one of its own for the handler, what they add stays out of the record.
		below := &hinting{outer}
		x.tapped = tap.Wrap(below)
		x.inner = x.respondTo(x.tapped)
		defer x.leave(below)
	} else {
		below := outer.Writer
		tapped := tap.Wrap(below)
		outer.Writer = tapped
		defer func() {
			if outer.Writer == tapped {
				outer.Writer = below
			}
		}()
	}
	response, ours := x.c.Response(), x.c.Request().Context()
	writer := response.Writer
	x.Pass()
	tap.NoteError(x.err)
	switch {
	case ours.Err() != nil && response.Writer != writer && timedApart(x.c.Request().Context(), ours):
		// Echo's Timeout also gives up when our context ends. It leaves its writer and its context.
		return httplock.Abandoned
	case x.err == nil:
		return httplock.Answered
	case x.routing == httplock.NoRoute && (errors.Is(x.err, echo.ErrNotFound) || errors.Is(x.err, echo.ErrMethodNotAllowed)):
		return httplock.Unrouted
	}
	return httplock.Failed
}

// timedApart reports whether left has a deadline, and an end of its own.
func timedApart(left, ours context.Context) bool {
	_, timed := left.Deadline()
	return timed && left.Done() != ours.Done()
}

// leave goes back to the outer Response, unless the chain has left one of its own.
func (x *exchange) leave(below *hinting) {
	if x.c.Response() != x.inner {
		return
	}
	outer := below.Response
	if writer := x.inner.Writer; writer != x.tapped {
		// The chain's writer moves to the outer Response, so it must lead past that. But
		// first the outer Response is to count the byte that the tap may hold back.
		x.lastly = func() {
			below.Response = echo.NewResponse(outer.Writer, x.c.Echo())
			below.Committed = outer.Committed
			outer.Writer = writer
		}
	}
	x.c.SetResponse(outer)
	handOver(x.inner, outer)
}

// finish is called when the guard is done with the response.
func (x *exchange) finish() {
	if x.lastly != nil {
		x.lastly()
	}
}

// respondTo gives the context a new Response that writes to w.
func (x *exchange) respondTo(w http.ResponseWriter) *echo.Response {
	response := echo.NewResponse(w, x.c.Echo())
	response.Status = x.c.Response().Status
	x.c.SetResponse(response)
	return response
}
