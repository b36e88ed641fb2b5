//go:build unix

package faults

import "time"

// watchForStalls reports each time for which this process did not run, so that the
// judge can tell a Locker that was paused, even by a busy machine, from one that was wrong.
func watchForStalls(report func(event)) (stop func()) {
	const beat, stall = 50 * time.Millisecond, 200 * time.Millisecond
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
