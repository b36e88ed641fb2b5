// Package throttle keeps a trouble that every call meets from flooding the log.
package throttle

import (
	"sync"
	"time"
)

// A Throttle lets a few lines a minute through. The zero value is ready.
type Throttle struct {
	mu      sync.Mutex
	until   time.Time // the end of the minute
	logged  int       // in that minute
	dropped int       // since the last line
}

// Allow reports whether one more line may be logged, of perMinute. If so, it also returns how
// many were dropped since the last.
func (t *Throttle) Allow(perMinute int) (dropped int, ok bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if now := time.Now(); !now.Before(t.until) {
		t.until, t.logged = now.Add(time.Minute), 0
	}
	if t.logged >= perMinute {
		t.dropped++
		return 0, false
	}
	t.logged++
	dropped, t.dropped = t.dropped, 0
	return dropped, true
}
