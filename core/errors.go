package core

import (
	"context"
	"errors"
	"fmt"
)

// Errors to match with [errors.Is].
var (
	// ErrHeld means that someone else has the lock. If a context ended the
	// wait, the error matches the context's error too.
	ErrHeld = errors.New("redlatch: lock is held")

	// ErrUnavailable means that Redis did not answer, refused, or grants nothing since
	// it may have lost data. It wraps the cause, which may be the context's deadline, and never
	// matches ErrHeld. A call that is cancelled before Redis answers returns just
	// context.Canceled.
	ErrUnavailable = errors.New("redlatch: Redis is unavailable")

	// ErrLost means that a hold ended before its Unlock.
	ErrLost = errors.New("redlatch: lock was lost")

	// ErrNotHeld means that there was nothing to act on: the token is wrong, the
	// lock was released before, or a Once key has no such record.
	ErrNotHeld = errors.New("redlatch: lock is not held")

	// ErrInvalid means a bad argument or option. Nothing was sent to Redis.
	ErrInvalid = errors.New("redlatch: invalid argument")

	// ErrClosed means that the Locker is closed.
	ErrClosed = errors.New("redlatch: locker is closed")

	// ErrMismatch means that a Once key was first used with another fingerprint.
	ErrMismatch = errors.New("redlatch: key was used with another fingerprint")

	// ErrOutcomeUnknown means that an earlier Once attempt began, and failed or left no
	// result. Its work may or may not have been done.
	ErrOutcomeUnknown = errors.New("redlatch: outcome of an earlier attempt is unknown")
)

// because adds a reason to one of the errors above.
func because(err error, reason string) error { return fmt.Errorf("%w: %s", err, reason) }

// unavailable blames Redis for an unanswered call, unless its caller cancelled it.
// Only the caller's context can tell: a hook on the client can return any error.
func unavailable(caller context.Context, cause error) error {
	if err := caller.Err(); errors.Is(err, context.Canceled) {
		return err
	}
	return fmt.Errorf("%w: %w", ErrUnavailable, cause)
}
