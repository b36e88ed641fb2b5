package httplock

import (
	"fmt"
	"sync"
	"time"
)

// logInterval is the least time between two lines of one throttle.
const logInterval = time.Minute

// A throttle keeps a trouble that every request meets from flooding the log.
type throttle struct {
	mu         sync.Mutex
	quietUntil time.Time
	unlogged   int
}

// note counts a request. It returns how many to report now, or 0 if it is too soon.
func (t *throttle) note(now time.Time) int {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.unlogged++
	if now.Before(t.quietUntil) {
		return 0
	}
	requests := t.unlogged
	t.quietUntil, t.unlogged = now.Add(logInterval), 0
	return requests
}

// logRarely is log through a throttle.
func (q *request) logRarely(t *throttle, message string, err error) {
	requests := t.note(time.Now())
	if requests > 1 {
		err = fmt.Errorf("%w (and %d requests since the last such line were not logged)", err, requests-1)
	}
	if requests > 0 {
		q.log(message, err)
	}
}
