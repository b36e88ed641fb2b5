package core

import (
	"context"
	"errors"
	"time"

	"github.com/redlatch/redlatch/core/internal/store"
	"github.com/redlatch/redlatch/core/internal/waitlist"
)

// A turn is an acquisition's way to one name. Where it can, its first command also takes the free
// names that follow.
//
//	granted, but                    queued; or no answer,
//	too late to use ┌──┐            once it has been queued
//	                ▼  │        ─────────────────────────────►
//	 start ───────► ask                                        sleep
//	                 │          ◄─────────────────────────────   │
//	     granted, or │           a re-check is due, or a         │ a hand-off that
//	     recorded    │           hand-off needs confirming       │ can be trusted
//	                 └──────────────────► won ◄──────────────────┘
//
// Either step can also end it with an error.
//
// A hand-off goes like this. The releasing script writes the next waiter's token
// into the lock, so the lock is never free in between, and publishes a message. The
// message only saves time: asking again finds the grant just as well.
type turn struct {
	*acquisition
	index  int // of the name
	waiter *waitlist.Waiter
	start  time.Time // precedes every command of this turn
	asked  time.Time // when it last woke to ask
	how    store.Approach

	// patience ends the wait. It is the caller's context and, once the turn is seated,
	// WithWait too: until Redis has said that the lock is held, the truth may be
	// ErrUnavailable.
	patience    context.Context
	endPatience context.CancelFunc // nil until patience has a deadline of ours

	seated     bool // Redis has given it a ticket
	served     bool // the last reply ended its wait
	inRedis    bool // a reply has shown a grant or a place in the queue that is still there
	inDoubt    bool // a command may have run, or may yet run, without a reply to show it
	slowGrants int
}

type step uint8

const (
	ask step = iota
	sleep
	won
)

// maxSlowGrants is how often a grant may arrive after its own lease has ended before
// the call fails.
const maxSlowGrants = 3

var errSlow = errors.New("the lease ran out before the grant could be used")

// takeTurn adds the i'th name to the hold, and perhaps more, unless a record answers in its place.
func (a *acquisition) takeTurn(ctx context.Context, i int) (err error) {
	h, start := a.hold, a.began
	if i > 0 {
		start = time.Now()
	}
	waiter, othersWait := h.locker.waiters.Register(h.names[i].Lock, h.token, h.ttl, h.room())
	t := turn{acquisition: a, index: i, waiter: waiter, start: start, asked: start, patience: ctx}
	t.how = store.Approach{Queue: start.Sub(a.began) < h.wait, Fresh: !othersWait, First: true}
	if i+1 < len(h.names) && h.locker.store.OneKeyspace() {
		t.how.Ahead = h.names[i+1:]
	}
	defer t.leave()

	for next := ask; next != won && err == nil; {
		if next == ask {
			next, err = t.ask()
		} else {
			next, err = t.sleep()
		}
	}
	return err
}

func (t *turn) leave() {
	t.waiter.Leave(t.served)
	if t.endPatience != nil {
		t.endPatience()
	}
	t.leaves(t.index, t.inRedis, t.inDoubt)
}

func (t *turn) ask() (step, error) {
	reply := t.acquisition.ask(t.index, t.how).DoUnless(t.patience, t.hold.locker.closed)
	tooWide := len(t.how.Ahead) > 0 && reply.TooWide()
	t.note(reply)
	if err := t.interrupted(); err != nil {
		return 0, err
	}
	if tooWide || t.outlastsPause(reply) {
		return ask, nil
	}
	switch reply.Outcome {
	case store.Granted:
		return t.useGrant(reply)
	case store.Recorded:
		return won, nil
	case store.Refused:
		if reply.Unfinished { // each call serves more of the queue, so this ends
			return ask, nil
		}
		return 0, ErrHeld
	case store.Queued:
		t.sit(reply.Ticket)
		t.notePause(reply)
		if reply.Crossed {
			t.waiter.ExpectStray()
		}
		return sleep, nil
	}
	if !t.seated {
		return 0, unavailable(t.ctx, reply.Err)
	}
	// A waiter rides out an outage: its line decides when to give up. A call that its
	// own patience cut short says nothing about Redis.
	if t.patience.Err() == nil {
		t.waiter.Missed(t.asked, reply.Err)
	}
	return sleep, nil
}

// note keeps what a reply means for cleaning up, however the turn goes on.
func (t *turn) note(reply store.Reply) {
	for i := range t.how.Ahead {
		t.leaves(t.index+1+i, i < reply.Ahead, reply.Doubt)
	}
	t.last, t.how = reply, store.Approach{Queue: t.how.Queue}
	t.inDoubt = t.inDoubt || reply.Doubt
	t.served = reply.Outcome == store.Granted || reply.Outcome == store.Recorded
	switch reply.Outcome {
	case store.Granted, store.Queued:
		t.inRedis = true
	case store.Recorded: // the script has taken the token out of the queue itself
		t.inRedis = false
	}
}

// interrupted returns what ends the turn whatever Redis says, if anything does.
func (t *turn) interrupted() error {
	if t.hold.locker.isClosed() {
		return ErrClosed
	}
	if t.index > 0 {
		return t.hold.endIfOverdue() // an earlier name may have been lost
	}
	return nil
}

func (t *turn) useGrant(reply store.Reply) (step, error) {
	// Another copy may have queued the token, and a release does not take it out again.
	if reply.Doubt && t.how.Queue {
		t.undoAfterwards(t.hold.names[t.index])
	}
	if t.hold.add(1+reply.Ahead, reply.Sent, t.hold.grantLength()) {
		return won, nil
	}
	t.slowGrants++
	if t.slowGrants == maxSlowGrants {
		return 0, unavailable(t.ctx, errSlow)
	}
	return ask, nil
}

// sit takes the place in the queue that Redis has given.
func (t *turn) sit(ticket int64) {
	t.hold.locker.listen()
	if !t.seated && t.hold.wait != forever {
		t.patience, t.endPatience = context.WithDeadline(t.patience, t.began.Add(t.hold.wait))
	}
	if deadline, timed := t.patience.Deadline(); timed && !t.seated {
		t.waiter.GivesUpIn(time.Until(deadline))
	}
	t.waiter.Seat(ticket)
	if !t.seated {
		t.warnIfBehindItself()
	}
	t.seated = true
	t.observeQueued()
}

func (t *turn) sleep() (step, error) {
	select {
	case <-t.waiter.Woken():
	case <-t.patience.Done():
	case <-t.hold.locker.closed:
	}
	// This is read before its causes, or one that came in between would go unnamed.
	outOfPatience := t.patience.Err() != nil
	if err := t.interrupted(); err != nil {
		return 0, err
	}
	if err := t.ctx.Err(); err != nil {
		return 0, t.waitedInVain(err)
	}
	handed, failure := t.waiter.Collect()
	switch {
	case handed && t.trustHandoff():
		return won, nil
	case outOfPatience:
		return 0, t.waitedInVain(nil)
	case failure != nil:
		return 0, unavailable(t.ctx, failure)
	}
	t.asked = time.Now()
	return ask, nil
}

// trustHandoff takes a grant that came by message without asking Redis, if it can.
//
// The message's age is unknown, so the lease cannot be counted from now. But the
// grant followed this turn's first call. It is leased for the TTL, or until the sign
// of life of that call or a later one lapses, whichever is sooner. So it lasts for the
// lesser of the TTL and store.Life, counted from the turn's start.
//
// It is trusted only early in that time, while enough is left to ride out a slow first
// renewal. Later it is confirmed by asking, which starts a whole lease. So is any
// grant under WithReplicas, because WAIT covers only a connection's own writes, and any
// that a master may have made for want of a key.
func (t *turn) trustHandoff() bool {
	length := min(t.hold.ttl, store.Life)
	early := time.Since(t.start) < length/8
	if !early || !t.request.completeByHandoff() || t.hold.locker.replicas > 0 ||
		t.last.Outcome != store.Queued || !t.hold.locker.store.Guard().Calm() {
		return false
	}
	return t.hold.add(1, t.start, length)
}
