package conformance

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/gin-gonic/gin"
	"github.com/gofiber/fiber/v3"
	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/fiberlock"
	"github.com/redlatch/redlatch/ginlock"
	"github.com/redlatch/redlatch/httplock"
	"github.com/redlatch/redlatch/internal/redistest"
)

var errBank = errors.New("the bank failed")

// staysUnknown checks that two retries are refused, and run nothing.
func (s *site) staysUnknown(url string, headers ...string) {
	s.Helper()
	before := s.runs.Load()
	for range 2 {
		s.refused(s.post(url, "", headers...), 500, "outcome_unknown")
	}
	equal(s, s.runs.Load(), before)
}

func TestStatusThatMayFollowTheWorkDoesNotRunAgain(t *testing.T) {
	each(t, func(s *site) {
		url := s.serve("/p", tellAttempt, idempotent("s"), lock("l")) + "/p"
		for _, status := range []int{500, 502, 503, 504, 408} {
			key := fmt.Sprint(key, status)
			s.answered(s.post(url, "", key, fmt.Sprint("X-Status: ", status)), status, "1")
			equal(s, s.held(), "")
			s.staysUnknown(url, key)
		}
	})
}

func TestFailureInTheFrameworksOwnWayDoesNotRunAgain(t *testing.T) {
	eachNative(t, func(s *site) {
		for scope, work := range map[string]func(context.Context) error{
			"error":    func(context.Context) error { return errBank },
			"recovery": func(context.Context) error { panic("boom") },
			"doubt": func(ctx context.Context) error {
				if s.framework != "mux" { // whose handlers return no error
					httplock.NothingDone(ctx)
				}
				return fmt.Errorf("no reply: %w", core.ErrOutcomeUnknown)
			},
		} {
			url := s.listen(s.native(native{layers: []layer{idempotent(scope)}, work: work})) + "/p"
			equal(s, s.post(url, "", key).StatusCode, 500)
			s.staysUnknown(url, key)
		}
		equal(s, s.runs.Load(), 3)
		equal(s, strings.Contains(s.logs.String(), "mount the middleware that renders"), s.framework == "gin")
	})
}

func TestNothingDoneLetsAnErrorRunAgain(t *testing.T) {
	eachNative(t, func(s *site) {
		url := s.listen(s.native(native{layers: []layer{idempotent("s"), lock("l")}, work: func(ctx context.Context) error {
			if httplock.NothingDone(ctx); httplock.Attempt(ctx) == 1 {
				return errBank
			}
			return nil
		}})) + "/p"
		equal(s, s.post(url, "", key).StatusCode, 500)
		s.answered(s.post(url, "", key), 201, receipt)
		s.replayed(s.post(url, "", key), 201, receipt)
		equal(s, strings.Contains(s.logs.String(), "outcome_unknown"), false)
	})
}

func TestNothingDoneWithAStatus(t *testing.T) {
	each(t, func(s *site) {
		h := func(w http.ResponseWriter, r *http.Request) {
			httplock.NothingDone(r.Context())
			tellAttempt(w, r)
		}
		url := s.serve("/p", h, idempotent("s")) + "/p"
		for i, status := range []int{500, 400, 303} {
			s.answered(s.post(url, "", key, fmt.Sprint("X-Status: ", status)), status, fmt.Sprint(i+1))
		}
		s.replayed(s.post(url, "", key), 303, "3")

		s.client.CloseIdleConnections() // or Go's client would send the next one again
		s.post(url, "", key+"b", "X-Panic: 1")
		s.staysUnknown(url, key+"b")

		nested := s.serve("/p", h, idempotent("outer"), idempotent("inner")) + "/p"
		s.answered(s.post(nested, "", key, "X-Status: 500"), 500, "1")
		equal(s, s.state("outer:k1")+", "+s.state("inner:k1"), "unknown 1, failed 1")
	})
}

func TestNothingDoneHoldsAfterTheServersDeadline(t *testing.T) {
	eachReal(t, func(s *site) {
		url := s.beyondDeadline("s", func(w http.ResponseWriter, r *http.Request) {
			if httplock.Attempt(r.Context()) == 1 {
				httplock.NothingDone(r.Context())
				w.WriteHeader(504)
			}
			done(w, r)
		})
		s.answered(s.retry(url), 200, "done")
		equal(s, s.runs.Load(), 2)
	})
}

// Connect writes 499 when its context is cancelled, and others a 400 for the cancelled query.
func TestFailureAfterALostLockIsNotTheAnswer(t *testing.T) {
	eachReal(t, func(s *site) {
		url := s.serve("/p", func(w http.ResponseWriter, r *http.Request) {
			k, _ := core.FromContext(r.Context())
			s.loseLock("l", k)
			tellAttempt(w, r)
		}, idempotent("s"), lock("l")) + "/p"
		for _, status := range []int{499, 400, 409} {
			key := fmt.Sprint(key, status)
			s.answered(s.post(url, "", key, fmt.Sprint("X-Status: ", status)), status, "1")
			s.staysUnknown(url, key)
		}
	})
}

func TestRefusalThatBegunWorkPassesOnDoesNotRunAgain(t *testing.T) {
	eachReal(t, func(s *site) {
		s.take("l")
		slowDown := httplock.WithRefusal(func(w http.ResponseWriter, _ *http.Request, _ *httplock.Problem) { w.WriteHeader(429) })
		for status, guard := range map[int]func(http.Handler) http.Handler{
			400: httplock.Lock(s.locker, "{query:none}"), 409: httplock.Lock(s.locker, "l"), 429: httplock.Lock(s.locker, "l", slowDown),
		} {
			inProcess := http.TimeoutHandler(guard(http.HandlerFunc(done)), redistest.Patience, "")
			url := s.serve("/p", inProcess.ServeHTTP, idempotent(fmt.Sprint(status))) + "/p"
			equal(s, s.post(url, "", key).StatusCode, status)
			s.staysUnknown(url, key)
		}
	})
}

// eachCountingUnknown is eachReal with a count of the events of unknown outcomes.
func eachCountingUnknown(t *testing.T, test func(*site, *atomic.Int64)) {
	eachFramework(t, func(t *testing.T, framework string) {
		var unknown atomic.Int64
		test(newSite(t, framework, redis.NewClient(&redis.Options{Addr: realRedis(t)}), core.WithObserver(func(_ context.Context, e core.Event) {
			if e.Kind == core.EventOutcomeUnknown {
				unknown.Add(1)
			}
		})), &unknown)
	})
}

func TestPanicIsLoggedAndCountedAtOnce(t *testing.T) {
	eachCountingUnknown(t, func(s *site, unknown *atomic.Int64) {
		s.post(s.serve("/p", tellAttempt, idempotent("s"))+"/p", "", key, "X-Panic: 1")
		equal(s, unknown.Load(), 1)
		s.logged(`outcome_unknown" key=s:k1 attempt=1 label=s error="the work panicked"`)
	})
}

func TestCancelledAttemptThatWillRunAgainRaisesNoAlarm(t *testing.T) {
	eachCountingUnknown(t, func(s *site, unknown *atomic.Int64) {
		url := s.serve("/p", func(w http.ResponseWriter, r *http.Request) {
			if k, _ := core.FromContext(r.Context()); httplock.Attempt(r.Context()) == 1 {
				s.loseLock("l", k)
				w.WriteHeader(503)
			}
			tellAttempt(w, r)
		}, idempotent("s", httplock.WithRerun()), lock("l")) + "/p"
		s.answered(s.post(url, "", key), 503, "1")
		s.answered(s.post(url, "", key), 200, "2")
		equal(s, unknown.Load(), 0)
		equal(s, strings.Contains(s.logs.String(), "outcome_unknown"), false)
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
	s := realSite(t, "gin")
	r, app := gin.New(), fiber.New()
	noKeyLeft := func(c context.Context) {
		if left := httplock.Key(c); left != "" {
			t.Errorf("further out, c still has the key %q", left)
		}
	}
	r.Use(func(c *gin.Context) { c.Next(); noKeyLeft(c) })
	app.Use(func(c fiber.Ctx) error { defer noKeyLeft(c); return c.Next() })
	r.POST("/p", ginlock.Idempotent(s.locker, "gin"), ginlock.Lock(s.locker, "l"), func(c *gin.Context) { c.String(500, handle(c)) })
	app.Post("/p", fiberlock.Idempotent(s.locker, "fiber"), fiberlock.Lock(s.locker, "l"), func(c fiber.Ctx) error {
		return c.Status(500).SendString(handle(c))
	})
	// Tracing often starts from c, whose values are not the request's, and makes that the request's context.
	r.POST("/traced", ginlock.Idempotent(s.locker, "gin-traced"), func(c *gin.Context) {
		c.Request = c.Request.WithContext(context.WithValue(c, userKey{}, "span"))
	}, ginlock.Lock(s.locker, "l"), func(c *gin.Context) { c.String(500, handle(c.Request.Context())) })
	app.Post("/traced", fiberlock.Idempotent(s.locker, "fiber-traced"), func(c fiber.Ctx) error {
		c.SetContext(context.WithValue(c, userKey{}, "span"))
		return c.Next()
	}, fiberlock.Lock(s.locker, "l"), func(c fiber.Ctx) error { return c.Status(500).SendString(handle(c.Context())) })
	inGin, inFiber := s.listen(r), s.listenFiber(app)
	for scope, url := range map[string]string{"gin": inGin + "/p", "fiber": inFiber + "/p", "gin-traced": inGin + "/traced", "fiber-traced": inFiber + "/traced"} {
		s.answered(s.post(url, "", key), 500, scope+":k1 1")
		s.answered(s.post(url, "", key), 500, scope+":k1 2")
		s.replayed(s.post(url, "", key), 500, scope+":k1 2")
	}
}

// The claim's context then descends from c, which leads back to the claim's.
func TestOnceInAHandlerWhoseRequestsContextDescendsFromGins(t *testing.T) {
	s := realSite(t, "gin")
	d, r := s.door(), gin.New()
	r.POST("/p", func(c *gin.Context) {
		c.Request = c.Request.WithContext(context.WithValue(c, userKey{}, "ann"))
	}, ginlock.Idempotent(s.locker, "s"), func(c *gin.Context) {
		_, _, err := s.locker.Once(c, "busy", nil, func(context.Context) ([]byte, error) { return nil, nil }, core.WithWait(lease))
		c.String(200, "%t", errors.Is(err, core.ErrHeld))
	})
	go func() {
		_, _, _ = s.locker.Once(bg, "busy", nil, func(ctx context.Context) ([]byte, error) { d.entered <- ctx; <-d.opened; return nil, nil })
	}()
	redistest.Receive(s, d.entered)
	s.answered(s.post(s.listen(r)+"/p", "", key), 200, "true")
}

func TestRequestThatFailsOpenHasItsKey(t *testing.T) {
	alone(t)
	eachProxied(t, func(s *site, proxy *redistest.Proxy) {
		h := func(w http.ResponseWriter, r *http.Request) {
			httplock.Keep(r.Context())
			httplock.NothingDone(r.Context())
			_, _ = io.WriteString(w, fmt.Sprint(httplock.Key(r.Context()), " ", httplock.Attempt(r.Context())))
		}
		open := httplock.WithFailOpen()
		keyed, hook := s.serve("/p", h, idempotent("user:{header:X-User}", open), lock("l", open)), s.serve("/p", h, once("hook:{json:id}", open))
		proxy.Set(redistest.Always(redistest.Reset))
		s.answered(s.post(keyed+"/p", "", key, "X-User: ann"), 200, "user:ann:k1 0")
		s.answered(s.post(keyed+"/p", "", key, "X-User: bob"), 200, "user:bob:k1 0")
		s.answered(s.post(hook+"/p", `{"id":7}`), 200, "hook:7 0")
	}, core.WithTimeout(lease))
}

func TestChunkedBodyThatWasConsumedIsNotTakenForAnEmptyOne(t *testing.T) {
	each(t, func(s *site) {
		for _, left := range []int64{0, 1} { // a JSON decoder may stop before the last newline
			const body = `{"cents":900}` + "\n"
			url := s.after(func(r *http.Request) { _, _ = io.CopyN(io.Discard, r.Body, int64(len(body))-left) }, s.router("/p", done, idempotent("s")))
			s.refused(s.chunked(url+"/p", body, isJSON, key), 500, "misconfigured")
		}
		s.logged("consumed the body")
		equal(s, s.runs.Load(), 0)
	})
}

// curl -X POST sends neither a length nor chunks.
func TestTypedRequestWithoutABodyIsNotTakenForAConsumedOne(t *testing.T) {
	eachReal(t, func(s *site) {
		url := s.serve("/p", done, idempotent("s"))
		equal(s, s.sendRaw(url, "POST /p HTTP/1.1\r\nHost: shop\r\n"+isJSON+"\r\n"+key+"\r\n\r\n"), 200)
	})
}

func TestCompressedAnswerIsReplayedOnlyToThoseWhoCanReadIt(t *testing.T) {
	packed := gzipped(receipt)
	eachReal(t, func(s *site) {
		url := s.serve("/p", func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Encoding", "gzip")
			w.WriteHeader(201)
			_, _ = io.WriteString(w, packed)
		}, idempotent("s")) + "/p"
		s.answered(s.post(url, "", key, "Accept-Encoding: gzip"), 201, packed)
		for _, accepted := range []string{"gzip", "br, GZIP;q=0.5", "*", "deflate;q=0 , gzip ; Q=1.0"} {
			s.replayed(s.post(url, "", key, "Accept-Encoding: "+accepted), 201, packed)
		}
		for _, accepted := range []string{"", "identity", "br", "gzip;q=0", "*, gzip;q=0.0", "*;q=0"} {
			equal(s, s.refused(s.post(url, "", key, "Accept-Encoding: "+accepted), 410, "response_gone").OriginalStatus, 201)
		}
		s.refused(s.post(url, "", key), 410, "response_gone")
		equal(s, s.runs.Load(), 1)
	})
}

func failsOnce(ctx context.Context) error {
	if httplock.Attempt(ctx) == 1 {
		return errBank
	}
	return nil
}

// sendRaw sends a request as it is written, and returns the answer's status.
func (s *site) sendRaw(url, request string) int {
	conn, err := net.Dial("tcp", strings.TrimPrefix(url, "http://"))
	s.ok(err)
	defer conn.Close()
	_, err = io.WriteString(conn, request)
	s.ok(err)
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	s.ok(err)
	return response.StatusCode
}
