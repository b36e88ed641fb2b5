package conformance

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/httplock"
	"github.com/redlatch/redlatch/internal/bridge"
	"github.com/redlatch/redlatch/internal/redistest"
)

// A site's prefix is new, so its first call begins a grace.
func eachInGrace(t *testing.T, grace time.Duration, test func(*site)) {
	eachFramework(t, func(t *testing.T, framework string) {
		test(newSite(t, framework, redis.NewClient(&redis.Options{Addr: realRedis(t)}), core.WithFailoverGrace(grace)))
	})
}

func TestGraceGets503AndNeverFailsOpen(t *testing.T) {
	eachInGrace(t, time.Hour, func(s *site) {
		for _, kind := range []func(string, ...httplock.Option) layer{lock, idempotent, once} {
			for _, wait := range []time.Duration{0, time.Millisecond} {
				got := s.post(s.serve("/p", done, kind("n", httplock.WithFailOpen(), httplock.WithWait(wait)))+"/p", "", key)
				s.refused(got, 503, "lock_unavailable")
				seconds, _ := strconv.Atoi(got.Header.Get("Retry-After"))
				equal(s, seconds > 3500 && seconds <= 3600, true)
			}
		}
		equal(s, s.runs.Load(), 0)
		equal(s, s.logLines(), 0) // of errors

		defer func() { equal(s, strings.Contains(fmt.Sprint(recover()), "exceeds WithFailoverGrace"), true) }()
		frameworks[s.framework](s.locker, "/", http.NotFoundHandler(), idempotent("n", httplock.WithTTL(2*time.Hour)))
	})
}

func TestRequestWaitsOutAGrace(t *testing.T) {
	alone(t)
	const grace = 2 * time.Second
	eachInGrace(t, grace, func(s *site) {
		opts, began := []httplock.Option{httplock.WithTTL(grace), httplock.WithWait(time.Hour)}, time.Now()
		s.answered(s.post(s.serve("/p", done, idempotent("s", opts...), lock("l", opts...))+"/p", "", key), 200, "done")
		equal(s, time.Since(began) >= grace, true)
	})
}

// The loss may be the first that the call sees of a new master.
func TestLockAllThatLosesANameDoesNotFailOpenWithAGrace(t *testing.T) {
	const grace = time.Second
	s := newSite(t, "mux", redis.NewClient(&redis.Options{Addr: realRedis(t)}), core.WithFailoverGrace(grace))
	_, err := s.locker.Lock(bg, "b", core.WithTTL(grace))
	s.ok(err)
	both := lockAll([]string{"a", "b"}, httplock.WithTTL(grace), httplock.WithWait(time.Hour), httplock.WithFailOpen())
	got := s.start(bg, s.serve("/p", done, both)+"/p", "")
	s.waiters("b", 1)
	s.ok(s.rdb.Del(bg, s.prefix+"a").Err())
	s.refused(<-got, 503, "lock_unavailable")
}

// After a failover a master may refuse writes, as for want of a replica, while holders are at work.
func TestNothingFailsOpenWhileAGraceIsKnown(t *testing.T) {
	server := redistest.Start(t)
	s := newSite(t, "mux", redis.NewClient(&redis.Options{Addr: server.Addr}), core.WithFailoverGrace(time.Hour))
	url := s.serve("/p", done, lock("n", httplock.WithFailOpen(), httplock.WithWait(time.Hour))) + "/p"
	s.ok(server.Admin.Do(bg, "acl", "setuser", "default", "-set").Err())
	s.answered(s.post(url, ""), 200, "done") // an outage like any other

	s.ok(server.Admin.Do(bg, "acl", "setuser", "default", "+set", "-zadd").Err())
	_, err := s.locker.TryLock(bg, "n")
	_, inGrace := bridge.PauseLeft(err)
	equal(t, inGrace, true)
	s.refused(s.post(url, ""), 503, "lock_unavailable")
}
