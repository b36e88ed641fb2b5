// Package bridge is what httplock needs of core and users do not.
//
// A core.Locker embeds a [Link]. A Link has no exported field or method, so it
// adds nothing to the Locker's API, yet it makes the Locker a [Host].
package bridge

import (
	"context"
	"errors"
	"log/slog"
	"time"
)

// An AnsweredError is in the error of a call that failed though Redis had answered. The name
// may be held or the key have run, so the call must not fail open.
type AnsweredError string

func (e AnsweredError) Error() string { return string(e) }

// ErrRecorded is in the error of a Once call that Redis failed after it had shown a record.
const ErrRecorded AnsweredError = "the key has a record, which could not be fetched"

// GraceLeft reports whether a call failed only for a failover grace, and how long that lasts.
// Redis is answering then, and holders may be at work, so the call must not fail open.
func GraceLeft(err error) (_ time.Duration, inGrace bool) {
	var grace interface{ GraceLeft() time.Duration }
	if !errors.As(err, &grace) {
		return 0, false
	}
	return grace.GraceLeft(), true
}

// An Attempt is one run of a Once function.
type Attempt struct {
	Key    string
	Number int
	Mark   Mark

	// NotBegun is for the function to set, on its own goroutine, if its work is known
	// not to have begun. It must then fail, and the attempt does not count.
	NotBegun bool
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
