// Package bridge is what httplock needs of core and users do not.
//
// A core.Locker embeds a [Link]. A Link has no exported field or method, so it
// adds nothing to the Locker's API, yet it makes the Locker a [Host].
package bridge

import (
	"context"
	"log/slog"
)

// An Attempt is one run of a Once function.
type Attempt struct {
	Number int

	// NotBegun is for the function to set, on its own goroutine, if its work is known
	// not to have begun. However it then fails, the key may run again.
	NotBegun bool
}

type attemptKey struct{}

// WithAttempt returns a child of ctx in which [AttemptOf] finds a.
func WithAttempt(ctx context.Context, a *Attempt) context.Context {
	return context.WithValue(ctx, attemptKey{}, a)
}

// AttemptOf returns the innermost Attempt that ctx belongs to, or nil.
func AttemptOf(ctx context.Context) *Attempt {
	a, _ := ctx.Value(attemptKey{}).(*Attempt)
	return a
}

// Link is a Locker's side of the bridge.
type Link struct {
	logger     func() *slog.Logger
	failedOpen func(ctx context.Context, label string)
}

// NewLink returns the Link whose [Logger] and [FailedOpen] are these functions.
func NewLink(logger func() *slog.Logger, failedOpen func(ctx context.Context, label string)) Link {
	return Link{logger, failedOpen}
}

// Host is a *core.Locker, which this package cannot import.
type Host interface{ link() *Link }

func (l *Link) link() *Link { return l }

// Logger returns the Locker's logger.
func Logger(locker Host) *slog.Logger { return locker.link().logger() }

// FailedOpen tells the Locker's observer that a handler runs unguarded.
func FailedOpen(ctx context.Context, locker Host, label string) {
	locker.link().failedOpen(ctx, label)
}
