package conformance

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/gin-gonic/gin"
	"github.com/gofiber/fiber/v3"
	"github.com/labstack/echo/v4"

	"github.com/redlatch/redlatch/ginlock"
	"github.com/redlatch/redlatch/httplock"
	"github.com/redlatch/redlatch/internal/rig"
)

func TestNetHTTPMiddlewareThroughAShim(t *testing.T) {
	s := rig.Real(t)
	e := echo.New()
	e.HTTPErrorHandler = func(_ error, c echo.Context) {
		c.Response().Header().Set("Content-Length", "8")
		_ = c.String(402, "declined")
	}
	e.POST("/once", decline, echo.WrapMiddleware(httplock.Idempotent(s.Locker, "echo")))
	e.POST("/lock", decline, echo.WrapMiddleware(httplock.Lock(s.Locker, "l")))
	url := s.Listen(e)
	s.Answered(s.Post(url+"/once", "", rig.Key), 402, "declined")
	s.Refused(s.Post(url+"/once", "", rig.Key), 500, "outcome_unknown")
	s.Logged("use echolock")
	s.Answered(s.Post(url+"/lock", ""), 402, "declined")

	r, once := gin.New(), httplock.Idempotent(s.Locker, "gin")
	r.POST("/once", func(c *gin.Context) {
		once(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { c.Next() })).ServeHTTP(c.Writer, c.Request)
		c.Abort()
	}, func(c *gin.Context) { c.String(402, "declined") })
	url = s.Listen(r)
	s.Answered(s.Post(url+"/once", "", rig.Key), 402, "declined")
	s.Refused(s.Post(url+"/once", "", rig.Key), 500, "outcome_unknown")
	s.Logged("use ginlock")
}

func TestSilentNetHTTPHandlerMountedInAFramework(t *testing.T) {
	each(t, func(s *rig.Site) {
		silent := httplock.Idempotent(s.Locker, "s")(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
		url := s.Serve("/p", silent.ServeHTTP) + "/p"
		s.Answered(s.Post(url, "", rig.Key), 200, "")
		s.Replayed(s.Post(url, "", rig.Key), 200, "")
	})
}

// Generated routers apply their middleware for each request.
func TestRouterThatIsMountedByHandIsNoShim(t *testing.T) {
	s := rig.Real(t)
	once, mux, r := httplock.Idempotent(s.Locker, "s"), http.NewServeMux(), gin.New()
	mux.HandleFunc("/p", func(w http.ResponseWriter, r *http.Request) { once(http.HandlerFunc(rig.Done)).ServeHTTP(w, r) })
	r.POST("/p", func(c *gin.Context) { mux.ServeHTTP(c.Writer, c.Request) })
	url := s.Listen(r) + "/p"
	s.Answered(s.Post(url, "", rig.Key), 200, "done")
	s.Replayed(s.Post(url, "", rig.Key), 200, "done")
}

// Nothing tells it from a shim that was built at set-up.
func TestSilentNetHTTPHandlerMountedByHand(t *testing.T) {
	s := rig.Real(t)
	h := httplock.Idempotent(s.Locker, "s")(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	r, e := gin.New(), echo.New()
	r.POST("/p", func(c *gin.Context) { h.ServeHTTP(c.Writer, c.Request) })
	e.POST("/p", func(c echo.Context) error { h.ServeHTTP(c.Response(), c.Request()); return nil })
	for i, url := range []string{s.Listen(r), s.Listen(e)} {
		s.Answered(s.Post(url+"/p", "", fmt.Sprint(rig.Key, i)), 200, "")
		s.Refused(s.Post(url+"/p", "", fmt.Sprint(rig.Key, i)), 500, "outcome_unknown")
	}
	s.Logged("mount a net/http handler with WrapH")
}

func TestShimBehindAWriterWithoutUnwrap(t *testing.T) {
	s := rig.Real(t)
	e := echo.New()
	e.POST("/p", decline, echo.WrapMiddleware(func(next http.Handler) http.Handler {
		guarded := httplock.Idempotent(s.Locker, "s")(next)
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { guarded.ServeHTTP(stamped{w}, r) })
	}))
	url := s.Listen(e) + "/p"
	s.Answered(s.Post(url, "", rig.Key), 402, declined)
	s.Refused(s.Post(url, "", rig.Key), 500, "outcome_unknown")
}

func TestShimThatIsBuiltOnce(t *testing.T) {
	type carrierKey struct{}
	type carrier struct{ c *gin.Context }
	s := rig.Real(t)
	h := httplock.Idempotent(s.Locker, "s")(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		r.Context().Value(carrierKey{}).(*carrier).c.Next()
	}))
	r := gin.New()
	r.POST("/p", ginlock.Lock(s.Locker, "l"), func(c *gin.Context) {
		ctx, cancel := context.WithCancel(context.WithValue(c.Request.Context(), carrierKey{}, &carrier{c}))
		defer cancel()
		h.ServeHTTP(c.Writer, c.Request.WithContext(ctx))
		c.Abort()
	}, func(c *gin.Context) { c.String(402, "declined") })
	url := s.Listen(r) + "/p"
	s.Answered(s.Post(url, "", rig.Key), 402, "declined")
	s.Refused(s.Post(url, "", rig.Key), 500, "outcome_unknown")
}

func TestShimReplaysOnlyASuccessThatShowsItselfWhole(t *testing.T) {
	s := rig.Real(t)
	e := echo.New()
	e.Use(echo.WrapMiddleware(httplock.Idempotent(s.Locker, "s")))
	broken := iotest.ErrReader(io.ErrUnexpectedEOF)
	e.POST("/half", func(c echo.Context) error {
		return c.Stream(200, "text/csv", io.MultiReader(strings.NewReader("half"), broken))
	})
	e.POST("/none", func(c echo.Context) error { return c.Stream(200, "text/csv", broken) })
	e.POST("/json", echo.WrapHandler(http.HandlerFunc(rig.Paid)))
	e.POST("/empty", func(c echo.Context) error { return c.NoContent(202) })
	url := s.Listen(e)
	twice := func(path string) rig.Reply {
		s.Post(url+path, "", rig.Key+path)
		return s.Post(url+path, "", rig.Key+path)
	}
	s.Refused(twice("/half"), 410, "response_gone")
	s.Logged("use echolock")
	s.Refused(twice("/none"), 410, "response_gone")
	s.Replayed(twice("/json"), 201, rig.Receipt)
	s.Replayed(twice("/empty"), 202, "")
}

func TestSetUpInAFrameworksCallbackIsNoShim(t *testing.T) {
	s := rig.Real(t)
	url := s.Listen(gin.New(func(r *gin.Engine) {
		r.POST("/p", gin.WrapH(httplock.Idempotent(s.Locker, "s")(http.HandlerFunc(rig.Done))))
	})) + "/p"
	s.Answered(s.Post(url, "", rig.Key), 200, "done")
	s.Replayed(s.Post(url, "", rig.Key), 200, "done")
}

func TestSilentNetHTTPHandlerOnAFiberRoute(t *testing.T) {
	s := rig.Real(t)
	app := fiber.New()
	app.Post("/p", httplock.Once(s.Locker, "hook:{json:id}")(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})))
	url := s.Listen(fiberApp{app}) + "/p"
	s.Answered(s.Post(url, `{"id":1}`, rig.IsJSON), 200, "")
	s.Replayed(s.Post(url, `{"id":1}`, rig.IsJSON), 200, "")
}
