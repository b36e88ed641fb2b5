package httplock_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/httplock"
	"github.com/redlatch/redlatch/internal/redistest"
	"github.com/redlatch/redlatch/internal/rig"
)

// tellRecord answers with the start of the record of the handler's key.
func tellRecord(s *rig.Site) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprintf(w, "%.11s", s.Record(httplock.Key(r.Context())))
	}
}

func TestRefusalDoesNotCountAndKeepsTheFingerprint(t *testing.T) {
	rig.InFakeTime(t, func(s *rig.Site) {
		for i, wait := range []time.Duration{0, 20 * time.Millisecond} {
			scope := fmt.Sprint("s", i)
			url := s.Serve("/p", rig.TellAttempt, rig.Idempotent(scope, httplock.WithRerun()), rig.Lock("l", httplock.WithWait(wait))) + "/p"
			turnedAway := func(state string) {
				s.Helper()
				k := s.Take("l")
				for range 2 {
					s.Refused(s.Post(url, "", rig.Key), 409, "lock_held")
				}
				s.OK(k.Unlock(bg))
				s.Refused(s.Post(url, "other", rig.Key), 422, "idempotency_key_reused")
				rig.Equal(s, s.State(scope+":k1"), state)
			}
			turnedAway("failed 0")
			s.Answered(s.Post(url, "", rig.Key, "X-Status: 429"), 429, "1")
			turnedAway("failed 1")
			s.Client.CloseIdleConnections() // or Go's client would send the next one again
			rig.Equal(s, s.Post(url, "", rig.Key, "X-Panic: 1").Err != nil, true)
			turnedAway("unknown 2")
			s.Answered(s.Post(url, "", rig.Key), 200, "3")
		}
	})
}

func TestUncontendedRequestSendsNothingMore(t *testing.T) {
	rig.InFakeTime(t, func(s *rig.Site) {
		s.Fault(func(request []byte) redistest.Fault {
			if redistest.Carries(request, "suspend") || redistest.Carries(request, "resume") {
				s.Errorf("it sent %q", request)
			}
			return redistest.Pass
		})
		s.Answered(s.Post(s.Serve("/p", rig.TellAttempt, rig.Idempotent("s"), rig.Lock("l", rig.Patient))+"/p", "", rig.Key), 200, "1")
	})
}

func TestHandlerWaitsForRedisToKnowThatItBegins(t *testing.T) {
	for name, lost := range map[string][]string{"granted": {"resume"}, "failing open": {"resume", "acquire"}} {
		t.Run(name, func(t *testing.T) {
			rig.InFakeTime(t, func(s *rig.Site) {
				k := s.Take("l")
				url := s.Serve("/p", rig.TellAttempt, rig.Idempotent("s", httplock.WithFailOpen()), rig.Lock("l", rig.Patient, httplock.WithFailOpen())) + "/p"
				first := s.Start(bg, url, "", rig.Key)
				s.SaysNotBegun("s:k1")
				s.Fault(rig.OutageOf(lost...))
				if name == "granted" {
					s.OK(k.Unlock(bg))
				}
				s.Refused(redistest.Receive(s, first), 503, "lock_unavailable")
				rig.Equal(s, s.Runs.Load(), 0)
				s.Logged("could not be marked as begun")

				s.Fault(nil)
				_ = k.Unlock(bg)
				s.Answered(s.Retry(url), 200, "1")
			})
		})
	}
}

func TestWaiterWhoseClaimIsGoneDoesNotBegin(t *testing.T) {
	rig.InFakeTime(t, func(s *rig.Site) {
		k := s.Take("l")
		url := s.Serve("/p", rig.TellAttempt, rig.Idempotent("s", httplock.WithTTL(time.Hour)), rig.Lock("{header:X-Id}", rig.Patient)) + "/p"
		first := s.Start(bg, url, "", rig.Key, "X-Id: l")
		s.SaysNotBegun("s:k1")
		s.OK(s.Redis.Del(bg, s.Claim("s:k1")).Err())
		s.Answered(s.Post(url, "", rig.Key, "X-Id: free"), 200, "1")
		s.OK(k.Unlock(bg))
		s.Refused(redistest.Receive(s, first), 503, "lock_unavailable")
		s.Replayed(s.Post(url, "", rig.Key), 200, "1")
		rig.Equal(s, s.Runs.Load(), 1)
	})
}

func TestResumeWaitsForReplicas(t *testing.T) {
	master := redistest.Start(t)
	replica := redistest.Start(t, "replicaof 127.0.0.1 "+master.Port())
	proxy := redistest.NewProxy(t, master.Addr)
	s := rig.At(t, proxy.Addr, core.WithReplicas(1))
	s.OK(replica.CatchUp(master))
	k := s.Take("l")
	first := s.Start(bg, s.Serve("/p", rig.TellAttempt, rig.Idempotent("s", httplock.WithTTL(time.Hour)), rig.Lock("l", rig.Patient))+"/p", "", rig.Key)
	s.SaysNotBegun("s:k1")
	var resumes atomic.Int64
	proxy.Set(func(request []byte) redistest.Fault {
		if redistest.Carries(request, "resume") && resumes.Add(1) == 1 {
			if err := replica.CutReplication(); err != nil {
				s.Error(err)
			}
		}
		return redistest.Pass
	})
	s.OK(k.Unlock(bg))
	redistest.Await(s, "the resume is sent again, or the handler has run", func() bool { return resumes.Load() > 1 || s.Runs.Load() > 0 })
	rig.Equal(s, s.Runs.Load(), 0)
	s.OK(replica.AllowReplication())
	s.Answered(redistest.Receive(s, first), 200, "1")
}

// Each handler has done work, and then waits for the lock "l".
func TestWaitsThatSuspendNothing(t *testing.T) {
	for name, build := range map[string]func(s *rig.Site, waits http.Handler) http.Handler{
		"the handler's own lock": func(s *rig.Site, _ http.Handler) http.Handler {
			return httplock.Lock(s.Locker, "free", rig.Patient)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				_ = s.Locker.Do(r.Context(), "l", func(context.Context) error { rig.Done(w, r); return nil })
			}))
		},
		"another response": func(_ *rig.Site, waits http.Handler) http.Handler {
			return http.HandlerFunc(http.TimeoutHandler(waits, time.Hour, "").ServeHTTP)
		},
		"an answer that has begun": func(_ *rig.Site, waits http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				w.WriteHeader(200)
				waits.ServeHTTP(w, r)
			})
		},
		"a second pass through the chain": func(s *rig.Site, waits http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				httplock.Lock(s.Locker, "free")(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})).ServeHTTP(w, r)
				waits.ServeHTTP(w, r)
			})
		},
		"work that is kept": func(_ *rig.Site, waits http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				httplock.Keep(r.Context())
				waits.ServeHTTP(w, r)
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			rig.InFakeTime(t, func(s *rig.Site) {
				s.Fault(func(request []byte) redistest.Fault {
					if redistest.Carries(request, "suspend") {
						s.Error("the attempt was suspended")
					}
					return redistest.Pass
				})
				k := s.Take("l")
				h := httplock.Idempotent(s.Locker, "s")(build(s, httplock.Lock(s.Locker, "l", rig.Patient)(http.HandlerFunc(rig.Done))))
				first := s.Start(bg, s.Listen(h), "", rig.Key)
				s.Waiters("l", 1)
				synctest.Wait()
				s.OK(k.Unlock(bg))
				s.Answered(redistest.Receive(s, first), 200, "done")
			})
		})
	}
}

func TestRefusalOfASecondPassLeavesTheFirstUnknown(t *testing.T) {
	s := rig.Real(t)
	step := httplock.Lock(s.Locker, "free")(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	refuses := httplock.Lock(s.Locker, "{header:X-Id}")(http.HandlerFunc(rig.TellAttempt))
	url := s.Listen(httplock.Idempotent(s.Locker, "s")(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		step.ServeHTTP(w, r)
		refuses.ServeHTTP(w, r)
	})))
	s.Refused(s.Post(url, "", rig.Key), 400, "bad_lock_key")
	s.StaysUnknown(url, rig.Key, "X-Id: 1")
}

// The wait ends in a refusal, and then something else does the work.
func TestFallbackAfterAWaitIsMarked(t *testing.T) {
	rig.InFakeTime(t, func(s *rig.Site) {
		s.Take("l")
		brief, tell := httplock.WithWait(20*time.Millisecond), tellRecord(s)
		forward := func(to http.Handler) http.Handler {
			return httplock.Lock(s.Locker, "l", brief, httplock.WithRefusal(func(w http.ResponseWriter, r *http.Request, _ *httplock.Problem) {
				s.SaysNotBegun(httplock.Key(r.Context()))
				to.ServeHTTP(w, r)
			}))(http.NotFoundHandler())
		}
		dropped := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			forward(http.NotFoundHandler()).ServeHTTP(rig.Mute(w), r)
			tell(w, r)
		})
		outerRecord := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, s.Record("idempotent:k1")[:11]) })
		for scope, h := range map[string]http.Handler{
			"dropped":    dropped,
			"lock":       forward(httplock.Lock(s.Locker, "free")(tell)),
			"skipped":    forward(httplock.Lock(s.Locker, "l", httplock.WithSkip(func(*http.Request) bool { return true }))(tell)),
			"idempotent": forward(httplock.Idempotent(s.Locker, "inner")(outerRecord)),
		} {
			s.Answered(s.Post(s.Listen(httplock.Idempotent(s.Locker, scope)(h)), "", rig.Key), 200, "1 running 1")
		}

		panics := forward(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic("midway") }))
		rig.Equal(s, s.Post(s.Listen(httplock.Idempotent(s.Locker, "panic")(panics)), "", rig.Key).Err != nil, true)
		rig.Equal(s, s.State("panic:k1"), "unknown 1")
	})
}

func TestFallbackAfterADeadlineIsMarked(t *testing.T) {
	s := rig.Real(t)
	s.Take("l")
	waits := httplock.Lock(s.Locker, "l", rig.Patient)(http.NotFoundHandler())
	url := s.Listen(httplock.Idempotent(s.Locker, "s")(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithCancel(r.Context())
		go func() { defer cancel(); s.SaysNotBegun("s:k1") }()
		waits.ServeHTTP(rig.Mute(w), r.WithContext(ctx))
		tellRecord(s)(w, r)
	})))
	s.Answered(s.Post(url, "", rig.Key), 200, "1 running 1")
}

func TestAnswerOfAFallbackIsStoredThoughItsResumeWasLost(t *testing.T) {
	rig.InFakeTime(t, func(s *rig.Site) {
		s.Take("l")
		s.Fault(rig.OutageOf("resume"))
		waits := httplock.Lock(s.Locker, "l", rig.Patient)(http.NotFoundHandler())
		url := s.Listen(httplock.Idempotent(s.Locker, "s")(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			ctx, cancel := context.WithCancel(r.Context())
			go func() { defer cancel(); s.SaysNotBegun("s:k1") }()
			waits.ServeHTTP(rig.Mute(w), r.WithContext(ctx))
			rig.Done(w, r)
		})))
		s.Answered(s.Post(url, "", rig.Key), 200, "done")
		s.Says("s:k1", "1 done 1 ")
	})
}
