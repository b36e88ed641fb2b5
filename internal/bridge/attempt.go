package bridge

import (
	"context"
	"sync/atomic"

	"github.com/redlatch/redlatch/internal/retry"
)

// An Attempt is one run of a Once function. For a request that has failed open it has
// only a Key.
type Attempt struct {
	Key    string
	Number int
	Mark   Mark
	Outer  *Attempt // the one in which it began, or nil

	NothingDone atomic.Bool // see core.NothingDone

	// A middleware sets these, on the function's own goroutine. It knows more than an
	// error can tell, and so applies the rule itself.
	Verdict retry.Verdict
	Stay    Stay
}

// A Mark is what says in Redis that an attempt's work may have begun. It is safe for
// concurrent use.
type Mark interface {
	// Suspend has the record say, soon, that nothing has begun. It does not block.
	Suspend()

	// Resume undoes any Suspend. The work must not begin unless it returns nil. It
	// sends nothing if there is nothing to undo.
	Resume(ctx context.Context) error
}

type queuedKey struct{}

// OnQueued returns a child of ctx in which each acquisition that has to wait calls
// queued, on its own goroutine.
func OnQueued(ctx context.Context, queued func()) context.Context {
	return context.WithValue(ctx, queuedKey{}, queued)
}

// Queued calls the innermost function that [OnQueued] has put in ctx, if there is one.
func Queued(ctx context.Context) {
	if queued, ok := ctx.Value(queuedKey{}).(func()); ok {
		queued()
	}
}

type earlierKey struct{ key string }

// WithEarlier returns a child of ctx in which a Once call for key takes a record with one of
// these fingerprints for its own.
func WithEarlier(ctx context.Context, key string, fingerprints func() [][]byte) context.Context {
	return context.WithValue(ctx, earlierKey{key}, fingerprints)
}

// Earlier returns what [WithEarlier] has put in ctx for key.
func Earlier(ctx context.Context, key string) [][]byte {
	if fingerprints, ok := ctx.Value(earlierKey{key}).(func() [][]byte); ok {
		return fingerprints()
	}
	return nil
}

type attemptKey struct{}

// WithAttempt returns a child of ctx in which [AttemptOf] finds a.
func WithAttempt(ctx context.Context, a *Attempt) context.Context {
	return context.WithValue(ctx, attemptKey{}, a)
}

// AttemptOf returns the innermost Attempt that ctx belongs to, or nil.
func AttemptOf(ctx context.Context) *Attempt {
	return Find[*Attempt](ctx, attemptKey{})
}
