package httplock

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

// stay returns what is to put off the end of the request's hold, or nil.
func (q *request) stay() bridge.Stay {
	switch {
	case q.stream != nil:
		return func(ttl time.Duration, end func()) {
			q.stream.then(func() {
				if q.stream.goesOn {
					time.AfterFunc(ttl, end)
				} else {
					end()
				}
			})
		}
	case q.scope.overrun.Load():
		return func(ttl time.Duration, end func()) { time.AfterFunc(ttl, end) }
	}
	return nil
}

// noteOverrun looks for a timeout further in, given the context that the chain left and
// how it ended. Guards further out are told, since handBack hides that context from them.
func (q *request) noteOverrun(left context.Context, ending Ending) {
	if ending != Abandoned && (!overdue(left) || overdue(&q.scope)) || q.scope.overrun.Swap(true) {
		return
	}
	for s := range q.scope.enclosing {
		s.overrun.Store(true)
	}
	q.logRarely(&q.overrunLog, "redlatch: a timeout inside the middleware has fired", errOverrun)
}

// Streams is part of [Tap].
func (q *request) Streams() (sent func(goesOn bool)) {
	q.stream = &stream{}
	return q.stream.end
}

// afterWork calls cleanUp now, or when a stream has been sent.
func (q *request) afterWork(cleanUp func()) {
	if q.stream == nil {
		cleanUp()
	} else {
		q.stream.then(cleanUp)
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
