package conformance

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/gofiber/fiber/v3"
	"github.com/labstack/echo/v4"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/echolock"
	"github.com/redlatch/redlatch/fiberlock"
	"github.com/redlatch/redlatch/ginlock"
	"github.com/redlatch/redlatch/httplock"
	"github.com/redlatch/redlatch/internal/redistest"
	"github.com/redlatch/redlatch/internal/rig"
)

var errBank = errors.New("the bank failed")

func TestFailureInTheFrameworksOwnWayDoesNotRunAgain(t *testing.T) {
	eachNative(t, func(s *rig.Site) {
		for scope, work := range map[string]func(context.Context) error{
			"error":    func(context.Context) error { return errBank },
			"recovery": func(context.Context) error { panic("boom") },
			"doubt": func(ctx context.Context) error {
				if s.Framework.Name != "mux" { // whose handlers return no error
					httplock.NothingDone(ctx)
				}
				return fmt.Errorf("no reply: %w", core.ErrOutcomeUnknown)
			},
		} {
			url := s.Listen(nativeRoute(s, native{layers: []rig.Layer{rig.Idempotent(scope)}, work: work})) + "/p"
			rig.Equal(s, s.Post(url, "", rig.Key).StatusCode, 500)
			s.StaysUnknown(url, rig.Key)
		}
		rig.Equal(s, s.Runs.Load(), 3)
		rig.Equal(s, strings.Contains(s.Logs.String(), "mount the middleware that renders"), s.Framework.Name == "gin")
	})
}

func TestNothingDoneLetsAnErrorRunAgain(t *testing.T) {
	eachNative(t, func(s *rig.Site) {
		url := s.Listen(nativeRoute(s, native{layers: []rig.Layer{rig.Idempotent("s"), rig.Lock("l")}, work: func(ctx context.Context) error {
			if httplock.NothingDone(ctx); httplock.Attempt(ctx) == 1 {
				return errBank
			}
			return nil
		}})) + "/p"
		rig.Equal(s, s.Post(url, "", rig.Key).StatusCode, 500)
		s.Answered(s.Post(url, "", rig.Key), 201, rig.Receipt)
		s.Replayed(s.Post(url, "", rig.Key), 201, rig.Receipt)
		rig.Equal(s, strings.Contains(s.Logs.String(), "outcome_unknown"), false)
	})
}

func TestFrameworksOwnContextStandsForTheRequests(t *testing.T) {
	handle := func(c context.Context) string {
		derived, cancel := context.WithCancel(c)
		defer cancel()
		if httplock.Attempt(c) == 1 {
			core.NothingDone(derived)
		} else {
			httplock.Keep(c)
		}
		return fmt.Sprint(httplock.Key(c), " ", httplock.Attempt(derived))
	}
	s := rig.Real(t)
	r, app := gin.New(), fiber.New()
	noKeyLeft := func(c context.Context) {
		if left := httplock.Key(c); left != "" {
			t.Errorf("further out, c still has the key %q", left)
		}
	}
	r.Use(func(c *gin.Context) { c.Next(); noKeyLeft(c) })
	app.Use(func(c fiber.Ctx) error { defer noKeyLeft(c); return c.Next() })
	r.POST("/p", ginlock.Idempotent(s.Locker, "gin"), ginlock.Lock(s.Locker, "l"), func(c *gin.Context) { c.String(500, handle(c)) })
	app.Post("/p", fiberlock.Idempotent(s.Locker, "fiber"), fiberlock.Lock(s.Locker, "l"), func(c fiber.Ctx) error {
		return c.Status(500).SendString(handle(c))
	})
	// Tracing often starts from c, whose values are not the request's, and makes that the request's context.
	r.POST("/traced", ginlock.Idempotent(s.Locker, "gin-traced"), func(c *gin.Context) {
		c.Request = c.Request.WithContext(context.WithValue(c, userKey{}, "span"))
	}, ginlock.Lock(s.Locker, "l"), func(c *gin.Context) { c.String(500, handle(c.Request.Context())) })
	app.Post("/traced", fiberlock.Idempotent(s.Locker, "fiber-traced"), func(c fiber.Ctx) error {
		c.SetContext(context.WithValue(c, userKey{}, "span"))
		return c.Next()
	}, fiberlock.Lock(s.Locker, "l"), func(c fiber.Ctx) error { return c.Status(500).SendString(handle(c.Context())) })
	inGin, inFiber := s.Listen(r), s.Listen(fiberApp{app})
	for scope, url := range map[string]string{"gin": inGin + "/p", "fiber": inFiber + "/p", "gin-traced": inGin + "/traced", "fiber-traced": inFiber + "/traced"} {
		s.Answered(s.Post(url, "", rig.Key), 500, scope+":k1 1")
		s.Answered(s.Post(url, "", rig.Key), 500, scope+":k1 2")
		s.Replayed(s.Post(url, "", rig.Key), 500, scope+":k1 2")
	}
}

// The claim's context then descends from c, which leads back to the claim's.
func TestOnceInAHandlerWhoseRequestsContextDescendsFromGins(t *testing.T) {
	rig.InFakeTime(t, func(s *rig.Site) {
		d, r := s.Door(), gin.New()
		r.POST("/p", func(c *gin.Context) {
			c.Request = c.Request.WithContext(context.WithValue(c, userKey{}, "ann"))
		}, ginlock.Idempotent(s.Locker, "s"), func(c *gin.Context) {
			_, _, err := s.Locker.Once(c, "busy", nil, func(context.Context) ([]byte, error) { return nil, nil }, core.WithWait(time.Second))
			c.String(200, "%t", errors.Is(err, core.ErrHeld))
		})
		go func() {
			_, _, _ = s.Locker.Once(bg, "busy", nil, func(ctx context.Context) ([]byte, error) { d.Entered <- ctx; <-d.Opened; return nil, nil })
		}()
		redistest.Receive(s, d.Entered)
		s.Answered(s.Post(s.Listen(r)+"/p", "", rig.Key), 200, "true")
	})
}

func TestRequestThatFailsOpenHasItsKey(t *testing.T) {
	eachInFakeTime(t, func(s *rig.Site) {
		h := func(w http.ResponseWriter, r *http.Request) {
			httplock.Keep(r.Context())
			httplock.NothingDone(r.Context())
			_, _ = io.WriteString(w, fmt.Sprint(httplock.Key(r.Context()), " ", httplock.Attempt(r.Context())))
		}
		open := httplock.WithFailOpen()
		keyed, hook := s.Serve("/p", h, rig.Idempotent("user:{header:X-User}", open), rig.Lock("l", open)), s.Serve("/p", h, rig.Once("hook:{json:id}", open))
		s.Fault(rig.Outage)
		s.Answered(s.Post(keyed+"/p", "", rig.Key, "X-User: ann"), 200, "user:ann:k1 0")
		s.Answered(s.Post(keyed+"/p", "", rig.Key, "X-User: bob"), 200, "user:bob:k1 0")
		s.Answered(s.Post(hook+"/p", `{"id":7}`), 200, "hook:7 0")
	})
}

func failsOnce(ctx context.Context) error {
	if httplock.Attempt(ctx) == 1 {
		return errBank
	}
	return nil
}

func TestFailedWebhookIsProcessedOnRedelivery(t *testing.T) {
	eachNative(t, func(s *rig.Site) {
		url := s.Listen(nativeRoute(s, native{layers: []rig.Layer{rig.Once("hook:{json:id}")}, work: failsOnce})) + "/p"
		rig.Equal(s, s.Post(url, `{"id":1}`).StatusCode, 500)
		s.Answered(s.Post(url, `{"id":1}`), 201, rig.Receipt)
		s.Replayed(s.Post(url, `{"id":1}`), 201, rig.Receipt)
	})
}

func TestKeptAnswerThatAStopMayHaveCutIsNotReplayed(t *testing.T) {
	each(t, func(s *rig.Site) {
		url := s.Serve("/p", func(w http.ResponseWriter, r *http.Request) {
			httplock.Keep(r.Context())
			_, _ = io.WriteString(w, "row 1,")
			k, _ := core.FromContext(r.Context())
			s.LoseLock("l", k)
		}, rig.Idempotent("s"), rig.Lock("l")) + "/p"
		s.Answered(s.Post(url, "", rig.Key), 200, "row 1,")
		s.Refused(s.Post(url, "", rig.Key), 410, "response_gone")
	})
}

func TestKeepWithAFrameworksError(t *testing.T) {
	s := rig.Real(t)
	e, r := echo.New(), gin.New()
	e.POST("/p", func(c echo.Context) error {
		httplock.Keep(c.Request().Context())
		return echo.NewHTTPError(502, "no receipt")
	}, echolock.Idempotent(s.Locker, "echo"))
	r.POST("/p", ginlock.Idempotent(s.Locker, "gin"), func(c *gin.Context) {
		httplock.Keep(c.Request.Context())
		_ = c.Error(errors.New("no receipt"))
	})
	url := s.Listen(e) + "/p"
	first := s.Post(url, "", rig.Key)
	s.Replayed(s.Post(url, "", rig.Key), 502, first.Text)

	url = s.Listen(r) + "/p" // Gin has nothing that renders an error
	s.Post(url, "", rig.Key)
	s.Refused(s.Post(url, "", rig.Key), 410, "response_gone")
}
