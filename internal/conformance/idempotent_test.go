package conformance

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/httplock"
	"github.com/redlatch/redlatch/internal/redistest"
	"github.com/redlatch/redlatch/internal/rig"
)

// What counts as the same request is tested in httplock. An adapter has to bring it these parts.
func TestRetryIsComparedByMethodPathQueryAndBody(t *testing.T) {
	each(t, func(s *rig.Site) {
		url := s.Serve("/{id}", rig.EchoBody, rig.Idempotent("s"))
		s.Answered(s.Post(url+"/a?x=1", `{"a":1}`, rig.IsJSON, rig.Key), 200, `{"a":1}`)
		s.Replayed(s.Post(url+"/%61?x=1", `{ "a":1 }`, rig.IsJSON, rig.Key), 200, `{"a":1}`)
		put := s.Request(bg, url+"/a?x=1", `{"a":1}`, rig.IsJSON, rig.Key)
		put.Method = http.MethodPut
		for _, other := range []rig.Reply{
			s.Do(put), s.Post(url+"/b?x=1", `{"a":1}`, rig.IsJSON, rig.Key),
			s.Post(url+"/a?x=2", `{"a":1}`, rig.IsJSON, rig.Key), s.Post(url+"/a?x=1", `{"a":2}`, rig.IsJSON, rig.Key),
		} {
			s.Refused(other, 422, "idempotency_key_reused")
		}
	})
}

func TestPanicLeavesTheOutcomeUnknown(t *testing.T) {
	each(t, func(s *rig.Site) {
		url := s.Serve("/{id}", rig.TellAttempt, rig.Idempotent("user:{id}")) + "/ann"
		rerun := s.Serve("/{id}", rig.TellAttempt, rig.Idempotent("user:{id}", httplock.WithRerun())) + "/ann"
		s.Post(url, "", rig.Key, "X-Panic: 1")
		s.Refused(s.Post(url, "", rig.Key), 500, "outcome_unknown")
		s.Answered(s.Post(rerun, "", rig.Key), 200, "2")

		s.Post(url, "", "Idempotency-Key: a/b", "X-Panic: 1")
		s.OK(s.Locker.Forget(bg, core.Name("user", "ann", "a/b")))
		s.Answered(s.Post(url, "", "Idempotency-Key: a/b"), 200, "1")
	})
}

func TestHangUpDoesNotEndTheWork(t *testing.T) {
	body := strings.Repeat("x", 900_000)
	each(t, func(s *rig.Site) {
		for _, wait := range []time.Duration{0, time.Hour} {
			d, gone := s.Door(), make(chan (<-chan struct{}), 1000)
			router := s.Router("/p", func(w http.ResponseWriter, r *http.Request) {
				d.Entered <- r.Context()
				<-d.Opened
				if r.Context().Err() == nil {
					_, _ = io.Copy(w, io.LimitReader(strings.NewReader(body), 1<<30)) // stops at the first error
				}
			}, rig.Idempotent(fmt.Sprint("s", wait), httplock.WithWait(wait)))
			url := s.Listen(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				select {
				case gone <- r.Context().Done():
				default:
				}
				router.ServeHTTP(w, r)
			})) + "/p"
			ctx, hangUp := context.WithCancel(bg)
			s.Start(ctx, url, "", rig.Key)
			redistest.Receive(s, d.Entered)
			hangUp()
			redistest.Receive(s, <-gone)
			d.Open()
			s.Replayed(s.Retry(url), 200, body)
		}
	})
}

func TestStoredBeforeTheResponseIsWhole(t *testing.T) {
	each(t, func(s *rig.Site) {
		for i, h := range []http.HandlerFunc{
			sized(strings.Repeat("x", 10_000), rig.Flush),
			func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(204); rig.Flush(w) },
			func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Content-Length", "0"); rig.Flush(w) },
		} {
			w := completion{httptest.NewRecorder(), sync.OnceFunc(func() {
				if keys := s.Keys(); len(keys) != i+1 {
					s.Errorf("the response was whole while Redis had %q", keys)
				}
			})}
			s.Router("/p", h, rig.Idempotent(fmt.Sprint("s", i))).ServeHTTP(w, s.Request(bg, "/p", "", rig.Key))
			rig.Equal(s, w.Body.Len(), 10_000*max(0, 1-i))
		}
	})
}

func TestComposesWithLock(t *testing.T) {
	each(t, func(s *rig.Site) {
		all := httplock.WithStoreIf(func(int) bool { return true })
		for i, layers := range [][]rig.Layer{{rig.Idempotent("a", all), rig.Lock("{header:X-Id}")}, {rig.Lock("{header:X-Id}"), rig.Idempotent("b", all)}} {
			url := s.Serve("/p", func(w http.ResponseWriter, r *http.Request) {
				k, _ := core.FromContext(r.Context())
				sized(fmt.Sprint(k.Token() == s.Redis.Get(bg, s.Prefix+"1").Val()), rig.Flush)(w, r)
			}, layers...) + "/p"
			s.Refused(s.Post(url, "", rig.Key), 400, "bad_lock_key")
			k := s.Take("1")
			s.Refused(s.Post(url, "", rig.Key, "X-Id: 1"), 409, "lock_held")
			s.OK(k.Unlock(bg))
			s.Answered(s.Post(url, "", rig.Key, "X-Id: 1"), 200, "true")
			await(s, "the lock is released", func() bool { return s.Held() == "" })
			s.Replayed(s.Post(url, "", rig.Key, "X-Id: 1"), 200, "true")
			rig.Equal(s, s.Runs.Load(), int64(i+1))
		}
	})
}

func TestLossOfAnOuterLockReachesTheHandler(t *testing.T) {
	eachInFakeTime(t, func(s *rig.Site) {
		d := s.Door()
		s.Start(bg, s.Serve("/p", d.Handle, rig.Lock("a"), rig.Lock("b"), rig.Idempotent("s"))+"/p", "", rig.Key)
		ctx := redistest.Receive(s, d.Entered)
		s.OK(s.Locker.ForceUnlock(bg, "a"))
		redistest.Receive(s, ctx.Done())
		rig.Equal(s, errors.Is(context.Cause(ctx), core.ErrLost), true)
	})
}

func TestSilenceAfterBeingToldToStopIsNotSuccess(t *testing.T) {
	eachInFakeTime(t, func(s *rig.Site) {
		router := s.Router("/p", func(_ http.ResponseWriter, r *http.Request) {
			if _, timed := r.Context().Deadline(); !timed {
				s.Redis.Del(bg, s.Claim("s:k1"))
			}
			<-r.Context().Done()
		}, rig.Idempotent("s"))
		url := s.Listen(router) + "/p"
		s.Refused(s.Post(url, "", rig.Key), 500, "outcome_unknown")
		s.Refused(s.Post(url, "", rig.Key), 500, "outcome_unknown")

		s.Post(s.Listen(http.TimeoutHandler(router, time.Second, ""))+"/p", "", rig.Key+"b")
		await(s, "the handler has returned", func() bool { return s.Post(url, "", rig.Key+"b").StatusCode != 409 })
		s.Refused(s.Post(url, "", rig.Key+"b"), 500, "outcome_unknown")
		rig.Equal(s, s.Runs.Load(), 2)
	})
}

func TestRefusalOfAnInProcessRequestIsNotTheAnswer(t *testing.T) {
	each(t, func(s *rig.Site) {
		item := httplock.Lock(s.Locker, "{header:X-Id}")(http.NotFoundHandler())
		url := s.Serve("/p", func(w http.ResponseWriter, r *http.Request) {
			item.ServeHTTP(httptest.NewRecorder(), r)
			rig.Done(w, r)
		}, rig.Idempotent("s")) + "/p"
		s.Answered(s.Post(url, "", rig.Key), 200, "done")
		s.Replayed(s.Post(url, "", rig.Key), 200, "done")
	})
}

func TestHandlerStoppedByAnInnerLockIsNotReplayedAsDone(t *testing.T) {
	eachInFakeTime(t, func(s *rig.Site) {
		url := s.Serve("/p", func(w http.ResponseWriter, r *http.Request) {
			if r.URL.RawQuery == "begun" {
				_, _ = io.WriteString(w, "row 1,")
			}
			<-r.Context().Done()
		}, rig.Idempotent("s"), rig.Lock("l", httplock.WithMaxHold(time.Second))) + "/p"
		s.Refused(s.Post(url, "", rig.Key), 500, "outcome_unknown")
		s.Refused(s.Post(url, "", rig.Key), 500, "outcome_unknown")
		s.Answered(s.Post(url+"?begun", "", rig.Key+"b"), 200, "row 1,")
		s.Refused(s.Post(url+"?begun", "", rig.Key+"b"), 500, "outcome_unknown")
	})
}

func TestWebhookRouteDoesNotAcknowledgeAnothersEvent(t *testing.T) {
	each(t, func(s *rig.Site) {
		const pattern, event = "stripe:{json:id}", `{"id":1}`
		url := s.Serve("/{service}", rig.Done, rig.Once(pattern))
		s.Answered(s.Post(url+"/billing", event), 200, "done")
		s.Refused(s.Post(url+"/shipping", event), 422, "idempotency_key_reused")
		s.Logged("a literal of its own")
		got := s.Post(url+"/%62illing?try=2", event)
		s.Replayed(got, 200, "done")
		rig.Equal(s, strings.Contains(strings.ToLower(fmt.Sprint(got.Header)), "redlatch"), false)

		sharing := s.Serve("/{service}", rig.Done, rig.Once(pattern, httplock.WithAnyPath()))
		s.Replayed(s.Post(sharing+"/shipping", event), 200, "done")
		s.Answered(s.Post(sharing+"/shipping", `{"id":2}`), 200, "done")
		s.Refused(s.Post(url+"/billing", `{"id":2}`), 422, "idempotency_key_reused")
		rig.Equal(s, s.Runs.Load(), 2)
	})
}
