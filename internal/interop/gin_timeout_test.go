//go:build !race

// When its time is up, gin-contrib/timeout uses the handler's context from a second
// goroutine. The race detector reports that with or without redlatch.

package interop

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/gin-contrib/timeout"
	"github.com/gin-gonic/gin"
	"github.com/klauspost/compress/gzhttp"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/ginlock"
	"github.com/redlatch/redlatch/httplock"
	"github.com/redlatch/redlatch/internal/redistest"
)

func TestGinHandlerThatOutlastsTheTimeoutDoesNotRunAgain(t *testing.T) {
	locker, _ := newLocker(t)
	// On a busy machine the time can be up before the handler has begun.
	for limit := 200 * time.Millisecond; limit < redistest.Patience; limit *= 2 {
		began, timedOut, ended := make(chan struct{}), make(chan struct{}), make(chan struct{})
		guard := ginlock.Idempotent(locker, limit.String())
		slow, quick := gin.New(), gin.New()
		slow.POST("/orders/:id", timeout.New(timeout.WithTimeout(limit)), func(c *gin.Context) {
			defer close(ended)
			c.Next()
		}, guard, func(c *gin.Context) {
			close(began)
			<-timedOut
			c.String(201, "charged")
		})
		quick.POST("/orders/:id", guard, func(c *gin.Context) { c.String(201, "charged again") })

		first := listen(t, slow).post(t, strings.NewReader(form))
		select {
		case <-began:
			close(timedOut)
		default:
			close(timedOut)
			continue
		}
		redistest.Receive(t, ended)
		if second := listen(t, quick).post(t, strings.NewReader(form)); first.status != 408 || second.code() != unknown {
			t.Errorf("got %v, then %v", first, second)
		}
		return
	}
	t.Fatal("the handler never began")
}

// An overrun is Ann's request, whose time is up while its chain still runs.
type overrun struct {
	*gin.Engine
	ended chan struct{}
}

type loginKey struct{}

// newOverrun serves chain at /slow. The time is up only once arrived has returned,
// however busy the machine is.
func newOverrun(t *testing.T, arrived func(), response gin.HandlerFunc, chain ...gin.HandlerFunc) *overrun {
	procs := runtime.GOMAXPROCS(1) // so that the pool gives the next request the same context
	t.Cleanup(func() { runtime.GOMAXPROCS(procs) })
	o := &overrun{gin.New(), make(chan struct{})}
	expire := timeout.New(timeout.WithTimeout(500*time.Millisecond), timeout.WithResponse(func(c *gin.Context) {
		arrived()
		response(c)
	}))
	o.POST("/slow", append([]gin.HandlerFunc{expire, func(c *gin.Context) {
		defer close(o.ended)
		c.Next()
	}}, chain...)...)
	return o
}

func tooLate(c *gin.Context) { c.String(408, "too late") }

func postAs(r http.Handler, path, user string) *httptest.ResponseRecorder {
	w, request := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, path, nil)
	request.Header.Set("Idempotency-Key", "k")
	request.Header.Set("X-User", user)
	r.ServeHTTP(w, request.WithContext(context.WithValue(request.Context(), loginKey{}, user)))
	return w
}

// endDuringBobsRequest calls release while Gin's context serves Bob, waits for the
// end of Ann's chain, and checks that Bob's request has not noticed.
func (o *overrun) endDuringBobsRequest(t *testing.T, release func()) {
	o.POST("/me", func(c *gin.Context) {
		release()
		redistest.Receive(t, o.ended)
		c.String(200, "%s %s %t", c.GetHeader("X-User"), c.Request.Context().Value(loginKey{}), c.IsAborted())
	})
	if w := postAs(o.Engine, "/me", "bob"); w.Code != 200 || w.Body.String() != "bob bob false" {
		t.Errorf("Bob got %d %q", w.Code, w.Body)
	}
}

// deaf keeps every status to itself, so that a writer further out hears of no timeout.
type deaf struct{ gin.ResponseWriter }

func (deaf) WriteHeader(int) {}
func (deaf) WriteHeaderNow() {}

func TestGinHandlerThatOutlastsTheTimeoutLeavesTheNextRequestAlone(t *testing.T) {
	locker, _ := newLocker(t)
	for name, chain := range map[string][]gin.HandlerFunc{
		"Lock":       {ginlock.Lock(locker, "l")},
		"Idempotent": {ginlock.Idempotent(locker, "a")},
		"both":       {ginlock.Idempotent(locker, "b"), ginlock.Lock(locker, "l")},
		"unheard":    {ginlock.Lock(locker, "l"), func(c *gin.Context) { c.Writer = deaf{c.Writer} }},
	} {
		t.Run(name, func(t *testing.T) {
			answered, resume := make(chan struct{}), make(chan struct{})
			o := newOverrun(t, func() { redistest.Receive(t, answered) }, tooLate, append(chain, func(c *gin.Context) {
				c.String(201, "charged")
				close(answered)
				<-resume
			})...)
			postAs(o.Engine, "/slow", "ann")
			o.endDuringBobsRequest(t, func() { close(resume) })
		})
	}
}

func TestGinWaitThatOutlastsTheTimeoutLeavesTheNextRequestAlone(t *testing.T) {
	locker, _ := newLocker(t)
	render := ginlock.WithRefusal(func(c *gin.Context, p *httplock.Problem) { c.String(p.Status, p.Code) })
	for _, name := range []string{"granted", "refused"} {
		t.Run(name, func(t *testing.T) {
			held, err := locker.TryLock(t.Context(), name)
			if err != nil {
				t.Fatal(err)
			}
			unlock := func() { _ = held.Unlock(t.Context()) }
			ctx, giveUp := context.WithCancel(t.Context())
			defer giveUp()
			once := ginlock.Idempotent(locker, name)
			o := newOverrun(t, func() {
				redistest.Await(t, "the request waits", func() bool {
					info, _ := locker.Inspect(t.Context(), name)
					return info.Waiters == 1
				})
			}, tooLate, once, func(c *gin.Context) {
				waiting, stop := context.WithCancel(c.Request.Context())
				context.AfterFunc(ctx, stop)
				c.Request = c.Request.WithContext(waiting)
			}, ginlock.Lock(locker, name, httplock.WithWait(time.Hour), render), func(*gin.Context) { t.Error("the handler ran") })
			postAs(o.Engine, "/slow", "ann")
			o.endDuringBobsRequest(t, map[string]func(){"granted": unlock, "refused": giveUp}[name])
			unlock()

			quick := gin.New()
			quick.POST("/slow", once, func(c *gin.Context) { c.String(201, "charged") })
			if retry := postAs(quick, "/slow", "ann"); retry.Code != 201 {
				t.Errorf("nothing had begun, and the retry got %d %q", retry.Code, retry.Body)
			}
		})
	}
}

// leaveWhen is a timeout middleware as people write it. Its goroutine does not recover.
func leaveWhen(timeIsUp func()) gin.HandlerFunc {
	return func(c *gin.Context) {
		go c.Next()
		timeIsUp()
		c.AbortWithStatus(504)
	}
}

// bobIsTurnedAway sends Ann's request to chain, and Bob's when her time is up. Her
// goroutine is released, and ends, while his is in a middleware that refuses him.
// Gin's loop over the handlers, were hers to return to it, would go on with his.
func bobIsTurnedAway(t *testing.T, front func(http.Handler) http.Handler, timeIsUp, release func(), chain ...gin.HandlerFunc) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1)) // so that the pools give Bob what Ann had
	r, ended := gin.New(), make(chan struct{})
	r.POST("/slow", append([]gin.HandlerFunc{leaveWhen(timeIsUp), func(c *gin.Context) {
		defer close(ended)
		c.Next()
	}}, chain...)...)
	r.POST("/me", func(c *gin.Context) {
		release()
		redistest.Receive(t, ended)
		c.String(401, "%s %t", c.GetHeader("X-User"), c.IsAborted())
		c.Abort()
	}, func(*gin.Context) { t.Error("Bob's handler ran") })
	h := front(r)
	postAs(h, "/slow", "ann")
	if w := postAs(h, "/me", "bob"); w.Code != 401 || w.Body.String() != "bob false" || w.Header().Get("Retry-After") != "" {
		t.Errorf("Bob got %d %q %v", w.Code, w.Body, w.Header())
	}
}

func direct(h http.Handler) http.Handler { return h }

// pooled gives each request the same writer.
func pooled(h http.Handler) http.Handler {
	compressed := gzhttp.GzipHandler(h)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Header.Set("Accept-Encoding", "gzip")
		compressed.ServeHTTP(struct {
			http.ResponseWriter
			http.Hijacker
		}{ResponseWriter: w}, r)
	})
}

func TestGinWaitThatOutlastsTheTimeoutLetsTheNextRequestPastNothing(t *testing.T) {
	locker, _ := newLocker(t)
	once, recovery := ginlock.Idempotent(locker, "s"), gin.RecoveryWithWriter(io.Discard)
	for name, test := range map[string]struct {
		front  func(http.Handler) http.Handler
		before []gin.HandlerFunc
	}{
		"alone":    {direct, nil},
		"nested":   {direct, []gin.HandlerFunc{once}},
		"recovery": {direct, []gin.HandlerFunc{recovery, once, recovery}},
		"pooled":   {pooled, nil},
	} {
		t.Run(name, func(t *testing.T) {
			held, err := locker.TryLock(t.Context(), name)
			if err != nil {
				t.Fatal(err)
			}
			bobIsTurnedAway(t, test.front, func() {
				redistest.Await(t, "the request waits", func() bool {
					info, _ := locker.Inspect(t.Context(), name)
					return info.Waiters == 1
				})
			}, func() { _ = held.Unlock(t.Context()) }, append(test.before, ginlock.Lock(locker, name, httplock.WithWait(time.Hour)))...)
		})
	}
}

func TestGinGuardThatOutlastsTheTimeoutSendsTheNextRequestNothing(t *testing.T) {
	for name, after := range map[string]core.EventKind{"last byte": core.EventReleased, "refusal": core.EventHeld, "replay": core.EventReplayed} {
		t.Run(name, func(t *testing.T) {
			arrived, resume := make(chan struct{}), make(chan struct{})
			locker, _ := newLocker(t, core.WithObserver(func(_ context.Context, e core.Event) {
				if e.Kind == after {
					close(arrived)
					<-resume
				}
			}))
			guard, receipt := ginlock.Lock(locker, "l"), func(c *gin.Context) {
				c.Header("Content-Length", "7")
				c.String(201, "receipt")
			}
			if name == "refusal" {
				_, _ = locker.TryLock(t.Context(), "l")
			}
			if name == "replay" {
				guard = ginlock.Idempotent(locker, "s")
				first := gin.New()
				first.POST("/slow", guard, receipt)
				postAs(first, "/slow", "ann")
			}
			bobIsTurnedAway(t, direct, func() { redistest.Receive(t, arrived) }, func() { close(resume) }, guard, receipt)
		})
	}
}

func TestGinTimeoutThatSetsNoStatusLetsNothingReachTheNextRequest(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1)) // so that the pool gives Bob Ann's context
	locker, _ := newLocker(t)
	for name, answer := range map[string]gin.HandlerFunc{
		"last byte": func(c *gin.Context) { c.Data(201, "text/plain", []byte("receipt")) },
		"status":    func(c *gin.Context) { c.Status(201) },
	} {
		r, answered, resume, ended := gin.New(), make(chan struct{}), make(chan struct{}), make(chan struct{})
		r.POST("/slow", func(c *gin.Context) {
			go func() {
				defer close(ended)
				c.Next()
			}()
			redistest.Receive(t, answered)
			c.Abort()
		}, ginlock.Lock(locker, name), func(c *gin.Context) {
			answer(c)
			close(answered)
			<-resume
		})
		r.POST("/me", func(c *gin.Context) {
			close(resume)
			redistest.Receive(t, ended)
			_, _ = c.Writer.WriteString("bob")
		})
		postAs(r, "/slow", "ann")
		if w := postAs(r, "/me", "bob"); w.Code != 200 || w.Body.String() != "bob" {
			t.Errorf("%s: Bob got %d %q", name, w.Code, w.Body)
		}
	}
}

// holding keeps the status to itself until the later handlers return, and then puts
// back the writer that it found, as middleware that signs an answer does.
func holding(c *gin.Context) {
	found := c.Writer
	c.Writer = deaf{found}
	c.Next()
	c.Writer = found
	found.WriteHeader(504)
}

func TestGinTimeoutsOwnStatusIsNotTakenForTheHandlers(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1)) // so that the pool gives Bob Ann's context
	locker, _ := newLocker(t)
	lock, patient := ginlock.Lock(locker, "l"), timeout.New(timeout.WithTimeout(time.Hour))
	charged, silent := func(c *gin.Context) { c.String(201, "charged") }, func(*gin.Context) {}
	for name, test := range map[string]struct {
		outside, inside, answer gin.HandlerFunc
		reused                  bool
	}{
		"alone":                {silent, silent, charged, false},
		"silent":               {silent, silent, silent, false},
		"in a second timeout":  {patient, silent, charged, false},
		"in a Lock":            {lock, silent, charged, false},
		"around a Lock":        {patient, lock, charged, false},
		"held back and reused": {silent, holding, silent, true},
	} {
		t.Run(name, func(t *testing.T) {
			once, slow, quick := ginlock.Idempotent(locker, name), gin.New(), gin.New()
			began, resume, ended := make(chan struct{}), make(chan struct{}), make(chan struct{})
			finish := func(*gin.Context) {
				close(resume)
				redistest.Receive(t, ended)
			}
			slow.POST("/slow", test.outside, leaveWhen(func() { redistest.Receive(t, began) }), func(c *gin.Context) {
				defer close(ended)
				c.Next()
			}, once, test.inside, func(c *gin.Context) {
				close(began)
				<-resume
				test.answer(c)
			})
			slow.POST("/me", finish)
			quick.POST("/slow", once, func(c *gin.Context) { c.String(201, "charged again") })
			postAs(slow, "/slow", "ann")
			if test.reused {
				postAs(slow, "/me", "bob")
			} else {
				finish(nil)
			}
			if retry := postAs(quick, "/slow", "ann"); !strings.Contains(retry.Body.String(), "outcome_unknown") {
				t.Errorf("the retry got %d %q", retry.Code, retry.Body)
			}
		})
	}
}

func TestGinAnswerThatATimeoutCutsIsNotReplayed(t *testing.T) {
	locker, _ := newLocker(t)
	row := func(c *gin.Context) { _, _ = io.WriteString(c.Writer, "row\n") }
	for name, test := range map[string]struct {
		start, response gin.HandlerFunc
		reused          bool
	}{
		"begun":       {row, tooLate, false},
		"reused":      {row, tooLate, true},
		"flushed":     {func(c *gin.Context) { row(c); c.Writer.Flush() }, tooLate, false},
		"status only": {func(*gin.Context) {}, func(c *gin.Context) { c.Status(504) }, false},
	} {
		t.Run(name, func(t *testing.T) {
			began, resume := make(chan struct{}), make(chan struct{})
			once := ginlock.Idempotent(locker, "{header:X-User}")
			o := newOverrun(t, func() { redistest.Receive(t, began) }, test.response, once, func(c *gin.Context) {
				test.start(c)
				close(began)
				<-resume
				row(c)
			})
			o.POST("/health", func(*gin.Context) {})
			postAs(o.Engine, "/slow", name)
			if test.reused {
				postAs(o.Engine, "/health", "bob")
			}
			close(resume)
			redistest.Receive(t, o.ended)

			quick := gin.New()
			quick.POST("/slow", once, func(c *gin.Context) { c.String(200, "again") })
			if retry := postAs(quick, "/slow", name); retry.Code != 410 && !strings.Contains(retry.Body.String(), "outcome_unknown") {
				t.Errorf("the retry got %d %q", retry.Code, retry.Body)
			}
		})
	}
}
