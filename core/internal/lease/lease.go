// Package lease decides how long a hold may be trusted, and when it is to be
// renewed. It has no mutex, timer or I/O: the time is an argument, and the caller
// does what is decided here.
//
// A Lease covers all the names of one acquisition, and moves through these phases:
//
//	            Add, for the names
//	              ┌──────┐
//	              ▼      │    Begin             Release
//	New ───► Acquiring ──┴────────────► Held ───────────► Released
//	              │                      │                    │
//	              ├─► Abandoned          ├─► TooLong          │ FoundGone
//	              ├─► Expired ◄──────────┤                    │
//	              └─► Gone ◄─────────────┘◄───────────────────┘
//
// Acquiring and Held are live. No phase leads back to them, so a hold that has
// once been reported lost stays lost.
//
// All of it rests on one rule. Redis starts a lease when it runs the command, and
// that is after the command was sent. So a lease that is counted from before the
// sending ends here before it ends there, however long the reply took.
package lease

import (
	"slices"
	"time"
)

// Phase is where a Lease is in its life.
type Phase uint8

// The phases.
const (
	Acquiring Phase = iota // not yet the caller's; the names that it has are kept alive
	Held                   // the caller's
	Abandoned              // the acquisition failed
	Released               // ended by its holder while it was whole
	Expired                // lost: a name was not renewed in time
	Gone                   // lost: Redis said that a name is not ours
	TooLong                // lost: held for Terms.MaxHold
)

// Live reports whether a Lease in this phase is still trusted and kept.
func (p Phase) Live() bool { return p == Acquiring || p == Held }

// Lost reports whether the Lease ended against its holder's will.
func (p Phase) Lost() bool { return p == Expired || p == Gone || p == TooLong }

const (
	// firstRenewal is how soon a grant that is shorter than the TTL, as a hand-off
	// can be, is made whole. A hold that ends sooner saves the round trip.
	firstRenewal = 50 * time.Millisecond

	// minRenewalGap keeps unanswered renewals from crowding a lease's last moments.
	minRenewalGap = 10 * time.Millisecond
)

// Terms are what the holder asked for.
type Terms struct {
	TTL     time.Duration
	MaxHold time.Duration // zero for no limit
	Fixed   bool          // not renewed once it is Held
}

// A Lease is the holder's own account of its names. It is not safe for concurrent
// use.
type Lease struct {
	terms Terms
	phase Phase

	// trustedUntil has an entry for each name, in the order of Add.
	// Invariant: each is before that name's lease ends in Redis, and never falls.
	trustedUntil []time.Time
	safeUntil    time.Time // Invariant: no later than any of them. It spares most calls a look at each.

	renewAt   time.Time // set by the first Add
	heldSince time.Time // zero unless the Lease is or was Held
}

// New returns a Lease that is Acquiring, and has no name yet.
func New(terms Terms) Lease { return Lease{terms: terms} }

// trustEnd is when a holder stops trusting a lease of this length that began after
// start. The margin is for a late timer and for clocks that run at different rates.
func trustEnd(start time.Time, length time.Duration) time.Time {
	return start.Add(length - min(length/10, length/100+100*time.Millisecond))
}

// Phase is the phase as of the last call. See [Lease.EndIfOverdue].
func (l *Lease) Phase() Phase { return l.phase }

// Names is how many names were added.
func (l *Lease) Names() int { return len(l.trustedUntil) }

// TrustedUntil is the time until which Redis is sure to have the i'th name.
func (l *Lease) TrustedUntil(i int) time.Time { return l.trustedUntil[i] }

// HeldSince is the time of Begin, or zero if the Lease was never Held.
func (l *Lease) HeldSince() time.Time { return l.heldSince }

// Add takes the next n names, which Redis granted for length at some time after
// start. It reports false, and changes nothing, if that may be over by now.
func (l *Lease) Add(n int, start time.Time, length time.Duration, now time.Time) bool {
	end := trustEnd(start, length)
	if !now.Before(end) {
		return false
	}
	renewAt := start.Add(l.terms.TTL / 3)
	if length < l.terms.TTL {
		renewAt = now.Add(firstRenewal)
	}
	if l.Names() == 0 || renewAt.Before(l.renewAt) {
		l.renewAt = renewAt
	}
	if l.Names() == 0 || end.Before(l.safeUntil) {
		l.safeUntil = end
	}
	l.trustedUntil = slices.Grow(l.trustedUntil, n)
	for range n {
		l.trustedUntil = append(l.trustedUntil, end)
	}
	return true
}

// Begin makes the Lease Held, unless it has ended or is overdue.
func (l *Lease) Begin(now time.Time) {
	l.EndIfOverdue(now)
	if l.phase == Acquiring {
		l.phase, l.heldSince = Held, now
	}
}

// Renewed notes that Redis renewed the i'th name for length at some time after
// start. A renewal that is answered when the Lease is overdue revives nothing:
// whether the holder was told of a loss must not depend on a timer's luck.
func (l *Lease) Renewed(i int, start time.Time, length time.Duration, now time.Time) {
	l.EndIfOverdue(now)
	if end := trustEnd(start, length); l.phase.Live() && end.After(l.trustedUntil[i]) {
		l.trustedUntil[i] = end
	}
}

// EndIfOverdue ends a live Lease whose time is up.
func (l *Lease) EndIfOverdue(now time.Time) {
	switch {
	case !l.phase.Live() || l.Names() == 0:
	case !now.Before(l.safeUntil) && !now.Before(l.firstEnd()):
		l.phase = Expired
	case l.limited() && now.Sub(l.heldSince) >= l.terms.MaxHold:
		l.phase = TooLong
	}
}

// Release ends the Lease on its holder's behalf, and reports whether it was whole
// until now.
func (l *Lease) Release(now time.Time) bool {
	l.EndIfOverdue(now)
	if l.phase != Held {
		return false
	}
	l.phase = Released
	return true
}

// Abandon ends a Lease whose acquisition has failed.
func (l *Lease) Abandon() {
	if l.phase == Acquiring {
		l.phase = Abandoned
	}
}

// Refused notes that Redis refused a renewal or a fence, which ends a live Lease.
// After a release it means nothing, since the release may have overtaken it.
func (l *Lease) Refused() {
	if l.phase.Live() {
		l.phase = Gone
	}
}

// FoundGone notes that the release itself found a name missing: the Lease had been
// lost, and its holder had not heard.
func (l *Lease) FoundGone() {
	if l.phase == Released {
		l.phase = Gone
	}
}

// StartRenewal reports whether it is time to renew all names, and how long an
// answer would still be of use. If it is, it also plans the next renewal, so that
// one comes while there is still time should this one go unanswered.
func (l *Lease) StartRenewal(now time.Time) (timeLeft time.Duration, due bool) {
	if !l.renews() || now.Before(l.renewAt) {
		return 0, false
	}
	timeLeft = l.firstEnd().Sub(now)
	l.renewAt = now.Add(min(l.terms.TTL/3, max(timeLeft/3*2, minRenewalGap)))
	return timeLeft, true
}

// NextDue is how long a live Lease with a name can be left alone: until it needs
// StartRenewal or EndIfOverdue.
func (l *Lease) NextDue(now time.Time) time.Duration {
	due := l.firstEnd().Sub(now)
	if l.renews() {
		due = min(due, l.renewAt.Sub(now))
	}
	if l.limited() {
		due = min(due, l.terms.MaxHold-now.Sub(l.heldSince))
	}
	return due
}

// firstEnd is the end of the whole Lease: losing one name loses all.
func (l *Lease) firstEnd() time.Time {
	l.safeUntil = slices.MinFunc(l.trustedUntil, time.Time.Compare)
	return l.safeUntil
}

// renews holds for a Fixed Lease too while it is Acquiring, since its first names
// must outlast the wait for the others.
func (l *Lease) renews() bool { return l.phase == Acquiring || l.phase == Held && !l.terms.Fixed }

func (l *Lease) limited() bool { return l.phase == Held && l.terms.MaxHold > 0 }
