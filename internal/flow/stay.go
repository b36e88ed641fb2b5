package flow

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/redlatch/redlatch/internal/bridge"
)

// A lock or a claim ends when the chain returns, unless a fact shows that the work goes on.
// There are two such facts: a timeout further in has fired, or the body is a stream.

var errOverrun = errors.New("its handler may still be running, so locks and claims are kept for one more TTL: mount the timeout outside")

// stay returns what is to put off the end of the call's hold, or nil.
func (v *Visit) stay() bridge.Stay {
	switch {
	case v.stream != nil:
		return func(ttl time.Duration, end func()) {
			v.stream.then(func() {
				if v.stream.goesOn {
					time.AfterFunc(ttl, end)
				} else {
					end()
				}
			})
		}
	case v.overrun.Load():
		return func(ttl time.Duration, end func()) { time.AfterFunc(ttl, end) }
	}
	return nil
}

// NoteTimeout is for a Call's Run to defer, where a timeout further in can return before its handler.
// It takes the context that the chain has left, and whether the framework says that one has fired.
// Guards further out are told, since they may not see that context.
func (v *Visit) NoteTimeout(left context.Context, fired bool) {
	if !fired && (!overdue(left) || overdue(&v.scope)) || v.overrun.Swap(true) {
		return
	}
	for outer := range v.enclosing {
		outer.overrun.Store(true)
	}
	v.LogRarely(&v.guard.overrunLog, "redlatch: a timeout inside the middleware has fired", errOverrun)
}

// Streams is for a Call's Run whose handler has left a body that is still to be produced. The hold
// lasts until sent is first called, on any goroutine, and with goesOn for one more TTL.
func (v *Visit) Streams() (sent func(goesOn bool)) {
	v.stream = &stream{}
	return v.stream.end
}

// afterWork calls cleanUp now, or when a stream has been sent.
func (v *Visit) afterWork(cleanUp func()) {
	if v.stream == nil {
		cleanUp()
	} else {
		v.stream.then(cleanUp)
	}
}

// A stream has what is to be done, in order, once a body has been sent.
type stream struct {
	mu      sync.Mutex
	sent    bool
	goesOn  bool // what produced it may still be running
	pending []func()
}

func (s *stream) then(do func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.sent {
		do()
	} else {
		s.pending = append(s.pending, do)
	}
}

func (s *stream) end(goesOn bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.sent {
		return
	}
	s.sent, s.goesOn = true, goesOn
	for _, do := range s.pending {
		do()
	}
}
