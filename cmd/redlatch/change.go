package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/mattn/go-isatty"

	"github.com/redlatch/redlatch/core"
)

// confirm shows what is there and what will become of it, and asks. The answer can take minutes, so
// each caller then changes only what was shown.
func confirm[T item](s *session, present T, effect string) error {
	if err := printItems(false, present); err != nil {
		return err
	}
	fmt.Println("\n" + effect)
	if s.yes {
		return nil
	}
	if !isatty.IsTerminal(os.Stdin.Fd()) {
		return usagef("nothing was changed: without a terminal, %s needs -yes", s.command.name)
	}
	fmt.Fprintf(os.Stderr, "Really %s %s? [y/N] ", s.command.name, word(s.name))
	line, _ := bufio.NewReader(os.Stdin).ReadString('\n')
	if answer := strings.ToLower(strings.TrimSpace(line)); answer != "y" && answer != "yes" {
		return errors.New("nothing was changed")
	}
	return nil
}

var errChanged = errors.New("nothing was changed: the record is not the one that was shown")

// unlessChanged names the cause of a refusal that comes after the record was seen to allow the change.
func unlessChanged(err error) error {
	if errors.Is(err, core.ErrNotHeld) || errors.Is(err, core.ErrHeld) {
		return errChanged
	}
	return err
}

var errPaused = fmt.Errorf("%w: a master is paused, and results may still be on their way back to it; try again in 15 s", core.ErrUnavailable)

// readSettled is readRecord for a change, which no record allows while a request or a pause has the key.
func (s *session) readSettled(ctx context.Context, key string) (core.Record, error) {
	record, err := s.readRecord(ctx, key)
	switch {
	case err != nil || record.State != core.RecordRunning:
		return record, err
	case record.Paused:
		return record, errPaused
	}
	cause := fmt.Errorf("nothing was changed: a request has the key, on %s; if that has died, wait for its lease to end", word(record.Owner))
	return record, &exit{status: exitHeld, cause: cause}
}

// free releases by token, where ForceUnlock would also hit whoever got the lock during the question.
func (s *session) free(ctx context.Context) error {
	shown, err := s.locker.Inspect(ctx, s.name)
	if err != nil {
		return err
	}
	if len(shown.Holders) == 0 {
		return s.notFound("nobody holds the lock", `an idempotency key is settled with "resolve" or "forget"`)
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
