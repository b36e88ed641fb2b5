package httplock_test

import (
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/httplock"
	"github.com/redlatch/redlatch/internal/redistest"
	"github.com/redlatch/redlatch/internal/rig"
)

// An instance dies, as far as Redis can tell, just before or just after each command of a
// request. What is left is a key that runs with nothing begun, one that replays, or one
// that Unresolved lists and Resolve settles.
func TestCrashAtEveryStep(t *testing.T) {
	const runs, replays, listed = "runs", "replays", "is listed"
	layers := []rig.Layer{rig.Idempotent("s", rig.Patient), rig.Lock("l", rig.Patient)}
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
				rig.InFakeTime(t, func(s *rig.Site) {
					begun := crash(s, step.op, fault, step.queued, layers)
					time.Sleep(11 * time.Second) // the claim runs out

					got := runs
					for found, err := range s.Locker.Unresolved(bg, "s:") {
						s.OK(err)
						got = listed
						s.OK(httplock.Resolve(bg, s.Locker, found.Key, found.Attempt, 200, nil, []byte("1")))
					}
					retry := s.Post(s.Serve("/p", rig.TellAttempt, layers...)+"/p", "", rig.Key)
					s.Answered(retry, 200, "1")
					if got == runs && retry.Header.Get("Idempotent-Replayed") != "" {
						got = replays
					}
					rig.Equal(s, got, want)
					rig.Equal(s, s.Runs.Load(), map[string]int64{runs: 1}[got])
					rig.Equal(s, begun+s.Runs.Load() <= 1, true)
				})
			})
		}
	}
}

// crash sends a request to an instance whose first op meets this fault, and which then never
// reaches Redis again. If queued, the request has to wait for its lock. It returns the handler's runs.
func crash(s *rig.Site, op string, fault redistest.Fault, queued bool, layers []rig.Layer) int64 {
	doomed := rig.InMemory(s.T, s.Redis, core.WithPrefix(s.Prefix))
	defer func() { _ = doomed.Locker.Close() }()
	_, err := doomed.Locker.Inspect(bg, "l") // which loads the script
	s.OK(err)

	var dead atomic.Bool
	doomed.Fault(func(request []byte) redistest.Fault {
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
		k = s.Take("l")
	}
	first := doomed.Start(bg, doomed.Serve("/p", rig.TellAttempt, layers...)+"/p", "", rig.Key)
	if queued {
		synctest.Wait() // until it waits, or is dead
		s.OK(k.Unlock(bg))
	}
	<-first
	rig.Equal(s, dead.Load(), true)
	return doomed.Runs.Load()
}
