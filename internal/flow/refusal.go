package flow

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/internal/bridge"
)

// A Reason is why a handler was not run. Its text is the stable code that clients get.
type Reason string

// The reasons that every transport has.
const (
	Held          Reason = "lock_held"
	InProgress    Reason = "request_in_progress"
	BadName       Reason = "bad_lock_key"
	Reused        Reason = "idempotency_key_reused"
	Unknown       Reason = "outcome_unknown"
	Unreadable    Reason = "record_unreadable"
	Misconfigured Reason = "misconfigured"
	Unavailable   Reason = "lock_unavailable"
	BadRequest    Reason = "bad_request"
	MissingKey    Reason = "missing_idempotency_key"
	BadKey        Reason = "bad_idempotency_key"
	Gone          Reason = "response_gone"
	TooLarge      Reason = "body_too_large"
)

// details are for the refusals that bring none.
var details = map[Reason]string{
	BadRequest:    "The body could not be read.",
	Held:          "Another request is working on this resource.",
	InProgress:    "A request with this key is still running.",
	Gone:          "The request was carried out, but its answer could not be kept.",
	TooLarge:      "The body is over the server's limit.",
	Reused:        "The key was used before for a different request.",
	Misconfigured: "The route is misconfigured. The server's log says how.",
	Unknown:       "A request with this key began and left no answer that can be repeated. It may or may not have taken effect.",
	Unreadable:    "The record for this key cannot be read. The request was not run again.",
	Unavailable:   "The lock service is unavailable. The request was not run.",
}

// A Refusal is for a transport to render, through [Visit.Refuse]. What is to be logged has been.
type Refusal struct {
	Reason    Reason
	Detail    string        // for the client, if there is more to say than for any with that Reason
	PauseLeft time.Duration // of the pause for which the call is refused
}

// Text is what the client is told.
func (r *Refusal) Text() string { return cmp.Or(r.Detail, details[r.Reason]) }

// Misconfigured logs how to fix the route.
func (v *Visit) Misconfigured(fix error) *Refusal {
	v.Log("redlatch: the route is misconfigured", fix)
	return &Refusal{Reason: Misconfigured}
}

// Unreadable logs what is wrong with a record.
func (v *Visit) Unreadable(err error) *Refusal {
	v.Log("redlatch: an idempotency record cannot be read", fmt.Errorf("%s: %w; if it was resolved as the wrong kind, run redlatch resolve -force", v.names[0], err))
	return &Refusal{Reason: Unreadable}
}

// denied takes the error of a lock or a claim that was not granted, and the reason to give if
// someone else has it. It returns nil if the call has failed open.
func (v *Visit) denied(err error, held Reason) *Refusal {
	switch {
	case errors.Is(err, errNotResumed):
	case errors.Is(err, core.ErrHeld):
		return &Refusal{Reason: held}
	case errors.Is(err, core.ErrInvalid): // all else was checked at set-up
		return &Refusal{Reason: BadName, Detail: "The values that name the resource are too long."}
	case v.guard.FailOpen && v.isOutage(err) && !errors.As(err, new(bridge.AnsweredError)):
		return v.failOpen(err)
	}
	return v.unavailable(err)
}

// failOpen runs the handler in spite of an outage, unless a record further out still says that
// it has not begun.
func (v *Visit) failOpen(outage error) *Refusal {
	if err := v.resume(); err != nil {
		return v.unavailable(err)
	}
	ctx := v.arrived
	v.LogRarely(&v.guard.outageLog, "redlatch: running the handler unguarded", outage)
	bridge.FailedOpen(ctx, v.guard.Locker, v.guard.Label)
	if v.guard.Keyed { // the key needs no Redis, and under a unique index it is all that guards the work
		ctx = bridge.WithAttempt(ctx, &bridge.Attempt{Key: v.names[0]})
	}
	v.pass(ctx)
	return nil
}

func (v *Visit) unavailable(cause error) *Refusal {
	left, paused := bridge.PauseLeft(cause)
	if !paused && v.isOutage(cause) { // core has logged a pause
		message := "redlatch: answering 503"
		if v.guard.RPC {
			message = "redlatch: answering Unavailable"
		}
		v.LogRarely(&v.guard.outageLog, message, cause)
	}
	return &Refusal{Reason: Unavailable, PauseLeft: left}
}

// isOutage tells a failure of Redis from the call's own deadline, for which core also
// says ErrUnavailable. That must not fail open.
func (v *Visit) isOutage(err error) bool {
	return errors.Is(err, core.ErrUnavailable) && !ended(v.arrived)
}
