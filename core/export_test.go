package core

import (
	"slices"
	"strconv"
	"time"

	"github.com/redlatch/redlatch/core/internal/guard"
	"github.com/redlatch/redlatch/core/internal/waitlist"
)

// Tracked is how many tokens and waiters the Locker keeps.
func (l *Locker) Tracked() int {
	registered, seated := l.waiters.Count()
	return registered + seated
}

// Seated is how many of the Locker's waiters Redis has given a ticket.
func (l *Locker) Seated() int {
	_, seated := l.waiters.Count()
	return seated
}

// SeemBusy has the Locker act as if it waited for so many more names, until done.
func (l *Locker) SeemBusy(names int) (done func()) {
	var all []*waitlist.Waiter
	for i := range names {
		w, _ := l.waiters.Register(strconv.Itoa(i), "", time.Hour, 1)
		w.Seat(2)
		all = append(all, w)
	}
	return func() {
		for _, w := range all {
			w.Leave(false)
		}
	}
}

// Channel is where the Locker listens.
func (l *Locker) Channel() string { return l.store.Channel() }

// Quiet reports whether no call is on its way to Redis or back.
func (l *Locker) Quiet() bool { return l.store.Quiet() }

// SharesCalls reports whether the Locker has proven that all keys are in one place.
// It begins a probe if one is due.
func (l *Locker) SharesCalls() bool { return l.store.OneKeyspace() }

// Checking reports whether a check of Redis is under way, asked for or not.
func (l *Locker) Checking() bool { return l.checking.Load() > 0 }

// EvictionSettled reports whether the Locker is done with the eviction policy.
func (l *Locker) EvictionSettled() bool { return !l.Checking() && l.evictionDue.Load() == nil }

// Restored reports whether the Locker has put back its records for every loss that it knows of.
func (l *Locker) Restored() bool {
	return l.unfinished.restores.Load() == 0
}

// LongHolds is how many holds the Locker would ask after a loss.
func (l *Locker) LongHolds() int { return len(l.watch.longHolds()) }

// Watches reports whether the Locker takes a key to be on the master that has this marker.
func (l *Locker) Watches(key, marker string) bool {
	return slices.ContainsFunc(l.store.Guard().Masters(), func(m *guard.Master) bool { return m.Key() == marker && m.Serves()(key) })
}

// TrustsHandOffs reports whether the loss guard lets a message stand for a grant.
func (l *Locker) TrustsHandOffs() bool { return l.store.Guard().Calm() }
