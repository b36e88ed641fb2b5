package core

import (
	"context"
	"errors"

	"github.com/redlatch/redlatch/internal/bridge"
)

// Do waits for the lock as [Locker.Lock] does, and holds it until fn returns or
// panics. fn's context ends when ctx does or the lock is lost.
//
// Do returns fn's error. If the lock was lost meanwhile it returns [ErrLost]
// joined to that, so ErrLost means that fn ran. A release that merely fails is
// logged: the work was done under the lock.
func (l *Locker) Do(ctx context.Context, name string, fn func(context.Context) error, opts ...LockOption) error {
	return l.DoAll(ctx, []string{name}, fn, opts...)
}

// DoAll is [Locker.Do] for the names of a [Locker.LockAll].
func (l *Locker) DoAll(ctx context.Context, names []string, fn func(context.Context) error, opts ...LockOption) (err error) {
	if fn == nil {
		return errNilFunc
	}
	k, err := l.LockAll(ctx, names, opts...)
	if err != nil {
		return err
	}
	defer func() {
		if stay := bridge.StayOf(k); stay != nil {
			stay(k.hold.ttl, func() { _ = k.finish(ctx, nil) })
		} else {
			err = k.finish(ctx, err)
		}
	}()
	return fn(k.bind(ctx))
}

var errNilFunc = because(ErrInvalid, "the function is nil")

// finish releases the lock after work that ended with workErr.
func (k *Lock) finish(ctx context.Context, workErr error) error {
	switch err := k.Unlock(ctx); {
	case errors.Is(err, ErrLost):
		return errors.Join(err, workErr)
	case errors.Is(err, ErrUnavailable):
		k.hold.logError("redlatch: release failed; retrying until the lease ends", err)
	}
	return workErr
}
