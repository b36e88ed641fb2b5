package conformance

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/labstack/echo/v4"

	"github.com/redlatch/redlatch/echolock"
	"github.com/redlatch/redlatch/httplock"
)

func TestEchoErrorsAreAnsweredOnce(t *testing.T) {
	s := embeddedSite(t, "echo")
	var rendered atomic.Int64
	e := echo.New()
	e.HTTPErrorHandler = func(err error, c echo.Context) {
		rendered.Add(1)
		_ = c.String(402, err.Error())
	}
	e.Use(func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c echo.Context) error {
			c.Set("user", "ann")
			return next(c)
		}
	})
	decline := func(echo.Context) error { return echo.NewHTTPError(402, s.held()) }
	refusal := echolock.WithRefusal(func(_ echo.Context, p *httplock.Problem) error { return echo.NewHTTPError(p.Status, p.Code) })
	e.POST("/lock/:id", decline, echolock.Lock(s.locker, "{var:user}:{id|int}", refusal))
	e.POST("/once", decline, echolock.Idempotent(s.locker, "s"))
	url := s.listen(e)

	s.answered(s.post(url+"/lock/1", ""), 402, "code=402, message=ann:1")
	equal(t, s.held(), "")
	s.answered(s.post(url+"/lock/x", ""), 402, "code=400, message=bad_lock_key")
	s.answered(s.post(url+"/once", "", key), 402, "code=402, message=")
	s.replayed(s.post(url+"/once", "", key), 402, "code=402, message=")
	equal(t, rendered.Load(), 4) // three for clients, one for the record
}

func TestEchoEarlyHints(t *testing.T) {
	s := embeddedSite(t, "echo")
	e := echo.New()
	e.POST("/p", func(c echo.Context) error {
		c.Response().Writer.WriteHeader(http.StatusEarlyHints)
		return c.String(201, "made")
	}, echolock.Idempotent(s.locker, "s"))
	url := s.listen(e) + "/p"
	s.answered(s.post(url, "", key), 201, "made")
	s.replayed(s.post(url, "", key), 201, "made")
}

func TestEchoUnmatchedRequestsPassThrough(t *testing.T) {
	s := embeddedSite(t, "echo")
	tell := echo.WrapHandler(http.HandlerFunc(s.tellName))
	global, grouped := echo.New(), echo.New()
	global.Use(echolock.Lock(s.locker, "{id}"))
	global.POST("/g/o/:id", tell)
	global.GET("/g/read/:id", tell)
	grouped.Group("/g", echolock.Lock(s.locker, "{id}")).POST("/o/:id", tell)
	for _, url := range []string{s.listen(global), s.listen(grouped)} {
		s.answered(s.post(url+"/g/o/1", ""), 200, "1")
		equal(t, s.post(url+"/g/nowhere", "").StatusCode, 404)
	}
	equal(t, s.post(s.listen(global)+"/g/read/1", "").StatusCode, 405)
}

func TestEchoPreNeverRunsAHandlerUnguarded(t *testing.T) {
	s := embeddedSite(t, "echo")
	e := echo.New()
	e.Pre(echolock.Lock(s.locker, "{id}"), func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c echo.Context) error {
			c.Request().URL.Path = strings.TrimPrefix(c.Request().URL.Path, "/old")
			return next(c)
		}
	})
	e.POST("/o/:id", func(echo.Context) error { t.Error("the handler ran"); return nil })
	url := s.listen(e)
	s.refused(s.post(url+"/o/1", ""), 500, "misconfigured")
	s.logged("Echo's Pre")
	equal(t, s.post(url+"/old/o/1", "").StatusCode, 404)
}

func TestEchoBeforeHooksFurtherOutAreNotStored(t *testing.T) {
	s := embeddedSite(t, "echo")
	e := echo.New()
	e.Use(func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c echo.Context) error {
			c.Response().Before(func() { c.Response().Header().Add("X-Trace", c.Request().Header.Get("X-Trace")) })
			return next(c)
		}
	})
	e.POST("/p", echo.WrapHandler(http.HandlerFunc(done)), echolock.Idempotent(s.locker, "s"))
	url := s.listen(e) + "/p"
	for _, trace := range []string{"1", "2"} {
		equal(t, strings.Join(s.post(url, "", key, "X-Trace: "+trace).Header["X-Trace"], " "), trace)
	}
}
