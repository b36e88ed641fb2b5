package core

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redlatch/redlatch/core/internal/keys"
	"github.com/redlatch/redlatch/core/internal/lease"
	"github.com/redlatch/redlatch/core/internal/loss"
	"github.com/redlatch/redlatch/core/internal/store"
)

// phaseErrors says why a hold in each phase is not held. A live phase has no error.
var phaseErrors = [...]error{
	lease.Abandoned: ErrNotHeld,
	lease.Released:  ErrNotHeld,
	lease.Expired:   because(ErrLost, "the lease ran out"),
	lease.Gone:      because(ErrLost, "Redis no longer has this hold"),
	lease.TooLong:   because(ErrLost, "it was held for longer than WithMaxHold"),
}

// A hold keeps one token's names from their grant on. Package lease decides, and has
// the diagram of the phases. The hold does what is decided: it sends the renewals,
// and ends the holder's contexts. It has one timer and no goroutine.
type hold struct {
	// These do not change once the acquisition runs.
	*settings
	locker *Locker
	parent context.Context // the acquiring call's, for its values
	token  string
	names  []keys.Set // sorted. The lease has the first so many, in the same order.
	claim  *claim     // nil unless the hold is that of a Once call

	// mu guards the rest. It is never held during I/O, or a call of the user's code.
	mu      sync.Mutex
	lease   lease.Lease
	timer   *time.Timer               // Invariant: while Held, due no later than the lease says.
	cancels []context.CancelCauseFunc // Invariant: all are called before mu shows an end.
	long    bool                      // see watchIfLong
	givenUp bool                      // see giveUp
	undos   []func()                  // for giveUp to call
}

// update is the one way in which a live lease changes. It runs change under the mutex,
// does what follows if that ended the lease, and returns the phase.
func (h *hold) update(change func(l *lease.Lease, now time.Time)) lease.Phase {
	h.mu.Lock()
	before := h.lease.Phase()
	if !before.Live() {
		h.mu.Unlock()
		return before
	}
	change(&h.lease, time.Now())
	after := h.lease.Phase()
	if !after.Live() {
		h.cancelContexts()
		h.unwatch()
		if h.timer != nil {
			h.timer.Stop()
		}
	}
	h.mu.Unlock()

	// Of all who race to notice a loss, only one sees this change. The other ends are
	// brought about by a caller, who cleans up after them.
	if before == lease.Held && after.Lost() {
		// A lost Lock may never be unlocked. A claim stays registered, since its result is
		// stored even after a loss, when Redis may still have the claim. Were that given
		// back first, the next caller would be told that the outcome is unknown.
		if h.claim == nil {
			h.unregister()
		}
		h.reportEnd()
	}
	return after
}

// endIfOverdue returns nil while the hold is live, and otherwise why it is not. It
// reads the clock itself, because after a pause the timer may not have fired yet.
func (h *hold) endIfOverdue() error { return phaseErrors[h.update((*lease.Lease).EndIfOverdue)] }

// live reports whether the hold has yet to be ended, be it overdue or not.
func (h *hold) live() bool { return h.update(func(*lease.Lease, time.Time) {}).Live() }

// add takes the next n names, which Redis granted for length at some time after start.
// It reports false if that may be over by now.
func (h *hold) add(n int, start time.Time, length time.Duration) (added bool) {
	var first int
	h.update(func(l *lease.Lease, now time.Time) {
		h.watchIfLong(h.grantLength())
		first = l.Names()
		added = l.Add(n, start, length, now)
		if added && l.Names() < len(h.names) {
			h.setTimer(now) // they must stay alive while the next name is awaited
		}
	})
	if added && h.grantLength() > loss.Pause && h.locker.store.Guard().NoticedSince(start) { // too late for askLongHolds
		for i := range n {
			h.askIfKept(first + i)
		}
	}
	return added
}

// begin makes the hold the caller's, unless it has been lost already.
func (h *hold) begin() error {
	err := phaseErrors[h.update(func(l *lease.Lease, now time.Time) {
		l.Begin(now)
		h.setTimer(now)
	})]
	if err == nil && h.claim == nil {
		h.locker.unfinished.locks.Add(1) // until reportEnd
	}
	return err
}

// end ends the hold on its holder's behalf. It reports true, to one caller, if the
// hold had begun and was whole until now. That caller must call reportEnd.
func (h *hold) end() (whole bool) {
	h.update(func(l *lease.Lease, now time.Time) {
		// At most one acts: Abandon on a lease that is Acquiring, Release on one that is Held.
		l.Abandon()
		whole = l.Release(now)
	})
	return whole
}

// foundGone turns the end of a released hold into a loss.
func (h *hold) foundGone() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.lease.FoundGone()
}

// refused ends the hold because Redis says that a name is not its own.
func (h *hold) refused() { h.update(func(l *lease.Lease, _ time.Time) { l.Refused() }) }

// heldSince is the time of begin, or zero if the hold never was the caller's.
func (h *hold) heldSince() time.Time {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.lease.HeldSince()
}

// namesHeld is how many of its names the hold has been granted.
func (h *hold) namesHeld() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.lease.Names()
}

// indexOf returns the place of a name among the hold's.
func (h *hold) indexOf(name string) (i int, found bool) {
	return slices.BinarySearchFunc(h.names, name, func(have keys.Set, want string) int {
		return strings.Compare(have.Lock[len(h.locker.prefix):], want)
	})
}

func (h *hold) trustedUntil(i int) time.Time {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.lease.TrustedUntil(i)
}

// unregister makes the Locker give back whatever this token is granted from now on.
// It must not precede the holder's own release: a stale message could then free the
// lock first, and the release would find it gone and report a loss.
func (h *hold) unregister() {
	for _, name := range h.names {
		h.locker.waiters.Unregister(name.Lock, h.token)
	}
}

// setTimer sets the timer for whatever is due first. h.mu must be held.
func (h *hold) setTimer(now time.Time) {
	switch {
	case !h.lease.Phase().Live():
	case h.timer == nil:
		h.timer = time.AfterFunc(h.lease.NextDue(now), h.tick)
	default:
		h.timer.Reset(h.lease.NextDue(now))
	}
}

// tick ends an overdue hold or renews a live one. It never waits for Redis, so a
// renewal that hangs cannot delay the loss.
func (h *hold) tick() {
	var toRenew int
	var deadline time.Time
	h.update(func(l *lease.Lease, now time.Time) {
		l.EndIfOverdue(now)
		if timeLeft, due := l.StartRenewal(now); due {
			toRenew, deadline = l.Names(), now.Add(min(timeLeft, h.locker.timeout))
		}
		h.setTimer(now)
	})
	// The holder may release meanwhile. That does no harm: a renewal never re-creates
	// a key, and the lease ignores its refusal.
	for i := range toRenew {
		h.renewal(i, h.ttl).Until(deadline).GoThen(func(reply store.Reply) { h.noteRenewal(i, h.ttl, reply) })
	}
	if toRenew > 0 && h.claim != nil {
		h.claim.keepRecord()
	}
}

func (h *hold) renewal(i int, length time.Duration) store.Command {
	return h.locker.store.Renew(h.names[i], h.token, h.mode(), length)
}

// noteRenewal takes the reply to a command that renews the i'th name for length.
// Silence changes nothing: the lease runs on, and the timer tries again or ends it.
func (h *hold) noteRenewal(i int, length time.Duration, reply store.Reply) {
	switch reply.Outcome {
	case store.Granted:
		h.update(func(l *lease.Lease, now time.Time) { l.Renewed(i, reply.Sent, length, now) })
	case store.Refused:
		h.refused()
	}
}

// renewNow sends for every name a command that renews it for length, and waits for
// the answers.
func (h *hold) renewNow(ctx context.Context, length time.Duration, renewal func(i int) store.Command) error {
	if err := h.endIfOverdue(); err != nil {
		return err
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	h.update(func(*lease.Lease, time.Time) { h.watchIfLong(length) })
	var failure error
	store.DoEach(ctx, len(h.names), renewal, func(i int, reply store.Reply) {
		h.noteRenewal(i, length, reply)
		if reply.Outcome == store.Unanswered {
			failure = unavailable(ctx, reply.Err)
		}
	})
	if err := h.endIfOverdue(); err != nil {
		return err
	}
	return failure
}
