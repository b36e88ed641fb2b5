package httplock

import (
	"sync"

	"github.com/redlatch/redlatch/core"
)

// waiters counts the requests that wait in one middleware, by name.
type waiters struct {
	mu    sync.Mutex
	count map[string]int // Invariant: no entry is zero.
}

// join counts a request for all of its names, or for none if one has limit waiters.
func (w *waiters) join(names []string, limit int) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, name := range names {
		if w.count[name] >= limit {
			return false
		}
	}
	if w.count == nil {
		w.count = map[string]int{}
	}
	for _, name := range names {
		w.count[name]++
	}
	return true
}

func (w *waiters) leave(names []string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, name := range names {
		w.count[name]--
		if w.count[name] == 0 {
			delete(w.count, name)
		}
	}
}

var noWait = core.WithWait(0)

// startWaiting returns how long the request may wait for its names. One that
// finds too many waiting still gets its one attempt: a replay or a reader may not
// need to wait.
func (q *request) startWaiting(names []string) core.LockOption {
	if q.wait == 0 || !q.waiters.join(names, q.maxWaiters) {
		return noWait
	}
	q.waitingFor = names
	return core.WithWait(q.wait)
}

// stopWaiting gives the request's place to another. It may be called again.
func (q *request) stopWaiting() {
	if q.waitingFor != nil {
		q.waiters.leave(q.waitingFor)
		q.waitingFor = nil
	}
}
