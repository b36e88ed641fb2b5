package conformance

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/labstack/echo/v4"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/echolock"
	"github.com/redlatch/redlatch/ginlock"
	"github.com/redlatch/redlatch/httplock"
)

func TestKeyIsOneHoweverItIsSpelt(t *testing.T) {
	each(t, func(s *site) {
		url := s.serve("/p", func(w http.ResponseWriter, r *http.Request) {
			w.WriteHeader(429)
			_, _ = io.WriteString(w, httplock.Key(r.Context()))
		}, idempotent("user:{header:X-User}", httplock.WithOptionalKey()), lock("l")) + "/p"
		for _, spelling := range []string{`q/1`, `"q/1"`} {
			s.answered(s.post(url, "", "Idempotency-Key: "+spelling, "X-User: ann"), 429, core.Name("user", "ann", "q/1"))
		}
		s.answered(s.post(url, ""), 429, "")
	})
}

func TestKeepStoresAnyStatus(t *testing.T) {
	each(t, func(s *site) {
		url := s.serve("/p", func(w http.ResponseWriter, r *http.Request) {
			httplock.Keep(r.Context())
			tellAttempt(w, r)
		}, idempotent("s", httplock.WithOptionalKey()), lock("l"), idempotent("t", httplock.WithOptionalKey())) + "/p"
		for _, status := range []int{409, 500} {
			s.answered(s.post(url, "", fmt.Sprint(key, status), fmt.Sprint("X-Status: ", status)), status, "1")
			s.replayed(s.post(url, "", fmt.Sprint(key, status)), status, "1")
			equal(s, s.state(fmt.Sprint("s:k1", status))+s.state(fmt.Sprint("t:k1", status)), "done 1done 1")
		}
		s.answered(s.post(url, ""), 200, "0")
	})
}

func TestKeepStoresALateAnswer(t *testing.T) {
	eachReal(t, func(s *site) {
		for _, status := range []int{200, 504} {
			url := s.beyondDeadline(fmt.Sprint(status), func(w http.ResponseWriter, r *http.Request) {
				httplock.Keep(r.Context())
				w.WriteHeader(status)
				done(w, r)
			})
			s.replayed(s.retry(url), status, "done")
		}
		silent := s.beyondDeadline("silent", func(_ http.ResponseWriter, r *http.Request) { httplock.Keep(r.Context()) })
		s.refused(s.retry(silent), 410, "response_gone")

		url := s.serve("/p", func(w http.ResponseWriter, r *http.Request) {
			httplock.Keep(r.Context())
			k, _ := core.FromContext(r.Context())
			_ = s.locker.ForceUnlock(bg, "l")
			_ = k.Extend(bg, time.Second) // finds the loss
			w.WriteHeader(500)
		}, idempotent("lost"), lock("l")) + "/p"
		s.answered(s.post(url, "", key), 500, "")
		s.replayed(s.post(url, "", key), 500, "")
	})
}

func TestKeptAnswerThatAStopMayHaveCutIsNotReplayed(t *testing.T) {
	eachReal(t, func(s *site) {
		url := s.serve("/p", func(w http.ResponseWriter, r *http.Request) {
			httplock.Keep(r.Context())
			_, _ = io.WriteString(w, "row 1,")
			k, _ := core.FromContext(r.Context())
			s.loseLock("l", k)
		}, idempotent("s"), lock("l")) + "/p"
		s.answered(s.post(url, "", key), 200, "row 1,")
		s.refused(s.post(url, "", key), 410, "response_gone")
	})
}

func TestKeepWithAFrameworksError(t *testing.T) {
	s := realSite(t, "echo")
	e, r := echo.New(), gin.New()
	e.POST("/p", func(c echo.Context) error {
		httplock.Keep(c.Request().Context())
		return echo.NewHTTPError(502, "no receipt")
	}, echolock.Idempotent(s.locker, "echo"))
	r.POST("/p", ginlock.Idempotent(s.locker, "gin"), func(c *gin.Context) {
		httplock.Keep(c.Request.Context())
		_ = c.Error(errors.New("no receipt"))
	})
	url := s.listen(e) + "/p"
	first := s.post(url, "", key)
	s.replayed(s.post(url, "", key), 502, first.body)

	url = s.listen(r) + "/p" // Gin has nothing that renders an error
	s.post(url, "", key)
	s.refused(s.post(url, "", key), 410, "response_gone")
}

func TestKeepIsNotUndoneByARefusalNorPassedToACaller(t *testing.T) {
	s := realSite(t, "mux")
	refuses := httplock.Lock(s.locker, "{query:none}")(http.HandlerFunc(done))
	inner := httplock.Idempotent(s.locker, "inner")(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		httplock.Keep(r.Context())
		refuses.ServeHTTP(w, r)
	}))
	outer := s.listen(httplock.Idempotent(s.locker, "outer")(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		inner.ServeHTTP(httptest.NewRecorder(), r)
		w.WriteHeader(500)
	})))
	s.answered(s.post(outer, "", key), 500, "")
	equal(s, s.state("outer:k1"), "unknown 1")
	s.refused(s.post(s.listen(inner), "", key), 410, "response_gone")
}

func TestResolveGivesRetriesTheTrueAnswer(t *testing.T) {
	each(t, func(s *site) {
		url := s.serve("/p", tellAttempt, idempotent("s")) + "/p"
		equal(s, s.post(url, "", key, "X-Panic: 1").err != nil, true)
		s.refused(s.post(url, "", key), 500, "outcome_unknown")
		s.logged(`outcome_unknown" key=s:k1 attempt=1`)

		for _, bad := range []struct {
			status int
			header http.Header
		}{
			{0, nil}, {101, nil}, {600, nil}, {204, nil},
			{200, http.Header{"content-length": {"1"}}},
			{200, http.Header{"Location": {"/a\r\nSet-Cookie: b"}}},
			{200, http.Header{"Bad Name": {"a"}}},
		} {
			equal(s, errors.Is(httplock.Resolve(bg, s.locker, "s:k1", 1, bad.status, bad.header, []byte("paid")), core.ErrInvalid), true)
		}
		equal(s, s.state("s:k1"), "unknown 1")

		header := http.Header{"content-type": {"text/x-receipt"}, "Location": {"/1"}, "Set-Cookie": {"a=b"}}
		for range 2 {
			s.ok(httplock.Resolve(bg, s.locker, "s:k1", 1, 201, header, []byte("paid")))
		}
		got := s.post(url, "", key)
		s.replayed(got, 201, "paid")
		equal(s, fmt.Sprint(got.Header["Content-Type"], got.Header["Location"], got.Header["Set-Cookie"]), "[text/x-receipt] [/1] []")
		s.refused(s.post(url, "other", key), 422, "idempotency_key_reused")
	})
}

// So does http.Error after half an answer, or a recovery or a timeout further in.
func TestFailureAfterASuccessHasBegunIsNotReplayedAsOne(t *testing.T) {
	s := realSite(t, "mux")
	answer := func(scope, body string) string {
		return s.serve("/p", func(w http.ResponseWriter, _ *http.Request) {
			_, _ = io.WriteString(w, body)
			w.WriteHeader(500)
		}, idempotent(scope)) + "/p"
	}
	cut, whole := answer("cut", `{"rows":[1,`), answer("whole", `{"rows":[1]}`)
	s.answered(s.post(cut, "", key), 200, `{"rows":[1,`)
	s.refused(s.post(cut, "", key), 410, "response_gone")
	s.answered(s.post(whole, "", key), 200, `{"rows":[1]}`)
	s.replayed(s.post(whole, "", key), 200, `{"rows":[1]}`)
}
