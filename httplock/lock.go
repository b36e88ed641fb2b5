package httplock

import (
	"context"
	"errors"
	"net/http"
	"slices"

	"github.com/redlatch/redlatch/core"
)

// Lock returns a middleware that holds the lock named by pattern while the
// handler runs. A request that finds it held gets 409, or waits with [WithWait].
//
// The lock is released when the handler returns or panics, never earlier, and
// before the client has the whole response unless the handler flushed all of it.
// The request's context carries the lock, for [core.FromContext], and ends if it
// is lost. Put an [http.TimeoutHandler] outside this middleware: inside, it
// returns while the handler still runs.
//
// Lock panics if the pattern or an option is bad.
func Lock(l *core.Locker, pattern string, opts ...Option) func(http.Handler) http.Handler {
	return newGuard("Lock", forLock, l, []string{pattern}, opts).middleware(serveLocked)
}

// LockAll is [Lock] for several names, taken as by [core.Locker.LockAll].
func LockAll(l *core.Locker, patterns []string, opts ...Option) func(http.Handler) http.Handler {
	return newGuard("LockAll", forLock, l, patterns, opts).middleware(serveLocked)
}

func serveLocked(q *request) {
	names, ok := q.names()
	if !ok {
		return
	}
	ctx := q.r.Context()
	if outer := enclosingLocks(ctx); len(outer) > 0 {
		ctx = context.WithValue(ctx, enclosingKey{}, outer)
	}
	wait, waited := q.queue(names...)
	defer waited()
	out, ran := &tap{}, false
	defer out.finish()
	err := q.locker.DoAll(ctx, names, func(ctx context.Context) error {
		waited()
		ran = true
		q.run(ctx, out.wrap(q.x.Writer(false)), false)
		return nil
	}, append(slices.Clip(q.lock), wait)...)
	if rec, ok := ctx.Value(recorderKey{}).(*recorder); ok && errors.Is(err, core.ErrLost) {
		rec.lockLost.Store(true)
	}
	if !ran {
		waited()
		q.denied(err, problem(http.StatusConflict, "lock_held", "Another request is working on this resource."))
	}
}

type enclosingKey struct{}

// enclosingLocks returns the locks under which ctx was made; core knows the
// innermost only.
func enclosingLocks(ctx context.Context) []*core.Lock {
	k, ok := core.FromContext(ctx)
	if !ok {
		return nil
	}
	outer, _ := ctx.Value(enclosingKey{}).([]*core.Lock)
	return append(slices.Clip(outer), k)
}
