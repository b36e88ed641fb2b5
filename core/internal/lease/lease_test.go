package lease

import (
	"testing"
	"time"
)

const (
	ms  = time.Millisecond
	ttl = 9 * time.Second

	trusted = ttl - 190*ms // less 1% and 100 ms
)

func at(d time.Duration) time.Time { return time.Unix(1000, 0).Add(d) }

// held returns a Lease of one name that was asked for at 0 and granted at once.
func held(terms Terms) *Lease {
	l := New(terms)
	l.Add(1, at(0), terms.TTL, at(0))
	l.Begin(at(0))
	return &l
}

func equal[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("got %v, want %v", got, want)
	}
}

// endsAt checks the very moment at which l ends, and why.
func endsAt(t *testing.T, l *Lease, end time.Duration, phase Phase) {
	t.Helper()
	l.EndIfOverdue(at(end - 1))
	equal(t, l.Phase().Live(), true)
	l.EndIfOverdue(at(end))
	equal(t, l.Phase(), phase)
	equal(t, l.Phase().Lost(), true)
}

func TestTrustEndsEarlyByTheSmallerMargin(t *testing.T) {
	endsAt(t, held(Terms{TTL: ttl}), trusted, Expired)
	endsAt(t, held(Terms{TTL: 100 * ms}), 90*ms, Expired)
}

func TestGrantCountsFromItsRequest(t *testing.T) {
	l := New(Terms{TTL: ttl})
	equal(t, l.Add(1, at(0), ttl, at(trusted)), false)
	equal(t, l.Names(), 0)
	equal(t, l.Add(1, at(0), ttl, at(5*time.Second)), true)
	endsAt(t, &l, trusted, Expired)
}

func TestRenewalCountsFromItsRequestAndNeverShortens(t *testing.T) {
	l := held(Terms{TTL: ttl})
	l.Renewed(0, at(3*time.Second), ttl, at(8*time.Second))
	l.Renewed(0, at(time.Second), ttl, at(8*time.Second))
	l.Renewed(0, at(8*time.Second), ms, at(8*time.Second))
	endsAt(t, l, 3*time.Second+trusted, Expired)
}

func TestLateRenewalRevivesNothing(t *testing.T) {
	l := held(Terms{TTL: ttl})
	l.Renewed(0, at(3*time.Second), ttl, at(trusted))
	equal(t, l.Phase(), Expired)
	equal(t, l.TrustedUntil(0), at(trusted))
}

func TestShortestNameEndsAll(t *testing.T) {
	for renewed := range 2 {
		l := New(Terms{TTL: ttl})
		l.Add(1, at(0), ttl, at(0))
		l.Add(1, at(0), ttl, at(0))
		l.Renewed(renewed, at(time.Second), ttl, at(time.Second))
		endsAt(t, &l, trusted, Expired)
	}
}

func TestOverdueLeaseDoesNotBegin(t *testing.T) {
	l := New(Terms{TTL: ttl})
	l.Add(1, at(0), ttl, at(0))
	l.Begin(at(trusted))
	equal(t, l.Phase(), Expired)
	equal(t, l.HeldSince().IsZero(), true)
}

func TestMaxHoldCountsFromBegin(t *testing.T) {
	l := New(Terms{TTL: ttl, MaxHold: time.Second})
	l.Add(1, at(0), ttl, at(0))
	l.Begin(at(1500 * ms))
	equal(t, l.NextDue(at(1500*ms)), time.Second)
	endsAt(t, &l, 2500*ms, TooLong)
}

func TestUnansweredRenewalsComeCloserTogether(t *testing.T) {
	l := held(Terms{TTL: ttl})
	_, due := l.StartRenewal(at(ttl/3 - 1))
	equal(t, due, false)

	var renewals []time.Duration
	for now := l.NextDue(at(0)); now < trusted; now += l.NextDue(at(now)) {
		timeLeft, due := l.StartRenewal(at(now))
		equal(t, due, true)
		equal(t, timeLeft, trusted-now)
		renewals = append(renewals, now.Truncate(100*ms))
	}
	equal(t, [4]time.Duration(renewals), [4]time.Duration{3000 * ms, 6000 * ms, 7800 * ms, 8400 * ms})
	equal(t, len(renewals) < 10, true)
}

func TestShortGrantIsSoonMadeWhole(t *testing.T) {
	l := New(Terms{TTL: ttl})
	l.Add(1, at(0), ttl, at(0))
	l.Add(1, at(0), 2500*ms, at(100*ms))
	l.Add(1, at(100*ms), ttl, at(100*ms))
	equal(t, l.NextDue(at(100*ms)), firstRenewal)
}

func TestFixedLeaseIsRenewedOnlyWhileAcquiring(t *testing.T) {
	l := New(Terms{TTL: ttl, Fixed: true})
	l.Add(1, at(0), ttl, at(0))
	_, due := l.StartRenewal(at(ttl / 3))
	equal(t, due, true)
	l.Begin(at(ttl / 3))
	_, due = l.StartRenewal(at(8 * time.Second))
	equal(t, due, false)
	equal(t, l.NextDue(at(8*time.Second)), trusted-8*time.Second)
}

func TestEveryTransition(t *testing.T) {
	steps := []func(*Lease){
		func(l *Lease) { l.Begin(at(0)) },
		func(l *Lease) { l.Abandon() },
		func(l *Lease) { was := l.phase; equal(t, l.Release(at(0)), was == Held) },
		func(l *Lease) { equal(t, l.Release(at(ttl)), false) },
		func(l *Lease) { l.Refused() },
		func(l *Lease) { l.FoundGone() },
	}
	for from, want := range map[Phase][6]Phase{
		Acquiring: {Held, Abandoned, Acquiring, Expired, Gone, Acquiring},
		Held:      {Held, Held, Released, Expired, Gone, Held},
		Abandoned: {Abandoned, Abandoned, Abandoned, Abandoned, Abandoned, Abandoned},
		Released:  {Released, Released, Released, Released, Released, Gone},
		Expired:   {Expired, Expired, Expired, Expired, Expired, Expired},
		Gone:      {Gone, Gone, Gone, Gone, Gone, Gone},
		TooLong:   {TooLong, TooLong, TooLong, TooLong, TooLong, TooLong},
	} {
		for i, step := range steps {
			l := held(Terms{TTL: ttl})
			l.phase = from
			if step(l); l.phase != want[i] {
				t.Errorf("step %d leads from phase %d to %d, want %d", i, from, l.phase, want[i])
			}
		}
	}
}

func TestALaterNameWithAShorterLeaseEndsAll(t *testing.T) {
	start, l := time.Now(), New(Terms{TTL: time.Hour})
	l.Add(2, start, time.Hour, start)
	l.Add(1, start, time.Second, start)
	if l.EndIfOverdue(start.Add(time.Second)); l.Phase() != Expired || l.Names() != 3 {
		t.Errorf("the phase is %d, with %d names", l.Phase(), l.Names())
	}
}
