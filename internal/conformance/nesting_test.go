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
)

func TestRequestThatWouldWaitForItself(t *testing.T) {
	shared, one, two := httplock.WithShared(), httplock.WithLimit(1), httplock.WithLimit(2)
	eachReal(t, func(s *site) {
		for _, layers := range [][]layer{
			{lock("o:{id}"), lock("o:{id}")},
			{lock("o:{id}"), lock("other"), idempotent("s"), lock("o:1", httplock.WithWait(time.Hour))},
			{lock("o:1"), {patterns: []string{"a", "o:{id}"}}},
			{lock("l", shared), lock("l")},
			{lock("l"), lock("l", shared)},
			{lock("l", one), lock("l", one)},
			{lock("l", two), lock("l", httplock.WithLimit(3))},
			{lock("l", two), lock("l", two), lock("l", two)},
			{idempotent("twice"), idempotent("twice")},
		} {
			s.refused(s.post(s.serve("/{id}", done, layers...)+"/1", "", key), 500, "misconfigured")
		}
		s.logged("mount only one of the two")
		equal(s, s.runs.Load(), 0)
	})
}

func TestHoldsThatNest(t *testing.T) {
	shared, two := httplock.WithShared(), httplock.WithLimit(2)
	eachReal(t, func(s *site) {
		for _, layers := range [][]layer{
			{lock("l", shared), lock("l", shared), lock("l", shared)},
			{lock("l", two), lock("l", two)},
			{lock("s:k1"), idempotent("s")},
			{idempotent("a"), idempotent("b")},
		} {
			s.answered(s.post(s.serve("/p", done, layers...)+"/p", "", key), 200, "done")
		}

		inner := httplock.Lock(s.locker, "l")(http.HandlerFunc(done))
		elsewhere := httplock.Lock(realSite(s.T, s.framework).locker, "l")(http.HandlerFunc(done))
		s.answered(s.post(s.serve("/p", elsewhere.ServeHTTP, lock("l"))+"/p", ""), 200, "done")
		s.answered(s.post(s.serve("/p", func(w http.ResponseWriter, r *http.Request) {
			inProcess := httptest.NewRecorder()
			inner.ServeHTTP(inProcess, r)
			_, _ = fmt.Fprint(w, inProcess.Code)
		}, lock("l"))+"/p", ""), 200, "409")
		s.answered(s.post(s.serve("/p", func(w http.ResponseWriter, r *http.Request) {
			k, _ := core.FromContext(r.Context())
			_ = k.Unlock(bg)
			inner.ServeHTTP(w, r.WithContext(context.WithoutCancel(r.Context())))
		}, lock("l"))+"/p", ""), 200, "done")
	})
}

func TestRefusalThatForwardsToAnotherLock(t *testing.T) {
	eachReal(t, func(s *site) {
		k, err := s.locker.Lock(bg, "l")
		s.ok(err)
		fallback := httplock.Lock(s.locker, "fallback")(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(202) }))
		forward := httplock.WithRefusal(func(w http.ResponseWriter, r *http.Request, _ *httplock.Problem) { fallback.ServeHTTP(w, r) })
		s.answered(s.post(s.serve("/p", done, lock("l", forward))+"/p", ""), 202, "")
		url := s.serve("/p", done, idempotent("s"), lock("l", forward)) + "/p"
		s.answered(s.post(url, "", key), 202, "")
		equal(s, s.runs.Load(), 0)
		s.ok(k.Unlock(bg))
		s.answered(s.post(url, "", key), 200, "done")
	})
}

func TestRefusalAfterTheAnswerBeganDoesNotUndoIt(t *testing.T) {
	eachReal(t, func(s *site) {
		quiet := httplock.WithRefusal(func(http.ResponseWriter, *http.Request, *httplock.Problem) {})
		extra := httplock.Lock(s.locker, "{query:none}", quiet)(http.NotFoundHandler())
		url := s.serve("/p", func(w http.ResponseWriter, r *http.Request) {
			done(w, r)
			extra.ServeHTTP(w, r)
		}, idempotent("s")) + "/p"
		s.answered(s.post(url, "", key), 200, "done")
		s.replayed(s.post(url, "", key), 200, "done")
	})
}

func TestSuccessAfterARefusalIsStored(t *testing.T) {
	s := realSite(t, "echo")
	k, err := s.locker.Lock(bg, "l")
	s.ok(err)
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
	e.POST("/p", echo.WrapHandler(http.HandlerFunc(done)), echolock.Idempotent(s.locker, "s"), tryTwice, echolock.Lock(s.locker, "l", asError))
	url := s.listen(e) + "/p"
	s.answered(s.post(url, "", key), 200, "done")
	s.replayed(s.post(url, "", key), 200, "done")
}

func TestMiddlewareFurtherOutSeesChangesToTheRequest(t *testing.T) {
	s := realSite(t, "mux")
	mux := http.NewServeMux()
	mux.HandleFunc("POST /o/{id}", func(_ http.ResponseWriter, r *http.Request) { r.FormValue("a") })
	mux.HandleFunc("POST /unread", func(http.ResponseWriter, *http.Request) {})
	for _, guard := range []func(http.Handler) http.Handler{httplock.Lock(s.locker, "l"), httplock.Idempotent(s.locker, "s")} {
		url := s.listen(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			guard(mux).ServeHTTP(w, r)
			left, _ := io.ReadAll(r.Body)
			_, _ = fmt.Fprintf(w, "%s|%s|%s|%s|%v", r.Pattern, r.PathValue("id"), r.PostForm.Get("a"), left, r.Context().Err())
		}))
		s.answered(s.post(url+"/o/1", "a=5", isForm, key), 200, "POST /o/{id}|1|5||<nil>")
		s.answered(s.post(url+"/unread", "a=5", isForm, key+"b"), 200, "POST /unread|||a=5|<nil>")
	}
}

type userKey struct{}

func TestMiddlewareFurtherOutSeesValuesButNotTheLock(t *testing.T) {
	s := realSite(t, "gin")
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
	}, ginlock.Idempotent(s.locker, "gin"), ginlock.Lock(s.locker, "l"), func(c *gin.Context) { c.Request = signIn(c.Request) })
	e.POST("/p", func(c echo.Context) error {
		c.SetRequest(signIn(c.Request()))
		return nil
	}, func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c echo.Context) error {
			_ = next(c)
			return c.String(200, describe(c.Request().Context()))
		}
	}, echolock.Idempotent(s.locker, "echo"), echolock.Lock(s.locker, "l"))
	for _, url := range []string{s.listen(r), s.listen(e)} {
		s.answered(s.post(url+"/p", "", key), 200, "[ann] <nil> <nil> false 0")
	}
}

// muted keeps a status and a body from the client.
type muted struct{ http.ResponseWriter }

func (muted) WriteHeader(int)             {}
func (muted) Write(p []byte) (int, error) { return len(p), nil }

func TestAnswerAfterASwallowedRefusalIsStored(t *testing.T) {
	eachReal(t, func(s *site) {
		notify := httplock.Lock(s.locker, "{query:none}")(http.HandlerFunc(done))
		for _, status := range []int{200, 201, 402} {
			url := s.serve("/p", func(w http.ResponseWriter, r *http.Request) {
				notify.ServeHTTP(muted{w}, r)
				if status != 200 {
					w.WriteHeader(status)
				}
			}, idempotent(fmt.Sprint(status))) + "/p"
			s.answered(s.post(url, "", key), status, "")
			s.replayed(s.post(url, "", key), status, "")
		}
	})
}

func TestEchoFallbackAfterARefusalIsStored(t *testing.T) {
	s := realSite(t, "echo")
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
	once, held := echolock.Idempotent(s.locker, "s"), echolock.Lock(s.locker, "{header:X-Id}", asError)
	e.POST("/queue", echo.WrapHandler(http.HandlerFunc(done)), once, queue, held)
	e.POST("/plain", echo.WrapHandler(http.HandlerFunc(done)), once, held)
	url := s.listen(e)
	s.answered(s.post(url+"/queue", "", key), 202, "queued")
	s.replayed(s.post(url+"/queue", "", key, "X-Id: 1"), 202, "queued")
	equal(t, s.post(url+"/plain", "", key+"b").StatusCode, 423)
	s.answered(s.post(url+"/plain", "", key+"b", "X-Id: 1"), 200, "done")
}

func TestFallbackWith200AfterARefusalThatWroteNothingIsStored(t *testing.T) {
	s := realSite(t, "gin")
	silent := httplock.WithRefusal(func(http.ResponseWriter, *http.Request, *httplock.Problem) {})
	locked := httplock.Lock(s.locker, "{header:X-Id}", silent)(http.HandlerFunc(done))
	plain := httplock.Idempotent(s.locker, "plain")(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		locked.ServeHTTP(w, r)
		_, _ = io.WriteString(w, "queued")
	}))
	r := gin.New()
	r.POST("/p", ginlock.Idempotent(s.locker, "gin"), func(c *gin.Context) {
		c.Next()
		c.String(200, "queued")
	}, ginlock.Lock(s.locker, "{header:X-Id}", ginlock.WithRefusal(func(*gin.Context, *httplock.Problem) {})))
	for _, h := range []http.Handler{plain, r} {
		url := s.listen(h) + "/p"
		s.answered(s.post(url, "", key), 200, "queued")
		s.replayed(s.post(url, "", key), 200, "queued")
	}
}

func TestPanicInAFallbackAfterARefusalIsUnknown(t *testing.T) {
	s := realSite(t, "mux")
	notify := httplock.Lock(s.locker, "{query:none}")(http.HandlerFunc(done))
	h := httplock.Idempotent(s.locker, "s")(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		notify.ServeHTTP(muted{w}, r)
		panic("midway")
	}))
	url := s.listen(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer func() {
			if value := recover(); value != nil {
				_, _ = fmt.Fprint(w, value)
			}
		}()
		h.ServeHTTP(w, r)
	}))
	s.answered(s.post(url, "", key), 200, "midway")
	s.refused(s.post(url, "", key), 500, "outcome_unknown")
}

func TestGinRefusalThatOnlySetsAStatusIsNotStored(t *testing.T) {
	s := realSite(t, "gin")
	r := gin.New()
	var status int
	later := ginlock.WithRefusal(func(c *gin.Context, _ *httplock.Problem) { c.Status(status) })
	r.POST("/p", ginlock.Idempotent(s.locker, "s"), ginlock.Lock(s.locker, "{header:X-Id}", later), gin.WrapF(done))
	url := s.listen(r) + "/p"
	for _, status = range []int{200, 202} {
		s.answered(s.post(url, "", fmt.Sprint(key, status)), status, "")
		s.answered(s.post(url, "", fmt.Sprint(key, status), "X-Id: 1"), 200, "done")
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
	s := realSite(t, "echo")
	created := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(201) })
	for _, status := range []int{200, 303} {
		plain := httplock.WithRefusal(func(w http.ResponseWriter, _ *http.Request, _ *httplock.Problem) { w.WriteHeader(status) })
		own := echolock.WithRefusal(func(c echo.Context, _ *httplock.Problem) error { return c.NoContent(status) })
		e := echo.New()
		e.POST("/p", echo.WrapHandler(created), echolock.Idempotent(s.locker, "s"), echo.WrapMiddleware(holdStatus), echolock.Lock(s.locker, "{header:X-Id}", own))
		for i, h := range []http.Handler{e, httplock.Idempotent(s.locker, "s")(holdStatus(httplock.Lock(s.locker, "{header:X-Id}", plain)(created)))} {
			url, key := s.listen(h)+"/p", fmt.Sprint(key, status+i)
			s.answered(s.post(url, "", key), status, "")
			s.answered(s.post(url, "", key, "X-Id: 1"), 201, "")
		}
	}
}

// Under -race this fails if fields that the chain left alone are written.
func TestWatchdogFurtherOutMayReadTheRequest(t *testing.T) {
	s := realSite(t, "mux")
	mux := http.NewServeMux()
	mux.HandleFunc("/o/{id}", tellAmount)
	for _, routedBy := range []string{"", "/o/"} {
		r := httptest.NewRequest(http.MethodPost, "/o/1", nil)
		r.Pattern = routedBy
		parsed, seen := make(chan struct{}), make(chan string)
		go func() {
			<-parsed
			seen <- r.Method + r.URL.Path
		}()
		httplock.Lock(s.locker, "l")(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			mux.ServeHTTP(w, r)
			close(parsed)
		})).ServeHTTP(httptest.NewRecorder(), r)
		equal(t, <-seen, "POST/o/1")
	}
}

func TestMiddlewareFurtherOutSeesAContextAndAHeaderThatWereSetInPlace(t *testing.T) {
	s := realSite(t, "mux")
	for want, change := range map[string]func(*http.Request){
		"ann map[] <nil>":               func(r *http.Request) { *r = *r.WithContext(context.WithValue(r.Context(), userKey{}, "ann")) },
		"<nil> map[X-User:[ann]] <nil>": func(r *http.Request) { r.Header = http.Header{"X-User": {"ann"}} },
	} {
		r := httptest.NewRequest(http.MethodPost, "/p", nil)
		s.router("/p", func(_ http.ResponseWriter, r *http.Request) { change(r) }, lock("l")).ServeHTTP(httptest.NewRecorder(), r)
		equal(t, fmt.Sprintf("%v %v %v", r.Context().Value(userKey{}), r.Header, r.Context().Err()), want)
	}
}

func TestRouterFurtherInLeavesThePathValuesOfOneFurtherOut(t *testing.T) {
	s := realSite(t, "mux")
	inner, outer := http.NewServeMux(), http.NewServeMux()
	inner.HandleFunc("/orgs/{org}/users/{id}", func(http.ResponseWriter, *http.Request) {})
	outer.HandleFunc("/orgs/{id}/", func(w http.ResponseWriter, r *http.Request) {
		passed := r.WithContext(r.Context())
		httplock.Lock(s.locker, "l")(inner).ServeHTTP(w, passed)
		_, _ = fmt.Fprint(w, r.PathValue("id"), " ", passed.PathValue("org"))
	})
	s.answered(s.post(s.listen(outer)+"/orgs/acme/users/7", ""), 200, "acme acme")
}

func TestMiddlewareFurtherOutSeesChisWildcard(t *testing.T) {
	s := realSite(t, "chi")
	router := chi.NewRouter()
	router.Use(func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			next.ServeHTTP(w, r)
			_, _ = io.WriteString(w, r.PathValue("*"))
		})
	}, httplock.Lock(s.locker, "l"))
	router.Post("/files/*", func(http.ResponseWriter, *http.Request) {})
	s.answered(s.post(s.listen(router)+"/files/a/b", ""), 200, "a/b")
}
