package core

import (
	"sync"
	"time"
)

// A repeater calls a function at intervals, and needs no goroutine in between.
type repeater struct {
	mu    sync.Mutex
	timer *time.Timer // nil once it is stopped
}

func repeat(first, every time.Duration, f func()) *repeater {
	r := &repeater{}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.timer = time.AfterFunc(first, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.timer != nil {
			f()
			r.timer.Reset(every)
		}
	})
	return r
}

func (r *repeater) stop() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.timer.Stop()
	r.timer = nil
}
