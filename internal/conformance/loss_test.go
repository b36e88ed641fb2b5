package conformance

import (
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/httplock"
	"github.com/redlatch/redlatch/internal/redistest"
)

// lose deletes the site's marker and these keys. The server is shared, so it cannot be flushed.
func (s *site) lose(keys ...string) {
	s.Helper()
	s.ok(s.rdb.Del(bg, append(keys, s.rdb.Keys(bg, s.prefix+"*\x1fm").Val()...)...).Err())
}

func TestRetryAfterALossGetsTheOriginalResponse(t *testing.T) {
	eachReal(t, func(s *site) {
		url := s.serve("/p", done, idempotent("s")) + "/p"
		s.answered(s.post(url, "", key), 200, "done")
		s.lose(s.keys()...)

		got := s.post(url, "", "Idempotency-Key: new")
		s.refused(got, 503, "lock_unavailable")
		seconds, _ := strconv.Atoi(got.Header.Get("Retry-After"))
		equal(s, seconds > 1 && seconds <= 10, true)
		s.logged("records_put_back=1")
		s.replayed(s.post(url, "", key), 200, "done")
		equal(s, s.runs.Load(), 1)
	})
}

func TestPauseFailsOpenUnlessMoreIsKnown(t *testing.T) {
	eachReal(t, func(s *site) {
		s.take("held")
		busy := func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusTooManyRequests) }
		s.answered(s.post(s.serve("/p", busy, idempotent("s"))+"/p", "", "Idempotency-Key: failed"), 429, "")
		s.lose()

		for i, wait := range []time.Duration{0, time.Millisecond} {
			opts := []httplock.Option{httplock.WithFailOpen(), httplock.WithWait(wait)}
			s.answered(s.post(s.serve("/p", done, lock("free"+strconv.Itoa(i), opts...))+"/p", ""), 200, "done")
			s.refused(s.post(s.serve("/p", done, lock("held", opts...))+"/p", ""), 409, "lock_held")
			s.answered(s.post(s.serve("/p", done, lockAll([]string{"a", "z"}, opts...))+"/p", ""), 200, "done")
			s.refused(s.post(s.serve("/p", done, lockAll([]string{"a", "held"}, opts...))+"/p", ""), 503, "lock_unavailable")
			url := s.serve("/p", done, idempotent("s", opts...)) + "/p"
			s.answered(s.post(url, "", "Idempotency-Key: new"), 200, "done")
			s.refused(s.post(url, "", "Idempotency-Key: failed"), 503, "lock_unavailable")
		}
	})
}

func TestKeyThatTheLockerRemembersDoesNotFailOpen(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	s := newSite(t, "mux", redis.NewClient(&redis.Options{Addr: server.Addr}))
	url := s.serve("/p", done, idempotent("s", httplock.WithFailOpen())) + "/p"
	s.answered(s.post(url, "", key), 200, "done")
	s.ok(server.Admin.FlushAll(bg).Err())
	s.ok(server.Admin.ConfigSet(bg, "maxmemory", "1").Err()) // so it cannot be put back
	s.refused(s.post(url, "", key), 503, "lock_unavailable")
	s.answered(s.post(url, "", "Idempotency-Key: new"), 200, "done")
}
