package simulation

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/redlatch/redlatch/core"
)

// The checks of this file want a reason for every error that a caller saw.

func (j *judge) checkRefusal(c *call) {
	if c.answeredByRecord() {
		j.checkFresh(c)
	}
	switch err := c.refusal; {
	case err == nil:
		j.checkReplay(c)
	case errors.Is(err, core.ErrOutcomeUnknown):
		j.checkUnknown(c)
	case errors.Is(err, core.ErrMismatch):
		j.checkMismatch(c)
	case c.answered >= giveUp:
		j.report("never served", c, c.at, "it still waited when all others were done")
	case errors.Is(err, core.ErrHeld):
		j.checkHeld(c)
	case errors.Is(err, core.ErrUnavailable):
		// A deadline that passes during a round trip is blamed on Redis. Only the
		// first ask for a name can meet that: after it, the answer is ErrHeld.
		cutShort := errors.Is(err, context.DeadlineExceeded) && c.answered == c.at+c.patience && (c.patience < promptly || len(c.names) > 1)
		// A pause refuses those that may wait no longer, until they have asked again.
		refusedByPause := c.answered >= j.quitAt(c) && j.paused(c, span{max(c.at, c.answered-recheck), c.answered})
		if !cutShort && !refusedByPause && !j.excuse("a loss took a name while the next was awaited", j.lostMidway(c)) {
			j.checkUnavailable(c, span{c.at, c.answered}, err)
		}
	case errors.Is(err, core.ErrClosed) && c.answered >= j.nodes[c.node].closeAt:
	case (errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)) && c.answered == c.at+c.patience:
	default:
		j.report("wrong error", c, c.answered, err.Error())
	}
}

// lostMidway reports whether a loss took a name from a call that did not have all of its names yet.
func (j *judge) lostMidway(c *call) bool {
	return slices.ContainsFunc(c.names[:len(c.names)-1], func(name string) bool {
		steps := j.steps[name]
		for i := 1; i < len(steps); i++ {
			_, had := steps[i-1].find(c.id, holding)
			if _, has := steps[i].find(c.id, holding); had && !has && steps[i].loss != "" && steps[i].at <= c.answered {
				return true
			}
		}
		return false
	})
}

func (j *judge) checkUnavailable(c *call, during span, err error) {
	if !j.excuse("unavailable in trouble", j.troubled(c, during.from, during.to)) {
		j.report("false unavailable", c, during.to, err.Error())
	}
}

// checkHeld wants the wait to be over, and Redis to have had someone in the way when
// it was asked. checkLeftovers sees to it that this someone was real.
func (j *judge) checkHeld(c *call) {
	if c.answered < j.quitAt(c) {
		j.report("false held", c, c.answered, "it could have waited until "+clock(j.quitAt(c)))
	}
	for _, name := range c.names {
		for _, s := range j.asks(c, name) {
			// The key of shared holders outlives the last of them by a millisecond.
			blocked := max(j.blockedUntil(c, s), j.blockedUntil(c, j.stepAt(name, s.at-1)))
			if s.at <= c.answered && (blocked+rounding > s.at || j.heldAfterPause(c, name, s.at)) {
				return
			}
		}
	}
	j.report("false held", c, c.answered, "nobody was in its way")
}

// heldAfterPause reports whether a call that asked in a pause, which queues it for a free
// name too, then waited while Redis had a holder.
func (j *judge) heldAfterPause(c *call, name string, asked instant) bool {
	return j.paused(c, span{asked, asked}) && slices.ContainsFunc(j.stays[name], func(s stay) bool {
		return s.role != queued && s.overlaps(span{asked, c.answered})
	})
}

// checkTimeliness wants calls to return when their context ends, whatever the network
// does, and when their wait is over or their Locker is closed.
func (j *judge) checkTimeliness(c *call) {
	n := j.nodes[c.node]
	switch {
	case c.answered > c.at+c.patience:
		j.report("late return", c, c.answered, "its context ended at "+clock(c.at+c.patience))
	case c.at > n.closeAt && !errors.Is(c.refusal, core.ErrClosed):
		j.report("wrong error", c, c.answered, fmt.Sprint("after Close it got ", c.refusal))
	case c.answered > max(c.at, j.quitAt(c))+promptly && !j.excuse("slow in trouble", j.troubled(c, c.at, c.answered)):
		j.report("late return", c, c.answered, "its wait ended at "+clock(j.quitAt(c)))
	}
	if bound := n.timeout + promptly; c.granted && !c.again && c.done > c.finished+bound {
		j.report("late return", c, c.done, "its release outlasted the timeout")
	}
}

func (j *judge) checkLoss(c *call) {
	if c.maxHold > 0 && c.over > c.answered+c.maxHold {
		j.report("held too long", c, c.over, "its context outlived its maximum hold")
	}
	if !c.lost || c.maxHold > 0 && c.over == c.answered+c.maxHold {
		return
	}
	// A renewal gets through if the Locker is calm for the last third of the lease. A
	// fixed lease is short only if its grant or its Extend was slow.
	look := c.ttl / 3
	if c.fixed {
		look = c.longestLease()
		if c.over >= j.fixedLeaseEnd(c) {
			return
		}
	}
	if !j.robbed(c, span{c.at, c.over}) && !j.excuse("lost in trouble", j.troubled(c, c.over-look, c.over)) {
		j.report("false lost", c, c.over, "no fault hit its Locker")
	}
}

// fixedLeaseEnd is the earliest that a holder may stop trusting a fixed lease.
func (j *judge) fixedLeaseEnd(c *call) instant {
	trusted := func(lease time.Duration) time.Duration { return lease - min(lease/10, lease/100+100*ms) }
	asking := 4 * j.nodes[c.node].latency
	if !j.knewMarker(c.node, c.at-promptly) { // its Locker first reads the marker, and writes it
		asking *= 2
	}
	end := c.answered - asking + trusted(c.ttl)
	for _, u := range c.uses {
		if u.method == extend && u.err == nil {
			end = max(end, u.from+trusted(c.extend))
		}
	}
	return end
}

func (j *judge) checkUses(c *call) {
	for _, u := range c.uses {
		switch {
		case errors.Is(u.err, core.ErrUnavailable):
			j.checkUnavailable(c, u.span, u.err)
		case u.method == unlockAgain:
			// After an unanswered attempt it cannot know that there was nothing to release.
			closed := errors.Is(u.err, core.ErrClosed) && u.from >= j.nodes[c.node].closeAt
			if !errors.Is(u.err, core.ErrNotHeld) && !closed && !j.excuse("second unlock in trouble", u.err == nil && j.troubled(c, c.at, u.to)) {
				j.report("wrong error", c, u.to, fmt.Sprint("a second unlock got ", u.err))
			}
		case c.lost && c.over <= u.to:
			if !errors.Is(u.err, core.ErrLost) {
				j.report("loss not told", c, u.to, fmt.Sprint(u.method, " got ", u.err))
			}
		case u.err != nil:
			j.report("wrong error", c, u.to, fmt.Sprint(u.method, " got ", u.err))
		case u.method == extend:
			j.checkExtended(c, u)
		}
	}
}

func (j *judge) checkExtended(c *call, u use) {
	for _, name := range c.names {
		if e, _ := j.stepAt(name, u.to).find(c.id, holding); e.until < u.from+c.extend-rounding && !j.robbed(c, u.span) {
			j.report("not extended", c, u.to, fmt.Sprintf("%q lasts until %s", name, clock(e.until)))
		}
	}
}

// checkFinal judges what Unlock, DoAll or Once returned after the work.
func (j *judge) checkFinal(c *call) {
	err, saysLost := c.final, errors.Is(c.final, core.ErrLost)
	if c.api == viaOnce {
		j.checkOwnResult(c)
		return
	}
	switch {
	case c.lost && !saysLost:
		j.report("loss not told", c, c.done, fmt.Sprint("its release got ", err))
	case saysLost && !c.lost && !j.robbed(c, span{c.at, c.done}):
		j.report("false lost", c, c.done, "its context lived until its release")
	case errors.Is(err, core.ErrUnavailable) && c.api == viaLock:
		j.checkUnavailable(c, span{c.finished, c.done}, err)
	case err != nil && !saysLost:
		j.report("wrong error", c, c.done, err.Error())
	}
}

// blockedUntil returns until when the state s keeps a call from being granted, if
// no command changes it.
func (j *judge) blockedUntil(c *call, s *step) (until instant) {
	if _, ours := s.find(c.id, holding); ours {
		return -never
	}
	var ends []instant // of the leases, the last first
	otherMode := false
	for _, e := range s.holders {
		ends = append(ends, e.until)
		otherMode = otherMode || j.calls[e.call].mode != c.mode
	}
	if len(ends) == 0 {
		return -never // a free name goes to somebody as soon as anyone asks
	}
	slices.Sort(ends)
	slices.Reverse(ends)
	until = -never
	if otherMode {
		until = ends[0]
	} else if len(ends) >= c.mode.room() {
		until = ends[c.mode.room()-1]
	}
	for _, e := range s.queue {
		if e.call == c.id {
			break
		}
		until = max(until, min(e.until, ends[0]))
	}
	return until
}
