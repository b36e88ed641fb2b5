package core

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/redlatch/redlatch/core/internal/keys"
	"github.com/redlatch/redlatch/core/internal/store"
)

// Where names live apart, taking them in order costs a round trip each. A rush asks for all at
// once. It never waits, so it cannot deadlock: unless it soon gets all, it gives back what it got, and
// the call begins again in order. That is under a new token, since a late copy of the rush's
// commands, or of its withdrawals, could take a name out of turn or free one that the call holds.
//
// Two rushes can spoil each other, and a rush can get a call refused that goes in order. So only a
// call that may wait out such a clash rushes. Then of those that want the same names, one still wins.

// minRushWait is ample for the few round trips of a clash.
const minRushWait = time.Second

var errOutOfTurn = because(ErrHeld, "the names must be taken in order")

// acquire takes names that are sorted and distinct.
func (l *Locker) acquire(ctx context.Context, s *settings, names []string) (*Lock, error) {
	h, err := l.newHold(ctx, s, names)
	if err != nil {
		return nil, err
	}
	first := newAcquisition(ctx, h, lockRequest{h})
	if !first.mayRush() {
		return first.run((*acquisition).takeTurns)
	}
	l.acquiring.Add(1) // between the two as well
	defer l.acquiring.Add(-1)
	if k, err := first.run((*acquisition).rush); !errors.Is(err, errOutOfTurn) {
		return k, err
	}
	if h, err = l.newHold(ctx, s, names); err != nil {
		return nil, err
	}
	second := newAcquisition(ctx, h, lockRequest{h})
	second.began, second.sawHeld = first.began, first.sawHeld
	return second.run((*acquisition).takeTurns)
}

func (a *acquisition) mayRush() bool {
	h, l := a.hold, a.hold.locker
	return len(h.names) > 1 && h.wait >= minRushWait && !l.store.OneKeyspace() &&
		!slices.ContainsFunc(h.names, func(name keys.Set) bool { return l.waiters.Awaits(name.Lock) })
}

// rush adds all names to the hold, or none. Whatever goes wrong is for the turns to meet and to judge.
func (a *acquisition) rush() error {
	h, start, granted := a.hold, time.Now(), 0
	ask := func(i int) store.Command { return a.ask(i, store.Approach{Fresh: true, First: true}) }
	h.locker.speculate(a.ctx, len(h.names), ask, func(i int, reply store.Reply) {
		a.leaves(i, reply.Outcome == store.Granted, reply.Doubt)
		a.sawHeld = a.sawHeld || reply.Outcome == store.Refused
		if reply.Outcome == store.Granted {
			granted++
		}
	})
	if granted < len(h.names) || h.locker.isClosed() || !h.add(granted, start, h.grantLength()) {
		return errOutOfTurn
	}
	return a.takeTheRest()
}
