package core

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/redlatch/redlatch/core/internal/guard"
	"github.com/redlatch/redlatch/core/internal/store"
	"github.com/redlatch/redlatch/internal/bridge"
)

// This file is what an acquisition does when it meets a master that is paused.

// keepClosed keeps a failure from opening a route where that is known to be wrong. Under a grace
// that is any failure in a pause: a new master may also lack replicas, and so fail calls and
// leases, while holders are at work.
func (a *acquisition) keepClosed(err error) error {
	l := a.hold.locker
	switch {
	case !errors.Is(err, ErrUnavailable) || errors.As(err, new(bridge.AnsweredError)):
	case l.grace > 0 && l.store.Guard().Paused():
		return fmt.Errorf("%w, %w", err, bridge.AnsweredError("during a failover grace"))
	case a.hold.claim != nil && l.remembersWork(a.hold.names[0]):
		return fmt.Errorf("%w, %w", err, bridge.AnsweredError("and the key has been run"))
	case a.sawHeld, len(a.hold.names) > 1 && errors.As(err, new(guard.Pause)) && a.restMayBeHeld():
		return fmt.Errorf("%w, %w", err, bridge.AnsweredError("and another of the names may be held"))
	}
	return err
}

// restMayBeHeld asks about the names that come after the one at which the acquisition has failed.
func (a *acquisition) restMayBeHeld() bool {
	h := a.hold
	var rest []string
	for _, name := range h.names[min(h.namesHeld()+1, len(h.names)):] {
		rest = append(rest, name.Lock[len(h.locker.prefix):])
	}
	states, err := h.locker.store.Inspect(a.ctx, rest...)
	return err != nil || slices.ContainsFunc(states, func(s store.State) bool { return len(s.Holders) > 0 })
}

// outlastsPause reports whether a call that got no answer for a pause is worth making again: that
// has ended meanwhile, or it is for a missing replica, and the turn may wait.
func (t *turn) outlastsPause(reply store.Reply) bool {
	pause, paused := errors.AsType[guard.Pause](reply.Err)
	switch {
	case !paused || t.patience.Err() != nil:
		return false
	case pause.Cause == guard.MissingReplica: // that took a whole timeout, so this does not spin
		return time.Since(t.began) < t.hold.wait
	}
	return pause.PauseLeft() == 0
}

// notePause tells the turn's line why it waits.
func (t *turn) notePause(reply store.Reply) {
	if reply.Pause == nil || reply.HeldByOther {
		t.waiter.NotePause(nil, false)
	} else {
		t.waiter.NotePause(*reply.Pause, reply.Free)
	}
}

// outwait returns nil when a pause is over. ctx ends with the hold. It fails at once if the call
// may not wait until then.
func (a *acquisition) outwait(ctx context.Context, pause guard.Pause) error {
	l := a.hold.locker
	if pause.Ends.Sub(a.began) > a.hold.wait || time.Since(a.began) > a.hold.wait {
		return unavailable(a.ctx, pause)
	}
	a.observeQueued()
	select {
	case <-time.After(pause.PauseLeft()):
	case <-ctx.Done():
	case <-l.closed:
		return ErrClosed
	}
	if err := a.ctx.Err(); err != nil {
		return unavailable(a.ctx, fmt.Errorf("%w: %w", pause, err))
	}
	return a.hold.endIfOverdue()
}

// waitedInVain is the error of a wait that has been ended by WithWait, or else by this error
// of the caller's context.
func (t *turn) waitedInVain(ended error) error {
	switch pause := t.waiter.Pause(); {
	case pause != nil && ended == nil:
		return unavailable(context.Background(), pause)
	case pause != nil:
		return unavailable(t.ctx, fmt.Errorf("%w: %w", pause, ended))
	case ended == nil:
		return ErrHeld
	}
	return fmt.Errorf("%w: %w", ErrHeld, ended)
}
