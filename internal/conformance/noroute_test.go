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
)

// globally mounts the layers for all requests, of which POST /p has a route. The fallback, if
// there is one, serves the others.
func (s *site) globally(fallback http.HandlerFunc, layers ...layer) string {
	switch s.framework {
	case "gin":
		r := gin.New()
		r.HandleMethodNotAllowed = true
		r.Use(build(s.locker, layers, ginlock.Lock, ginlock.Idempotent, ginlock.Once, ginlock.LockAll)...)
		r.POST("/p", gin.WrapF(done))
		if fallback != nil {
			r.NoRoute(gin.WrapF(fallback))
		}
		return s.listen(r)
	case "echo":
		e := echo.New()
		e.Use(build(s.locker, layers, echolock.Lock, echolock.Idempotent, echolock.Once, echolock.LockAll)...)
		e.POST("/p", echo.WrapHandler(http.HandlerFunc(done)))
		if fallback != nil {
			e.RouteNotFound("/*", echo.WrapHandler(fallback))
		}
		return s.listen(e)
	case "echo5":
		e := echo5.New()
		e.Use(build(s.locker, layers, echolock5.Lock, echolock5.Idempotent, echolock5.Once, echolock5.LockAll)...)
		e.POST("/p", echo5.WrapHandler(http.HandlerFunc(done)))
		if fallback != nil {
			e.RouteNotFound("/*", echo5.WrapHandler(fallback))
		}
		return s.listen(e)
	case "fiber":
		app := fiber.New()
		for _, guard := range build(s.locker, layers, fiberlock.Lock, fiberlock.Idempotent, fiberlock.Once, fiberlock.LockAll) {
			app.Use(guard)
		}
		app.Post("/p", runInFiber(http.HandlerFunc(done)))
		if fallback != nil {
			app.Use(runInFiber(fallback))
		}
		return s.listenFiber(app)
	}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /p", done)
	if fallback != nil {
		mux.Handle("/", fallback)
	}
	h, guards := http.Handler(mux), build(s.locker, layers, httplock.Lock, httplock.Idempotent, httplock.Once, httplock.LockAll)
	for i := len(guards) - 1; i >= 0; i-- {
		h = guards[i](h)
	}
	return s.listen(h)
}

func TestHandlerOfRequestsWithoutARouteIsGuarded(t *testing.T) {
	eachNative(t, func(s *site) {
		url := s.globally(func(w http.ResponseWriter, r *http.Request) {
			s.runs.Add(1)
			if r.URL.Path == "/missing" { // as a proxy passes on
				w.WriteHeader(404)
				return
			}
			w.WriteHeader(201)
			s.tellName(w, r)
		}, idempotent("s"), lock("l"))
		s.answered(s.post(url+"/proxied", "", key), 201, "l")
		s.replayed(s.post(url+"/proxied", "", key), 201, "l")
		equal(s, s.post(url+"/missing", "", key+"b").StatusCode, 404)
		equal(s, s.post(url+"/missing", "", key+"b").Header.Get("Idempotent-Replayed"), "true")
		equal(s, s.runs.Load(), 2)
	})
}

func TestRoutersOwnAnswerTakesTheClaimBack(t *testing.T) {
	eachNative(t, func(s *site) {
		bare := s.globally(nil)
		for _, layers := range [][]layer{{idempotent("a")}, {idempotent("b"), lock("l")}, {lock("l"), once("c:{header:Idempotency-Key}")}} {
			url := s.globally(nil, layers...)
			for method, path := range map[string]string{http.MethodPost: "/typo", http.MethodPut: "/p"} {
				send := func(url string) reply {
					r := s.request(bg, url+path, "", key)
					r.Method = method
					return s.do(r)
				}
				want := send(bare)
				equal(s, want.StatusCode, map[string]int{http.MethodPost: 404, http.MethodPut: 405}[method])
				s.answered(send(url), want.StatusCode, want.body)
				equal(s, len(s.keys()), 0)
			}
			s.answered(s.post(url+"/p", "", key), 200, "done")
			s.ok(s.rdb.Del(bg, s.keys()...).Err())
		}
	})
}

func TestRouters404AfterWorkDoesNotRunAgain(t *testing.T) {
	s := realSite(t, "mux")
	empty, outer := http.NewServeMux(), http.NewServeMux()
	outer.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) { empty.ServeHTTP(w, r) })
	for scope, h := range map[string]http.Handler{"routed": outer, "kept": http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		httplock.Keep(r.Context())
		httplock.Lock(s.locker, "l")(empty).ServeHTTP(w, r)
	})} {
		url := s.listen(httplock.Idempotent(s.locker, scope)(h)) + "/p"
		equal(s, s.post(url, "", key).StatusCode, 404)
		s.replayed(s.post(url, "", key), 404, "404 page not found\n")
	}
}

// These routers answer after the guard has returned.
func TestRouters404ThatIsNotSeenIsNotReplayedAsASuccess(t *testing.T) {
	s := realSite(t, "gin")
	r, e, app := gin.New(), echo.New(), fiber.New()
	r.NoRoute(ginlock.Idempotent(s.locker, "gin"), func(c *gin.Context) { httplock.Keep(c) })
	e.RouteNotFound("/*", func(c echo.Context) error {
		httplock.Keep(c.Request().Context())
		return echo.ErrNotFound
	}, echolock.Idempotent(s.locker, "echo"))
	app.Use(fiberlock.Idempotent(s.locker, "fiber"), func(c fiber.Ctx) error { httplock.Keep(c); return fiber.ErrNotFound })
	for _, url := range []string{s.listen(r), s.listen(e), s.listenFiber(app)} {
		equal(s, s.post(url+"/p", "", key).StatusCode, 404)
		s.refused(s.post(url+"/p", "", key), 410, "response_gone")
	}
}

// Echo serves a group's proxy middleware through the group's own not-found route.
func TestEchoGroupThatProxiesIsGuardedByItsParameter(t *testing.T) {
	s := realSite(t, "echo")
	tell := http.HandlerFunc(s.tellName)
	e, e5 := echo.New(), echo5.New()
	e.Group("/users/:id", echolock.Lock(s.locker, "user:{id}"), func(echo.HandlerFunc) echo.HandlerFunc { return echo.WrapHandler(tell) })
	e5.Group("/users/:id", echolock5.Lock(s.locker, "user:{id}"), func(echo5.HandlerFunc) echo5.HandlerFunc { return echo5.WrapHandler(tell) })
	for _, h := range []http.Handler{e, e5} {
		s.answered(s.post(s.listen(h)+"/users/7/cards", ""), 200, "user:7")
	}
}
