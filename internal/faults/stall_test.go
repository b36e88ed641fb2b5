//go:build unix

package faults

import (
	"time"

	"github.com/redlatch/redlatch/internal/redistest"
)

// watchForStalls reports each time for which this process did not run, so that the
// judge can tell a Locker that was paused, even by a busy machine, from one that was wrong.
func watchForStalls(report func(event)) (stop func()) {
	return redistest.WatchForStalls(func(from, to time.Time) {
		report(event{Kind: "absent", Why: paused, From: from.UnixNano(), To: to.UnixNano()})
	})
}

// despiteStalls repeats a bounded wait for as long as stalls use up its patience.
func (s *suite) despiteStalls(wait func() bool) bool {
	for {
		began := now()
		if wait() {
			return true
		}
		time.Sleep(redistest.Stall) // for one that has just ended to be reported
		if s.history.stalled(began, now()) < redistest.Patience/10 {
			return false
		}
	}
}

// poll is redistest.Poll, despite stalls.
func (s *suite) poll(reached func() bool) bool {
	return s.despiteStalls(func() bool { return redistest.Poll(reached) })
}

// await is redistest.Await, despite stalls.
func (s *suite) await(what string, reached func() bool) {
	s.Helper()
	if !s.poll(reached) {
		s.Fatalf("gave up waiting until %s", what)
	}
}

// waitFor is await for one of redistest's own waits.
func (s *suite) waitFor(wait func() error) {
	s.Helper()
	var err error
	s.despiteStalls(func() bool { err = wait(); return err == nil })
	s.ok(err)
}
