package conformance

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"
	"github.com/labstack/echo/v4"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/echolock"
	"github.com/redlatch/redlatch/ginlock"
	"github.com/redlatch/redlatch/httplock"
	"github.com/redlatch/redlatch/internal/redistest"
	"github.com/redlatch/redlatch/internal/rig"
)

func TestRequestThatWouldWaitForItself(t *testing.T) {
	each(t, func(s *rig.Site) {
		for _, layers := range [][]rig.Layer{
			{rig.Lock("o:{id}"), rig.Lock("other"), rig.Idempotent("s"), rig.Lock("o:1", httplock.WithWait(time.Hour))},
			{rig.Lock("o:1"), rig.LockAll([]string{"a", "o:{id}"})},
			{rig.Idempotent("twice"), rig.Idempotent("twice")},
		} {
			s.Refused(s.Post(s.Serve("/{id}", rig.Done, layers...)+"/1", "", rig.Key), 500, "misconfigured")
		}
		s.Logged("mount only one of the two")
		rig.Equal(s, s.Runs.Load(), 0)
	})
}

func TestHoldsThatNest(t *testing.T) {
	each(t, func(s *rig.Site) {
		s.Answered(s.Post(s.Serve("/p", rig.Done, rig.Lock("s:k1"), rig.Idempotent("s"), rig.Idempotent("t"))+"/p", "", rig.Key), 200, "done")

		inner := httplock.Lock(s.Locker, "l")(http.HandlerFunc(rig.Done))
		elsewhere := httplock.Lock(rig.Real(s.T).Locker, "l")(http.HandlerFunc(rig.Done))
		s.Answered(s.Post(s.Serve("/p", elsewhere.ServeHTTP, rig.Lock("l"))+"/p", ""), 200, "done")
		s.Answered(s.Post(s.Serve("/p", func(w http.ResponseWriter, r *http.Request) {
			inProcess := httptest.NewRecorder()
			inner.ServeHTTP(inProcess, r)
			_, _ = fmt.Fprint(w, inProcess.Code)
		}, rig.Lock("l"))+"/p", ""), 200, "409")
		s.Answered(s.Post(s.Serve("/p", func(w http.ResponseWriter, r *http.Request) {
			k, _ := core.FromContext(r.Context())
			_ = k.Unlock(bg)
			inner.ServeHTTP(w, r.WithContext(context.WithoutCancel(r.Context())))
		}, rig.Lock("l"))+"/p", ""), 200, "done")
	})
}

func TestRefusalThatForwardsToAnotherLock(t *testing.T) {
	each(t, func(s *rig.Site) {
		k := s.Take("l")
		fallback := httplock.Lock(s.Locker, "fallback")(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(202) }))
		forward := httplock.WithRefusal(func(w http.ResponseWriter, r *http.Request, _ *httplock.Problem) { fallback.ServeHTTP(w, r) })
		s.Answered(s.Post(s.Serve("/p", rig.Done, rig.Lock("l", forward))+"/p", ""), 202, "")
		url := s.Serve("/p", rig.Done, rig.Idempotent("s"), rig.Lock("l", forward)) + "/p"
		s.Answered(s.Post(url, "", rig.Key), 202, "")
		rig.Equal(s, s.Runs.Load(), 0)
		s.OK(k.Unlock(bg))
		s.Answered(s.Post(url, "", rig.Key), 200, "done")
	})
}

func TestRefusalAfterTheAnswerBeganDoesNotUndoIt(t *testing.T) {
	each(t, func(s *rig.Site) {
		quiet := httplock.WithRefusal(func(http.ResponseWriter, *http.Request, *httplock.Problem) {})
		extra := httplock.Lock(s.Locker, "{query:none}", quiet)(http.NotFoundHandler())
		url := s.Serve("/p", func(w http.ResponseWriter, r *http.Request) {
			rig.Done(w, r)
			extra.ServeHTTP(w, r)
		}, rig.Idempotent("s")) + "/p"
		s.Answered(s.Post(url, "", rig.Key), 200, "done")
		s.Replayed(s.Post(url, "", rig.Key), 200, "done")
	})
}

func TestSuccessAfterARefusalIsStored(t *testing.T) {
	s := rig.Real(t)
	k := s.Take("l")
	tryTwice := func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c echo.Context) error {
			if next(c) == nil {
				return nil
			}
			_ = k.Unlock(bg)
			return next(c)
		}
	}
	asError := echolock.WithRefusal(func(_ echo.Context, p *httplock.Problem) error { return echo.NewHTTPError(p.Status) })
	e := echo.New()
	e.POST("/p", echo.WrapHandler(http.HandlerFunc(rig.Done)), echolock.Idempotent(s.Locker, "s"), tryTwice, echolock.Lock(s.Locker, "l", asError))
	url := s.Listen(e) + "/p"
	s.Answered(s.Post(url, "", rig.Key), 200, "done")
	s.Replayed(s.Post(url, "", rig.Key), 200, "done")
}

type userKey struct{}

func TestMiddlewareFurtherOutSeesValuesButNotTheLock(t *testing.T) {
	s := rig.Real(t)
	signIn := func(r *http.Request) *http.Request {
		return r.WithContext(context.WithValue(r.Context(), userKey{}, []string{"ann"}))
	}
	describe := func(ctx context.Context) string {
		_, locked := core.FromContext(ctx)
		return fmt.Sprint(ctx.Value(userKey{}), ctx.Err(), context.Cause(ctx), locked, httplock.Attempt(ctx))
	}
	r, e := gin.New(), echo.New()
	r.POST("/p", func(c *gin.Context) {
		c.Next()
		c.String(200, describe(c.Request.Context()))
	}, ginlock.Idempotent(s.Locker, "gin"), ginlock.Lock(s.Locker, "l"), func(c *gin.Context) { c.Request = signIn(c.Request) })
	e.POST("/p", func(c echo.Context) error {
		c.SetRequest(signIn(c.Request()))
		return nil
	}, func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c echo.Context) error {
			_ = next(c)
			return c.String(200, describe(c.Request().Context()))
		}
	}, echolock.Idempotent(s.Locker, "echo"), echolock.Lock(s.Locker, "l"))
	for _, url := range []string{s.Listen(r), s.Listen(e)} {
		s.Answered(s.Post(url+"/p", "", rig.Key), 200, "[ann] <nil> <nil> false 0")
	}
}

func TestAnswerAfterASwallowedRefusalIsStored(t *testing.T) {
	each(t, func(s *rig.Site) {
		notify := httplock.Lock(s.Locker, "{query:none}")(http.HandlerFunc(rig.Done))
		for _, status := range []int{200, 201, 402} {
			url := s.Serve("/p", func(w http.ResponseWriter, r *http.Request) {
				notify.ServeHTTP(rig.Mute(w), r)
				if status != 200 {
					w.WriteHeader(status)
				}
			}, rig.Idempotent(fmt.Sprint(status))) + "/p"
			s.Answered(s.Post(url, "", rig.Key), status, "")
			s.Replayed(s.Post(url, "", rig.Key), status, "")
		}
	})
}

func TestEchoFallbackAfterARefusalIsStored(t *testing.T) {
	s := rig.Real(t)
	queue := func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c echo.Context) error {
			if next(c) == nil {
				return nil
			}
			return c.String(202, "queued")
		}
	}
	asError := echolock.WithRefusal(func(echo.Context, *httplock.Problem) error { return echo.ErrLocked })
	e := echo.New()
	once, held := echolock.Idempotent(s.Locker, "s"), echolock.Lock(s.Locker, "{header:X-Id}", asError)
	e.POST("/queue", echo.WrapHandler(http.HandlerFunc(rig.Done)), once, queue, held)
	e.POST("/plain", echo.WrapHandler(http.HandlerFunc(rig.Done)), once, held)
	url := s.Listen(e)
	s.Answered(s.Post(url+"/queue", "", rig.Key), 202, "queued")
	s.Replayed(s.Post(url+"/queue", "", rig.Key, "X-Id: 1"), 202, "queued")
	rig.Equal(t, s.Post(url+"/plain", "", rig.Key+"b").StatusCode, 423)
	s.Answered(s.Post(url+"/plain", "", rig.Key+"b", "X-Id: 1"), 200, "done")
}

func TestFallbackWith200AfterARefusalThatWroteNothingIsStored(t *testing.T) {
	s := rig.Real(t)
	silent := httplock.WithRefusal(func(http.ResponseWriter, *http.Request, *httplock.Problem) {})
	locked := httplock.Lock(s.Locker, "{header:X-Id}", silent)(http.HandlerFunc(rig.Done))
	plain := httplock.Idempotent(s.Locker, "plain")(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		locked.ServeHTTP(w, r)
		_, _ = io.WriteString(w, "queued")
	}))
	r := gin.New()
	r.POST("/p", ginlock.Idempotent(s.Locker, "gin"), func(c *gin.Context) {
		c.Next()
		c.String(200, "queued")
	}, ginlock.Lock(s.Locker, "{header:X-Id}", ginlock.WithRefusal(func(*gin.Context, *httplock.Problem) {})))
	for _, h := range []http.Handler{plain, r} {
		url := s.Listen(h) + "/p"
		s.Answered(s.Post(url, "", rig.Key), 200, "queued")
		s.Replayed(s.Post(url, "", rig.Key), 200, "queued")
	}
}

func TestGinRefusalThatOnlySetsAStatusIsNotStored(t *testing.T) {
	s := rig.Real(t)
	r := gin.New()
	var status int
	later := ginlock.WithRefusal(func(c *gin.Context, _ *httplock.Problem) { c.Status(status) })
	r.POST("/p", ginlock.Idempotent(s.Locker, "s"), ginlock.Lock(s.Locker, "{header:X-Id}", later), gin.WrapF(rig.Done))
	url := s.Listen(r) + "/p"
	for _, status = range []int{200, 202} {
		s.Answered(s.Post(url, "", fmt.Sprint(rig.Key, status)), status, "")
		s.Answered(s.Post(url, "", fmt.Sprint(rig.Key, status), "X-Id: 1"), 200, "done")
	}
}

// held keeps the status until it is sent, as a compressing writer does.
type held struct {
	http.ResponseWriter
	status int
}

func (w *held) WriteHeader(status int) { w.status = status }

func holdStatus(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h := &held{w, http.StatusOK}
		next.ServeHTTP(h, r)
		w.WriteHeader(h.status)
	})
}

func TestOwnRefusalThatLooksLikeASuccessIsNotStoredBehindABuffer(t *testing.T) {
	s := rig.Real(t)
	created := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(201) })
	for _, status := range []int{200, 303} {
		plain := httplock.WithRefusal(func(w http.ResponseWriter, _ *http.Request, _ *httplock.Problem) { w.WriteHeader(status) })
		own := echolock.WithRefusal(func(c echo.Context, _ *httplock.Problem) error { return c.NoContent(status) })
		e := echo.New()
		e.POST("/p", echo.WrapHandler(created), echolock.Idempotent(s.Locker, "s"), echo.WrapMiddleware(holdStatus), echolock.Lock(s.Locker, "{header:X-Id}", own))
		for i, h := range []http.Handler{e, httplock.Idempotent(s.Locker, "s")(holdStatus(httplock.Lock(s.Locker, "{header:X-Id}", plain)(created)))} {
			url, key := s.Listen(h)+"/p", fmt.Sprint(rig.Key, status+i)
			s.Answered(s.Post(url, "", key), status, "")
			s.Answered(s.Post(url, "", key, "X-Id: 1"), 201, "")
		}
	}
}

func TestMiddlewareFurtherOutSeesChisWildcard(t *testing.T) {
	s := rig.Real(t)
	router := chi.NewRouter()
	router.Use(func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			next.ServeHTTP(w, r)
			_, _ = io.WriteString(w, r.PathValue("*"))
		})
	}, httplock.Lock(s.Locker, "l"))
	router.Post("/files/*", func(http.ResponseWriter, *http.Request) {})
	s.Answered(s.Post(s.Listen(router)+"/files/a/b", ""), 200, "a/b")
}

func TestEachWaitSuspendsEveryAttempt(t *testing.T) {
	eachInFakeTime(t, func(s *rig.Site) {
		a, b, inside := s.Take("a"), s.Take("b"), s.Door()
		url := s.Serve("/p", inside.Handle, rig.Idempotent("s"), rig.Idempotent("t"), rig.Lock("a", rig.Patient), rig.Lock("b", rig.Patient)) + "/p"
		first := s.Start(bg, url, "", rig.Key)
		for i, k := range []*core.Lock{a, b} {
			s.Waiters("ab"[i:i+1], 1)
			s.SaysNotBegun("s:k1")
			s.SaysNotBegun("t:k1")
			rig.Equal(s, s.State("s:k1"), "running 0")
			s.Refused(s.Post(url, "", rig.Key), 409, "request_in_progress")
			s.Refused(s.Post(url, "other", rig.Key), 422, "idempotency_key_reused")
			rig.Equal(s, s.Locker.Forget(bg, "s:k1"), core.ErrHeld)
			s.OK(k.Unlock(bg))
		}
		rig.Equal(s, httplock.Attempt(redistest.Receive(s, inside.Entered)), 1)
		rig.Equal(s, s.Record("s:k1")[:12]+s.Record("t:k1")[:12], "1 running 1 1 running 1 ")
		inside.Open()
		s.Answered(redistest.Receive(s, first), 200, "done")
		s.Replayed(s.Post(url, "", rig.Key), 200, "done")
	})
}
