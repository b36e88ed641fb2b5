package echolock

import (
	"net/http"
	"slices"
	"sync"

	"github.com/labstack/echo/v4"
)

// exchange is an adapter.Exchange.
type exchange struct {
	http.ResponseWriter
	c       echo.Context
	next    echo.HandlerFunc
	matched bool
	err     error
}

func (x *exchange) Route() (string, bool)       { return x.c.Path(), x.matched }
func (x *exchange) Var(name string) any         { return x.c.Get(name) }
func (x *exchange) Writer() http.ResponseWriter { return x.c.Response().Writer }

func (x *exchange) Param(name string) (string, bool) {
	return x.c.Param(name), slices.Contains(x.c.ParamNames(), name)
}

func (x *exchange) Next(w http.ResponseWriter, r *http.Request, render bool) bool {
	response, outer, request := x.c.Response(), x.Writer(), x.c.Request()
	defer func() {
		response.Writer = outer
		x.c.SetRequest(request)
	}()
	response.Writer = w
	x.c.SetRequest(r)
	if x.err = x.next(x.c); x.err == nil || !render {
		return false
	}
	x.c.Error(x.err)
	x.err = nil
	return !response.Committed
}

// routes tells requests that have a route, or will get one, from those that Echo
// answers with 404 or 405. Only on clear evidence is a request taken to have none.
type routes struct{ real sync.Map }

type route struct {
	router       *echo.Router
	method, path string
}

func (known *routes) match(c echo.Context) bool {
	e, r := c.Echo(), c.Request()
	router := e.Routers()[r.Host]
	if router == nil {
		router = e.Router()
	}
	if c.Path() == "" {
		if len(c.ParamNames()) > 0 { // a context that a test has filled in
			return true
		}
		// Either nothing matched, or this is Pre and routing is still to come.
		c = e.NewContext(r, nil)
		if router.Find(r.Method, echo.GetPath(r), c); c.Path() == "" {
			return false
		}
	}
	this := route{router, r.Method, c.Path()}
	if _, ok := known.real.Load(this); ok {
		return true
	}
	fallback := c.Get(echo.ContextKeyHeaderAllow) != nil
	for _, candidate := range router.Routes() {
		if candidate.Path == this.path && candidate.Method == this.method {
			known.real.Store(this, true)
			return true
		}
		fallback = fallback || candidate.Path == this.path && candidate.Method == echo.RouteNotFound
	}
	return !fallback
}
