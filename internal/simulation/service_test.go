package simulation

import (
	"fmt"
	"slices"
)

// The checks of this file are about waiters: that they are served, and in order.

// recheck is how often a waiter asks again.
const recheck = 250 * ms

// idleBound is how long a calm waiter may leave its turn unused: two re-checks, and
// the round trips of those before it.
const idleBound = 2*recheck + promptly

// waitFor returns when a call was waiting for one of its names.
func (j *judge) waitFor(c *call, name string) span {
	i := slices.Index(c.names, name)
	wait := span{c.at, min(c.answered, j.quitAt(c))}
	if i > 0 {
		wait.from = j.firstAsk(c, name)
	}
	if i+1 < len(c.names) {
		wait.to = min(wait.to, j.firstAsk(c, c.names[i+1]))
	}
	return wait
}

func (j *judge) firstAsk(c *call, name string) instant {
	if asks := j.asks(c, name); len(asks) > 0 {
		return asks[0].at
	}
	return never
}

// checkWait looks for a stretch in which nothing kept a waiter from its name.
func (j *judge) checkWait(c *call) {
	for _, name := range c.names {
		wait, steps := j.waitFor(c, name), j.steps[name]
		if wait.to-wait.from < idleBound {
			continue
		}
		busy := slices.Concat(j.troubles[c.node], j.pausesFor(c))
		for i := range steps {
			blocked := span{steps[i].at, j.blockedUntil(c, &steps[i])}
			if i+1 < len(steps) {
				blocked.to = min(blocked.to, steps[i+1].at)
			}
			if blocked.to >= blocked.from {
				busy = append(busy, blocked)
			}
		}
		if from, idle := wait.gapIn(busy, idleBound); idle {
			j.report("not served", c, from+idleBound, fmt.Sprintf("%q was there for it from %s", name, clock(from)))
		}
	}
}

// checkOrder is the order as callers see it: nobody is granted a name while a rival
// that joined the queue before it came is still waiting.
func (j *judge) checkOrder(name string) {
	first := map[int]stay{} // by call
	for _, s := range slices.Backward(j.stays[name]) {
		first[s.call] = s
	}
	for _, c := range j.holdersOf(name) {
		slipped := func(s stay) bool { return s.call == c.id && j.slippedIn(name, s) }
		for _, joined := range j.stays[name] {
			earlier := j.calls[joined.call]
			if joined != first[joined.call] || joined.role != queued || joined.first >= first[c.id].first || !earlier.mode.excludes(c.mode) {
				continue
			}
			if j.surelyWaitedUntil(earlier, name) <= c.answered || slices.ContainsFunc(j.stays[name], slipped) || j.excuse("place lost in trouble", j.troubled(earlier, joined.from, c.answered)) {
				continue
			}
			if j.excuse("place lost with the data", j.robbed(earlier, span{joined.from, c.answered}) || j.revived(c, name)) {
				continue
			}
			j.report("out of order", c, c.answered, fmt.Sprintf("#%d had waited for %q since %s", earlier.id, name, clock(joined.from)))
		}
	}
}

// checkQueue is the order within Redis, which also covers holders that admit each
// other: no stay begins while a live waiter ahead of it is left in the queue.
func (j *judge) checkQueue(name string) {
	for _, s := range j.stays[name] {
		// What Redis grants in an outage reaches no caller, as checkPause sees to.
		if s.role != holding || slices.ContainsFunc(j.outages, func(o outage) bool { return o.from <= s.from && s.from < o.to }) {
			continue
		}
		for _, ahead := range j.stepBefore(name, s).queue {
			if ahead.call == s.call {
				break
			}
			_, left := j.steps[name][s.first].find(ahead.call, queued)
			left = left && !j.excuse("a late copy from a pause queued a call that had ended", j.calls[ahead.call].done < s.from && j.lossBetween(0, s.from))
			if left && ahead.until > s.from && !j.slippedIn(name, s) && !slices.Contains(j.steps[name][s.first].cmd.asks, ahead.call) {
				j.report("queue jumped", j.calls[s.call], s.from, fmt.Sprintf("#%d was ahead of it on %q", ahead.call, name))
			}
		}
	}
}

// slippedIn reports whether a stay is that of a newcomer who took a name that had run
// out, before any waiter noticed. A plain SET is a newcomer's command, however late it lands.
func (j *judge) slippedIn(name string, s stay) bool {
	_, waited := j.stepBefore(name, s).find(s.call, queued)
	if s.role != holding || waited && j.steps[name][s.first].cmd.verb != "set" {
		return false
	}
	if j.excuse("newcomer that had not heard of a loss", j.grantedInError(j.calls[s.call], s)) {
		return true
	}
	var last stay
	for _, other := range j.stays[name] {
		if other.role != queued && other.first < s.first && other.to >= last.to {
			last = other
		}
	}
	return j.excuse("newcomer after an expiry", last.lapsed && last.to <= s.from)
}

func (j *judge) surelyWaitedUntil(c *call, name string) instant {
	if !c.granted { // it may have had its turn, and its refusal be on the way
		return min(j.waitFor(c, name).to, c.answered-promptly)
	}
	return j.waitFor(c, name).to
}
