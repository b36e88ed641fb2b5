package core

import (
	"cmp"
	"context"
	"errors"

	"github.com/redlatch/redlatch/core/internal/keys"
	"github.com/redlatch/redlatch/core/internal/store"
	"github.com/redlatch/redlatch/internal/bridge"
)

// Forget drops the record of a [Locker.Once] key, so that the next call runs as
// the first. It is the way out of [ErrOutcomeUnknown], once you know that the
// work was not done. It returns [ErrNotHeld] if there is no record, and
// [ErrHeld] while a call has the key or if the record changes meanwhile.
//
// It drops whatever is there, a result too; [Locker.ForgetUnknown] does not. A process that
// is still trying to store one, which it does for two minutes, brings it back.
//
// For a route, the key is the one that [Locker.Unresolved] yields and httplock's Key
// returns: Name("user", id, key) for an Idempotent with the scope "user:{id}".
func (l *Locker) Forget(ctx context.Context, key string) error {
	return l.forgetIf(ctx, key, func() error {
		if _, reviewed := bridge.ReviewOf(ctx); !reviewed {
			return nil
		}
		found, _, err := describeRecord(ctx, key, l.peek(key).Do(ctx))
		if err != nil && !errors.Is(err, errRecord) { // one that cannot be read has no time
			return err
		}
		return found.checkReviewed(ctx)
	})
}

// ForgetUnknown is [Locker.Forget] for an attempt whose outcome is unknown, and for no other
// record. So it spares a result that was stored or resolved after you looked: the error is then
// [ErrNotHeld], or [ErrHeld] if that happens during the call.
func (l *Locker) ForgetUnknown(ctx context.Context, key string, attempt int) error {
	if attempt < 1 {
		return errBadAttempt
	}
	return l.forgetIf(ctx, key, func() error {
		found, _, err := describeRecord(ctx, key, l.peek(key).Do(ctx))
		return cmp.Or(err, found.checkUnknown(attempt), found.checkReviewed(ctx))
	})
}

// forgetIf fetches the record's digest, asks check, and deletes by the digest. So what it
// deletes was there both before and after the check.
func (l *Locker) forgetIf(ctx context.Context, key string, check func() error) error {
	if err := l.admit(ctx, key); err != nil {
		return err
	}
	name := l.store.Keys(keys.Claim(key))
	reply := l.store.Forget(name, store.Reply{}).Do(ctx)
	switch reply.Outcome {
	case store.Done:
		return errNoRecord
	case store.Recorded:
		if err := check(); err != nil {
			return err
		}
		found := reply
		if reply = l.store.Forget(name, found).Do(ctx); reply.Outcome == store.Done {
			l.rememberForgotten(name, found, reply)
		}
	}
	switch reply.Outcome {
	case store.Done:
		return nil
	case store.Unanswered:
		return unavailable(ctx, reply.Err)
	}
	return ErrHeld
}
