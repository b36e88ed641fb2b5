package main

import (
	"context"
	"fmt"

	"github.com/redlatch/redlatch/core"
)

func (s *session) forget(ctx context.Context) error {
	shown, err := s.readRecord(ctx)
	if err != nil {
		return err
	}
	effect := "This drops the record, and the next retry runs as the first. If the work was done, it is done twice."
	switch {
	case shown.State == core.RecordRunning:
		return errRunning
	case shown.State != core.RecordUnknown && !s.force:
		return fmt.Errorf("nothing was changed: the key's outcome is not unknown, but %s; -force drops it all the same", shown.State)
	case shown.State == core.RecordDone:
		effect = "This drops a stored response. The work was done, and the next retry does it again."
	}
	if err := s.confirmRecord(ctx, shown, effect); err != nil {
		return err
	}
	if shown.State == core.RecordUnknown {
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
