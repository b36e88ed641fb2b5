package httplock

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/internal/bridge"
)

// Lock returns a middleware that holds the lock named by pattern while the
// handler runs. A request that finds it held gets 409, or waits with [WithWait].
//
// The lock is released when the handler returns or panics, never earlier, and
// before the client has the whole response unless the handler flushed all of it.
// The request's context carries the lock, for [core.FromContext], and ends if it
// is lost.
//
// Put a timeout outside this middleware. One inside may return while the handler still
// runs, so once it has fired the lock is kept for one more TTL.
//
// Lock panics if the pattern or an option is bad, and the middleware if its handler is
// an [http.TimeoutHandler].
func Lock(l *core.Locker, pattern string, opts ...Option) func(http.Handler) http.Handler {
	return middleware(plain.Lock(l, pattern, opts...))
}

// LockAll is [Lock] for several names, taken as by [core.Locker.LockAll]. In its patterns
// a * stands for each item of a JSON array, as in "sku:{json:items.*.sku}".
func LockAll(l *core.Locker, patterns []string, opts ...Option) func(http.Handler) http.Handler {
	return middleware(plain.LockAll(l, patterns, opts...))
}

func (q *request) serveLocked() {
	names, refusal := q.names()
	if refusal == nil {
		refusal = q.aimAt(names)
	}
	if refusal != nil {
		q.refuse(refusal)
		return
	}
	wait := q.startWaiting(names)
	defer q.stopWaiting()
	defer q.out.finish() // after the release, also in a panic
	ran := false
	asking, answered := q.suspendWhileQueued()
	err := q.locker.DoAll(asking, names, func(ctx context.Context) error {
		answered()
		q.stopWaiting()
		if err := q.resume(); err != nil {
			return err
		}
		// A grant can cross with a hang-up, or with the loss of a claim further out.
		// Work that is not begun now stays safe to retry.
		if err := cmp.Or(q.r.Context().Err(), ctx.Err()); err != nil {
			return err
		}
		ran = true
		q.runLocked(ctx)
		return nil
	}, append(slices.Clip(q.lockOptions), wait)...)
	q.stopWaiting()

	switch {
	case !ran:
		q.denied(err, problem(http.StatusConflict, "lock_held", "Another request is working on this resource."))
	case errors.Is(err, core.ErrLost):
		q.reportLoss()
	}
}

// runLocked runs the handler under ctx, which carries the lock.
func (q *request) runLocked(ctx context.Context) {
	own, _ := core.FromContext(ctx)
	q.scope.locks = append(locksOf(q.r.Context()), own)
	// An attempt cannot see this lock, or a deadline that was set between its guard
	// and this one, so it is shown the scope for as long as the handler runs.
	q.scope.Context, q.scope.arrived = ctx, q.r.Context()
	for _, a := range q.attempts {
		a.innerLock.Store(&q.scope)
	}
	defer q.stopShowing()
	defer func() {
		if stay := q.stay(); stay != nil {
			bridge.Prolong(own, stay)
		}
	}()
	q.run()
}

// stopShowing leaves the attempts with the scope's last word, since its contexts are
// about to end in any case, and with the guard before this one to ask.
func (q *request) stopShowing() {
	for _, a := range q.attempts {
		if q.scope.stopped() {
			a.innerStopped.Store(true)
		}
		a.innerLock.Store(q.scope.outer)
	}
}

// reportLoss tells every attempt further out, on whichever response, that some of
// its work was stopped.
func (q *request) reportLoss() {
	for s := range q.scope.enclosing {
		if s.attempt != nil {
			s.attempt.innerLockLost.Store(true)
		}
	}
}
