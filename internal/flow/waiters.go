package flow

import (
	"sync"

	"github.com/redlatch/redlatch/core"
)

// waiters counts the calls that wait at one Guard, by name.
type waiters struct {
	mu    sync.Mutex
	count map[string]int // Invariant: no entry is zero.
}

// join counts a call for all of its names, or for none if one has limit waiters.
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

// startWaiting returns how long the call may wait for its names. One that finds too many
// waiting still gets its one try: a replay or a reader may not need to wait.
func (v *Visit) startWaiting() core.LockOption {
	g := v.guard
	if v.waiting = g.Wait > 0 && g.waiters.join(v.names, g.MaxWaiters); v.waiting {
		return core.WithWait(g.Wait)
	}
	return noWait
}

// stopWaiting gives the call's place to another. It may be called again.
func (v *Visit) stopWaiting() {
	if v.waiting {
		v.waiting = false
		v.guard.waiters.leave(v.names)
	}
}
