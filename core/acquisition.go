package core

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/redlatch/redlatch/core/internal/guard"
	"github.com/redlatch/redlatch/core/internal/keys"
	"github.com/redlatch/redlatch/core/internal/lease"
	"github.com/redlatch/redlatch/core/internal/store"
	"github.com/redlatch/redlatch/internal/bridge"
)

// A request is what differs between acquiring a lock and acquiring a Once claim.
type request interface {
	// ask is the one command that acquires, waits and confirms.
	ask(name keys.Set, how store.Approach) store.Command

	// completeByHandoff reports whether a hand-off does all that ask would, so that
	// its message can stand for the grant.
	completeByHandoff() bool

	// withdraw takes back all that ask may have done, when no work has begun.
	withdraw(name keys.Set) store.Command

	// releaseLate takes back what a late copy of ask did, when work has begun under
	// grant. What speaks of that work, such as a minimum hold, stays.
	releaseLate(name keys.Set, grant store.Reply) store.Command
}

// An acquisition is one call's way to its names. It takes a turn at each in order,
// and ends with a Lock, or else leaves nothing behind.
//
// It belongs to the calling goroutine. Only undoLate runs elsewhere.
type acquisition struct {
	ctx     context.Context
	hold    *hold
	request request
	began   time.Time

	traces   []trace  // for each name, until it is abandoned
	oneTrace [1]trace // backs them if there is one name

	sawHeld bool        // its rush has found a name held
	queued  bool        // it has had to wait
	last    store.Reply // that ended the last turn. Invariant: final once the hold has begun.
}

// A trace is what Redis has of an acquisition on one name: a grant, or a place in the queue.
type trace uint8

const (
	noTrace  trace = iota
	possible       // a command may have run, or may yet run, without a reply to show it
	shown
)

// leaves notes what a reply says of the i'th name, on top of what earlier ones have.
func (a *acquisition) leaves(i int, isShown, isPossible bool) {
	switch {
	case isShown:
		a.traces[i] = shown
	case isPossible:
		a.traces[i] = max(a.traces[i], possible)
	}
}

// newHold returns the hold of a new token, for names that are sorted and distinct.
func (l *Locker) newHold(ctx context.Context, s *settings, names []string) (*hold, error) {
	id, err := uuid.NewV7()
	if err != nil {
		return nil, err
	}
	h := &hold{
		settings: s, locker: l, parent: ctx, token: id.String() + " " + s.owner, names: make([]keys.Set, len(names)),
		lease: lease.New(lease.Terms{TTL: s.ttl, MaxHold: s.maxHold, Fixed: s.fixed}),
	}
	for i, name := range names {
		h.names[i] = l.store.Keys(name)
	}
	return h, nil
}

func newAcquisition(ctx context.Context, h *hold, r request) *acquisition {
	a := &acquisition{ctx: ctx, hold: h, request: r, began: time.Now()}
	a.traces = slices.Grow(a.oneTrace[:0], len(h.names))[:len(h.names)]
	return a
}

// run gets the names by take, and returns a Lock or an error. It returns neither if Redis
// answered with a record in place of a grant, as only a claim can be: that is then in a.last,
// and it is for the caller to tell the observer what it means.
func (a *acquisition) run(take func(*acquisition) error) (k *Lock, err error) {
	l := a.hold.locker
	l.acquiring.Add(1)
	defer l.acquiring.Add(-1)
	defer func() {
		if k == nil { // after a record, a rush, or a panic of the observer's
			a.abandon(err)
		}
	}()

	err = take(a)
	if err == nil && a.last.Outcome == store.Recorded || errors.Is(err, errOutOfTurn) {
		return nil, err
	}
	if err == nil {
		err = a.hold.begin()
	}
	if errors.Is(err, ErrLost) { // which would say that the caller's work had begun
		err = a.lostEarly(err)
	}
	if err != nil {
		err = a.keepClosed(err)
		a.abandon(err)
		a.observe(outcomeOf(err))
		return nil, err
	}
	a.observe(EventGranted)
	return &Lock{hold: a.hold}, nil
}

// lostEarly is the error for a loss before the call has returned.
func (a *acquisition) lostEarly(loss error) error {
	const reason = "a name was lost before the call could return"
	if a.hold.locker.grace > 0 && errors.Is(loss, phaseErrors[lease.Gone]) { // perhaps by a master whose grace is yet to be seen
		return fmt.Errorf("%w: %w", ErrUnavailable, bridge.AnsweredError(reason))
	}
	return because(ErrUnavailable, reason)
}

// takeTurns takes the names in order. One turn can get many.
func (a *acquisition) takeTurns() error {
	h := a.hold
	if err := a.takeTurn(a.ctx, 0); err != nil || len(h.names) == 1 || h.namesHeld() == len(h.names) {
		return err
	}
	return a.takeTheRest()
}

// takeTheRest follows a first step that has not got all names at one moment.
func (a *acquisition) takeTheRest() error {
	h := a.hold
	own, done := context.WithCancel(a.ctx)
	defer done()       // or the hold would keep a child of the caller's context
	ctx := h.bind(own) // losing one name ends the wait for the next
	for next := h.namesHeld(); next < len(h.names); next = h.namesHeld() {
		if err := a.takeTurn(ctx, next); err != nil {
			return err
		}
	}
	if h.fixed || h.minHold > 0 {
		return a.startAnew(ctx)
	}
	return nil
}

// startAnew has a fixed lease and a minimum hold count from the grant of the last name, by
// asking again for the names that the token has. ctx ends with the hold.
func (a *acquisition) startAnew(ctx context.Context) error {
	ask := func(i int) store.Command { return a.ask(i, store.Approach{}) }
	for {
		err := a.hold.renewNow(a.ctx, a.hold.grantLength(), ask)
		pause, paused := errors.AsType[guard.Pause](err)
		if !paused {
			return err
		}
		if err := a.outwait(ctx, pause); err != nil {
			return err
		}
	}
}

// ask is the request's command for the i'th name, and for those that follow if they are Ahead.
func (a *acquisition) ask(i int, how store.Approach) store.Command {
	end := i + 1 + len(how.Ahead)
	return a.request.ask(a.hold.names[i], how).OnLate(func() {
		for _, name := range a.hold.names[i:end] {
			a.undoLate(name)
		}
	})
}

// lockRequest is the request for a lock in any mode.
type lockRequest struct{ hold *hold }

func (r lockRequest) bid() store.Bid {
	return store.Bid{Token: r.hold.token, Mode: r.hold.mode(), TTL: r.hold.ttl, MinHold: r.hold.minHold}
}

func (r lockRequest) ask(name keys.Set, how store.Approach) store.Command {
	return r.hold.locker.store.Acquire(name, r.bid(), how)
}

// A hand-off sets no minimum hold, and its lease may be shorter than the TTL, which
// only a renewal would make good.
func (r lockRequest) completeByHandoff() bool { return !r.hold.fixed && r.hold.minHold == 0 }

func (r lockRequest) withdraw(name keys.Set) store.Command {
	return r.hold.locker.store.Leave(name, r.bid()).Until(r.hold.cleanUpDeadline(0))
}

func (r lockRequest) releaseLate(name keys.Set, _ store.Reply) store.Command {
	if r.hold.minHold == 0 { // the copy may also have joined the queue
		return r.withdraw(name)
	}
	return r.hold.locker.store.Release(name, r.hold.token).Until(r.hold.cleanUpDeadline(0))
}
