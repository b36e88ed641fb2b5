package conformance

import (
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/labstack/echo/v5"

	"github.com/redlatch/redlatch/echolock/v5"
	"github.com/redlatch/redlatch/httplock"
	"github.com/redlatch/redlatch/internal/rig"
)

func echo5Use(before func(*echo.Context)) echo.MiddlewareFunc {
	return func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c *echo.Context) error {
			before(c)
			return next(c)
		}
	}
}

func echo5Response(c *echo.Context) *echo.Response {
	response, _ := echo.UnwrapResponse(c.Response())
	return response
}

func TestEcho5ErrorsAreAnsweredOnce(t *testing.T) {
	s := rig.Real(t)
	e := echo.New()
	e.HTTPErrorHandler = func(c *echo.Context, err error) {
		if c.Get("handled") == nil {
			c.Set("handled", true)
			_ = c.String(402, fmt.Sprint(c.Get("user"), " ", err))
		}
	}
	e.Use(echo5Use(func(c *echo.Context) { c.Set("user", "ann") }))
	decline := func(*echo.Context) error { return fmt.Errorf("under %s", s.Held()) }
	refusal := echolock.WithRefusal(func(_ *echo.Context, p *httplock.Problem) error { return fmt.Errorf("refused: %s", p.Code) })
	e.POST("/:id", decline, echolock.Idempotent(s.Locker, "s:{id}"), echolock.Lock(s.Locker, "{var:user}:{id|int}", refusal))
	url := s.Listen(e)

	s.Answered(s.Post(url+"/1", "", rig.Key), 402, "ann under ann:1")
	s.Replayed(s.Post(url+"/1", "", rig.Key), 402, "ann under ann:1")
	for range 2 {
		got := s.Post(url+"/x", "", rig.Key)
		s.Answered(got, 402, "ann refused: bad_lock_key")
		rig.Equal(t, got.Header.Get("Idempotent-Replayed"), "")
	}
}

func TestEcho5HooksRunOnceAndOnlyThoseFurtherInAreStored(t *testing.T) {
	s := rig.Real(t)
	var hooks atomic.Int64
	hook := func(name string) echo.MiddlewareFunc {
		return echo5Use(func(c *echo.Context) {
			echo5Response(c).Before(func() {
				hooks.Add(1)
				c.Response().Header().Add(name, c.Request().Header.Get("X-Trace"))
			})
		})
	}
	e := echo.New()
	guards := []echo.MiddlewareFunc{hook("X-Outer"), echolock.Idempotent(s.Locker, "s"), hook("X-Inner")}
	e.POST("/answer", func(c *echo.Context) error { return c.JSON(402, "no") }, guards...)
	e.POST("/error", func(*echo.Context) error { return echo.NewHTTPError(402, "no") }, guards...)
	url := s.Listen(e)
	for path, stored := range map[string]string{"/answer": "[1]", "/error": "[]"} { // an error's hooks run after it is stored
		hooks.Store(0)
		for i, inner := range []string{"[1]", stored} {
			trace := fmt.Sprint(i + 1)
			got := s.Post(url+path, "", rig.Key+path, "X-Trace: "+trace)
			rig.Equal(t, fmt.Sprint(got.StatusCode, got.Header["X-Outer"], got.Header["X-Inner"]), "402 ["+trace+"] "+inner)
		}
		rig.Equal(t, hooks.Load(), 3)
	}
}

func TestEcho5HandlerGetsAResponseAndMayHint(t *testing.T) {
	s := rig.Real(t)
	e := echo.New()
	e.POST("/p", func(c *echo.Context) error {
		c.Response().(*echo.Response).ResponseWriter.WriteHeader(http.StatusEarlyHints)
		return c.String(201, "made")
	}, echolock.Idempotent(s.Locker, "s"), echolock.Lock(s.Locker, "l"))
	url := s.Listen(e) + "/p"
	s.Answered(s.Post(url, "", rig.Key), 201, "made")
	s.Replayed(s.Post(url, "", rig.Key), 201, "made")
}

func TestEcho5Routing(t *testing.T) {
	s := rig.Real(t)
	tell := echo.WrapHandler(http.HandlerFunc(s.TellName))
	global, grouped, early := echo.New(), echo.New(), echo.New()
	global.Use(echolock.Lock(s.Locker, "{id}"))
	global.POST("/g/o/:id", tell)
	global.GET("/g/read/:id", tell)
	grouped.Group("/g", echolock.Lock(s.Locker, "{id}")).POST("/o/:id", tell)
	for _, url := range []string{s.Listen(global), s.Listen(grouped)} {
		s.Answered(s.Post(url+"/g/o/1", ""), 200, "1")
		rig.Equal(t, s.Post(url+"/g/nowhere", "").StatusCode, 404)
	}
	rig.Equal(t, s.Post(s.Listen(global)+"/g/read/1", "").StatusCode, 405)

	early.Pre(echolock.Lock(s.Locker, "{id}"))
	early.POST("/o/:id", tell)
	s.Refused(s.Post(s.Listen(early)+"/o/1", ""), 500, "misconfigured")
	s.Logged("Echo's Pre")
}

func TestEcho5RouterOptionsDoNotChangeTheName(t *testing.T) {
	s := rig.Real(t)
	for _, config := range []echo.RouterConfig{{UnescapePathParamValues: true}, {UseEscapedPathForMatching: true}} {
		e := echo.NewWithConfig(echo.Config{Router: echo.NewRouter(config)})
		e.POST("/o/:id", echo.WrapHandler(http.HandlerFunc(s.TellName)), echolock.Lock(s.Locker, "{id}"))
		url := s.Listen(e)
		for sent, want := range map[string]string{"%34%32": "42", "a%20b": "a%20b", "%25%33%34": "%2534"} {
			s.Answered(s.Post(url+"/o/"+sent, ""), 200, want)
		}
	}
}

func TestEcho5HookMayChangeTheStatusOfAnError(t *testing.T) {
	s := rig.Real(t)
	e := echo.New()
	e.POST("/p", func(c *echo.Context) error {
		echo5Response(c).Before(func() { echo5Response(c).Status = 418 })
		return echo.NewHTTPError(402, "no")
	}, echolock.Idempotent(s.Locker, "s"))
	rig.Equal(t, s.Post(s.Listen(e)+"/p", "", rig.Key).StatusCode, 418)
}
