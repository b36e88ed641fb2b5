// Package bridge gives httplock the two things that it needs of a core.Locker and
// that users do not. core sets them. It imports this package, so the Locker
// cannot be named here.
package bridge

import (
	"context"
	"log/slog"
)

var (
	// Logger returns a *core.Locker's logger.
	Logger func(locker any) *slog.Logger

	// FailedOpen tells a *core.Locker's observer that a handler runs unguarded.
	FailedOpen func(ctx context.Context, locker any, label string)
)
