package echolock

import (
	"sync"

	"github.com/labstack/echo/v4"

	"github.com/redlatch/redlatch/httplock"
)

// routes tells requests that have a route, or will get one, from those that Echo
// answers with 404 or 405. Only on clear evidence is a request taken to have none.
type routes struct{ real sync.Map }

type route struct {
	router       *echo.Router
	method, path string
}

func (known *routes) match(c echo.Context) httplock.Routing {
	e, r := c.Echo(), c.Request()
	router := e.Routers()[r.Host]
	if router == nil {
		router = e.Router()
	}
	if c.Path() == "" {
		if len(c.ParamNames()) > 0 { // a context that a test has filled in
			return httplock.Routed
		}
		// Either nothing matched, or this is Pre and routing is still to come.
		c = e.NewContext(r, nil)
		router.Find(r.Method, echo.GetPath(r), c)
		if c.Path() == "" {
			return httplock.NoRoute
		}
		return httplock.TooEarly
	}
	this := route{router, r.Method, c.Path()}
	if _, ok := known.real.Load(this); ok {
		return httplock.Routed
	}
	fallback := c.Get(echo.ContextKeyHeaderAllow) != nil
	for _, candidate := range router.Routes() {
		if candidate.Path == this.path && candidate.Method == this.method {
			known.real.Store(this, true)
			return httplock.Routed
		}
		fallback = fallback || candidate.Path == this.path && candidate.Method == echo.RouteNotFound
	}
	if fallback {
		return httplock.NoRoute
	}
	return httplock.Routed
}
