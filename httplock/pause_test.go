package httplock_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/alicebob/miniredis/v2/server"
	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/httplock"
	"github.com/redlatch/redlatch/internal/bridge"
	"github.com/redlatch/redlatch/internal/redistest"
	"github.com/redlatch/redlatch/internal/rig"
)

// guarded runs a test in fake time with the loss guard, which is off on a miniredis unless that
// answers INFO as a master does.
func guarded(t *testing.T, test func(*rig.Site), opts ...core.Option) {
	synctest.Test(t, func(t *testing.T) {
		master := miniredis.NewMiniRedis()
		master.ClockTTL(true)
		rdb := redis.NewClient(&redis.Options{Addr: "127.0.0.1:0", PoolSize: 1000, Dialer: func(context.Context, string, string) (net.Conn, error) {
			conn, err := master.Dial()
			return rig.Buffer(conn), err
		}})
		t.Cleanup(func() { _ = rdb.Close(); master.Close() })
		rig.Equal(t, rdb.Ping(bg).Err(), nil) // which starts the server
		id := strings.Repeat("a", 40)
		master.Server().SetPreHook(func(peer *server.Peer, verb string, _ ...string) bool {
			if verb == "INFO" {
				peer.WriteBulk("# Server\r\nrun_id:" + id + "\r\nrole:master\r\nmaster_replid:" + id + "\r\nmaxmemory:0\r\nmaxmemory_policy:noeviction\r\n")
			}
			return verb == "INFO"
		})
		test(rig.InMemory(t, rdb, opts...))
	})
}

// toldToOutwait checks that a Retry-After covers a pause that has just begun, and no more than its next second.
func toldToOutwait(s *rig.Site, got rig.Reply, pause int) {
	s.Helper()
	seconds, _ := strconv.Atoi(got.Header.Get("Retry-After"))
	rig.Equal(s, seconds == pause || seconds == pause+1, true)
}

// A site's prefix is new, so its first call begins a grace.
func TestGraceGets503AndNeverFailsOpen(t *testing.T) {
	guarded(t, func(s *rig.Site) {
		for _, kind := range []func(string, ...httplock.Option) rig.Layer{rig.Lock, rig.Idempotent, rig.Once} {
			for _, wait := range []time.Duration{0, time.Millisecond} {
				got := s.Post(s.Serve("/p", rig.Done, kind("n", httplock.WithFailOpen(), httplock.WithWait(wait)))+"/p", "", rig.Key)
				s.Refused(got, 503, "lock_unavailable")
				toldToOutwait(s, got, 3600)
			}
		}
		rig.Equal(s, s.Runs.Load(), 0)
		rig.Equal(s, s.ErrorLines(), 0)

		defer func() { rig.Equal(s, strings.Contains(fmt.Sprint(recover()), "exceeds WithFailoverGrace"), true) }()
		httplock.Idempotent(s.Locker, "n", httplock.WithTTL(2*time.Hour))
	}, core.WithFailoverGrace(time.Hour))
}

func TestRequestWaitsOutAGrace(t *testing.T) {
	const grace = 10 * time.Second
	guarded(t, func(s *rig.Site) {
		wait, began := httplock.WithWait(time.Hour), time.Now()
		s.Answered(s.Post(s.Serve("/p", rig.Done, rig.Idempotent("s", wait), rig.Lock("l", wait))+"/p", "", rig.Key), 200, "done")
		rig.Equal(s, time.Since(began) >= grace, true)
	}, core.WithFailoverGrace(grace))
}

// The loss may be the first that the call sees of a new master.
func TestLockAllThatLosesANameDoesNotFailOpenWithAGrace(t *testing.T) {
	guarded(t, func(s *rig.Site) {
		_, err := s.Locker.Lock(bg, "b")
		s.OK(err)
		got := s.Start(bg, s.Serve("/p", rig.Done, rig.LockAll([]string{"a", "b"}, httplock.WithWait(time.Hour), httplock.WithFailOpen()))+"/p", "")
		s.Waiters("b", 1)
		s.OK(s.Redis.Del(bg, s.Prefix+"a").Err())
		s.Refused(<-got, 503, "lock_unavailable")
	}, core.WithFailoverGrace(10*time.Second))
}

// After a failover a master may refuse writes, as for want of a replica, while holders are at work.
func TestNothingFailsOpenWhileAGraceIsKnown(t *testing.T) {
	server := redistest.Start(t)
	s := rig.At(t, server.Addr, core.WithFailoverGrace(time.Hour))
	url := s.Serve("/p", rig.Done, rig.Lock("n", httplock.WithFailOpen(), httplock.WithWait(time.Hour))) + "/p"
	s.OK(server.Admin.Do(bg, "acl", "setuser", "default", "-set").Err())
	s.Answered(s.Post(url, ""), 200, "done") // an outage like any other

	s.OK(server.Admin.Do(bg, "acl", "setuser", "default", "+set", "-zadd").Err())
	_, err := s.Locker.TryLock(bg, "n")
	_, inGrace := bridge.PauseLeft(err)
	rig.Equal(t, inGrace, true)
	s.Refused(s.Post(url, ""), 503, "lock_unavailable")
}

// lose deletes the site's marker and these keys.
func lose(s *rig.Site, keys ...string) {
	s.Helper()
	s.OK(s.Redis.Del(bg, append(keys, s.Redis.Keys(bg, s.Prefix+"*\x1fm").Val()...)...).Err())
}

func TestRetryAfterALossGetsTheOriginalResponse(t *testing.T) {
	guarded(t, func(s *rig.Site) {
		url := s.Serve("/p", rig.Done, rig.Idempotent("s")) + "/p"
		s.Answered(s.Post(url, "", rig.Key), 200, "done")
		lose(s, s.Keys()...)

		got := s.Post(url, "", "Idempotency-Key: new")
		s.Refused(got, 503, "lock_unavailable")
		toldToOutwait(s, got, 10)
		s.Logged("records_put_back=1")
		s.Replayed(s.Post(url, "", rig.Key), 200, "done")
		rig.Equal(s, s.Runs.Load(), 1)
	})
}

func TestPauseFailsOpenUnlessMoreIsKnown(t *testing.T) {
	guarded(t, func(s *rig.Site) {
		s.Take("held")
		busy := func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusTooManyRequests) }
		s.Answered(s.Post(s.Serve("/p", busy, rig.Idempotent("s"))+"/p", "", "Idempotency-Key: failed"), 429, "")
		lose(s)

		for i, wait := range []time.Duration{0, time.Millisecond} {
			opts := []httplock.Option{httplock.WithFailOpen(), httplock.WithWait(wait)}
			s.Answered(s.Post(s.Serve("/p", rig.Done, rig.Lock("free"+strconv.Itoa(i), opts...))+"/p", ""), 200, "done")
			s.Refused(s.Post(s.Serve("/p", rig.Done, rig.Lock("held", opts...))+"/p", ""), 409, "lock_held")
			s.Answered(s.Post(s.Serve("/p", rig.Done, rig.LockAll([]string{"a", "z"}, opts...))+"/p", ""), 200, "done")
			s.Refused(s.Post(s.Serve("/p", rig.Done, rig.LockAll([]string{"a", "held"}, opts...))+"/p", ""), 503, "lock_unavailable")
			url := s.Serve("/p", rig.Done, rig.Idempotent("s", opts...)) + "/p"
			s.Answered(s.Post(url, "", "Idempotency-Key: new"), 200, "done")
			s.Refused(s.Post(url, "", "Idempotency-Key: failed"), 503, "lock_unavailable")
		}
		s.Fault(rig.OutageOf("inspect")) // so nothing is known of the second name
		s.Refused(s.Post(s.Serve("/p", rig.Done, rig.LockAll([]string{"a", "held"}, httplock.WithFailOpen()))+"/p", ""), 503, "lock_unavailable")
	})
}

func TestKeyThatTheLockerRemembersDoesNotFailOpen(t *testing.T) {
	server := redistest.Start(t)
	s := rig.At(t, server.Addr)
	url := s.Serve("/p", rig.Done, rig.Idempotent("s", httplock.WithFailOpen())) + "/p"
	s.Answered(s.Post(url, "", rig.Key), 200, "done")
	s.OK(server.Admin.FlushAll(bg).Err())
	s.OK(server.Admin.ConfigSet(bg, "maxmemory", "1").Err()) // so it cannot be put back
	s.Refused(s.Post(url, "", rig.Key), 503, "lock_unavailable")
	s.Answered(s.Post(url, "", "Idempotency-Key: new"), 200, "done")
}
