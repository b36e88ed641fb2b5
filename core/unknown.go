package core

import (
	"errors"
	"time"

	"github.com/redlatch/redlatch/internal/throttle"
)

// unknownLog throttles the lines about unknown outcomes, of which a database's outage makes
// thousands. Retries have a throttle of their own, so that they cannot hide a new one.
type unknownLog struct{ arisen, retried throttle.Throttle }

const (
	unknownLinesAMinute = 10

	unknownAdvice = "settle the key with redlatch resolve or forget; so that a retry runs instead, " +
		"call NothingDone before a failure that has changed nothing, or pass WithRerun if the work can check what was done"
)

// reportNewUnknown tells that the claim's attempt has left its outcome unknown. With
// WithRerun nobody has to act, so it is no alarm.
func (c *claim) reportNewUnknown(cause error) {
	if !c.terms.Rerun {
		c.reportUnknown(&c.hold.locker.unknownLog.arisen, c.mark.attempt, cause)
	}
}

var errHung = errors.New("the work has outlasted WithMaxHold")

// alarmIfHung reports the outcome of work that is still going on when WithMaxHold has let its claim
// run out, since it may never end. stop returns false if that has happened.
func (c *claim) alarmIfHung() (stop func() bool) {
	h := c.hold
	if h.maxHold == 0 || h.maxHold+h.ttl < 0 { // the sum of two that mean "never"
		return func() bool { return true }
	}
	return time.AfterFunc(h.maxHold+h.ttl, func() {
		defer h.logObserversPanic()
		c.reportNewUnknown(errHung)
	}).Stop
}

// reportOldUnknown tells that the call is refused for an earlier attempt. After a crash
// that is the first that anyone hears of it.
func (c *claim) reportOldUnknown(attempt int) {
	c.reportUnknown(&c.hold.locker.unknownLog.retried, attempt, ErrOutcomeUnknown)
}

func (c *claim) reportUnknown(lines *throttle.Throttle, attempt int, cause error) {
	h := c.hold
	if dropped, ok := lines.Allow(unknownLinesAMinute); ok {
		h.locker.log().ErrorContext(h.parent, "redlatch: outcome_unknown",
			"key", c.key, "attempt", attempt, "label", h.label, "error", cause, "advice", unknownAdvice, "not_logged", dropped)
	}
	h.locker.observe(h.parent, Event{Kind: EventOutcomeUnknown, Label: h.label})
}
