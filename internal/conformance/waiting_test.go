package conformance

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/httplock"
	"github.com/redlatch/redlatch/internal/redistest"
)

var (
	patient = httplock.WithWait(redistest.Patience)

	// A test can wait this out for one call, and its other calls meet it on a busy machine.
	outwaitable = core.WithTimeout(3 * lease)
)

func (s *site) take(name string) *core.Lock {
	s.Helper()
	k, err := s.locker.TryLock(bg, name, core.WithTTL(time.Hour))
	s.ok(err)
	return k
}

// record returns what Redis has for a Once key.
func (s *site) record(key string) string {
	for _, name := range s.rdb.Keys(bg, s.prefix+"{*}once\x1f"+key+"\x1fr").Val() {
		return s.rdb.Get(bg, name).Val()
	}
	return ""
}

// says waits until a key's record starts so. That is what a crash would leave.
func (s *site) says(key, start string) {
	s.Helper()
	await(s, "the record of "+key+" is "+start, func() bool { return strings.HasPrefix(s.record(key), start) })
}

func (s *site) saysNotBegun(key string) {
	s.Helper()
	s.says(key, "1 failed ")
}

func (s *site) state(key string) string {
	s.Helper()
	found, err := s.locker.InspectOnce(bg, key)
	s.ok(err)
	return fmt.Sprint(found.State, " ", found.Attempt)
}

// tellRecord answers with the start of the record of the handler's key.
func (s *site) tellRecord(w http.ResponseWriter, r *http.Request) {
	_, _ = fmt.Fprintf(w, "%.11s", s.record(httplock.Key(r.Context())))
}

// only is the rule that gives the requests with one of these operations a fault.
func only(fault redistest.Fault, ops ...string) redistest.Rule {
	return func(request []byte) redistest.Fault {
		if slices.ContainsFunc(ops, func(op string) bool { return redistest.Carries(request, op) }) {
			return fault
		}
		return redistest.Pass
	}
}

func TestEachWaitSuspendsEveryAttempt(t *testing.T) {
	each(t, func(s *site) {
		a, b, inside := s.take("a"), s.take("b"), s.door()
		url := s.serve("/p", inside.handle, idempotent("s"), idempotent("t"), lock("a", patient), lock("b", patient)) + "/p"
		first := s.start(bg, url, "", key)
		for i, k := range []*core.Lock{a, b} {
			s.waiters("ab"[i:i+1], 1)
			s.saysNotBegun("s:k1")
			s.saysNotBegun("t:k1")
			equal(s, s.state("s:k1"), "running 0")
			s.refused(s.post(url, "", key), 409, "request_in_progress")
			s.refused(s.post(url, "other", key), 422, "idempotency_key_reused")
			equal(s, s.locker.Forget(bg, "s:k1"), core.ErrHeld)
			s.ok(k.Unlock(bg))
		}
		equal(s, httplock.Attempt(redistest.Receive(s, inside.entered)), 1)
		equal(s, s.record("s:k1")[:12]+s.record("t:k1")[:12], "1 running 1 1 running 1 ")
		inside.open()
		s.answered(redistest.Receive(s, first), 200, "done")
		s.replayed(s.post(url, "", key), 200, "done")
	})
}

func TestRefusalDoesNotCountAndKeepsTheFingerprint(t *testing.T) {
	each(t, func(s *site) {
		for i, wait := range []time.Duration{0, 20 * time.Millisecond} {
			scope := fmt.Sprint("s", i)
			url := s.serve("/p", tellAttempt, idempotent(scope, httplock.WithRerun()), lock("l", httplock.WithWait(wait))) + "/p"
			turnedAway := func(state string) {
				s.Helper()
				k := s.take("l")
				for range 2 {
					s.refused(s.post(url, "", key), 409, "lock_held")
				}
				s.ok(k.Unlock(bg))
				s.refused(s.post(url, "other", key), 422, "idempotency_key_reused")
				equal(s, s.state(scope+":k1"), state)
			}
			turnedAway("failed 0")
			s.answered(s.post(url, "", key, "X-Status: 429"), 429, "1")
			turnedAway("failed 1")
			s.client.CloseIdleConnections() // or Go's client would send the next one again
			equal(s, s.post(url, "", key, "X-Panic: 1").err != nil, true)
			turnedAway("unknown 2")
			s.answered(s.post(url, "", key), 200, "3")
		}
	})
}

func TestUncontendedRequestSendsNothingMore(t *testing.T) {
	eachProxied(t, func(s *site, proxy *redistest.Proxy) {
		proxy.Set(func(request []byte) redistest.Fault {
			if redistest.Carries(request, "suspend") || redistest.Carries(request, "resume") {
				s.Errorf("it sent %q", request)
			}
			return redistest.Pass
		})
		s.answered(s.post(s.serve("/p", tellAttempt, idempotent("s"), lock("l", patient))+"/p", "", key), 200, "1")
	})
}

func TestHandlerWaitsForRedisToKnowThatItBegins(t *testing.T) {
	t.Parallel()
	for name, lost := range map[string][]string{"granted": {"resume"}, "failing open": {"resume", "acquire"}} {
		t.Run(name, func(t *testing.T) {
			eachProxied(t, func(s *site, proxy *redistest.Proxy) {
				k := s.take("l")
				url := s.serve("/p", tellAttempt, idempotent("s", httplock.WithFailOpen()), lock("l", patient, httplock.WithFailOpen())) + "/p"
				first := s.start(bg, url, "", key)
				s.saysNotBegun("s:k1")
				proxy.Set(only(redistest.Reset, lost...))
				if name == "granted" {
					s.ok(k.Unlock(bg))
				}
				s.refused(redistest.Receive(s, first), 503, "lock_unavailable")
				equal(s, s.runs.Load(), 0)
				s.logged("could not be marked as begun")

				proxy.Set(nil)
				_ = k.Unlock(bg)
				s.answered(s.retry(url), 200, "1")
			}, outwaitable)
		})
	}
}

// The lock was granted and has been released again, so this is no outage to fail open in.
func TestFailedResumeDoesNotFailOpen(t *testing.T) {
	eachProxied(t, func(s *site, proxy *redistest.Proxy) {
		s.take("l")
		url := s.serve("/p", tellAttempt, idempotent("s"), lock("l", patient, httplock.WithFailOpen())) + "/p"
		first := s.start(bg, url, "", key)
		s.saysNotBegun("s:k1")
		var resuming atomic.Bool
		proxy.Set(func(request []byte) redistest.Fault {
			if redistest.Carries(request, "resume") {
				resuming.Store(true)
				return redistest.Reset
			}
			if resuming.Load() && redistest.Carries(request, "release") {
				proxy.Set(nil)
			}
			return redistest.Pass
		})
		s.ok(s.locker.ForceUnlock(bg, "l"))
		s.refused(redistest.Receive(s, first), 503, "lock_unavailable")
		equal(s, s.runs.Load(), 0)
	}, outwaitable)
}

func TestHandlerThatFailsOpenAfterAWaitIsMarked(t *testing.T) {
	eachProxied(t, func(s *site, proxy *redistest.Proxy) {
		s.take("l")
		first := s.start(bg, s.serve("/p", s.tellRecord, idempotent("s"), lock("l", patient, httplock.WithFailOpen()))+"/p", "", key)
		s.saysNotBegun("s:k1")
		proxy.Set(only(redistest.Reset, "acquire"))
		s.answered(redistest.Receive(s, first), 200, "1 running 1")
	}, outwaitable)
}

func TestWaiterWhoseClaimIsGoneDoesNotBegin(t *testing.T) {
	eachReal(t, func(s *site) {
		k := s.take("l")
		url := s.serve("/p", tellAttempt, idempotent("s", httplock.WithTTL(time.Hour)), lock("{header:X-Id}", patient)) + "/p"
		first := s.start(bg, url, "", key, "X-Id: l")
		s.saysNotBegun("s:k1")
		s.ok(s.rdb.Del(bg, s.prefix+"once\x1fs:k1").Err())
		s.answered(s.post(url, "", key, "X-Id: free"), 200, "1")
		s.ok(k.Unlock(bg))
		s.refused(redistest.Receive(s, first), 503, "lock_unavailable")
		s.replayed(s.post(url, "", key), 200, "1")
		equal(s, s.runs.Load(), 1)
	})
}

func TestResumeWaitsForReplicas(t *testing.T) {
	t.Parallel()
	master := redistest.Start(t, "repl-diskless-sync-delay 0")
	replica := redistest.Start(t, "replicaof 127.0.0.1 "+master.Port())
	if err := replica.CatchUp(master); err != nil {
		t.Fatal(err)
	}
	proxy := redistest.NewProxy(t, master.Addr)
	s := newSite(t, "mux", redis.NewClient(&redis.Options{Addr: proxy.Addr}), core.WithReplicas(1))
	k := s.take("l")
	first := s.start(bg, s.serve("/p", tellAttempt, idempotent("s", httplock.WithTTL(time.Hour)), lock("l", patient))+"/p", "", key)
	s.saysNotBegun("s:k1")
	cut := sync.OnceValue(replica.CutReplication)
	proxy.Set(func(request []byte) redistest.Fault {
		if redistest.Carries(request, "resume") && cut() != nil {
			s.Error(cut())
		}
		return redistest.Pass
	})
	s.ok(k.Unlock(bg))
	s.refused(redistest.Receive(s, first), 503, "lock_unavailable")
	equal(s, s.runs.Load(), 0)
}

// Each handler has done work, and then waits for the lock "l".
func TestWaitsThatSuspendNothing(t *testing.T) {
	t.Parallel()
	for name, build := range map[string]func(s *site, waits http.Handler) http.Handler{
		"the handler's own lock": func(s *site, _ http.Handler) http.Handler {
			return httplock.Lock(s.locker, "free", patient)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				_ = s.locker.Do(r.Context(), "l", func(context.Context) error { done(w, r); return nil })
			}))
		},
		"another response": func(_ *site, waits http.Handler) http.Handler {
			return http.HandlerFunc(http.TimeoutHandler(waits, time.Hour, "").ServeHTTP)
		},
		"an answer that has begun": func(_ *site, waits http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				w.WriteHeader(200)
				waits.ServeHTTP(w, r)
			})
		},
		"a second pass through the chain": func(s *site, waits http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				httplock.Lock(s.locker, "free")(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})).ServeHTTP(w, r)
				waits.ServeHTTP(w, r)
			})
		},
		"work that is kept": func(_ *site, waits http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				httplock.Keep(r.Context())
				waits.ServeHTTP(w, r)
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			proxy := redistest.NewProxy(t, realRedis(t))
			queued := make(chan struct{}, 1)
			s := newSite(t, "mux", redis.NewClient(&redis.Options{Addr: proxy.Addr}), core.WithObserver(func(_ context.Context, e core.Event) {
				if e.Kind == core.EventQueued {
					queued <- struct{}{}
				}
			}))
			proxy.Set(func(request []byte) redistest.Fault {
				if redistest.Carries(request, "suspend") {
					s.Error("the attempt was suspended")
				}
				return redistest.Pass
			})
			k := s.take("l")
			h := httplock.Idempotent(s.locker, "s")(build(s, httplock.Lock(s.locker, "l", patient)(http.HandlerFunc(done))))
			first := s.start(bg, s.listen(h), "", key)
			redistest.Receive(s, queued)
			s.ok(k.Unlock(bg))
			s.answered(redistest.Receive(s, first), 200, "done")
		})
	}
}

func TestRefusalOfASecondPassLeavesTheFirstUnknown(t *testing.T) {
	s := realSite(t, "mux")
	step := httplock.Lock(s.locker, "free")(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	refuses := httplock.Lock(s.locker, "{header:X-Id}")(http.HandlerFunc(tellAttempt))
	url := s.listen(httplock.Idempotent(s.locker, "s")(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		step.ServeHTTP(w, r)
		refuses.ServeHTTP(w, r)
	})))
	s.refused(s.post(url, "", key), 400, "bad_lock_key")
	s.staysUnknown(url, key, "X-Id: 1")
}

// The wait ends in a refusal, and then something else does the work.
func TestFallbackAfterAWaitIsMarked(t *testing.T) {
	s := realSite(t, "mux")
	s.take("l")
	brief, tell := httplock.WithWait(20*time.Millisecond), http.HandlerFunc(s.tellRecord)
	forward := func(to http.Handler) http.Handler {
		return httplock.Lock(s.locker, "l", brief, httplock.WithRefusal(func(w http.ResponseWriter, r *http.Request, _ *httplock.Problem) {
			s.saysNotBegun(httplock.Key(r.Context()))
			to.ServeHTTP(w, r)
		}))(http.NotFoundHandler())
	}
	dropped := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		forward(http.NotFoundHandler()).ServeHTTP(muted{w}, r)
		tell(w, r)
	})
	outerRecord := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, s.record("idempotent:k1")[:11]) })
	for scope, h := range map[string]http.Handler{
		"dropped":    dropped,
		"lock":       forward(httplock.Lock(s.locker, "free")(tell)),
		"skipped":    forward(httplock.Lock(s.locker, "l", httplock.WithSkip(func(*http.Request) bool { return true }))(tell)),
		"idempotent": forward(httplock.Idempotent(s.locker, "inner")(outerRecord)),
	} {
		s.answered(s.post(s.listen(httplock.Idempotent(s.locker, scope)(h)), "", key), 200, "1 running 1")
	}

	panics := forward(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic("midway") }))
	equal(s, s.post(s.listen(httplock.Idempotent(s.locker, "panic")(panics)), "", key).err != nil, true)
	equal(s, s.state("panic:k1"), "unknown 1")
}

func TestFallbackAfterADeadlineIsMarked(t *testing.T) {
	s := realSite(t, "mux")
	s.take("l")
	waits := httplock.Lock(s.locker, "l", patient)(http.NotFoundHandler())
	url := s.listen(httplock.Idempotent(s.locker, "s")(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithCancel(r.Context())
		go func() { defer cancel(); s.saysNotBegun("s:k1") }()
		waits.ServeHTTP(muted{w}, r.WithContext(ctx))
		s.tellRecord(w, r)
	})))
	s.answered(s.post(url, "", key), 200, "1 running 1")
}

func TestAnswerOfAFallbackIsStoredThoughItsResumeWasLost(t *testing.T) {
	proxy := redistest.NewProxy(t, realRedis(t))
	s := newSite(t, "mux", redis.NewClient(&redis.Options{Addr: proxy.Addr}), core.WithTimeout(lease))
	s.take("l")
	proxy.Set(only(redistest.Reset, "resume"))
	waits := httplock.Lock(s.locker, "l", patient)(http.NotFoundHandler())
	url := s.listen(httplock.Idempotent(s.locker, "s")(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithCancel(r.Context())
		go func() { defer cancel(); s.saysNotBegun("s:k1") }()
		waits.ServeHTTP(muted{w}, r.WithContext(ctx))
		done(w, r)
	})))
	s.answered(s.post(url, "", key), 200, "done")
	s.says("s:k1", "1 done 1 ")
}
