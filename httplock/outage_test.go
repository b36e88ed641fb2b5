package httplock_test

import (
	"crypto/rand"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/httplock"
	"github.com/redlatch/redlatch/internal/redistest"
	"github.com/redlatch/redlatch/internal/rig"
)

func TestOutageIsLoggedOnceForEachMiddlewareAndThenOver(t *testing.T) {
	rig.InFakeTime(t, func(s *rig.Site) {
		tellGuarded := func(w http.ResponseWriter, r *http.Request) {
			_, guarded := core.FromContext(r.Context())
			_, _ = io.WriteString(w, strconv.FormatBool(guarded))
		}
		url := s.Serve("/o/{id}", tellGuarded, rig.Idempotent("s", httplock.WithFailOpen()), rig.Lock("{id}", httplock.WithFailOpen())) + "/o/1"
		s.Fault(rig.Outage)
		for range 20 {
			s.Answered(s.Post(url, "", rig.Key), 200, "false")
		}
		lines := strings.Count(s.Logs.String(), "\n")
		rig.Equal(s, lines, 2)

		s.Fault(nil)
		redistest.Await(s, "the route is guarded again", func() bool { return s.Post(url, "", rig.Key+rand.Text()).Text == "true" })
	})
}

func TestKeyThatIsKnownToHaveARecordNeverFailsOpen(t *testing.T) {
	rig.InFakeTime(t, func(s *rig.Site) {
		body := strings.Repeat("x", 100_000) // too large to come with the claim's reply
		url := s.Serve("/p", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, body) },
			rig.Idempotent("s", httplock.WithFailOpen())) + "/p"
		s.Answered(s.Post(url, "", rig.Key), 200, body)
		s.Fault(rig.OutageOf("read"))
		s.Refused(s.Post(url, "", rig.Key), 503, "lock_unavailable")
		rig.Equal(s, s.Runs.Load(), 1)
	})
}

func TestRedisGoesAwayBeforeTheStore(t *testing.T) {
	rig.InFakeTime(t, func(s *rig.Site) {
		url := s.Serve("/p", func(w http.ResponseWriter, r *http.Request) {
			s.Fault(rig.Outage)
			rig.Done(w, r)
		}, rig.Idempotent("s", httplock.WithTTL(time.Hour))) + "/p"
		s.Answered(s.Post(url, "", rig.Key), 200, "done")
		s.Logged("retrying")
		s.Fault(nil)
		s.Replayed(s.Retry(url), 200, "done")
	})
}

func TestOutageEndsALockBesideIdempotent(t *testing.T) {
	claim, held := rig.Idempotent("s", httplock.WithTTL(time.Hour)), rig.Lock("l")
	for name, layers := range map[string][]rig.Layer{"inside": {claim, held}, "outside": {held, claim}} {
		t.Run(name, func(t *testing.T) {
			rig.InFakeTime(t, func(s *rig.Site) {
				url := s.Serve("/p", func(w http.ResponseWriter, r *http.Request) {
					s.Fault(rig.Outage)
					<-r.Context().Done()
					s.Fault(nil)
					w.WriteHeader(500)
				}, layers...) + "/p"
				s.Answered(s.Post(url, "", rig.Key), 500, "")
				s.Refused(s.Retry(url), 500, "outcome_unknown")
				s.Logged("the handler was cancelled")
				rig.Equal(s, s.Runs.Load(), 1)
			})
		})
	}
}
