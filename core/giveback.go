package core

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/redlatch/redlatch/core/internal/keys"
	"github.com/redlatch/redlatch/core/internal/store"
)

// Redis can grant a name to a token that no longer wants it. This file gives such
// grants back, by whichever way they come to light:
//
//	abandon    the call fails, and knows that Redis may have something of its
//	undoLate   a command that was given up on comes back
//	handedOff  a message tells of a hand-off to a waiter that has gone
//
// The last two do nothing while the token is registered, because then it may be the
// holder, and is to clean up after itself. None of this is needed for exclusion.
// Without it others would wait out a lease, or be told of a Once attempt that never
// began.

// maxWithdrawWait is how long a call that ends in ErrHeld waits for its clean-up.
const maxWithdrawWait = 500 * time.Millisecond

// abandon ends an acquisition that gives its caller no Lock. After ErrHeld or a pause, when
// Redis is known to be answering, it waits briefly, so that the caller's next call
// does not meet this one's remains. A second call does nothing.
func (a *acquisition) abandon(cause error) {
	h := a.hold
	if h.end() { // the observer was told of the grant, and panicked
		defer h.reportEnd()
	}
	// Unregistering comes first. A late command that has come back by now ran before
	// the withdrawal, and one that comes back later is undone by undoLate.
	h.giveUp()
	answered, sent := a.withdrawAll()
	if sent == 0 || !errors.Is(cause, ErrHeld) && a.last.Pause == nil {
		return
	}
	limit := min(h.locker.timeout, maxWithdrawWait)
	if errors.Is(cause, errOutOfTurn) {
		limit = h.locker.speculation()
	}
	ctx, cancel := context.WithTimeout(a.ctx, limit)
	defer cancel()
	for range sent {
		select {
		case <-answered:
		case <-ctx.Done():
		}
	}
}

// withdrawAll sends a withdrawal for each trace. answered receives once for each.
func (a *acquisition) withdrawAll() (answered chan struct{}, sent int) {
	var withdrawals []store.Command
	for i, left := range a.traces {
		switch left {
		case shown:
			withdrawals = append(withdrawals, a.withdraw(a.hold.names[i]))
		case possible:
			withdrawals = append(withdrawals, a.withdraw(a.hold.names[i]).JustInCase())
		}
	}
	a.traces = nil
	if len(withdrawals) > 0 {
		answered = make(chan struct{}, len(withdrawals))
		store.GoEach(withdrawals, func(store.Reply) { answered <- struct{}{} })
	}
	return answered, len(withdrawals)
}

// undoLate runs on one of the batcher's goroutines, when a copy of ask comes back
// after it was given up on. It may have run after the token's release or withdrawal.
func (a *acquisition) undoLate(name keys.Set) {
	if !a.hold.live() { // else it ran before the clean-up, which is still to come
		a.undoAfterwards(name)
	}
}

// undoAfterwards takes back whatever is left of ask once the token is done with the name.
func (a *acquisition) undoAfterwards(name keys.Set) {
	h := a.hold
	h.locker.waiters.WhenUnregistered(name.Lock, h.token, func() {
		if h.heldSince().IsZero() { // for good, since the hold has ended
			a.withdraw(name).JustInCase().Go()
		} else { // a.last was final before the hold began, and heldSince's mutex orders this read
			h.whenGivenUp(func() { a.request.releaseLate(name, a.last).JustInCase().Go() })
		}
	})
}

// giveUp unregisters a token that its caller is done with. A loss does not say that of a
// lock: whoever was passed the token may go on holding it, by Locker.Extend.
func (h *hold) giveUp() {
	h.mu.Lock()
	undos := h.undos
	h.givenUp, h.undos = true, nil
	h.mu.Unlock()
	h.unregister()
	for _, undo := range undos {
		undo()
	}
}

// whenGivenUp calls undo once giveUp has been called, which may be now.
func (h *hold) whenGivenUp(undo func()) {
	h.mu.Lock()
	now := h.givenUp
	if !now {
		h.undos = append(h.undos, undo)
	}
	h.mu.Unlock()
	if now {
		undo()
	}
}

// withdraw is the request's command. A place in the queue has no end of its own: it
// counts again whenever this Locker waits for the name, and is then handed a lock that
// nobody takes. So its withdrawal outlasts any silence.
func (a *acquisition) withdraw(name keys.Set) store.Command {
	if a.hold.wait > 0 {
		return a.request.withdraw(name).Persistently()
	}
	return a.request.withdraw(name)
}

// handedOff takes the message that Redis has handed the lock with this key to token.
func (l *Locker) handedOff(key, token string) {
	if !l.waiters.Hand(key, token) {
		l.store.Decline(l.store.Keys(strings.TrimPrefix(key, l.prefix)), token).Go()
	}
}

// cleanUpDeadline is when nothing is left of the token to clean up, if it has a lease that was
// extended to at most leaseLeft from now. A renewal that is still on its way can outlast that by a lease.
func (h *hold) cleanUpDeadline(leaseLeft time.Duration) time.Time {
	return time.Now().Add(max(leaseLeft, h.grantLength(), store.Life)).Add(h.locker.timeout)
}
