package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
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

var errRunning = &exit{status: exitHeld, cause: errors.New("nothing was changed: a request has the key, or had it less than a lease ago")}

var errChanged = errors.New("nothing was changed: the record is not the one that was shown")

// unlessChanged names the cause of a refusal that comes after the record was seen to allow the change.
func unlessChanged(err error) error {
	if errors.Is(err, core.ErrNotHeld) || errors.Is(err, core.ErrHeld) {
		return errChanged
	}
	return err
}

// confirmRecord is confirm that also fails if the record has changed by the time of the answer.
func (s *session) confirmRecord(ctx context.Context, shown core.Record, effect string) error {
	if err := confirm(s, newRecordItem(shown), effect); err != nil {
		return err
	}
	// After someone else's forget, a new attempt can have the same number.
	now, err := s.readRecord(ctx)
	if err == nil && (now.State != shown.State || now.Attempt != shown.Attempt || !now.Time.Equal(shown.Time)) {
		return errChanged
	}
	return err
}
