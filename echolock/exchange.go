package echolock

import (
	"net/http"
	"slices"

	"github.com/labstack/echo/v4"

	"github.com/redlatch/redlatch/internal/adapter"
)

// exchange is an adapter.Exchange.
type exchange struct {
	http.ResponseWriter
	c       echo.Context
	next    echo.HandlerFunc
	routing adapter.Routing
	err     error
}

func (x *exchange) Route() (string, adapter.Routing) { return x.c.Path(), x.routing }
func (x *exchange) Var(name string) any              { return x.c.Get(name) }

func (x *exchange) Param(name string) (string, bool) {
	return x.c.Param(name), slices.Contains(x.c.ParamNames(), name)
}

func (x *exchange) Writer(record bool) http.ResponseWriter {
	if record {
		return hinting{x.c.Response()} // with the Before hooks of middleware further out
	}
	return x.c.Response().Writer
}

func (x *exchange) Next(w http.ResponseWriter, r *http.Request, record bool) adapter.Ending {
	c := x.c
	response, writer, request := c.Response(), c.Response().Writer, c.Request()
	defer func() {
		response.Writer = writer
		c.SetResponse(response)
		c.SetRequest(request)
	}()
	if c.SetRequest(r); record {
		c.SetResponse(echo.NewResponse(w, c.Echo()))
		c.Response().Status = response.Status
	} else {
		response.Writer = w
	}
	if x.err = x.next(c); x.err == nil || !record {
		return adapter.Answered
	}
	begun := c.Response().Committed
	c.Error(x.err)
	switch x.err = nil; {
	case begun:
		return adapter.Interrupted
	case !c.Response().Committed:
		return adapter.Failed
	}
	return adapter.Answered
}

// hinting sends a 103 past the Response, which would take it for the answer.
type hinting struct{ *echo.Response }

func (w hinting) WriteHeader(status int) {
	if status < http.StatusOK && status != http.StatusSwitchingProtocols {
		w.Writer.WriteHeader(status)
	} else {
		w.Response.WriteHeader(status)
	}
}
