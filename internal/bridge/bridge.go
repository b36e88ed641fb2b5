// Package bridge is what package flow and the command need of the public packages, and users do not.
//
// A core.Locker embeds a [Link]. A Link has no exported field or method, so it
// adds nothing to the Locker's API, yet it makes the Locker a [Host]. A core.Lock
// embeds a [Tenure] in the same way.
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

// PauseLeft reports whether a call failed only for a master's pause, and how long that lasts.
func PauseLeft(err error) (_ time.Duration, paused bool) {
	var pause interface{ PauseLeft() time.Duration }
	if !errors.As(err, &pause) {
		return 0, false
	}
	return pause.PauseLeft(), true
}

// Link is a Locker's side of the bridge.
type Link struct {
	logger     func() *slog.Logger
	failedOpen func(ctx context.Context, label string)
	result     func(ctx context.Context, key string) ([]byte, error)
}

// NewLink returns the Link whose [Logger], [FailedOpen] and [Result] are these functions.
func NewLink(logger func() *slog.Logger, failedOpen func(ctx context.Context, label string), result func(ctx context.Context, key string) ([]byte, error)) Link {
	return Link{logger, failedOpen, result}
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
