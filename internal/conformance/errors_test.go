package conformance

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/gin-gonic/gin"
	"github.com/labstack/echo/v4"

	"github.com/redlatch/redlatch/echolock"
	"github.com/redlatch/redlatch/ginlock"
	"github.com/redlatch/redlatch/httplock"
	"github.com/redlatch/redlatch/internal/redistest"
	"github.com/redlatch/redlatch/internal/rig"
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
	s := rig.Real(t)
	seen := make(chan error, 2)
	e := echo.New()
	e.HTTPErrorHandler = func(_ error, c echo.Context) { // which ignores Committed, and reads the body
		body, _ := io.ReadAll(c.Request().Body)
		_ = c.String(402, "declined "+string(body))
	}
	e.POST("/p", decline, onError(func(err error) error { seen <- err; return err }), echolock.Idempotent(s.Locker, "s"))
	url := s.Listen(e) + "/p"
	s.Answered(s.Post(url, "5", rig.Key), 402, "declined 5")
	rig.Equal(t, errors.Is(redistest.Receive(t, seen), errDeclined), true)
	s.Replayed(s.Post(url, "5", rig.Key), 402, "declined 5")
}

func TestEchoErrorThatIsTranslatedFurtherOut(t *testing.T) {
	s := rig.Real(t)
	e := echo.New()
	e.Use(onError(func(err error) error {
		if err != nil {
			return echo.NewHTTPError(400, "translated")
		}
		return nil
	}), echolock.Idempotent(s.Locker, "s"))
	e.POST("/domain", func(echo.Context) error { s.Runs.Add(1); return errors.New("no funds") })
	e.POST("/http", decline)
	url := s.Listen(e)
	const translated = `{"message":"translated"}` + "\n"

	// The error handler makes a 500 of this one.
	s.Answered(s.Post(url+"/domain", "", rig.Key), 400, translated)
	s.StaysUnknown(url+"/domain", rig.Key)
	s.Logged("the handler answered 500: no funds")

	s.Answered(s.Post(url+"/http", "", rig.Key+"b"), 400, translated)
	s.Logged("the client got 400, and retries get 402")
	s.Replayed(s.Post(url+"/http", "", rig.Key+"b"), 402, `{"message":"declined"}`+"\n")
}

func TestEchoHooksOfTheHandlerRunForItsError(t *testing.T) {
	s := rig.Real(t)
	written := make(chan bool, 8)
	e := echo.New()
	e.POST("/p", func(c echo.Context) error {
		c.Response().Before(func() { c.Response().Header().Add("Set-Cookie", "flash=1") })
		c.Response().After(func() { written <- true })
		return errDeclined
	}, echolock.Idempotent(s.Locker, "s"))
	got := s.Post(s.Listen(e)+"/p", "", rig.Key)
	rig.Equal(t, fmt.Sprint(got.StatusCode, got.Header["Set-Cookie"]), "402 [flash=1]")
	redistest.Receive(t, written)
}

func TestEchoErrorHandlerThatPanics(t *testing.T) {
	s := rig.Real(t)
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
	}, echolock.Idempotent(s.Locker, "s"))
	url := s.Listen(e) + "/p"
	s.Answered(s.Post(url, "", rig.Key), 500, "recovered")
	s.Refused(s.Post(url, "", rig.Key), 500, "outcome_unknown")
}

func TestGinStatusWithAnErrorDoesNotRunAgain(t *testing.T) {
	s := rig.Real(t)
	r := gin.New()
	r.Use(ginlock.Idempotent(s.Locker, "s"))
	r.POST("/204", func(c *gin.Context) {
		c.Status(204)
		_ = c.Error(errors.New("no receipt was mailed"))
	})
	r.POST("/200", func(c *gin.Context) { c.JSON(200, func() {}) })
	url := s.Listen(r)
	for _, status := range []int{204, 200} {
		url, key := fmt.Sprint(url, "/", status), fmt.Sprint(rig.Key, status)
		s.Answered(s.Post(url, "", key), status, "")
		rig.Equal(t, s.Refused(s.Post(url, "", key), 410, "response_gone").OriginalStatus, status)
	}
}

func TestGinAnswerThatBeganOnAWriterFurtherOutIsNotReplayedInPart(t *testing.T) {
	s := rig.Real(t)
	r := gin.New()
	r.POST("/p", func(c *gin.Context) { c.Set("below", c.Writer) }, ginlock.Idempotent(s.Locker, "s"), func(c *gin.Context) {
		_, _ = c.MustGet("below").(gin.ResponseWriter).WriteString("row 1,")
		c.String(201, "row 2")
	})
	url := s.Listen(r) + "/p"
	s.Answered(s.Post(url, "", rig.Key), 200, "row 1,row 2")
	rig.Equal(t, s.Refused(s.Post(url, "", rig.Key), 410, "response_gone").OriginalStatus, 200)
}

func TestEchoErrorIsRecordedAsIfTheClientHadStayed(t *testing.T) {
	for name, forNobody := range map[string]func(echo.Context){
		"499":     func(c echo.Context) { _ = c.NoContent(499) },
		"nothing": func(echo.Context) {},
	} {
		t.Run(name, func(t *testing.T) {
			s := rig.Real(t)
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
				s.Runs.Add(1)
				hangUp()
				return errDeclined
			}, echolock.Idempotent(s.Locker, "s"))
			e.ServeHTTP(httptest.NewRecorder(), s.Request(ctx, "/p", "", rig.Key))
			s.Replayed(s.Post(s.Listen(e)+"/p", "", rig.Key), 402, declined)
			rig.Equal(t, s.Runs.Load(), 1)
		})
	}
}

func TestEchoHookFurtherInRunsOnceForAnError(t *testing.T) {
	s := rig.Real(t)
	hook := func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c echo.Context) error {
			c.Response().Before(func() {
				c.Response().Header().Add("X-Charge", fmt.Sprint(s.Runs.Add(1), ":", c.Response().Status))
			})
			return next(c)
		}
	}
	wrapped := echo.WrapMiddleware(func(next http.Handler) http.Handler { return next })
	for scope, further := range map[string][]echo.MiddlewareFunc{"plain": {hook}, "inside": {wrapped, hook}, "outside": {hook, wrapped}, "between": {wrapped, hook, wrapped}} {
		s.Runs.Store(0)
		e := echo.New()
		e.Use(echolock.Idempotent(s.Locker, scope), echolock.Lock(s.Locker, "l"))
		e.POST("/p", decline, further...)
		url := s.Listen(e) + "/p"
		for _, want := range []string{"[1:402]", "[]"} {
			got := s.Post(url, "", rig.Key)
			s.Answered(got, 402, declined)
			rig.Equal(t, fmt.Sprint(scope, got.Header["X-Charge"]), scope+want)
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
	s := rig.Real(t)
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
		for _, guard := range []echo.MiddlewareFunc{echolock.Lock(s.Locker, "l"), echolock.Idempotent(s.Locker, name)} {
			e := echo.New()
			e.POST("/p", decline, guard, stamp)
			got := s.Post(s.Listen(e)+"/p", "", rig.Key)
			s.Answered(got, 402, declined)
			rig.Equal(t, fmt.Sprint(name, got.Header["X-Stamp"]), name+"[1]")
		}
	}
}

func TestEchoHookFurtherOutRunsThoughAWriterFurtherInStays(t *testing.T) {
	s := rig.Real(t)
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
	e.POST("/p", decline, outside, echolock.Idempotent(s.Locker, "s"), func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c echo.Context) error {
			c.Response().Writer = opaque{c.Response().Writer}
			return next(c)
		}
	})
	got := s.Post(s.Listen(e)+"/p", "", rig.Key)
	s.Answered(got, 402, declined)
	rig.Equal(t, got.Header.Get("X-Session"), "1")
}

func TestEchoHookFurtherOutStaysOutOfTheRecordThoughTheChainHasItsOwnResponse(t *testing.T) {
	s := rig.Real(t)
	session := func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c echo.Context) error {
			response, ids := c.Response(), c.Request().Header["X-Id"]
			response.Before(func() { response.Header()["X-Session"] = append(response.Header()["X-Session"], ids...) })
			return next(c)
		}
	}
	wrapped := echo.WrapMiddleware(func(next http.Handler) http.Handler { return next })
	e := echo.New()
	e.POST("/p", decline, session, wrapped, echolock.Idempotent(s.Locker, "s"), func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c echo.Context) error {
			c.SetResponse(echo.NewResponse(opaque{c.Response().Writer}, e))
			return next(c)
		}
	})
	url := s.Listen(e) + "/p"
	rig.Equal(t, s.Post(url, "", rig.Key, "X-Id: first").Header.Get("X-Session"), "first")
	retry := s.Post(url, "", rig.Key)
	s.Replayed(retry, 402, declined)
	rig.Equal(t, retry.Header.Get("X-Session"), "")
}

// answerThrough has a handler under Idempotent leave a writer of its own in the
// Response, and answer "done" with a Content-Length.
func answerThrough(t *testing.T, wrap func(http.ResponseWriter) http.ResponseWriter) (*echo.Response, *httptest.ResponseRecorder) {
	s := rig.Real(t)
	e, w := echo.New(), httptest.NewRecorder()
	c := e.NewContext(s.Request(bg, "/p", "", rig.Key), w)
	c.SetPath("/p")
	s.OK(echolock.Idempotent(s.Locker, "s")(func(c echo.Context) error {
		c.Response().Writer = wrap(c.Response().Writer)
		c.Response().Header().Set("Content-Length", "4")
		return c.String(200, "done")
	})(c))
	return c.Response(), w
}

func TestEchoMiddlewareFurtherOutCountsTheLastByte(t *testing.T) {
	response, w := answerThrough(t, func(w http.ResponseWriter) http.ResponseWriter { return opaque{w} })
	rig.Equal(t, fmt.Sprint(w.Body, response.Size), "done 4")
}

// buffered keeps the body until Flush.
type buffered struct {
	http.ResponseWriter
	body *bufio.Writer
}

func (w buffered) Write(p []byte) (int, error) { return w.body.Write(p) }

func (w buffered) Flush() { _ = w.body.Flush() }

func TestEchoMiddlewareFurtherOutFlushesAWriterFurtherIn(t *testing.T) {
	response, w := answerThrough(t, func(w http.ResponseWriter) http.ResponseWriter { return buffered{w, bufio.NewWriter(w)} })
	response.Flush()
	rig.Equal(t, w.Body.String(), "done")
}

func TestEchoErrorHandlerThatAnswersOnlyOnce(t *testing.T) {
	s := rig.Real(t)
	e := echo.New()
	e.HTTPErrorHandler = func(err error, c echo.Context) {
		if c.Get("handled") == nil {
			c.Set("handled", true)
			e.DefaultHTTPErrorHandler(err, c)
		}
	}
	e.POST("/p", decline, echolock.Idempotent(s.Locker, "s"))
	url := s.Listen(e) + "/p"
	s.Answered(s.Post(url, "", rig.Key), 402, declined)
	s.Replayed(s.Post(url, "", rig.Key), 402, declined)
}

func TestGinClientErrorThatIsLeftToMiddlewareCountsAsA500(t *testing.T) {
	s := rig.Real(t)
	r := gin.New()
	r.POST("/p", func(c *gin.Context) {
		if c.Next(); len(c.Errors) > 0 {
			c.String(-1, "amount is missing")
		}
	}, ginlock.Idempotent(s.Locker, "s"), func(c *gin.Context) { c.Status(400); _ = c.Error(io.EOF) })
	url := s.Listen(r) + "/p"
	s.Answered(s.Post(url, "", rig.Key), 400, "amount is missing")
	s.StaysUnknown(url, rig.Key)
}

func TestEchoErrorAfterASwallowedRefusalIsStored(t *testing.T) {
	s := rig.Real(t)
	notify := httplock.Lock(s.Locker, "{query:none}")(http.HandlerFunc(rig.Done))
	e := echo.New()
	e.POST("/p", func(c echo.Context) error {
		notify.ServeHTTP(rig.Mute(c.Response()), c.Request())
		return errDeclined
	}, echolock.Idempotent(s.Locker, "s"))
	url := s.Listen(e) + "/p"
	s.Answered(s.Post(url, "", rig.Key), 402, declined)
	s.Replayed(s.Post(url, "", rig.Key), 402, declined)
}
