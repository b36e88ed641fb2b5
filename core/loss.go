package core

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"weak"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core/internal/loss"
	"github.com/redlatch/redlatch/core/internal/store"
)

// Package loss decides when a master may have lost data, and package guard then keeps it from
// granting. What the Locker does with that time is in three files:
//
//	loss.go      it looks though it has no calls, and has its holders hear
//	remember.go  it keeps the records that it has written or read
//	restore.go   it puts them back

// WithoutLossGuard has the Locker take no notice when Redis loses data. It is for a cache that is
// meant to evict, and for tests that flush a real Redis. A lock can then have two holders, and a
// [Locker.Once] key can run again.
//
// By default a master that has restarted, been promoted or emptied, or has evicted a key grants
// nothing for ten seconds. Meanwhile its holders hear of their loss, and each Locker puts back the
// latest 32 MiB of Once records that it has written or read. Renewals, releases and replays go on,
// and waiters wait. A call that cannot wait gets [ErrUnavailable] with the cause and the time left,
// or [ErrHeld] if Redis still has a holder. Where a master has replicas, a claim waits for them.
func WithoutLossGuard() Option { return func(c *config) { c.unguarded = true } }

// WithFailoverGrace is the strict form of the guard that [WithoutLossGuard] describes. The pause
// lasts d, and a master that no Locker with the prefix has seen is paused too, so a first start
// grants nothing for d. Where scripts may not call INFO, every acquisition fails. No route fails
// open in a pause. Zero, the default, leaves the guard as it is.
//
// Give it to every Locker that shares the names. The smallest d among them must cover the
// longest lease, plus the time for which a deposed master can go on answering. A TTL, an
// Extend or a minimum hold over d is [ErrInvalid].
func WithFailoverGrace(d time.Duration) Option { return func(c *config) { c.grace = d } }

func (c *config) lossTerms() loss.Terms {
	if c.unguarded {
		return loss.Terms{}
	}
	return loss.Terms{Pause: cmp.Or(c.grace, loss.Pause), Strict: c.grace > 0}
}

// checkLease refuses a lease that could outlast a grace.
func (c *config) checkLease(length time.Duration) error {
	if c.grace > 0 && length > c.grace {
		return because(ErrInvalid, fmt.Sprintf("a TTL or minimum hold of %v exceeds WithFailoverGrace's %v", length, c.grace))
	}
	return nil
}

// A watch is a Locker's look-out for a loss.
type watch struct {
	beating      atomic.Bool // a timer is set for beat
	clientClosed atomic.Bool
	jobs         atomic.Int64 // calls of Every, whose last ticks are at stake between their runs too

	// long are the live holds whose leases can outlast a pause.
	mu   sync.Mutex
	long map[*hold]struct{}
}

// keepWatching is called whenever the Locker may have come to have something at stake.
func (l *Locker) keepWatching() {
	if w := &l.watch; !w.beating.Load() && l.store.Guard().On() && w.beating.CompareAndSwap(false, true) {
		self := weak.Make(l) // or a Locker that is dropped unclosed would go on until its records expire
		time.AfterFunc(l.lossTerms().Beat(), func() {
			if l := self.Value(); l != nil {
				l.beat()
			}
		})
	}
}

// beat looks at the masters for as long as the Locker has something at stake. A new process cannot
// tell an empty server from a new one, and needs the older ones to say so.
func (l *Locker) beat() {
	l.watch.beating.Store(false)
	holds := l.unfinished.locks.Load() > 0 || l.watch.jobs.Load() > 0 || len(l.watch.longHolds()) > 0
	if l.watch.clientClosed.Load() || !holds && (l.isClosed() || !l.remembersAny() && !l.store.Guard().Unsettled()) {
		return
	}
	l.keepWatching()
	for _, m := range l.store.Guard().Masters() {
		l.store.Look(m).GoThen(l.watch.note)
	}
}

func (w *watch) note(reply store.Reply) {
	if errors.Is(reply.Err, redis.ErrClosed) {
		w.clientClosed.Store(true)
	}
}

func (w *watch) longHolds() []*hold {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Collect(maps.Keys(w.long))
}

// watchIfLong takes the length of a lease that the hold has, or asks for. h.mu must be held.
func (h *hold) watchIfLong(length time.Duration) {
	w := &h.locker.watch
	if h.long || length <= loss.Pause || !h.locker.store.Guard().On() {
		return
	}
	h.long = true
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.long == nil {
		w.long = map[*hold]struct{}{}
	}
	w.long[h] = struct{}{}
	h.locker.keepWatching()
}

// unwatch is for a hold that has ended. h.mu must be held.
func (h *hold) unwatch() {
	if w := &h.locker.watch; h.long {
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.long, h)
	}
}

// askLongHolds has the holders on a master hear if it has lost their keys. The others' leases end,
// or come up for renewal, within the pause.
func (l *Locker) askLongHolds(serves func(key string) bool) {
	for _, h := range l.watch.longHolds() {
		for i := range h.namesHeld() {
			if serves(h.names[i].Lock) {
				h.askIfKept(i)
			}
		}
	}
}

// askIfKept renews a name for no longer than it has left. An old snapshot can have the key with
// an earlier expiry.
func (h *hold) askIfKept(i int) {
	left := max(time.Millisecond, time.Until(h.trustedUntil(i)))
	h.renewal(i, left+left/100).Stubbornly().Until(time.Now().Add(min(left, loss.MaxRestore))).GoThen(func(reply store.Reply) {
		if reply.Outcome == store.Refused {
			h.refused()
		}
	})
}
