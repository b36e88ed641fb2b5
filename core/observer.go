package core

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/redlatch/redlatch/internal/bridge"
)

// An Observer is told of each Event, with the context of the call that it
// belongs to. It is called from many goroutines, among them those that renew
// leases, so it must return quickly and must not call the Locker.
//
// If it panics on EventReleased, EventLost or EventPaused, or after the call has returned, that is
// logged. Otherwise the panic reaches the caller, and nothing stays held.
type Observer func(context.Context, Event)

// An Event is a step in the life of one acquisition, or a pause.
type Event struct {
	Kind  EventKind
	Label string // from WithLabel; the middlewares give their pattern

	// Duration is how long the acquisition took or, for EventReleased and
	// EventLost, how long the lock was held. For EventPaused it is the time left.
	Duration time.Duration

	// Queued is set on an outcome that follows an EventQueued.
	Queued bool

	// These are for EventPaused. Cause is "restart", "promotion", "wipe", "eviction" or, for a
	// master that is new to [WithFailoverGrace], "none".
	Cause    string
	Restored int           // the Once records that Redis lacked, and this Locker has put back so far
	Reach    time.Duration // how far back its memory of them goes
}

// EventKind says what an [Event] is. Later releases may add kinds.
type EventKind string

// An acquisition that gets as far as Redis may be queued, and then has exactly
// one of the outcomes from EventGranted to EventRefused. A granted one ends with
// exactly one of EventReleased and EventLost.
const (
	EventQueued      EventKind = "queued"
	EventGranted     EventKind = "granted"
	EventHeld        EventKind = "held"
	EventUnavailable EventKind = "unavailable"
	EventCanceled    EventKind = "canceled" // by Close, or by its caller before Redis answered
	EventReplayed    EventKind = "replayed"
	EventRefused     EventKind = "refused" // by a Once record: a mismatch, an unknown outcome, corruption
	EventReleased    EventKind = "released"
	EventLost        EventKind = "lost"
	EventFailedOpen  EventKind = "failed_open" // after EventUnavailable, a middleware ran its handler unguarded

	// EventOutcomeUnknown comes besides the other events of a [Locker.Once]: when its attempt
	// leaves the outcome unknown, and when it is refused for an earlier one that did. With
	// [WithRerun] there is neither, since the next call runs.
	EventOutcomeUnknown EventKind = "outcome_unknown"

	// EventJobFailed comes besides the other events of [Locker.Every], when its function returns an
	// error, or when it has the lock and Redis does not say which tick is due.
	EventJobFailed EventKind = "job_failed"

	// EventPaused belongs to no call. It comes once for each pause of a master that may have lost
	// data, when the Locker has put back what it can: see [WithoutLossGuard].
	EventPaused EventKind = "paused"
)

func (l *Locker) observeFailedOpen(ctx context.Context, label string) {
	l.observe(ctx, Event{Kind: EventFailedOpen, Label: label})
}

func (l *Locker) observe(ctx context.Context, event Event) {
	if l.observer != nil {
		l.observer(ctx, event)
	}
}

func (c *config) log() *slog.Logger {
	if c.logger == nil {
		return slog.Default()
	}
	return c.logger
}

func (a *acquisition) observeQueued() {
	if !a.queued {
		a.queued = true
		bridge.Queued(a.ctx)
		a.hold.locker.observe(a.ctx, Event{Kind: EventQueued, Label: a.hold.label})
	}
}

// observe tells of the acquisition's outcome. Every lock and every Once call that has
// been to Redis ends here, so this is also where the Locker learns that it is in use.
func (a *acquisition) observe(outcome EventKind) {
	l := a.hold.locker
	l.keepWatching()
	if outcome != EventUnavailable && outcome != EventCanceled {
		l.warnOfEvictionOnce()
	}
	if l.observer != nil {
		l.observe(a.ctx, Event{Kind: outcome, Label: a.hold.label, Duration: time.Since(a.began), Queued: a.queued})
	}
}

// outcomeOf is the event for an acquisition that fails with err.
func outcomeOf(err error) EventKind {
	switch {
	case errors.Is(err, ErrHeld):
		return EventHeld
	case errors.Is(err, ErrUnavailable), errors.Is(err, context.DeadlineExceeded):
		return EventUnavailable
	}
	return EventCanceled
}

// reportEnd tells of the end of a hold that had begun. It often runs on a goroutine of ours.
func (h *hold) reportEnd() {
	if h.claim == nil {
		defer h.locker.unfinished.locks.Add(-1)
	}
	defer h.logObserversPanic()
	kind := EventReleased
	if err := h.endIfOverdue(); errors.Is(err, ErrLost) {
		kind = EventLost
		h.logError("redlatch: lock lost", err)
	}
	if h.locker.observer != nil {
		h.locker.observe(h.parent, Event{Kind: kind, Label: h.label, Duration: time.Since(h.heldSince())})
	}
}

const observerPanicked = "redlatch: the observer panicked"

// logObserversPanic is deferred where a panic may reach no caller, and would end the process.
func (h *hold) logObserversPanic() {
	if value := recover(); value != nil {
		h.logError(observerPanicked, fmt.Errorf("%v", value))
	}
}

// warnIfBehindItself tells of a call that queues for a name that an enclosing hold has.
// That is no error: a goroutine may mean to go on once its parent is done.
func (t *turn) warnIfBehindItself() {
	l := t.hold.locker
	name := strings.TrimPrefix(t.hold.names[t.index].Lock, l.prefix)
	if _, own := l.Enclosing(t.ctx, name); own || t.hold.claim != nil && t.hold.claim.insideItself() {
		l.log().WarnContext(t.ctx, "redlatch: waiting for a lock that the caller's own context holds; locks are not reentrant, see Locker.Enclosing", "name", name)
	}
}

func (h *hold) logError(message string, err error) {
	name := strings.TrimPrefix(h.names[0].Lock, h.locker.prefix)
	h.locker.log().ErrorContext(h.parent, message, "name", name, "error", err)
}
