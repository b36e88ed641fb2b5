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
// holder, and is to clean up after itself. A copy that slips in between that clean-up
// and unregistering is left to its lease. None of this is needed for exclusion.
// Without it others would wait out a lease, or be told of a Once attempt that never
// began.

// maxWithdrawWait is how long a call that ends in ErrHeld waits for its clean-up.
const maxWithdrawWait = 500 * time.Millisecond

// abandon ends an acquisition that gives its caller no Lock. After ErrHeld, when
// Redis is known to be answering, it waits briefly, so that the caller's next call
// does not meet this one's remains. A second call does nothing.
func (a *acquisition) abandon(cause error) {
	h := a.hold
	if h.end() { // the observer was told of the grant, and panicked
		defer h.reportEnd()
	}
	// Unregistering comes first. A late command that has come back by now ran before
	// the withdrawal, and one that comes back later is undone by undoLate.
	h.unregister()
	touched := h.names[:a.namesTouched]
	a.namesTouched = 0
	if len(touched) == 0 {
		return
	}
	answered := make(chan struct{}, len(touched))
	for i, name := range touched {
		withdrawal := a.request.withdraw(name)
		if i >= a.namesShown {
			withdrawal = withdrawal.JustInCase()
		}
		withdrawal.GoThen(func(store.Reply) { answered <- struct{}{} })
	}
	if !errors.Is(cause, ErrHeld) {
		return
	}
	ctx, cancel := context.WithTimeout(a.ctx, min(h.locker.timeout, maxWithdrawWait))
	defer cancel()
	for range touched {
		select {
		case <-answered:
		case <-ctx.Done():
		}
	}
}

// undoLate runs on one of the batcher's goroutines, when a copy of ask comes back
// after it was given up on. It may have run after the token's release or withdrawal.
func (a *acquisition) undoLate(name keys.Set) {
	h := a.hold
	switch {
	case h.locker.waiters.Registered(name.Lock, h.token):
	case h.heldSince().IsZero(): // for good: an unregistered hold has ended
		a.request.withdraw(name).JustInCase().Go()
	default: // a.last was final before the hold began, and heldSince's mutex orders this read
		a.request.releaseLate(name, a.last).JustInCase().Go()
	}
}

// handedOff takes the message that Redis has handed the lock with this key to token.
func (l *Locker) handedOff(key, token string) {
	if !l.waiters.Hand(key, token) {
		l.store.Decline(l.store.Keys(strings.TrimPrefix(key, l.prefix)), token).Go()
	}
}

// cleanUpDeadline is when there is sure to be nothing left of the token to clean up,
// if it has a lease that was extended to at most leaseLeft from now.
func (h *hold) cleanUpDeadline(leaseLeft time.Duration) time.Time {
	return time.Now().Add(max(leaseLeft, h.grantLength(), store.Life)).Add(h.locker.timeout)
}
