package httplock

import (
	"context"
	"fmt"
	"net/http"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/httplock/internal/answer"
	"github.com/redlatch/redlatch/internal/bridge"
	"github.com/redlatch/redlatch/internal/flow"
)

// Attempt returns, in a handler under [Idempotent] or [Once], how many times it has been
// started for the request's key, this time included. A request that a [Lock] further in
// refused does not count. Elsewhere, and in a request that has failed open, it returns 0.
//
// Here and in [Key], [Keep] and [NothingDone], ctx may also be Gin's or Fiber's own context.
func Attempt(ctx context.Context) int { return core.Attempt(ctx) }

// Key returns, in a handler under [Idempotent], the scope and the client's key as one
// name, which is the same however the client spelt its key. Put it under a unique index
// in the work's own transaction. It is what [Resolve] and [core.Locker.Forget] take.
// Under [Once] it is the name that the pattern gave. A request that has failed open has its
// key too. Elsewhere it returns "".
func Key(ctx context.Context) string { return core.OnceKey(ctx) }

// NothingDone says, under [Idempotent] or [Once], that if this attempt fails it has changed
// nothing. After an error, or a status from 400 up, a retry then runs the handler again.
//
// Call it just before the failing return: it cannot be taken back. It does not cover a panic or a
// timeout that the middleware can see, or an error that wraps [core.ErrOutcomeUnknown], and
// speaks only for the innermost attempt in ctx. [Keep] overrides it. Elsewhere it does nothing.
func NothingDone(ctx context.Context) { core.NothingDone(ctx) }

// Keep says, under [Idempotent] or [Once], that the work is done. The answer is then
// stored whatever its status, even after a deadline or the loss of a lock, and the key
// does not run again. If the answer cannot be had whole, retries get 410 response_gone.
// A panic or a crash still leaves the outcome unknown. Elsewhere Keep does nothing.
func Keep(ctx context.Context) { flow.Keep(ctx) }

// Resolve is [core.Locker.Resolve] for the key of an [Idempotent] or [Once] route: retries get this
// answer in place of outcome_unknown. As from a handler, Set-Cookie and hop-by-hop headers
// are left out. It returns [core.ErrInvalid] for an answer that HTTP cannot carry.
func Resolve(ctx context.Context, l *core.Locker, key string, attempt, status int, header http.Header, body []byte) error {
	if l == nil {
		return fmt.Errorf("%w: the Locker is nil", core.ErrInvalid)
	}
	stored, err := answer.Given(status, header, body)
	if err != nil {
		return fmt.Errorf("%w: %w", core.ErrInvalid, err)
	}
	return l.Resolve(ctx, key, attempt, stored.Encode())
}

func init() {
	bridge.HTTPAnswer = func(result []byte) (status int, body []byte, ok bool) {
		stored, err := answer.Decode(result)
		if err != nil {
			return 0, nil, false
		}
		return stored.Status, stored.Body, true
	}
}
