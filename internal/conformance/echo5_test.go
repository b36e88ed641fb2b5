package conformance

import (
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/labstack/echo/v5"

	"github.com/redlatch/redlatch/echolock/v5"
	"github.com/redlatch/redlatch/httplock"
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
	s := embeddedSite(t, "echo5")
	e := echo.New()
	e.HTTPErrorHandler = func(c *echo.Context, err error) {
		if c.Get("handled") == nil {
			c.Set("handled", true)
			_ = c.String(402, fmt.Sprint(c.Get("user"), " ", err))
		}
	}
	e.Use(echo5Use(func(c *echo.Context) { c.Set("user", "ann") }))
	decline := func(*echo.Context) error { return fmt.Errorf("under %s", s.held()) }
	refusal := echolock.WithRefusal(func(_ *echo.Context, p *httplock.Problem) error { return fmt.Errorf("refused: %s", p.Code) })
	e.POST("/:id", decline, echolock.Idempotent(s.locker, "s:{id}"), echolock.Lock(s.locker, "{var:user}:{id|int}", refusal))
	url := s.listen(e)

	s.answered(s.post(url+"/1", "", key), 402, "ann under ann:1")
	s.replayed(s.post(url+"/1", "", key), 402, "ann under ann:1")
	for range 2 {
		got := s.post(url+"/x", "", key)
		s.answered(got, 402, "ann refused: bad_lock_key")
		equal(t, got.Header.Get("Idempotent-Replayed"), "")
	}
}

func TestEcho5HooksRunOnceAndOnlyThoseFurtherInAreStored(t *testing.T) {
	s := embeddedSite(t, "echo5")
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
	guards := []echo.MiddlewareFunc{hook("X-Outer"), echolock.Idempotent(s.locker, "s"), hook("X-Inner")}
	e.POST("/answer", func(c *echo.Context) error { return c.JSON(402, "no") }, guards...)
	e.POST("/error", func(*echo.Context) error { return echo.NewHTTPError(402, "no") }, guards...)
	url := s.listen(e)
	for _, path := range []string{"/answer", "/error"} {
		hooks.Store(0)
		for _, trace := range []string{"1", "2"} {
			got := s.post(url+path, "", key+path, "X-Trace: "+trace)
			equal(t, fmt.Sprint(got.StatusCode, got.Header["X-Outer"], got.Header["X-Inner"]), "402 ["+trace+"] [1]")
		}
		equal(t, hooks.Load(), 3)
	}
}

func TestEcho5HandlerGetsAResponseAndMayHint(t *testing.T) {
	s := embeddedSite(t, "echo5")
	e := echo.New()
	e.POST("/p", func(c *echo.Context) error {
		c.Response().(*echo.Response).ResponseWriter.WriteHeader(http.StatusEarlyHints)
		return c.String(201, "made")
	}, echolock.Idempotent(s.locker, "s"), echolock.Lock(s.locker, "l"))
	url := s.listen(e) + "/p"
	s.answered(s.post(url, "", key), 201, "made")
	s.replayed(s.post(url, "", key), 201, "made")
}

func TestEcho5Routing(t *testing.T) {
	s := embeddedSite(t, "echo5")
	tell := echo.WrapHandler(http.HandlerFunc(s.tellName))
	global, grouped, early := echo.New(), echo.New(), echo.New()
	global.Use(echolock.Lock(s.locker, "{id}"))
	global.POST("/g/o/:id", tell)
	global.GET("/g/read/:id", tell)
	grouped.Group("/g", echolock.Lock(s.locker, "{id}")).POST("/o/:id", tell)
	for _, url := range []string{s.listen(global), s.listen(grouped)} {
		s.answered(s.post(url+"/g/o/1", ""), 200, "1")
		equal(t, s.post(url+"/g/nowhere", "").StatusCode, 404)
	}
	equal(t, s.post(s.listen(global)+"/g/read/1", "").StatusCode, 405)

	early.Pre(echolock.Lock(s.locker, "{id}"))
	early.POST("/o/:id", tell)
	s.refused(s.post(s.listen(early)+"/o/1", ""), 500, "misconfigured")
	s.logged("Echo's Pre")
}

func TestEcho5RouterOptionsDoNotChangeTheName(t *testing.T) {
	s := embeddedSite(t, "echo5")
	for _, config := range []echo.RouterConfig{{UnescapePathParamValues: true}, {UseEscapedPathForMatching: true}} {
		e := echo.NewWithConfig(echo.Config{Router: echo.NewRouter(config)})
		e.POST("/o/:id", echo.WrapHandler(http.HandlerFunc(s.tellName)), echolock.Lock(s.locker, "{id}"))
		url := s.listen(e)
		for sent, want := range map[string]string{"%34%32": "42", "a%20b": "a%20b", "%25%33%34": "%2534"} {
			s.answered(s.post(url+"/o/"+sent, ""), 200, want)
		}
	}
}
