package core

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"time"
)

// An Observer is told of each Event, with the context of the call that it
// belongs to. It is called from many goroutines, among them those that renew
// leases, so it must return quickly and must not call the Locker.
type Observer func(context.Context, Event)

// An Event is a step in the life of one acquisition.
type Event struct {
	Kind  EventKind
	Label string // from WithLabel; the middlewares give their pattern

	// Duration is how long the acquisition took or, for EventReleased and
	// EventLost, how long the lock was held.
	Duration time.Duration

	// Queued is set on an outcome that follows an EventQueued.
	Queued bool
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
)

func (l *Locker) observeFailedOpen(ctx context.Context, label string) {
	l.observe(ctx, Event{Kind: EventFailedOpen, Label: label})
}

func (l *Locker) observe(ctx context.Context, event Event) {
	if l.observer != nil {
		l.observer(ctx, event)
	}
}

func (l *Locker) log() *slog.Logger {
	if l.logger == nil {
		return slog.Default()
	}
	return l.logger
}

func (k *Lock) observeQueued() {
	if !k.queued {
		k.queued = true
		k.locker.observe(k.parent, Event{Kind: EventQueued, Label: k.label})
	}
}

func (k *Lock) observeOutcome(began time.Time, err error) {
	if k.locker.observer == nil {
		return
	}
	kind := EventRefused
	switch {
	case err == nil:
		kind = EventGranted
	case errors.Is(err, ErrHeld):
		kind = EventHeld
	case errors.Is(err, ErrClosed), errors.Is(err, context.Canceled):
		kind = EventCanceled
	case errors.Is(err, ErrUnavailable), errors.Is(err, context.DeadlineExceeded):
		kind = EventUnavailable
	case errors.Is(err, errReplayed):
		kind = EventReplayed
	}
	k.locker.observe(k.parent, Event{Kind: kind, Label: k.label, Duration: time.Since(began), Queued: k.queued})
}

// report tells of the end of a granted hold.
func (k *Lock) report() {
	kind := EventReleased
	if err := k.state(); errors.Is(err, ErrLost) {
		kind = EventLost
		k.log("redlatch: lock lost", err)
	}
	if k.locker.observer != nil {
		k.locker.observe(k.parent, Event{Kind: kind, Label: k.label, Duration: time.Since(k.since)})
	}
}

func (k *Lock) log(message string, err error) {
	name := strings.TrimPrefix(k.holds[0].keys.Lock, k.locker.prefix)
	k.locker.log().ErrorContext(k.parent, message, "name", name, "error", err)
}
