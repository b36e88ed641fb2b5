package echolock

import (
	"errors"
	"net/http"

	"github.com/labstack/echo/v5"

	"github.com/redlatch/redlatch/httplock"
)

// exchange is an [httplock.Exchange].
type exchange struct {
	c       *echo.Context
	next    echo.HandlerFunc
	routing httplock.Routing
	err     error // what the middleware returns: the handler's error, or a refusal's
}

func (x *exchange) Route() (string, httplock.Routing) { return x.c.Path(), x.routing }
func (x *exchange) Param(name string) (string, bool)  { return x.c.PathValues().Get(name) }
func (x *exchange) Var(name string) any               { return x.c.Get(name) }
func (x *exchange) CachedBody() []byte                { return nil }
func (x *exchange) Pass()                             { x.err = x.next(x.c) }

// TooLarge knows the error of the BodyLimit middleware.
func (x *exchange) TooLarge(err error) bool {
	return errors.Is(err, echo.ErrStatusRequestEntityTooLarge)
}

func (x *exchange) SwapRequest(r *http.Request) *http.Request {
	before := x.c.Request()
	x.c.SetRequest(r)
	return before
}

// Next leaves in place any writer that the chain has put in, for the answer to an error to go
// through. It leads to the tap, which by then passes all on.
func (x *exchange) Next(tap httplock.Tap) httplock.Ending {
	switch response := responseIn(x.c.Response()); {
	case tap.Records():
		x.passRecorded(tap)
	case response != nil:
		x.passAbove(response, tap)
	default:
		outer := x.c.Response()
		tapped := tap.Wrap(outer)
		x.c.SetResponse(tapped)
		defer x.putBack(outer, tapped)
		x.Pass()
	}
	tap.NoteError(x.err)
	switch {
	case x.err == nil:
		return httplock.Answered
	case x.routing == httplock.NoRoute && (errors.Is(x.err, echo.ErrNotFound) || errors.Is(x.err, echo.ErrMethodNotAllowed)):
		return httplock.Unrouted
	}
	return httplock.Failed
}

func (x *exchange) putBack(outer, ours http.ResponseWriter) {
	if x.c.Response() == ours {
		x.c.SetResponse(outer)
	}
}

// passAbove puts the tap below the Response, so that the chain gets the writer that it would.
func (x *exchange) passAbove(response *echo.Response, tap httplock.Tap) {
	below := response.ResponseWriter
	tapped := tap.Wrap(below)
	response.ResponseWriter = tapped
	defer func() {
		if response.ResponseWriter == tapped {
			response.ResponseWriter = below
		}
	}()
	x.Pass()
}

// passRecorded gives the chain a Response of its own. So what the Before hooks of middleware
// further out add stays out of the record.
func (x *exchange) passRecorded(tap httplock.Tap) {
	outer := x.c.Response()
	tapped := tap.Wrap(hinting(outer))
	inner := x.respondTo(tapped)
	defer func() {
		if x.c.Response() == http.ResponseWriter(inner) && inner.ResponseWriter == tapped && handOver(inner, responseIn(outer)) {
			x.c.SetResponse(outer)
		}
	}()
	x.Pass()
}

// respondTo gives the context a new Response that writes to w.
func (x *exchange) respondTo(w http.ResponseWriter) *echo.Response {
	response := echo.NewResponse(w, x.c.Logger())
	if before := responseIn(x.c.Response()); before != nil {
		response.Status = before.Status
	}
	x.c.SetResponse(response)
	return response
}
