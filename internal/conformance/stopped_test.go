package conformance

import (
	"context"
	"encoding/csv"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/gin-gonic/gin"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/ginlock"
	"github.com/redlatch/redlatch/httplock"
	"github.com/redlatch/redlatch/internal/redistest"
)

// stopsOnce waits to be told to stop and answers 500, in its first run only.
func (s *site) stopsOnce(entered chan<- struct{}) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if s.runs.Load() == 1 {
			entered <- struct{}{}
			<-r.Context().Done()
			w.WriteHeader(500)
		}
		done(w, r)
	}
}

func TestOutageEndsALockBesideIdempotent(t *testing.T) {
	claim, held := idempotent("s", httplock.WithTTL(time.Hour)), lock("l", httplock.WithTTL(keptLease))
	for name, layers := range map[string][]layer{"inside": {claim, held}, "outside": {held, claim}} {
		t.Run(name, func(t *testing.T) {
			eachProxied(t, func(s *site, proxy *redistest.Proxy) {
				entered := make(chan struct{}, 1)
				stops := s.stopsOnce(entered)
				url := s.serve("/p", func(w http.ResponseWriter, r *http.Request) {
					stops(w, r)
					proxy.Set(nil)
				}, layers...) + "/p"
				first := s.start(bg, url, "", key)
				redistest.Receive(s, entered)
				proxy.Set(redistest.Always(redistest.Reset))
				s.answered(redistest.Receive(s, first), 500, "done")
				s.refused(s.retry(url), 500, "outcome_unknown")
				s.logged("the handler was cancelled")
				equal(s, s.runs.Load(), 1)
			})
		})
	}
}

// The lock's own context ends a moment before the one that the handler is given.
func TestHandlerThatWatchesTheOuterLockItself(t *testing.T) {
	eachReal(t, func(s *site) {
		url := s.serve("/p", func(w http.ResponseWriter, r *http.Request) {
			k, _ := core.FromContext(r.Context())
			_ = s.locker.ForceUnlock(bg, "l")
			_ = k.Extend(bg, time.Second) // finds the loss
			w.WriteHeader(500)
		}, lock("l"), idempotent("s")) + "/p"
		for i := range 20 {
			s.answered(s.post(url, "", fmt.Sprint(key, i)), 500, "")
			s.refused(s.post(url, "", fmt.Sprint(key, i)), 500, "outcome_unknown")
		}
	})
}

// beyondDeadline sends one request whose handler runs into a deadline that the
// server has set, and then answers as h does. It returns the URL for retries.
func (s *site) beyondDeadline(scope string, h http.HandlerFunc) string {
	entered := false
	router := s.router("/p", func(w http.ResponseWriter, r *http.Request) {
		entered = true
		if _, timed := r.Context().Deadline(); timed {
			<-r.Context().Done()
		}
		h(w, r)
	}, idempotent(scope))
	// On a busy machine the deadline can come before the handler.
	for limit := 50 * time.Millisecond; !entered; limit *= 2 {
		ctx, cancel := context.WithTimeout(bg, limit)
		router.ServeHTTP(httptest.NewRecorder(), s.request(ctx, "/p", "", key))
		cancel()
		if limit > redistest.Patience {
			s.Fatal("the handler never ran")
		}
	}
	return s.listen(router) + "/p"
}

func TestDeadlineAndThenAnAnswerThatIsNotStored(t *testing.T) {
	eachReal(t, func(s *site) {
		url := s.beyondDeadline("s", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(504) })
		s.refused(s.retry(url), 500, "outcome_unknown")
	})
}

func TestDeadlineBetweenIdempotentAndLock(t *testing.T) {
	s := realSite(t, "mux")
	entered := make(chan struct{}, 1)
	locked := s.router("/p", s.stopsOnce(entered), lock("l"))
	url := s.listen(httplock.Idempotent(s.locker, "s")(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, timeOut := context.WithCancel(r.Context())
		defer timeOut()
		go func() {
			select {
			case <-entered:
				timeOut()
			case <-ctx.Done():
			}
		}()
		locked.ServeHTTP(w, r.WithContext(ctx))
	}))) + "/p"
	s.answered(s.post(url, "", key), 500, "done")
	s.refused(s.post(url, "", key), 500, "outcome_unknown")
}

func TestAnswerBegunAfterTheDeadline(t *testing.T) {
	typed := func(contentType, body string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", contentType)
			_, _ = io.WriteString(w, body)
		}
	}
	cases := map[string]struct {
		h    http.HandlerFunc
		cut  bool
		body string
	}{
		"csv": {cut: true, h: func(w http.ResponseWriter, _ *http.Request) {
			rows := csv.NewWriter(w)
			_ = rows.Write([]string{"17"})
			rows.Flush()
		}},
		"ndjson":    {cut: true, h: typed("application/x-ndjson", "{}\n")},
		"half-json": {cut: true, h: typed("application/json", `[{},`)},
		"json":      {body: "17", h: typed("application/json", "17")},
		"untyped":   {body: "{}\n", h: typed("", "{}\n")},
		"sized":     {body: "1,2", h: sized("1,2", func(http.ResponseWriter) {})},
		"flushed": {cut: true, h: func(w http.ResponseWriter, r *http.Request) {
			typed("application/json", "{}\n")(w, r)
			_ = http.NewResponseController(w).Flush()
		}},
		"empty": {cut: true, h: func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(200) }},
	}
	eachReal(t, func(s *site) {
		for name, c := range cases {
			switch got := s.retry(s.beyondDeadline(name, c.h)); {
			case name == "flushed" && s.framework == "fiber": // whose test route does not stream
			case c.cut:
				s.refused(got, 500, "outcome_unknown")
			default:
				s.replayed(got, 200, c.body)
			}
		}
	})
}

func TestClaimLostWhileOnlyWaitingForALock(t *testing.T) {
	alone(t)
	eachReal(t, func(s *site) {
		k, err := s.locker.Lock(bg, "l")
		s.ok(err)
		url := s.serve("/p", done, idempotent("s", httplock.WithTTL(keptLease)), lock("l", httplock.WithWait(time.Hour))) + "/p"
		first := s.start(bg, url, "", key)
		s.waiters("l", 1)
		s.ok(s.rdb.Del(bg, s.prefix+"once\x1fs:k1").Err())
		s.refused(redistest.Receive(s, first), 409, "lock_held")
		s.ok(k.Unlock(bg))
		s.answered(s.retry(url), 200, "done")
		equal(s, s.runs.Load(), 1)
	})
}

func TestGrantThatCrossesAHangUp(t *testing.T) {
	eachFramework(t, func(t *testing.T, framework string) {
		ctx, hangUp := context.WithCancel(bg)
		defer hangUp()
		s := newSite(t, framework, redis.NewClient(&redis.Options{Addr: realRedis(t)}), core.WithObserver(func(_ context.Context, e core.Event) {
			if e.Kind == core.EventGranted {
				hangUp()
			}
		}))
		s.router("/p", done, lock("l")).ServeHTTP(httptest.NewRecorder(), s.request(ctx, "/p", ""))
		equal(s, ctx.Err(), context.Canceled)
		equal(s, s.runs.Load(), 0)
		equal(s, s.held(), "")
	})
}

func TestClaimThatCrossesTheDeadlineLeavesTheKeyFree(t *testing.T) {
	eachFramework(t, func(t *testing.T, framework string) {
		var crossed atomic.Bool
		s := newSite(t, framework, redis.NewClient(&redis.Options{Addr: realRedis(t)}), core.WithObserver(func(ctx context.Context, e core.Event) {
			if e.Kind == core.EventGranted && crossed.CompareAndSwap(false, true) {
				<-ctx.Done()
			}
		}))
		router := s.router("/p", done, idempotent("s"))
		// On a busy machine the deadline can come before the grant.
		for limit := 50 * time.Millisecond; !crossed.Load(); limit *= 2 {
			if limit > redistest.Patience {
				s.Fatal("the claim was never granted")
			}
			ctx, cancel := context.WithTimeout(bg, limit)
			router.ServeHTTP(httptest.NewRecorder(), s.request(ctx, "/p", "", key))
			cancel()
		}
		equal(s, s.runs.Load(), 0)
		s.answered(s.retry(s.listen(router)+"/p"), 200, "done")
		equal(s, s.runs.Load(), 1)
	})
}

func TestPanicOfAHook(t *testing.T) {
	eachReal(t, func(s *site) {
		var armed atomic.Bool
		boom := func() {
			if armed.Swap(false) {
				panic("boom")
			}
		}
		skip := httplock.WithSkip(func(*http.Request) bool { boom(); return false })
		value := httplock.WithVar("v", func(*http.Request) (string, error) { boom(); return "v", nil })
		digest := httplock.WithFingerprint(func(*http.Request, []byte) ([]byte, error) { boom(); return nil, nil })
		panics := func(router http.Handler) {
			defer func() { equal(s, fmt.Sprint(recover()), "boom") }()
			armed.Store(true)
			router.ServeHTTP(httptest.NewRecorder(), s.request(bg, "/p", "", key))
		}
		for _, layers := range [][]layer{
			{idempotent("a", skip)}, {idempotent("b:{var:v}", value)}, {lock("l"), idempotent("c", digest)},
			{idempotent("d"), lock("l", skip)}, {idempotent("e"), lock("l"), lock("{var:v}", value)},
		} {
			router := s.router("/p", done, layers...)
			panics(router)
			s.answered(s.post(s.listen(router)+"/p", "", key), 200, "done")
		}

		// These may come after work.
		for _, layers := range [][]layer{
			{idempotent("f", httplock.WithStoreIf(func(int) bool { boom(); return true })), lock("l")},
			{idempotent("g"), lock("{query:none}", httplock.WithRefusal(func(http.ResponseWriter, *http.Request, *httplock.Problem) { boom() }))},
		} {
			router := s.router("/p", done, layers...)
			panics(router)
			s.refused(s.post(s.listen(router)+"/p", "", key), 500, "outcome_unknown")
			equal(s, s.held(), "")
		}
	})
}

func TestGinStatusSetBeforeAStopIsNotASuccess(t *testing.T) {
	s := realSite(t, "gin")
	for scope, further := range map[string]gin.HandlerFunc{"alone": func(*gin.Context) {}, "locked": ginlock.Lock(s.locker, "l")} {
		r := gin.New()
		r.POST("/p", func(c *gin.Context) {
			c.Next()
			if !c.Writer.Written() {
				c.String(504, "timed out")
			}
		}, ginlock.Lock(s.locker, "outer"), func(c *gin.Context) {
			k, _ := core.FromContext(c.Request.Context())
			c.Set("outer", k)
		}, ginlock.Idempotent(s.locker, scope), further, func(c *gin.Context) {
			c.Header("Content-Type", "text/csv")
			c.Status(200)
			s.loseLock("outer", c.MustGet("outer").(*core.Lock))
			<-c.Request.Context().Done() // before the first row
		})
		url := s.listen(r) + "/p"
		s.answered(s.post(url, "", key), 504, "timed out")
		s.staysUnknown(url, key)
	}
}

// loseLock ends a hold as a loss, and lets its holder find out.
func (s *site) loseLock(name string, k *core.Lock) {
	_ = s.locker.ForceUnlock(bg, name)
	_ = k.Extend(bg, time.Second)
}

const receipt = `{"paid":true}`

func paid(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(201)
	_, _ = io.WriteString(w, receipt)
}

func TestEarlyUnlockIsNotAStop(t *testing.T) {
	eachReal(t, func(s *site) {
		url := s.serve("/p", func(w http.ResponseWriter, r *http.Request) {
			k, _ := core.FromContext(r.Context())
			if err := k.Unlock(r.Context()); err != nil {
				s.Error(err)
			}
			done(w, r)
		}, idempotent("s"), lock("l")) + "/p"
		s.answered(s.post(url, "", key), 200, "done")
		s.replayed(s.post(url, "", key), 200, "done")
	})
}

func TestCompleteJSONBegunAfterAStopFurtherInIsReplayed(t *testing.T) {
	s := realSite(t, "mux")
	for _, cause := range []string{"timeout", "loss"} {
		url := s.listen(httplock.Idempotent(s.locker, cause)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			ctx, timeOut := context.WithCancel(r.Context())
			defer timeOut()
			httplock.Lock(s.locker, "l")(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if k, _ := core.FromContext(r.Context()); cause == "loss" {
					s.loseLock("l", k)
				} else {
					timeOut()
				}
				paid(w, r)
			})).ServeHTTP(w, r.WithContext(ctx))
		})))
		s.answered(s.post(url, "", key), 201, receipt)
		s.replayed(s.post(url, "", key), 201, receipt)
	}
}
