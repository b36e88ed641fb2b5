package conformance

import (
	"net/http"
	"testing"

	"github.com/gin-gonic/gin"
	"github.com/gofiber/fiber/v3"
	"github.com/labstack/echo/v4"
	echo5 "github.com/labstack/echo/v5"

	"github.com/redlatch/redlatch/echolock"
	echolock5 "github.com/redlatch/redlatch/echolock/v5"
	"github.com/redlatch/redlatch/fiberlock"
	"github.com/redlatch/redlatch/ginlock"
	"github.com/redlatch/redlatch/httplock"
	"github.com/redlatch/redlatch/internal/rig"
)

// globally mounts the layers for all requests, of which POST /p has a route. The fallback, if
// there is one, serves the others.
func globally(s *rig.Site, fallback http.HandlerFunc, layers ...rig.Layer) string {
	switch s.Framework.Name {
	case "gin":
		r := gin.New()
		r.HandleMethodNotAllowed = true
		r.Use(rig.Build(s.Locker, layers, ginlock.Lock, ginlock.Idempotent, ginlock.Once, ginlock.LockAll)...)
		r.POST("/p", gin.WrapF(rig.Done))
		if fallback != nil {
			r.NoRoute(gin.WrapF(fallback))
		}
		return s.Listen(r)
	case "echo":
		e := echo.New()
		e.Use(rig.Build(s.Locker, layers, echolock.Lock, echolock.Idempotent, echolock.Once, echolock.LockAll)...)
		e.POST("/p", echo.WrapHandler(http.HandlerFunc(rig.Done)))
		if fallback != nil {
			e.RouteNotFound("/*", echo.WrapHandler(fallback))
		}
		return s.Listen(e)
	case "echo5":
		e := echo5.New()
		e.Use(rig.Build(s.Locker, layers, echolock5.Lock, echolock5.Idempotent, echolock5.Once, echolock5.LockAll)...)
		e.POST("/p", echo5.WrapHandler(http.HandlerFunc(rig.Done)))
		if fallback != nil {
			e.RouteNotFound("/*", echo5.WrapHandler(fallback))
		}
		return s.Listen(e)
	case "fiber":
		app := fiber.New()
		for _, guard := range rig.Build(s.Locker, layers, fiberlock.Lock, fiberlock.Idempotent, fiberlock.Once, fiberlock.LockAll) {
			app.Use(guard)
		}
		app.Post("/p", runInFiber(http.HandlerFunc(rig.Done)))
		if fallback != nil {
			app.Use(runInFiber(fallback))
		}
		return s.Listen(fiberApp{app})
	}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /p", rig.Done)
	if fallback != nil {
		mux.Handle("/", fallback)
	}
	return s.Listen(rig.Wrap(s.Locker, mux, layers...))
}

func TestHandlerOfRequestsWithoutARouteIsGuarded(t *testing.T) {
	eachNative(t, func(s *rig.Site) {
		url := globally(s, func(w http.ResponseWriter, r *http.Request) {
			s.Runs.Add(1)
			if r.URL.Path == "/missing" { // as a proxy passes on
				w.WriteHeader(404)
				return
			}
			w.WriteHeader(201)
			s.TellName(w, r)
		}, rig.Idempotent("s"), rig.Lock("l"))
		s.Answered(s.Post(url+"/proxied", "", rig.Key), 201, "l")
		s.Replayed(s.Post(url+"/proxied", "", rig.Key), 201, "l")
		rig.Equal(s, s.Post(url+"/missing", "", rig.Key+"b").StatusCode, 404)
		rig.Equal(s, s.Post(url+"/missing", "", rig.Key+"b").Header.Get("Idempotent-Replayed"), "true")
		rig.Equal(s, s.Runs.Load(), 2)
	})
}

func TestRoutersOwnAnswerTakesTheClaimBack(t *testing.T) {
	eachNative(t, func(s *rig.Site) {
		bare := globally(s, nil)
		for _, layers := range [][]rig.Layer{{rig.Idempotent("a")}, {rig.Idempotent("b"), rig.Lock("l")}, {rig.Lock("l"), rig.Once("c:{header:Idempotency-Key}")}} {
			url := globally(s, nil, layers...)
			for method, path := range map[string]string{http.MethodPost: "/typo", http.MethodPut: "/p"} {
				send := func(url string) rig.Reply {
					r := s.Request(bg, url+path, "", rig.Key)
					r.Method = method
					return s.Do(r)
				}
				want := send(bare)
				rig.Equal(s, want.StatusCode, map[string]int{http.MethodPost: 404, http.MethodPut: 405}[method])
				s.Answered(send(url), want.StatusCode, want.Text)
				rig.Equal(s, len(s.Keys()), 0)
			}
			s.Answered(s.Post(url+"/p", "", rig.Key), 200, "done")
			s.OK(s.Redis.Del(bg, s.Keys()...).Err())
		}
	})
}

// These routers answer after the guard has returned.
func TestRouters404ThatIsNotSeenIsNotReplayedAsASuccess(t *testing.T) {
	s := rig.Real(t)
	r, e, app := gin.New(), echo.New(), fiber.New()
	r.NoRoute(ginlock.Idempotent(s.Locker, "gin"), func(c *gin.Context) { httplock.Keep(c) })
	e.RouteNotFound("/*", func(c echo.Context) error {
		httplock.Keep(c.Request().Context())
		return echo.ErrNotFound
	}, echolock.Idempotent(s.Locker, "echo"))
	app.Use(fiberlock.Idempotent(s.Locker, "fiber"), func(c fiber.Ctx) error { httplock.Keep(c); return fiber.ErrNotFound })
	for _, url := range []string{s.Listen(r), s.Listen(e), s.Listen(fiberApp{app})} {
		rig.Equal(s, s.Post(url+"/p", "", rig.Key).StatusCode, 404)
		s.Refused(s.Post(url+"/p", "", rig.Key), 410, "response_gone")
	}
}

// Echo serves a group's proxy middleware through the group's own not-found route.
func TestEchoGroupThatProxiesIsGuardedByItsParameter(t *testing.T) {
	s := rig.Real(t)
	tell := http.HandlerFunc(s.TellName)
	e, e5 := echo.New(), echo5.New()
	e.Group("/users/:id", echolock.Lock(s.Locker, "user:{id}"), func(echo.HandlerFunc) echo.HandlerFunc { return echo.WrapHandler(tell) })
	e5.Group("/users/:id", echolock5.Lock(s.Locker, "user:{id}"), func(echo5.HandlerFunc) echo5.HandlerFunc { return echo5.WrapHandler(tell) })
	for _, h := range []http.Handler{e, e5} {
		s.Answered(s.Post(s.Listen(h)+"/users/7/cards", ""), 200, "user:7")
	}
}
