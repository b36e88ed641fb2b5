package core

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/redlatch/redlatch/core/internal/store"
)

// List yields, in no order, each held lock whose name starts with prefix, taken
// literally. It scans every master, so it is for people and not for hot paths. A
// lock that is taken or released during the scan may be missed, as may one whose slot
// moves. After a restart or a failover the scan begins anew; where INFO is forbidden, it
// can overlook those and miss more. An error ends the list.
//
// The error is [ErrInvalid] if the client hides its masters, as a Cluster client
// does inside a wrapper or as its AutoPipeline.
func (l *Locker) List(ctx context.Context, prefix string) iter.Seq2[Info, error] {
	return func(yield func(Info, error) bool) {
		if err := l.list(ctx, prefix, func(info Info) bool { return yield(info, nil) }); err != nil {
			yield(Info{}, err)
		}
	}
}

func (l *Locker) list(ctx context.Context, prefix string, yield func(Info) bool) error {
	if err := l.admit(ctx); err != nil {
		return err
	}
	seen := map[string]bool{}
	for page, err := range l.store.ScanLocks(ctx, prefix) {
		if err != nil {
			return scanFailed(ctx, err)
		}
		infos, err := l.inspect(ctx, newNames(page, seen)...)
		if err != nil {
			return err
		}
		for _, info := range infos {
			if info.Mode != ModeFree && !yield(info) {
				return nil
			}
		}
	}
	return nil
}

func scanFailed(ctx context.Context, cause error) error {
	if errors.Is(cause, store.ErrCannotScan) {
		return fmt.Errorf("%w: %w", ErrInvalid, cause)
	}
	return unavailable(ctx, cause)
}

// newNames keeps of a page of keys the locks that were not seen before. The other
// keys under the prefix all have a control byte, so none is a valid name.
func newNames(page []string, seen map[string]bool) []string {
	return slices.DeleteFunc(page, func(name string) bool {
		if checkName(name) != nil || seen[name] {
			return true
		}
		seen[name] = true
		return false
	})
}
