package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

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
	// A release leaves what remains of a minimum hold, under a token that starts with the holder's.
	now, err := s.locker.Inspect(ctx, s.name)
	if err != nil {
		return err
	}
	ended, err := s.release(ctx, slices.DeleteFunc(now.Holders, func(h core.Holder) bool {
		return !h.Released || !slices.ContainsFunc(shown.Holders, func(was core.Holder) bool { return !was.Foreign && strings.HasPrefix(h.Token, was.Token) })
	}))
	if err != nil {
		return err
	}
	if !freed && !ended {
		return errors.New("nothing was changed: the holders that were shown have gone meanwhile")
	}
	fmt.Println("Freed.")
	return nil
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

var errRunning = &exit{exitHeld, errors.New("nothing was changed: a request has the key, or had it less than a lease ago")}

func (s *session) forget(ctx context.Context) error {
	shown, err := s.readRecord(ctx)
	if err != nil {
		return err
	}
	effect := "This drops the record, and the next retry runs as the first. If the work was done, it is done twice."
	switch shown.State {
	case core.RecordRunning:
		return errRunning
	case core.RecordDone:
		effect = "This drops a stored response. The work was done, and the next retry does it again."
	}
	if err := s.confirmRecord(ctx, shown, effect); err != nil {
		return err
	}
	if err := s.locker.Forget(ctx, s.name); err != nil {
		return err
	}
	fmt.Println("Forgotten.")
	return nil
}

// confirmRecord is confirm that also fails if the record has changed by the time of the answer.
func (s *session) confirmRecord(ctx context.Context, shown core.Record, effect string) error {
	shownAt := time.Now()
	if err := confirm(s, newRecordItem(shown), effect); err != nil {
		return err
	}
	// After someone else's forget, a new attempt can have the same number. It is younger than the question.
	asking := time.Since(shownAt)
	now, err := s.readRecord(ctx)
	younger := shown.Age > 0 && now.Age < asking
	if err == nil && (now.State != shown.State || now.Attempt != shown.Attempt || younger) {
		return fmt.Errorf("nothing was changed: the record is not the one that was shown; attempt %d is %s", now.Attempt, now.State)
	}
	return err
}
