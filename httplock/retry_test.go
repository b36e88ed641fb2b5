package httplock_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/httplock"
	"github.com/redlatch/redlatch/internal/redistest"
	"github.com/redlatch/redlatch/internal/rig"
)

func TestWhichAnswersAreStored(t *testing.T) {
	s := rig.Real(t)
	url := s.Serve("/p", rig.TellAttempt, rig.Idempotent("s", httplock.WithRetention(time.Hour))) + "/p"
	for i, status := range []int{401, 403, 409, 425, 429, 402} {
		s.Answered(s.Post(url, "", rig.Key, fmt.Sprint("X-Status: ", status)), status, fmt.Sprint(i+1))
	}
	s.Replayed(s.Post(url, "", rig.Key), 402, "6")
	rig.Equal(s, s.Redis.PTTL(bg, s.Keys()[0]).Val().Round(time.Hour), time.Hour)

	url = s.Serve("/p", rig.TellAttempt, rig.Idempotent("own", httplock.WithStoreIf(func(status int) bool { return status == 500 }))) + "/p"
	s.Answered(s.Post(url, "", rig.Key), 200, "1")
	s.Answered(s.Post(url, "", rig.Key, "X-Status: 503"), 503, "2")
	s.Answered(s.Post(url, "", rig.Key, "X-Status: 500"), 500, "3")
	s.Replayed(s.Post(url, "", rig.Key), 500, "3")
}

func TestStatusThatMayFollowTheWorkDoesNotRunAgain(t *testing.T) {
	s := rig.Real(t)
	url := s.Serve("/p", rig.TellAttempt, rig.Idempotent("s"), rig.Lock("l")) + "/p"
	for _, status := range []int{500, 502, 503, 504, 408} {
		key := fmt.Sprint(rig.Key, status)
		s.Answered(s.Post(url, "", key, fmt.Sprint("X-Status: ", status)), status, "1")
		rig.Equal(s, s.Held(), "")
		s.StaysUnknown(url, key)
	}
}

func TestNothingDoneWithAStatus(t *testing.T) {
	s := rig.Real(t)
	h := func(w http.ResponseWriter, r *http.Request) {
		httplock.NothingDone(r.Context())
		rig.TellAttempt(w, r)
	}
	url := s.Serve("/p", h, rig.Idempotent("s")) + "/p"
	for i, status := range []int{500, 400, 303} {
		s.Answered(s.Post(url, "", rig.Key, fmt.Sprint("X-Status: ", status)), status, fmt.Sprint(i+1))
	}
	s.Replayed(s.Post(url, "", rig.Key), 303, "3")

	s.Client.CloseIdleConnections() // or Go's client would send the next one again
	s.Post(url, "", rig.Key+"b", "X-Panic: 1")
	s.StaysUnknown(url, rig.Key+"b")

	nested := s.Serve("/p", h, rig.Idempotent("outer"), rig.Idempotent("inner")) + "/p"
	s.Answered(s.Post(nested, "", rig.Key, "X-Status: 500"), 500, "1")
	rig.Equal(s, s.State("outer:k1")+", "+s.State("inner:k1"), "unknown 1, failed 1")
}

func TestKeepStoresAnyStatus(t *testing.T) {
	s := rig.Real(t)
	url := s.Serve("/p", func(w http.ResponseWriter, r *http.Request) {
		httplock.Keep(r.Context())
		rig.TellAttempt(w, r)
	}, rig.Idempotent("s", httplock.WithOptionalKey()), rig.Lock("l"), rig.Idempotent("t", httplock.WithOptionalKey())) + "/p"
	for _, status := range []int{409, 500} {
		s.Answered(s.Post(url, "", fmt.Sprint(rig.Key, status), fmt.Sprint("X-Status: ", status)), status, "1")
		s.Replayed(s.Post(url, "", fmt.Sprint(rig.Key, status)), status, "1")
		rig.Equal(s, s.State(fmt.Sprint("s:k1", status))+s.State(fmt.Sprint("t:k1", status)), "done 1done 1")
	}
	s.Answered(s.Post(url, ""), 200, "0")
}

func TestKeepIsNotUndoneByARefusalNorPassedToACaller(t *testing.T) {
	s := rig.Real(t)
	refuses := httplock.Lock(s.Locker, "{query:none}")(http.HandlerFunc(rig.Done))
	inner := httplock.Idempotent(s.Locker, "inner")(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		httplock.Keep(r.Context())
		refuses.ServeHTTP(w, r)
	}))
	outer := s.Listen(httplock.Idempotent(s.Locker, "outer")(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		inner.ServeHTTP(httptest.NewRecorder(), r)
		w.WriteHeader(500)
	})))
	s.Answered(s.Post(outer, "", rig.Key), 500, "")
	rig.Equal(s, s.State("outer:k1"), "unknown 1")
	s.Refused(s.Post(s.Listen(inner), "", rig.Key), 410, "response_gone")
}

// So does http.Error after half an answer, or a recovery or a timeout further in.
func TestFailureAfterASuccessHasBegunIsNotReplayedAsOne(t *testing.T) {
	s := rig.Real(t)
	answer := func(scope, body string) string {
		return s.Serve("/p", func(w http.ResponseWriter, _ *http.Request) {
			_, _ = io.WriteString(w, body)
			w.WriteHeader(500)
		}, rig.Idempotent(scope)) + "/p"
	}
	cut, whole := answer("cut", `{"rows":[1,`), answer("whole", `{"rows":[1]}`)
	s.Answered(s.Post(cut, "", rig.Key), 200, `{"rows":[1,`)
	s.Refused(s.Post(cut, "", rig.Key), 410, "response_gone")
	s.Answered(s.Post(whole, "", rig.Key), 200, `{"rows":[1]}`)
	s.Replayed(s.Post(whole, "", rig.Key), 200, `{"rows":[1]}`)
}

func TestRefusalThatBegunWorkPassesOnDoesNotRunAgain(t *testing.T) {
	s := rig.Real(t)
	s.Take("l")
	slowDown := httplock.WithRefusal(func(w http.ResponseWriter, _ *http.Request, _ *httplock.Problem) { w.WriteHeader(429) })
	for status, guard := range map[int]func(http.Handler) http.Handler{
		400: httplock.Lock(s.Locker, "{query:none}"), 409: httplock.Lock(s.Locker, "l"), 429: httplock.Lock(s.Locker, "l", slowDown),
	} {
		inProcess := http.TimeoutHandler(guard(http.HandlerFunc(rig.Done)), redistest.Patience, "")
		url := s.Serve("/p", inProcess.ServeHTTP, rig.Idempotent(fmt.Sprint(status))) + "/p"
		rig.Equal(s, s.Post(url, "", rig.Key).StatusCode, status)
		s.StaysUnknown(url, rig.Key)
	}
}

func TestPanicInAFallbackAfterARefusalIsUnknown(t *testing.T) {
	s := rig.Real(t)
	notify := httplock.Lock(s.Locker, "{query:none}")(http.HandlerFunc(rig.Done))
	h := httplock.Idempotent(s.Locker, "s")(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		notify.ServeHTTP(rig.Mute(w), r)
		panic("midway")
	}))
	url := s.Listen(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer func() {
			if value := recover(); value != nil {
				_, _ = fmt.Fprint(w, value)
			}
		}()
		h.ServeHTTP(w, r)
	}))
	s.Answered(s.Post(url, "", rig.Key), 200, "midway")
	s.Refused(s.Post(url, "", rig.Key), 500, "outcome_unknown")
}

func TestRouters404AfterWorkDoesNotRunAgain(t *testing.T) {
	s := rig.Real(t)
	empty, outer := http.NewServeMux(), http.NewServeMux()
	outer.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) { empty.ServeHTTP(w, r) })
	for scope, h := range map[string]http.Handler{"routed": outer, "kept": http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		httplock.Keep(r.Context())
		httplock.Lock(s.Locker, "l")(empty).ServeHTTP(w, r)
	})} {
		url := s.Listen(httplock.Idempotent(s.Locker, scope)(h)) + "/p"
		rig.Equal(s, s.Post(url, "", rig.Key).StatusCode, 404)
		s.Replayed(s.Post(url, "", rig.Key), 404, "404 page not found\n")
	}
}

func TestResolveGivesRetriesTheTrueAnswer(t *testing.T) {
	s := rig.Real(t)
	url := s.Serve("/p", rig.TellAttempt, rig.Idempotent("s")) + "/p"
	rig.Equal(s, s.Post(url, "", rig.Key, "X-Panic: 1").Err != nil, true)
	s.Refused(s.Post(url, "", rig.Key), 500, "outcome_unknown")
	s.Logged(`outcome_unknown" key=s:k1 attempt=1`)

	for _, bad := range []struct {
		status int
		header http.Header
	}{
		{0, nil}, {101, nil}, {600, nil}, {204, nil},
		{200, http.Header{"content-length": {"1"}}},
		{200, http.Header{"Location": {"/a\r\nSet-Cookie: b"}}},
		{200, http.Header{"Bad Name": {"a"}}},
	} {
		rig.Equal(s, errors.Is(httplock.Resolve(bg, s.Locker, "s:k1", 1, bad.status, bad.header, []byte("paid")), core.ErrInvalid), true)
	}
	rig.Equal(s, s.State("s:k1"), "unknown 1")

	header := http.Header{"content-type": {"text/x-receipt"}, "Location": {"/1"}, "Set-Cookie": {"a=b"}}
	for range 2 {
		s.OK(httplock.Resolve(bg, s.Locker, "s:k1", 1, 201, header, []byte("paid")))
	}
	got := s.Post(url, "", rig.Key)
	s.Replayed(got, 201, "paid")
	rig.Equal(s, fmt.Sprint(got.Header["Content-Type"], got.Header["Location"], got.Header["Set-Cookie"]), "[text/x-receipt] [/1] []")
	s.Refused(s.Post(url, "other", rig.Key), 422, "idempotency_key_reused")
}

// countingUnknown returns a site and its count of the events of unknown outcomes.
func countingUnknown(t *testing.T) (*rig.Site, *atomic.Int64) {
	var unknown atomic.Int64
	return rig.Real(t, core.WithObserver(func(_ context.Context, e core.Event) {
		if e.Kind == core.EventOutcomeUnknown {
			unknown.Add(1)
		}
	})), &unknown
}

func TestPanicIsLoggedAndCountedAtOnce(t *testing.T) {
	s, unknown := countingUnknown(t)
	s.Post(s.Serve("/p", rig.TellAttempt, rig.Idempotent("s"))+"/p", "", rig.Key, "X-Panic: 1")
	rig.Equal(s, unknown.Load(), 1)
	s.Logged(`outcome_unknown" key=s:k1 attempt=1 label=s error="the work panicked"`)
}

func TestCancelledAttemptThatWillRunAgainRaisesNoAlarm(t *testing.T) {
	s, unknown := countingUnknown(t)
	url := s.Serve("/p", func(w http.ResponseWriter, r *http.Request) {
		if k, _ := core.FromContext(r.Context()); httplock.Attempt(r.Context()) == 1 {
			s.LoseLock("l", k)
			w.WriteHeader(503)
		}
		rig.TellAttempt(w, r)
	}, rig.Idempotent("s", httplock.WithRerun()), rig.Lock("l")) + "/p"
	s.Answered(s.Post(url, "", rig.Key), 503, "1")
	s.Answered(s.Post(url, "", rig.Key), 200, "2")
	rig.Equal(s, unknown.Load(), 0)
	rig.Equal(s, strings.Contains(s.Logs.String(), "outcome_unknown"), false)
}
