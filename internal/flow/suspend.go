package flow

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/redlatch/redlatch/internal/bridge"
)

// Waiting is not an attempt. While a call is in the queue of a lock, the records of
// the attempts further out say that nothing has begun, so a crash leaves its keys free
// to run. Every way to the handler then leads through resume.

var errNotResumed = errors.New("the idempotency record could not be marked as begun")

// suspendWhileQueued returns the context in which to ask for the lock. The handler's
// context descends from it, and the locks that a handler takes suspend nothing, so
// granted must be called before it runs.
func (v *Visit) suspendWhileQueued() (_ context.Context, granted func()) {
	if len(v.attempts) == 0 || v.guard.Wait == 0 {
		return v.arrived, func() {}
	}
	var over atomic.Bool
	return bridge.OnQueued(v.arrived, func() {
		for _, a := range v.attempts {
			if n := a.latest(); !over.Load() && !n.begun && !n.kept {
				a.shared.Mark.Suspend()
			}
		}
	}), func() { over.Store(true) }
}

// resume returns nil once every record further out says that the handler may have
// begun. That takes no round trip unless the call has been in a queue.
func (v *Visit) resume() error {
	for _, a := range v.attempts {
		if err := a.shared.Mark.Resume(v.arrived); err != nil {
			return fmt.Errorf("%w: %w", errNotResumed, err)
		}
	}
	return nil
}

// resumeForFallback follows a refusal. If that has not reached an attempt, code in between
// may drop it and do work of its own. Such code cannot be stopped if this fails, and has
// to be repeatable in any case.
func (v *Visit) resumeForFallback() {
	for _, a := range v.attempts {
		if a.latest().progress == refusalPending {
			_ = a.shared.Mark.Resume(context.WithoutCancel(v.arrived))
		}
	}
}
