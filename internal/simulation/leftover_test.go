package simulation

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// The checks of this file look for what outlives its call.

// cleanUpBound is how long a calm Locker may take to give back what a call left.
const cleanUpBound = 3 * promptly

// checkLeftovers wants each stay to end soon after its call. Otherwise others wait
// for, or are refused on behalf of, somebody who is gone.
func (j *judge) checkLeftovers(name string) {
	for _, s := range j.stays[name] {
		c := j.calls[s.call]
		settled := j.settledAt(c)
		due := max(c.done, s.from, settled)
		if c.granted && c.minHold > 0 {
			due = max(due, max(c.answered, settled)+c.minHold+rounding)
		}
		from, left := span{due, s.to}.gapIn(j.troubles[c.node], cleanUpBound)
		if left && !j.leftForGood(c, name) {
			j.report("left behind", c, from+cleanUpBound, fmt.Sprintf("Redis had it %s on %q until %s", s.role, name, clock(s.to)))
		}
	}
}

// settledAt is when the call's Locker had heard the last of its delayed asks.
// Those that were sent together may be one pipeline, which is answered as a whole.
func (j *judge) settledAt(c *call) (at instant) {
	sent := map[instant]bool{}
	for _, name := range c.names {
		for _, s := range j.asks(c, name) {
			sent[s.cmd.sent] = true
		}
	}
	for _, f := range j.hits {
		if f.node == c.node && !f.harmless && sent[f.at] {
			at = max(at, f.over)
		}
	}
	return at
}

// leftForGood reports whether a call's Locker cannot be asked to clean up after it.
// What it left then costs a lease, or a minimum hold.
func (j *judge) leftForGood(c *call, name string) bool {
	asks := j.asks(c, name)
	afterRelease := c.granted && slices.ContainsFunc(asks, func(s *step) bool { return s.at > c.finished })
	_, hadTime := span{c.done, c.done + signOfLife + cleanUpBound}.gapIn(j.troubles[c.node], cleanUpBound)
	return j.excuse("entry that a promotion brought back", j.revived(c, name)) ||
		j.excuse("acquire on an abandoned connection", j.landedAbandoned(c, name)) ||
		j.excuse("acquire after its own release", afterRelease) ||
		j.excuse("waiter cut off while leaving", !c.granted && !hadTime) ||
		j.excuse("late renewal, and cut off for a lease", j.renewedPastItsRelease(c, name))
}

// renewedPastItsRelease reports whether a delayed renewal prolonged a hold whose Locker
// had no time to clean up for as long as it retries a release.
func (j *judge) renewedPastItsRelease(c *call, name string) bool {
	if _, hadTime := (span{c.done, c.done + max(c.ttl, signOfLife)}).gapIn(j.troubles[c.node], cleanUpBound); hadTime || !c.granted {
		return false
	}
	var until instant
	for _, s := range j.steps[name] {
		for _, e := range s.holders {
			if e.call != c.id {
				continue
			}
			if s.at > c.done && slices.Contains(s.cmd.words, "renew") && e.until > until+rounding {
				return true
			}
			until = e.until
		}
	}
	return false
}

// landedAbandoned reports whether an acquire or a claim of the call reached Redis
// when nobody could learn of it any more.
func (j *judge) landedAbandoned(c *call, name string) bool {
	return slices.ContainsFunc(j.asks(c, name), func(s *step) bool { return s.abandoned })
}

// checkEnd wants no goroutine left, and no key but the marker, and records, tombstones
// and fences that expire.
func (j *judge) checkEnd() {
	if j.stuck != "" {
		j.report("goroutine left", nil, never, j.stuck)
	}
	for _, key := range slices.Sorted(maps.Keys(j.keys)) {
		lasting := strings.HasSuffix(key, "\x1fr") || strings.HasSuffix(key, "\x1ff") || strings.HasSuffix(key, "\x1ft")
		if left := j.keys[key]; key != markerKey && (!lasting || left > 36*24*time.Hour) {
			j.report("key left", nil, never, fmt.Sprintf("%q, for %v", key, left))
		}
	}
}
