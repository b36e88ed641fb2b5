package redistest

import "time"

// A process that misses its beat for longer than Stall has stalled.
const (
	beat  = 50 * time.Millisecond
	Stall = 200 * time.Millisecond
)

// WatchForStalls reports each time for which this process did not run. When stop returns, all have been.
func WatchForStalls(report func(from, to time.Time)) (stop func()) {
	stopping, stopped := make(chan struct{}), make(chan struct{})
	go func(last time.Time) {
		defer close(stopped)
		for done := false; !done; {
			select {
			case <-time.After(beat):
			case <-stopping:
				done = true
			}
			woke := time.Now()
			if woke.Sub(last) > Stall {
				report(last.Add(beat), woke)
			}
			last = woke
		}
	}(time.Now())
	return func() {
		close(stopping)
		<-stopped
	}
}
