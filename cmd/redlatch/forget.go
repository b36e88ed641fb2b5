package main

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/internal/bridge"
)

// fromInput, in place of a key, has forget read the lines of "unresolved -json".
const fromInput = "-"

// forgetAtOnce is how many keys of a list share their round trips.
const forgetAtOnce = 256

// validForget also reads the list, all of it, so that a bad line changes nothing.
func (s *session) validForget(ended context.Context) error {
	switch {
	case s.name != fromInput:
		return s.validName(ended)
	case s.force:
		return usagef("-force takes one key: a list is for unknown outcomes")
	case !s.yes:
		return usagef("nothing was changed: for a list, forget needs -yes")
	}
	lines := json.NewDecoder(bufio.NewReader(os.Stdin))
	for {
		var it recordItem
		err := lines.Decode(&it)
		if errors.Is(err, io.EOF) && s.listed == nil {
			return errors.New("nothing was changed: the list is empty")
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil || it.State != core.RecordUnknown || it.TimeMS == 0 || errors.Is(s.forgetListed(ended, it), core.ErrInvalid) {
			return usagef(`nothing was changed: line %d is none that "redlatch unresolved -json" prints`, len(s.listed)+1)
		}
		s.listed = append(s.listed, it)
	}
}

func (s *session) forget(ctx context.Context) error {
	if s.name == fromInput {
		return s.forgetList(ctx)
	}
	shown, err := s.readSettled(ctx, s.name)
	if err != nil {
		return err
	}
	effect := "This drops the record for good, and the next retry runs as the first. If the work was done, or its handler still runs, it is done twice."
	switch {
	case shown.State != core.RecordUnknown && !s.force:
		return fmt.Errorf("nothing was changed: the key's outcome is not unknown, but %s; -force drops it all the same", shown.State)
	case shown.State == core.RecordDone:
		effect = "This drops a stored response. If the work was done, the next retry does it again."
	}
	if err := confirm(s, newRecordItem(shown), effect); err != nil {
		return err
	}
	if ctx = bridge.WithReview(ctx, bridge.Review{Time: shown.Time}); shown.State == core.RecordUnknown {
		err = s.locker.ForgetUnknown(ctx, s.name, shown.Attempt)
	} else {
		err = s.locker.Forget(ctx, s.name)
	}
	if err != nil {
		return unlessChanged(err)
	}
	fmt.Println("Forgotten.")
	return nil
}

func (s *session) forgetListed(ctx context.Context, it recordItem) error {
	err := s.locker.ForgetUnknown(bridge.WithReview(ctx, bridge.Review{Time: time.UnixMilli(it.TimeMS)}), it.Key, it.Attempt)
	if errors.Is(err, core.ErrHeld) { // by a request, or only by a pause
		_, why := s.readSettled(ctx, it.Key)
		return cmp.Or(why, err)
	}
	return err
}

// forgetList stops at Redis's first failure. It is safe to run again with the same list.
func (s *session) forgetList(ctx context.Context) (failure error) {
	forgotten := 0
	for some := range slices.Chunk(s.listed, forgetAtOnce) {
		errs := make([]error, len(some))
		var calls sync.WaitGroup
		for i, it := range some {
			calls.Go(func() { errs[i] = s.forgetListed(ctx, it) })
		}
		calls.Wait()
		for i, err := range errs {
			switch {
			case err == nil:
				forgotten++
			case errors.Is(err, core.ErrUnavailable):
				failure = cmp.Or(failure, err)
			default:
				fmt.Printf("Left alone: %s, which has changed or gone.\n", word(some[i].Key))
			}
		}
		if failure != nil {
			break
		}
	}
	fmt.Printf("Forgot %d of %d.\n", forgotten, len(s.listed))
	if failure == nil && forgotten == 0 {
		return fmt.Errorf("nothing was changed: under the prefix %q, none of the keys is as it was listed", s.prefix)
	}
	return failure
}
