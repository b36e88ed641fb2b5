package conformance

import (
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/httplock"
	"github.com/redlatch/redlatch/internal/redistest"
)

// An instance dies, as far as Redis can tell, just before or just after each command of a
// request. What is left is a key that runs with nothing begun, one that replays, or one
// that Unresolved lists and Resolve settles.
func TestCrashAtEveryStep(t *testing.T) {
	t.Parallel()
	const runs, replays, listed = "runs", "replays", "is listed"
	for _, step := range []struct {
		op            string
		queued        bool
		before, after string
	}{
		{"claim", false, runs, listed},
		{"acquire", false, listed, listed},
		{"release", false, listed, listed},
		{"store", false, listed, replays},
		{"suspend", true, listed, runs},
		{"resume", true, runs, listed},
		{"release", true, listed, listed},
		{"store", true, listed, replays},
	} {
		for fault, want := range map[redistest.Fault]string{redistest.Reset: step.before, redistest.DropReply: step.after} {
			t.Run(fmt.Sprintf("%s, queued %t, reaches Redis %t", step.op, step.queued, fault == redistest.DropReply), func(t *testing.T) {
				t.Parallel()
				s := realSite(t, "gin")
				layers := []layer{idempotent("s", patient, httplock.WithTTL(keptLease)), lock("l", patient, httplock.WithTTL(keptLease))}
				s.crash(step.op, fault, step.queued, layers)
				begun := s.runs.Load()
				await(s, "the claim has run out", func() bool { return s.rdb.Exists(bg, s.prefix+"once\x1fs:k1").Val() == 0 })

				got := runs
				for found, err := range s.locker.Unresolved(bg, "s:") {
					s.ok(err)
					got = listed
					s.ok(httplock.Resolve(bg, s.locker, found.Key, found.Attempt, 200, nil, []byte("1")))
				}
				retry := s.post(s.serve("/p", tellAttempt, layers...)+"/p", "", key)
				s.answered(retry, 200, "1")
				if got == runs && retry.Header.Get("Idempotent-Replayed") != "" {
					got = replays
				}
				equal(s, got, want)
				equal(s, s.runs.Load()-begun, map[string]int64{runs: 1}[got])
				equal(s, s.runs.Load() <= 1, true)
			})
		}
	}
}

// crash sends a request to an instance whose first op meets this fault, and which then
// never reaches Redis again. If queued, the request has to wait for its lock.
func (s *site) crash(op string, fault redistest.Fault, queued bool, layers []layer) {
	proxy := redistest.NewProxy(s, launched.Addr)
	rdb := redis.NewClient(&redis.Options{Addr: proxy.Addr})
	defer func() { _ = rdb.Close() }()
	l, err := core.New(rdb, core.WithPrefix(s.prefix), core.WithTimeout(lease), core.WithLogger(slog.New(slog.DiscardHandler)))
	s.ok(err)
	defer func() { _ = l.Close() }()
	await(s, "the script is loaded", func() bool {
		_, err := l.Inspect(bg, "l")
		return err == nil
	})

	var dead atomic.Bool
	proxy.Set(func(request []byte) redistest.Fault {
		switch {
		case dead.Load():
			return redistest.Reset
		case redistest.Carries(request, op):
			dead.Store(true)
			return fault
		}
		return redistest.Pass
	})
	var k *core.Lock
	if queued {
		k = s.take("l")
	}
	first := s.start(bg, s.listen(frameworks[s.framework](l, "/p", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.runs.Add(1)
		tellAttempt(w, r)
	}), layers...))+"/p", "", key)
	if queued {
		await(s, "it waits, or is dead", func() bool { return dead.Load() || strings.HasPrefix(s.record("s:k1"), "1 failed ") })
		s.ok(k.Unlock(bg))
	}
	redistest.Receive(s, first)
	equal(s, dead.Load(), true)
}
