package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/redlatch/redlatch/core"
)

// free releases by token, where ForceUnlock would also hit whoever got the lock during the question.
func (s *session) free(ctx context.Context) error {
	shown, err := s.locker.Inspect(ctx, s.name)
	if err != nil {
		return err
	}
	if len(shown.Holders) == 0 {
		return errors.New(`nobody holds that lock; an idempotency key is settled with "resolve" or "forget"`)
	}
	const effect = "This takes the lock away. A holder that is alive works on, beside the next one, until its next renewal."
	if err := confirm(s, newLockItem(shown), effect); err != nil {
		return err
	}
	freed, err := s.release(ctx, shown.Holders)
	if err != nil {
		return err
	}
	ended, err := s.endMinimumHolds(ctx, shown.Holders)
	if err != nil {
		return err
	}
	if !freed && !ended {
		return errors.New("nothing was changed: the holders that were shown have gone meanwhile")
	}
	fmt.Println("Freed.")
	return nil
}

// endMinimumHolds ends what a release leaves of these holders, under a token that starts with theirs.
func (s *session) endMinimumHolds(ctx context.Context, released []core.Holder) (found bool, _ error) {
	now, err := s.locker.Inspect(ctx, s.name)
	if err != nil {
		return false, err
	}
	return s.release(ctx, slices.DeleteFunc(now.Holders, func(h core.Holder) bool {
		return !h.Released || !slices.ContainsFunc(released, func(was core.Holder) bool { return !was.Foreign && strings.HasPrefix(h.Token, was.Token) })
	}))
}

// release reports whether any of the holders still had the lock.
func (s *session) release(ctx context.Context, holders []core.Holder) (found bool, _ error) {
	for _, holder := range holders {
		err := s.locker.Unlock(ctx, s.name, holder.Token)
		if err != nil && !errors.Is(err, core.ErrNotHeld) {
			return found, err
		}
		found = found || err == nil
	}
	return found, nil
}
