package httplock_test

import (
	"context"
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/httplock"
	"github.com/redlatch/redlatch/internal/rig"
)

func TestKeepStoresALateAnswer(t *testing.T) {
	rig.InFakeTime(t, func(s *rig.Site) {
		for _, status := range []int{200, 504} {
			url := s.BeyondDeadline(fmt.Sprint(status), func(w http.ResponseWriter, r *http.Request) {
				httplock.Keep(r.Context())
				w.WriteHeader(status)
				rig.Done(w, r)
			})
			s.Replayed(s.Retry(url), status, "done")
		}
		silent := s.BeyondDeadline("silent", func(_ http.ResponseWriter, r *http.Request) { httplock.Keep(r.Context()) })
		s.Refused(s.Retry(silent), 410, "response_gone")

		url := s.Serve("/p", func(w http.ResponseWriter, r *http.Request) {
			httplock.Keep(r.Context())
			k, _ := core.FromContext(r.Context())
			s.LoseLock("l", k)
			w.WriteHeader(500)
		}, rig.Idempotent("lost"), rig.Lock("l")) + "/p"
		s.Answered(s.Post(url, "", rig.Key), 500, "")
		s.Replayed(s.Post(url, "", rig.Key), 500, "")
	})
}

// The lock's own context ends a moment before the one that the handler is given.
func TestHandlerThatWatchesTheOuterLockItself(t *testing.T) {
	s := rig.Real(t)
	url := s.Serve("/p", func(w http.ResponseWriter, r *http.Request) {
		k, _ := core.FromContext(r.Context())
		s.LoseLock("l", k)
		w.WriteHeader(500)
	}, rig.Lock("l"), rig.Idempotent("s")) + "/p"
	for i := range 20 {
		s.Answered(s.Post(url, "", fmt.Sprint(rig.Key, i)), 500, "")
		s.Refused(s.Post(url, "", fmt.Sprint(rig.Key, i)), 500, "outcome_unknown")
	}
}

func TestDeadlineBetweenIdempotentAndLock(t *testing.T) {
	s := rig.Real(t)
	url := s.Listen(httplock.Idempotent(s.Locker, "s")(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, timeOut := context.WithCancel(r.Context())
		defer timeOut()
		s.Router("/p", func(w http.ResponseWriter, r *http.Request) {
			timeOut()
			<-r.Context().Done()
			w.WriteHeader(500)
		}, rig.Lock("l")).ServeHTTP(w, r.WithContext(ctx))
	}))) + "/p"
	s.Answered(s.Post(url, "", rig.Key), 500, "")
	s.Refused(s.Post(url, "", rig.Key), 500, "outcome_unknown")
}

func TestClaimThatCrossesTheDeadlineLeavesTheKeyFree(t *testing.T) {
	var crossed atomic.Bool
	rig.InFakeTime(t, func(s *rig.Site) {
		router := s.Router("/p", rig.Done, rig.Idempotent("s"))
		ctx, cancel := context.WithTimeout(bg, time.Second)
		defer cancel()
		s.Call(ctx, router, rig.Key)
		rig.Equal(s, crossed.Load(), true)
		rig.Equal(s, s.Runs.Load(), 0)
		s.Answered(s.Retry(s.Listen(router)+"/p"), 200, "done")
		rig.Equal(s, s.Runs.Load(), 1)
	}, core.WithObserver(func(ctx context.Context, e core.Event) {
		if e.Kind == core.EventGranted && crossed.CompareAndSwap(false, true) {
			<-ctx.Done()
		}
	}))
}

func TestEarlyUnlockIsNotAStop(t *testing.T) {
	s := rig.Real(t)
	url := s.Serve("/p", func(w http.ResponseWriter, r *http.Request) {
		k, _ := core.FromContext(r.Context())
		if err := k.Unlock(r.Context()); err != nil {
			s.Error(err)
		}
		rig.Done(w, r)
	}, rig.Idempotent("s"), rig.Lock("l")) + "/p"
	s.Answered(s.Post(url, "", rig.Key), 200, "done")
	s.Replayed(s.Post(url, "", rig.Key), 200, "done")
}

func TestCompleteJSONBegunAfterAStopFurtherInIsReplayed(t *testing.T) {
	s := rig.Real(t)
	for _, cause := range []string{"timeout", "loss"} {
		url := s.Listen(httplock.Idempotent(s.Locker, cause)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			ctx, timeOut := context.WithCancel(r.Context())
			defer timeOut()
			httplock.Lock(s.Locker, "l")(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if k, _ := core.FromContext(r.Context()); cause == "loss" {
					s.LoseLock("l", k)
				} else {
					timeOut()
				}
				rig.Paid(w, r)
			})).ServeHTTP(w, r.WithContext(ctx))
		})))
		s.Answered(s.Post(url, "", rig.Key), 201, rig.Receipt)
		s.Replayed(s.Post(url, "", rig.Key), 201, rig.Receipt)
	}
}
