package core

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redlatch/redlatch/core/internal/store"
	"github.com/redlatch/redlatch/internal/bridge"
)

// WithFailoverGrace keeps a second holder out even when Redis loses its data. A master that
// has restarted or been promoted grants nothing for d, by when every holder whose key it
// lacks has heard of the loss. Renewals, releases and replays go on, and waiters wait. A call
// that cannot wait gets [ErrUnavailable] with the time left, or [ErrHeld] if Redis still has
// a holder. Zero, the default, is no grace.
//
// Give it to every Locker that shares the names. The smallest d among them must cover the
// longest lease, plus the time for which a deposed master can go on answering. A TTL, an
// Extend or a minimum hold over d is [ErrInvalid].
//
// The grace counts from the first time that any Locker with the prefix asks that master for
// a lock, as [Locker.Check] does. So when you first turn it on, nothing is granted for d.
// Where scripts may not call INFO, every acquisition fails. It does not bring back a lost Once
// record or an evicted key.
func WithFailoverGrace(d time.Duration) Option { return func(c *config) { c.grace = d } }

// checkLease refuses a lease that could outlast a grace.
func (c *config) checkLease(length time.Duration) error {
	if c.grace > 0 && length > c.grace {
		return because(ErrInvalid, fmt.Sprintf("a TTL or minimum hold of %v exceeds WithFailoverGrace's %v", length, c.grace))
	}
	return nil
}

func (c *config) logGrace(master string, left time.Duration, over bool) {
	if over {
		c.log().Info("redlatch: a failover grace has ended", "master_replid", master)
		return
	}
	c.log().Warn("redlatch: a master is new, and grants nothing until its failover grace ends", "master_replid", master, "left", left)
}

// keepClosedInGrace keeps any failure from opening a route while a grace is under way. A new
// master may also lack replicas, and so fail calls and leases, while holders are at work.
func (l *Locker) keepClosedInGrace(err error) error {
	if _, named := bridge.GraceLeft(err); named || !errors.Is(err, ErrUnavailable) || !l.store.InGrace() {
		return err
	}
	return fmt.Errorf("%w, %w", err, bridge.AnsweredError("during a failover grace"))
}

// noteGrace takes a reply that may have come from a master in its grace. It returns when that
// ends, unless a holder is in the way too, and whether it turns out to be over, so that asking
// again would fare better.
func (t *turn) noteGrace(reply *store.Reply) (ends time.Time, over bool) {
	if reply.Withheld == "" {
		return time.Time{}, false
	}
	l := t.hold.locker
	grace, over := l.store.Grace(t.patience, l.closed, reply.Withheld)
	if reply.Outcome == store.Unanswered {
		reply.Err = grace
	}
	if reply.HeldByOther {
		return time.Time{}, over
	}
	return grace.Ends, over
}

// graceRecheck is how soon outwait learns that the marker has moved a grace's end forward.
const graceRecheck = 250 * time.Millisecond

// outwait returns nil when this master is worth asking again. ctx ends with the hold. It fails
// at once if the call may not wait until then.
func (a *acquisition) outwait(ctx context.Context, master string) error {
	l := a.hold.locker
	for {
		grace, over := l.store.Grace(ctx, l.closed, master)
		switch {
		case a.ctx.Err() != nil:
			return unavailable(a.ctx, fmt.Errorf("%w: %w", grace, a.ctx.Err()))
		case l.isClosed():
			return ErrClosed
		case over || ctx.Err() != nil:
			return a.hold.endIfOverdue()
		case grace.Ends.Sub(a.began) > a.hold.wait:
			return unavailable(a.ctx, grace)
		}
		a.observeQueued()
		select {
		case <-time.After(min(grace.GraceLeft(), graceRecheck)):
		case <-ctx.Done():
		case <-l.closed:
		}
	}
}

// waitedInVain is the error of a wait that has been ended by WithWait, or else by this error
// of the caller's context.
func (t *turn) waitedInVain(ended error) error {
	grace := store.GraceError{Ends: t.waiter.GraceEnds()}
	inGrace := grace.GraceLeft() > 0
	switch {
	case inGrace && ended == nil:
		return unavailable(context.Background(), grace)
	case inGrace:
		return unavailable(t.ctx, fmt.Errorf("%w: %w", grace, ended))
	case ended == nil:
		return ErrHeld
	}
	return fmt.Errorf("%w: %w", ErrHeld, ended)
}
