package guard

import (
	"fmt"
	"time"

	"github.com/redlatch/redlatch/core/internal/batch"
	"github.com/redlatch/redlatch/core/internal/loss"
	"github.com/redlatch/redlatch/internal/bridge"
)

// MissingReplica is the cause of a Pause in which nothing is known to be lost.
const MissingReplica loss.Cause = "replica"

// A Pause is the error of a master that grants nothing until a time.
type Pause struct {
	Ends   time.Time
	Cause  loss.Cause
	policy string
	strict bool

	// Recorded says that the call's key has a record.
	Recorded bool
}

func (v *view) pause(g *Guard, ends time.Time) Pause {
	return Pause{Ends: ends, Cause: v.marker.Cause, policy: v.policy, strict: g.config.Strict}
}

// Reason says in words what has happened to the master.
func (p Pause) Reason() string {
	switch p.Cause {
	case loss.Restart:
		return "has restarted or been replaced"
	case loss.Promotion:
		return "has been promoted"
	case loss.Wipe:
		return "has been emptied"
	case loss.Eviction:
		policy := "an earlier maxmemory-policy"
		if p.policy != "" {
			policy = "maxmemory-policy " + p.policy
		}
		return fmt.Sprintf("has evicted keys under %s (give it room, or pass WithoutLossGuard for a cache that is meant to evict)", policy)
	case MissingReplica:
		return "is not answered by all its replicas"
	}
	return "is new to WithFailoverGrace"
}

func (p Pause) Error() string {
	return fmt.Sprintf("its master %s, and grants nothing for another %v", p.Reason(), p.PauseLeft().Round(time.Millisecond))
}

// Unwrap keeps a route from failing open where that is known to be wrong, or not wanted.
func (p Pause) Unwrap() error {
	if p.strict || p.Recorded {
		return bridge.AnsweredError("a pause")
	}
	return nil
}

// PauseLeft is how long the Pause lasts from now.
func (p Pause) PauseLeft() time.Duration { return max(0, time.Until(p.Ends)) }

// WhyWithheld explains a reply in which the script has withheld a lock, or a claim. It returns
// a Pause, or else an error.
func WhyWithheld(reply batch.Reply, claim bool) (*Pause, error) {
	e, escorted := reply.Escort.(*escort)
	switch {
	case !escorted:
		return nil, batch.ErrNoReply
	case e.view.bar != nil:
		return nil, e.view.bar
	case claim:
		return new(e.view.pause(e.master.guard, e.view.claimsOpen)), nil
	}
	return new(e.view.pause(e.master.guard, e.view.locksOpen)), nil
}

// LostAt returns when the master that gave a reply may last have lost data, or zero.
func LostAt(reply batch.Reply) time.Time {
	if e, escorted := reply.Escort.(*escort); escorted && e.view.marker.Cause != loss.None {
		return e.view.began
	}
	return time.Time{}
}

// KeptSince returns the time, in milliseconds on its own clock, since when the master that gave a reply
// has lost nothing. That is 0 if it has never had reason to pause.
func KeptSince(reply batch.Reply) int64 {
	if e, escorted := reply.Escort.(*escort); escorted && (e.view.marker.Cause != loss.None || e.master.guard.config.Strict) {
		return e.view.marker.Began + 1
	}
	return 0
}

// Restoring reports whether the master that gave a reply may still be getting its records back.
func Restoring(reply batch.Reply) bool {
	e, escorted := reply.Escort.(*escort)
	return escorted && e.sent.Before(e.view.claimsOpen)
}
