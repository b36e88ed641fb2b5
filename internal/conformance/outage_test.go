package conformance

import (
	"crypto/rand"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/httplock"
	"github.com/redlatch/redlatch/internal/redistest"
)

func TestOutageIsLoggedOnceForEachMiddlewareAndThenOver(t *testing.T) {
	alone(t)
	eachProxied(t, func(s *site, proxy *redistest.Proxy) {
		tellGuarded := func(w http.ResponseWriter, r *http.Request) {
			_, guarded := core.FromContext(r.Context())
			_, _ = io.WriteString(w, strconv.FormatBool(guarded))
		}
		url := s.serve("/o/{id}", tellGuarded, idempotent("s", httplock.WithFailOpen()), lock("{id}", httplock.WithFailOpen())) + "/o/1"
		proxy.Set(redistest.Always(redistest.Reset))
		for range 20 {
			s.answered(s.post(url, "", key), 200, "false")
		}
		lines := strings.Count(s.logs.String(), "\n")
		equal(s, lines, 2)

		proxy.Set(nil)
		await(s, "the route is guarded again", func() bool { return s.post(url, "", key+rand.Text()).body == "true" })
	}, core.WithTimeout(lease))
}

func TestKeyThatIsKnownToHaveARecordNeverFailsOpen(t *testing.T) {
	eachProxied(t, func(s *site, proxy *redistest.Proxy) {
		body := strings.Repeat("x", 100_000) // too large to come with the claim's reply
		url := s.serve("/p", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, body) },
			idempotent("s", httplock.WithFailOpen())) + "/p"
		s.answered(s.post(url, "", key), 200, body)
		proxy.Set(func(request []byte) redistest.Fault {
			if redistest.Carries(request, "read") {
				return redistest.Reset
			}
			return redistest.Pass
		})
		s.refused(s.post(url, "", key), 503, "lock_unavailable")
		equal(s, s.runs.Load(), 1)
	})
}
