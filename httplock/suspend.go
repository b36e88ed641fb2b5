package httplock

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/redlatch/redlatch/internal/bridge"
)

// Waiting is not an attempt. While a request is in the queue of a Lock, the records of
// the Idempotents further out say that nothing has begun, so a crash leaves its keys free
// to run. Every way to the handler then leads through resume.

var errNotResumed = errors.New("the idempotency record could not be marked as begun")

// suspendWhileQueued returns the context in which to ask for the lock. The handler's
// context descends from it, and the locks that a handler takes suspend nothing, so
// granted must be called before it runs.
func (q *request) suspendWhileQueued() (_ context.Context, granted func()) {
	if len(q.attempts) == 0 || q.wait == 0 {
		return q.r.Context(), func() {}
	}
	var over atomic.Bool
	return bridge.OnQueued(q.r.Context(), func() {
		for _, a := range q.attempts {
			if !over.Load() && !a.begunBefore.Load() {
				a.shared.Mark.Suspend()
			}
		}
	}), func() { over.Store(true) }
}

// resume returns nil once every record further out says that the handler may have
// begun. That takes no round trip unless the request has been in a queue.
func (q *request) resume() error {
	for _, a := range q.attempts {
		if err := a.shared.Mark.Resume(q.r.Context()); err != nil {
			return fmt.Errorf("%w: %w", errNotResumed, err)
		}
	}
	return nil
}

// resumeForFallback follows a refusal. If that has not reached an attempt, code in between
// may drop it and do work of its own. Such code cannot be stopped if this fails, and has
// to be repeatable in any case.
func (q *request) resumeForFallback() {
	for _, a := range q.attempts {
		if progress(a.progress.Load()) == refusalPending {
			_ = a.shared.Mark.Resume(context.WithoutCancel(q.r.Context()))
		}
	}
}
