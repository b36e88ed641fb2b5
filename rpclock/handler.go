package rpclock

import (
	"context"
	"fmt"

	"google.golang.org/genproto/googleapis/rpc/code"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/internal/flow"
)

// Attempt returns, in a handler under Idempotent, how many times it has been started for the call's
// key, this time included. Elsewhere, and in a call that has failed open, it returns 0.
func Attempt(ctx context.Context) int { return core.Attempt(ctx) }

// Key returns, in a handler under Idempotent, the scope and the client's key as one name. Put it
// under a unique index in the work's own transaction. It is what Resolve and [core.Locker.Forget]
// take. Elsewhere it returns "".
func Key(ctx context.Context) string { return core.OnceKey(ctx) }

// NothingDone says, under Idempotent, that if this attempt fails it has changed nothing, so that a
// retry runs the handler again. Call it just before the failing return; see [core.NothingDone].
func NothingDone(ctx context.Context) { core.NothingDone(ctx) }

// Keep says, under Idempotent, that the work is done. The answer is then stored whatever its code,
// even after the loss of a lock. A panic or a crash still leaves the outcome unknown.
func Keep(ctx context.Context) { flow.Keep(ctx) }

// Resolve is [core.Locker.Resolve] for the key of a method. Applications call that of their
// transport's package, which takes its errors. It returns [core.ErrInvalid] unless the Outcome has
// either a response or a failure.
func Resolve(ctx context.Context, l *core.Locker, key string, attempt int, outcome Outcome) error {
	if outcome.Response != nil && !outcome.Response.ProtoReflect().IsValid() { // a nil pointer
		outcome.Response = nil
	}
	if l == nil || (outcome.Response == nil) == (outcome.Failure == nil) || outcome.Failure != nil && outcome.code() == code.Code_OK {
		return fmt.Errorf("%w: Resolve needs a Locker, and either a response or an error", core.ErrInvalid)
	}
	record, err := outcome.encode()
	if err != nil {
		return fmt.Errorf("%w: %w", core.ErrInvalid, err)
	}
	return l.Resolve(ctx, key, attempt, record)
}
