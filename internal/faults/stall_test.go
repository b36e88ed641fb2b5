//go:build unix

package faults

import (
	"time"

	"github.com/redlatch/redlatch/internal/redistest"
)

// A process that misses its beat for longer than stall has stalled.
const beat, stall = 50 * time.Millisecond, 200 * time.Millisecond

// watchForStalls reports each time for which this process did not run, so that the
// judge can tell a Locker that was paused, even by a busy machine, from one that was wrong.
func watchForStalls(report func(event)) (stop func()) {
	stopping, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		for last, done := now(), false; !done; {
			select {
			case <-time.After(beat):
			case <-stopping:
				done = true
			}
			woke := now()
			if woke-last > int64(stall) {
				report(event{Kind: "absent", Why: paused, From: last + int64(beat), To: woke})
			}
			last = woke
		}
	}()
	return func() {
		close(stopping)
		<-stopped
	}
}

// despiteStalls repeats a bounded wait for as long as stalls use up its patience.
func (s *suite) despiteStalls(wait func() bool) bool {
	for {
		began := now()
		if wait() {
			return true
		}
		time.Sleep(stall) // for one that has just ended to be reported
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
