package echolock

import (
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
	outer := x.c.Response()
	defer x.c.SetResponse(outer)
	if tap.Records() {
		// The Before hooks of middleware further out belong to the Response. With
		// one of its own for the handler, what they add stays out of the record.
		inner := x.respondTo(tap.Wrap(hinting{outer}))
		defer handOver(inner, outer)
	} else {
		below := outer.Writer
		defer func() { outer.Writer = below }()
		outer.Writer = tap.Wrap(below)
	}
	x.Pass()
	if x.err != nil {
		return httplock.Failed
	}
	return httplock.Answered
}

func (x *exchange) PreviewError(w http.ResponseWriter, sent func(int)) bool {
	outer := x.c.Response()
	defer x.c.SetResponse(outer)
	x.respondTo(w)
	x.c.Error(x.err)
	outer.Before(func() { sent(outer.Status) })
	return true
}

// respondTo gives the context a new Response that writes to w.
func (x *exchange) respondTo(w http.ResponseWriter) *echo.Response {
	response := echo.NewResponse(w, x.c.Echo())
	response.Status = x.c.Response().Status
	x.c.SetResponse(response)
	return response
}
