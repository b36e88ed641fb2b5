package conformance

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/labstack/echo/v4"

	"github.com/redlatch/redlatch/echolock"
	"github.com/redlatch/redlatch/httplock"
	"github.com/redlatch/redlatch/internal/rig"
)

func TestEchoErrorsAreAnsweredOnce(t *testing.T) {
	s := rig.Real(t)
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
	decline := func(echo.Context) error { return echo.NewHTTPError(402, s.Held()) }
	refusal := echolock.WithRefusal(func(_ echo.Context, p *httplock.Problem) error { return echo.NewHTTPError(p.Status, p.Code) })
	e.POST("/lock/:id", decline, echolock.Lock(s.Locker, "{var:user}:{id|int}", refusal))
	e.POST("/once", decline, echolock.Idempotent(s.Locker, "s"))
	url := s.Listen(e)

	s.Answered(s.Post(url+"/lock/1", ""), 402, "code=402, message=ann:1")
	rig.Equal(t, s.Held(), "")
	s.Answered(s.Post(url+"/lock/x", ""), 402, "code=400, message=bad_lock_key")
	s.Answered(s.Post(url+"/once", "", rig.Key), 402, "code=402, message=")
	s.Replayed(s.Post(url+"/once", "", rig.Key), 402, "code=402, message=")
	rig.Equal(t, rendered.Load(), 4) // three for clients, one for the record
}

func TestEchoEarlyHints(t *testing.T) {
	s := rig.Real(t)
	e := echo.New()
	e.POST("/p", func(c echo.Context) error {
		c.Response().Writer.WriteHeader(http.StatusEarlyHints)
		return c.String(201, "made")
	}, echolock.Idempotent(s.Locker, "s"))
	url := s.Listen(e) + "/p"
	s.Answered(s.Post(url, "", rig.Key), 201, "made")
	s.Replayed(s.Post(url, "", rig.Key), 201, "made")
}

func TestEchoUnmatchedRequestsPassThrough(t *testing.T) {
	s := rig.Real(t)
	tell := echo.WrapHandler(http.HandlerFunc(s.TellName))
	global, grouped := echo.New(), echo.New()
	global.Use(echolock.Lock(s.Locker, "{id}"))
	global.POST("/g/o/:id", tell)
	global.GET("/g/read/:id", tell)
	grouped.Group("/g", echolock.Lock(s.Locker, "{id}")).POST("/o/:id", tell)
	for _, url := range []string{s.Listen(global), s.Listen(grouped)} {
		s.Answered(s.Post(url+"/g/o/1", ""), 200, "1")
		rig.Equal(t, s.Post(url+"/g/nowhere", "").StatusCode, 404)
	}
	rig.Equal(t, s.Post(s.Listen(global)+"/g/read/1", "").StatusCode, 405)
}

func TestEchoPreNeverRunsAHandlerUnguarded(t *testing.T) {
	s := rig.Real(t)
	e := echo.New()
	e.Pre(echolock.Lock(s.Locker, "{id}"), func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c echo.Context) error {
			c.Request().URL.Path = strings.TrimPrefix(c.Request().URL.Path, "/old")
			return next(c)
		}
	})
	e.POST("/o/:id", func(echo.Context) error { t.Error("the handler ran"); return nil })
	url := s.Listen(e)
	s.Refused(s.Post(url+"/o/1", ""), 500, "misconfigured")
	s.Logged("Echo's Pre")
	rig.Equal(t, s.Post(url+"/old/o/1", "").StatusCode, 404)
}

func TestEchoBeforeHooksFurtherOutAreNotStored(t *testing.T) {
	s := rig.Real(t)
	e := echo.New()
	e.Use(func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c echo.Context) error {
			c.Response().Before(func() { c.Response().Header().Add("X-Trace", c.Request().Header.Get("X-Trace")) })
			return next(c)
		}
	})
	e.POST("/p", echo.WrapHandler(http.HandlerFunc(rig.Done)), echolock.Idempotent(s.Locker, "s"))
	url := s.Listen(e) + "/p"
	for _, trace := range []string{"1", "2"} {
		rig.Equal(t, strings.Join(s.Post(url, "", rig.Key, "X-Trace: "+trace).Header["X-Trace"], " "), trace)
	}
}

func TestEchoErrorHandlerIsCalledOnceForARefusal(t *testing.T) {
	s := rig.Real(t)
	e := echo.New()
	e.HTTPErrorHandler = func(err error, c echo.Context) { s.Runs.Add(1); e.DefaultHTTPErrorHandler(err, c) }
	asError := echolock.WithRefusal(func(echo.Context, *httplock.Problem) error { return errDeclined })
	e.POST("/p", decline, echolock.Idempotent(s.Locker, "s"), echolock.Lock(s.Locker, "{query:none}", asError))
	s.Answered(s.Post(s.Listen(e)+"/p", "", rig.Key), 402, declined)
	rig.Equal(t, s.Runs.Load(), 1)
}

func TestEchoHookMayChangeTheStatusOfAnError(t *testing.T) {
	s := rig.Real(t)
	e := echo.New()
	e.POST("/p", func(c echo.Context) error {
		c.Response().Before(func() { c.Response().Status = 418 })
		return errDeclined
	}, echolock.Idempotent(s.Locker, "s"))
	s.Answered(s.Post(s.Listen(e)+"/p", "", rig.Key), 418, declined)
}
