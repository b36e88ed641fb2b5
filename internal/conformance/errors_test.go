package conformance

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/gin-gonic/gin"
	"github.com/labstack/echo/v4"

	"github.com/redlatch/redlatch/echolock"
	"github.com/redlatch/redlatch/ginlock"
	"github.com/redlatch/redlatch/httplock"
	"github.com/redlatch/redlatch/internal/redistest"
)

var errDeclined = echo.NewHTTPError(402, "declined")

const declined = `{"message":"declined"}` + "\n"

func decline(echo.Context) error { return errDeclined }

// onError is an Echo middleware that passes the chain's result through f.
func onError(f func(error) error) echo.MiddlewareFunc {
	return func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c echo.Context) error { return f(next(c)) }
	}
}

func TestEchoErrorReachesMiddlewareFurtherOut(t *testing.T) {
	s := realSite(t, "echo")
	seen := make(chan error, 2)
	e := echo.New()
	e.HTTPErrorHandler = func(_ error, c echo.Context) { // which ignores Committed, and reads the body
		body, _ := io.ReadAll(c.Request().Body)
		_ = c.String(402, "declined "+string(body))
	}
	e.POST("/p", decline, onError(func(err error) error { seen <- err; return err }), echolock.Idempotent(s.locker, "s"))
	url := s.listen(e) + "/p"
	s.answered(s.post(url, "5", key), 402, "declined 5")
	equal(t, errors.Is(redistest.Receive(t, seen), errDeclined), true)
	s.replayed(s.post(url, "5", key), 402, "declined 5")
}

func TestEchoErrorThatIsTranslatedFurtherOut(t *testing.T) {
	s := realSite(t, "echo")
	e := echo.New()
	e.Use(onError(func(err error) error {
		if err != nil {
			return echo.NewHTTPError(400, "translated")
		}
		return nil
	}), echolock.Idempotent(s.locker, "s"))
	e.POST("/domain", func(echo.Context) error { s.runs.Add(1); return errors.New("no funds") })
	e.POST("/http", decline)
	url := s.listen(e)
	const translated = `{"message":"translated"}` + "\n"

	// The error handler makes a 500 of this one.
	s.answered(s.post(url+"/domain", "", key), 400, translated)
	s.staysUnknown(url+"/domain", key)
	s.logged("the handler answered 500: no funds")

	s.answered(s.post(url+"/http", "", key+"b"), 400, translated)
	s.logged("the client got 400, and retries get 402")
	s.replayed(s.post(url+"/http", "", key+"b"), 402, `{"message":"declined"}`+"\n")
}

func TestEchoHooksOfTheHandlerRunForItsError(t *testing.T) {
	s := realSite(t, "echo")
	written := make(chan bool, 8)
	e := echo.New()
	e.POST("/p", func(c echo.Context) error {
		c.Response().Before(func() { c.Response().Header().Add("Set-Cookie", "flash=1") })
		c.Response().After(func() { written <- true })
		return errDeclined
	}, echolock.Idempotent(s.locker, "s"))
	got := s.post(s.listen(e)+"/p", "", key)
	equal(t, fmt.Sprint(got.StatusCode, got.Header["Set-Cookie"]), "402 [flash=1]")
	redistest.Receive(t, written)
}

func TestEchoErrorHandlerThatPanics(t *testing.T) {
	s := realSite(t, "echo")
	e := echo.New()
	e.HTTPErrorHandler = func(error, echo.Context) { panic("boom") }
	e.POST("/p", decline, func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c echo.Context) (err error) {
			defer func() {
				if recover() != nil {
					err = c.String(500, "recovered")
				}
			}()
			return next(c)
		}
	}, echolock.Idempotent(s.locker, "s"))
	url := s.listen(e) + "/p"
	s.answered(s.post(url, "", key), 500, "recovered")
	s.refused(s.post(url, "", key), 500, "outcome_unknown")
}

func TestNetHTTPMiddlewareThroughAShim(t *testing.T) {
	s := realSite(t, "echo")
	e := echo.New()
	e.HTTPErrorHandler = func(_ error, c echo.Context) {
		c.Response().Header().Set("Content-Length", "8")
		_ = c.String(402, "declined")
	}
	e.POST("/once", decline, echo.WrapMiddleware(httplock.Idempotent(s.locker, "echo")))
	e.POST("/lock", decline, echo.WrapMiddleware(httplock.Lock(s.locker, "l")))
	url := s.listen(e)
	s.answered(s.post(url+"/once", "", key), 402, "declined")
	s.refused(s.post(url+"/once", "", key), 500, "outcome_unknown")
	s.logged("use echolock")
	s.answered(s.post(url+"/lock", ""), 402, "declined")

	r, once := gin.New(), httplock.Idempotent(s.locker, "gin")
	r.POST("/once", func(c *gin.Context) {
		once(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { c.Next() })).ServeHTTP(c.Writer, c.Request)
		c.Abort()
	}, func(c *gin.Context) { c.String(402, "declined") })
	url = s.listen(r)
	s.answered(s.post(url+"/once", "", key), 402, "declined")
	s.refused(s.post(url+"/once", "", key), 500, "outcome_unknown")
	s.logged("use ginlock")
}

func TestSilentNetHTTPHandlerMountedInAFramework(t *testing.T) {
	eachReal(t, func(s *site) {
		silent := httplock.Idempotent(s.locker, "s")(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
		url := s.serve("/p", silent.ServeHTTP) + "/p"
		s.answered(s.post(url, "", key), 200, "")
		s.replayed(s.post(url, "", key), 200, "")
	})
}

func TestGinStatusWithAnErrorDoesNotRunAgain(t *testing.T) {
	s := realSite(t, "gin")
	r := gin.New()
	r.Use(ginlock.Idempotent(s.locker, "s"))
	r.POST("/204", func(c *gin.Context) {
		c.Status(204)
		_ = c.Error(errors.New("no receipt was mailed"))
	})
	r.POST("/200", func(c *gin.Context) { c.JSON(200, func() {}) })
	url := s.listen(r)
	for _, status := range []int{204, 200} {
		url, key := fmt.Sprint(url, "/", status), fmt.Sprint(key, status)
		s.answered(s.post(url, "", key), status, "")
		equal(t, s.refused(s.post(url, "", key), 410, "response_gone").OriginalStatus, status)
	}
}

func TestGinAnswerThatBeganOnAWriterFurtherOutIsNotReplayedInPart(t *testing.T) {
	s := realSite(t, "gin")
	r := gin.New()
	r.POST("/p", func(c *gin.Context) { c.Set("below", c.Writer) }, ginlock.Idempotent(s.locker, "s"), func(c *gin.Context) {
		_, _ = c.MustGet("below").(gin.ResponseWriter).WriteString("row 1,")
		c.String(201, "row 2")
	})
	url := s.listen(r) + "/p"
	s.answered(s.post(url, "", key), 200, "row 1,row 2")
	equal(t, s.refused(s.post(url, "", key), 410, "response_gone").OriginalStatus, 200)
}

func TestEchoErrorIsRecordedAsIfTheClientHadStayed(t *testing.T) {
	for name, forNobody := range map[string]func(echo.Context){
		"499":     func(c echo.Context) { _ = c.NoContent(499) },
		"nothing": func(echo.Context) {},
	} {
		t.Run(name, func(t *testing.T) {
			s := realSite(t, "echo")
			e := echo.New()
			e.HTTPErrorHandler = func(err error, c echo.Context) {
				if c.Request().Context().Err() != nil {
					forNobody(c)
				} else {
					e.DefaultHTTPErrorHandler(err, c)
				}
			}
			ctx, hangUp := context.WithCancel(bg)
			defer hangUp()
			e.POST("/p", func(echo.Context) error {
				s.runs.Add(1)
				hangUp()
				return errDeclined
			}, echolock.Idempotent(s.locker, "s"))
			e.ServeHTTP(httptest.NewRecorder(), s.request(ctx, "/p", "", key))
			s.replayed(s.post(s.listen(e)+"/p", "", key), 402, declined)
			equal(t, s.runs.Load(), 1)
		})
	}
}

func TestEchoHookFurtherInRunsOnceForAnErrorAndItsReplay(t *testing.T) {
	s := realSite(t, "echo")
	hook := func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c echo.Context) error {
			c.Response().Before(func() {
				c.Response().Header().Add("X-Charge", fmt.Sprint(s.runs.Add(1), ":", c.Response().Status))
			})
			return next(c)
		}
	}
	wrapped := echo.WrapMiddleware(func(next http.Handler) http.Handler { return next })
	for scope, further := range map[string][]echo.MiddlewareFunc{"plain": {hook}, "inside": {wrapped, hook}, "outside": {hook, wrapped}, "between": {wrapped, hook, wrapped}} {
		s.runs.Store(0)
		e := echo.New()
		e.Use(echolock.Idempotent(s.locker, scope), echolock.Lock(s.locker, "l"))
		e.POST("/p", decline, further...)
		url := s.listen(e) + "/p"
		for range 2 {
			got := s.post(url, "", key)
			s.answered(got, 402, declined)
			equal(t, fmt.Sprint(scope, got.Header["X-Charge"]), scope+"[1:402]")
		}
	}
}

// stamped adds a header at the last moment.
type stamped struct{ http.ResponseWriter }

func (w stamped) WriteHeader(status int) {
	w.Header().Add("X-Stamp", "1")
	w.ResponseWriter.WriteHeader(status)
}

func TestEchoErrorGoesThroughAWriterFurtherIn(t *testing.T) {
	s := realSite(t, "echo")
	for name, stamp := range map[string]echo.MiddlewareFunc{
		"response": echo.WrapMiddleware(func(next http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { next.ServeHTTP(stamped{w}, r) })
		}),
		"writer": func(next echo.HandlerFunc) echo.HandlerFunc {
			return func(c echo.Context) error {
				c.Response().Writer = stamped{c.Response().Writer}
				return next(c)
			}
		},
	} {
		for _, guard := range []echo.MiddlewareFunc{echolock.Lock(s.locker, "l"), echolock.Idempotent(s.locker, name)} {
			e := echo.New()
			e.POST("/p", decline, guard, stamp)
			got := s.post(s.listen(e)+"/p", "", key)
			s.answered(got, 402, declined)
			equal(t, fmt.Sprint(name, got.Header["X-Stamp"]), name+"[1]")
		}
	}
}

func TestEchoHookFurtherOutRunsThoughAWriterFurtherInStays(t *testing.T) {
	s := realSite(t, "echo")
	outside := func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c echo.Context) error {
			response, below := c.Response(), c.Response().Writer
			response.Before(func() { response.Header().Add("X-Session", "1") })
			response.Writer = opaque{below}
			defer func() { c.Response().Writer = below }()
			return next(c)
		}
	}
	e := echo.New()
	e.POST("/p", decline, outside, echolock.Idempotent(s.locker, "s"), func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c echo.Context) error {
			c.Response().Writer = opaque{c.Response().Writer}
			return next(c)
		}
	})
	got := s.post(s.listen(e)+"/p", "", key)
	s.answered(got, 402, declined)
	equal(t, got.Header.Get("X-Session"), "1")
}

func TestEchoHookFurtherOutStaysOutOfTheRecordThoughTheChainHasItsOwnResponse(t *testing.T) {
	s := realSite(t, "echo")
	session := func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c echo.Context) error {
			response, ids := c.Response(), c.Request().Header["X-Id"]
			response.Before(func() { response.Header()["X-Session"] = append(response.Header()["X-Session"], ids...) })
			return next(c)
		}
	}
	wrapped := echo.WrapMiddleware(func(next http.Handler) http.Handler { return next })
	e := echo.New()
	e.POST("/p", decline, session, wrapped, echolock.Idempotent(s.locker, "s"), func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c echo.Context) error {
			c.SetResponse(echo.NewResponse(opaque{c.Response().Writer}, e))
			return next(c)
		}
	})
	url := s.listen(e) + "/p"
	equal(t, s.post(url, "", key, "X-Id: first").Header.Get("X-Session"), "first")
	retry := s.post(url, "", key)
	s.replayed(retry, 402, declined)
	equal(t, retry.Header.Get("X-Session"), "")
}

// answerThrough has a handler under Idempotent leave a writer of its own in the
// Response, and answer "done" with a Content-Length.
func answerThrough(t *testing.T, wrap func(http.ResponseWriter) http.ResponseWriter) (*echo.Response, *httptest.ResponseRecorder) {
	s := realSite(t, "echo")
	e, w := echo.New(), httptest.NewRecorder()
	c := e.NewContext(s.request(bg, "/p", "", key), w)
	c.SetPath("/p")
	s.ok(echolock.Idempotent(s.locker, "s")(func(c echo.Context) error {
		c.Response().Writer = wrap(c.Response().Writer)
		c.Response().Header().Set("Content-Length", "4")
		return c.String(200, "done")
	})(c))
	return c.Response(), w
}

func TestEchoMiddlewareFurtherOutCountsTheLastByte(t *testing.T) {
	response, w := answerThrough(t, func(w http.ResponseWriter) http.ResponseWriter { return opaque{w} })
	equal(t, fmt.Sprint(w.Body, response.Size), "done 4")
}

// buffered keeps the body until Flush.
type buffered struct {
	http.ResponseWriter
	body *bufio.Writer
}

func (w buffered) Write(p []byte) (int, error) { return w.body.Write(p) }
func (w buffered) Flush()                      { _ = w.body.Flush() }

func TestEchoMiddlewareFurtherOutFlushesAWriterFurtherIn(t *testing.T) {
	response, w := answerThrough(t, func(w http.ResponseWriter) http.ResponseWriter { return buffered{w, bufio.NewWriter(w)} })
	response.Flush()
	equal(t, w.Body.String(), "done")
}

func TestEchoErrorHandlerThatAnswersOnlyOnce(t *testing.T) {
	s := realSite(t, "echo")
	e := echo.New()
	e.HTTPErrorHandler = func(err error, c echo.Context) {
		if c.Get("handled") == nil {
			c.Set("handled", true)
			e.DefaultHTTPErrorHandler(err, c)
		}
	}
	e.POST("/p", decline, echolock.Idempotent(s.locker, "s"))
	url := s.listen(e) + "/p"
	s.answered(s.post(url, "", key), 402, declined)
	s.replayed(s.post(url, "", key), 402, declined)
}

func TestGinClientErrorThatIsLeftToMiddlewareCountsAsA500(t *testing.T) {
	s := realSite(t, "gin")
	r := gin.New()
	r.POST("/p", func(c *gin.Context) {
		if c.Next(); len(c.Errors) > 0 {
			c.String(-1, "amount is missing")
		}
	}, ginlock.Idempotent(s.locker, "s"), func(c *gin.Context) { c.Status(400); _ = c.Error(io.EOF) })
	url := s.listen(r) + "/p"
	s.answered(s.post(url, "", key), 400, "amount is missing")
	s.staysUnknown(url, key)
}

// Generated routers apply their middleware for each request.
func TestRouterThatIsMountedByHandIsNoShim(t *testing.T) {
	s := realSite(t, "gin")
	once, mux, r := httplock.Idempotent(s.locker, "s"), http.NewServeMux(), gin.New()
	mux.HandleFunc("/p", func(w http.ResponseWriter, r *http.Request) { once(http.HandlerFunc(done)).ServeHTTP(w, r) })
	r.POST("/p", func(c *gin.Context) { mux.ServeHTTP(c.Writer, c.Request) })
	url := s.listen(r) + "/p"
	s.answered(s.post(url, "", key), 200, "done")
	s.replayed(s.post(url, "", key), 200, "done")
}

func TestSilentNetHTTPHandlerMountedByHand(t *testing.T) {
	s := realSite(t, "mux")
	h := httplock.Idempotent(s.locker, "s")(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	r, e := gin.New(), echo.New()
	r.POST("/p", func(c *gin.Context) { h.ServeHTTP(c.Writer, c.Request) })
	e.POST("/p", func(c echo.Context) error { h.ServeHTTP(c.Response(), c.Request()); return nil })
	for i, url := range []string{s.listen(r), s.listen(e)} {
		s.answered(s.post(url+"/p", "", fmt.Sprint(key, i)), 200, "")
		s.replayed(s.post(url+"/p", "", fmt.Sprint(key, i)), 200, "")
	}
}

func TestShimBehindAWriterWithoutUnwrap(t *testing.T) {
	s := realSite(t, "echo")
	e := echo.New()
	e.POST("/p", decline, echo.WrapMiddleware(func(next http.Handler) http.Handler {
		guarded := httplock.Idempotent(s.locker, "s")(next)
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { guarded.ServeHTTP(stamped{w}, r) })
	}))
	url := s.listen(e) + "/p"
	s.answered(s.post(url, "", key), 402, declined)
	s.refused(s.post(url, "", key), 500, "outcome_unknown")
}

func TestShimThatIsBuiltOnce(t *testing.T) {
	type carrierKey struct{}
	type carrier struct{ c *gin.Context }
	s := realSite(t, "gin")
	h := httplock.Idempotent(s.locker, "s")(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		r.Context().Value(carrierKey{}).(*carrier).c.Next()
	}))
	r := gin.New()
	r.POST("/p", ginlock.Lock(s.locker, "l"), func(c *gin.Context) {
		ctx, cancel := context.WithCancel(context.WithValue(c.Request.Context(), carrierKey{}, &carrier{c}))
		defer cancel()
		h.ServeHTTP(c.Writer, c.Request.WithContext(ctx))
		c.Abort()
	}, func(c *gin.Context) { c.String(402, "declined") })
	url := s.listen(r) + "/p"
	s.answered(s.post(url, "", key), 402, "declined")
	s.refused(s.post(url, "", key), 500, "outcome_unknown")
}

func TestShimReplaysOnlyASuccessThatShowsItselfWhole(t *testing.T) {
	s := realSite(t, "echo")
	e := echo.New()
	e.Use(echo.WrapMiddleware(httplock.Idempotent(s.locker, "s")))
	broken := iotest.ErrReader(io.ErrUnexpectedEOF)
	e.POST("/half", func(c echo.Context) error {
		return c.Stream(200, "text/csv", io.MultiReader(strings.NewReader("half"), broken))
	})
	e.POST("/none", func(c echo.Context) error { return c.Stream(200, "text/csv", broken) })
	e.POST("/json", echo.WrapHandler(http.HandlerFunc(paid)))
	e.POST("/empty", func(c echo.Context) error { return c.NoContent(202) })
	url := s.listen(e)
	twice := func(path string) reply {
		s.post(url+path, "", key+path)
		return s.post(url+path, "", key+path)
	}
	s.refused(twice("/half"), 410, "response_gone")
	s.logged("use echolock")
	s.refused(twice("/none"), 410, "response_gone")
	s.replayed(twice("/json"), 201, receipt)
	s.replayed(twice("/empty"), 202, "")
}

func TestEchoErrorAfterASwallowedRefusalIsStored(t *testing.T) {
	s := realSite(t, "echo")
	notify := httplock.Lock(s.locker, "{query:none}")(http.HandlerFunc(done))
	e := echo.New()
	e.POST("/p", func(c echo.Context) error {
		notify.ServeHTTP(muted{c.Response()}, c.Request())
		return errDeclined
	}, echolock.Idempotent(s.locker, "s"))
	url := s.listen(e) + "/p"
	s.answered(s.post(url, "", key), 402, declined)
	s.replayed(s.post(url, "", key), 402, declined)
}

func TestSetUpInAFrameworksCallbackIsNoShim(t *testing.T) {
	s := realSite(t, "gin")
	url := s.listen(gin.New(func(r *gin.Engine) {
		r.POST("/p", gin.WrapH(httplock.Idempotent(s.locker, "s")(http.HandlerFunc(done))))
	})) + "/p"
	s.answered(s.post(url, "", key), 200, "done")
	s.replayed(s.post(url, "", key), 200, "done")
}
