package simulation

import (
	"fmt"
	"slices"
)

// The checks of this file take no fault as an excuse, but for what a loss leaves uncovered.

// checkExclusion looks only at what callers saw: whoever is granted a name finds
// room beside all whose contexts have not ended.
func (j *judge) checkExclusion(name string) {
	var live []*call
	for _, c := range j.holdersOf(name) {
		live = slices.DeleteFunc(live, func(other *call) bool { return other.over < c.answered })
		otherMode := slices.ContainsFunc(live, func(other *call) bool { return other.mode != c.mode })
		if (otherMode || len(live) >= c.mode.room()) && !j.metEmptyServer(c) && !slices.ContainsFunc(live, j.couldNotHear) {
			j.report("overlap", c, c.answered, fmt.Sprintf("it was granted %q while the context of #%d lived", name, live[0].id))
		}
		live = append(live, c)
	}
}

// checkCover wants Redis to have the hold for as long as its context lives. That
// finds an unsafe lease even when no rival happens to ask. After a loss, the pause
// stands in for the hold.
func (j *judge) checkCover(c *call) {
	for _, name := range c.names {
		s, _ := j.stayAt(c, name, c.answered)
		until := s.to
		for _, o := range j.outages {
			if j.grantedAt(c, name) <= o.from && o.from <= until {
				until = max(until, o.to)
				if back, _ := j.stayAt(c, name, until); back.to > until {
					until = back.to
				}
			}
		}
		if until <= c.over && !j.couldNotHear(c) {
			j.report("uncovered", c, max(until, c.answered), fmt.Sprintf("Redis had %q until %s, and its context lived until %s", name, clock(until), clock(c.over)))
		}
	}
}

func (j *judge) checkFences(name string) {
	var last *call
	for _, c := range j.holdersOf(name) {
		if c.fences[name] == 0 {
			continue
		}
		if last != nil && c.fences[name] <= last.fences[name] {
			j.report("fence fell", c, c.answered, fmt.Sprintf("it got %d after #%d got %d", c.fences[name], last.id, last.fences[name]))
		}
		last = c
	}
}

// checkLeases compares each step with the one before. A lease is never shortened,
// never longer than was asked, and begins only by an acquire or from the queue.
func (j *judge) checkLeases(name string) {
	before := &step{}
	for i := range j.steps[name] {
		s := &j.steps[name][i]
		for _, e := range s.holders {
			c := j.calls[e.call]
			if e.until > s.at+c.longestLease()+rounding {
				j.report("lease too long", c, s.at, "it lasts until "+clock(e.until))
			}
			if was, ok := before.find(e.call, e.role); ok && s.loss == "" && e.until < was.until-rounding {
				j.report("lease shortened", c, s.at, fmt.Sprintf("from %s to %s", clock(was.until), clock(e.until)))
			}
		}
		before = s
	}
	for _, s := range j.stays[name] {
		if s.role != holding || j.steps[name][s.first].loss != "" || slices.Contains(j.steps[name][s.first].cmd.asks, s.call) {
			continue
		}
		if _, waited := j.stepBefore(name, s).find(s.call, queued); !waited {
			j.report("lease revived", j.calls[s.call], s.from, "nothing asked for it")
		}
	}
}

// stepBefore returns the state of name before a stay began.
func (j *judge) stepBefore(name string, s stay) *step {
	if s.first == 0 {
		return &step{}
	}
	return &j.steps[name][s.first-1]
}

// checkMinHold wants the name kept, by the holder or its stand-in, from the command
// that granted it. That is the last to ask for it that was sure to be answered in
// time, or else the one that began its stay.
func (j *judge) checkMinHold(c *call) {
	if c.minHold == 0 {
		return
	}
	for _, name := range c.names {
		held, _ := j.stayAt(c, name, c.answered)
		from, kept := held.from, held.to
		if !j.troubled(c, c.at, c.answered) {
			from = max(from, c.answered-2*j.nodes[c.node].latency)
		}
		for _, s := range j.stays[name] {
			if s.call == c.id && s.role == standingIn && s.from == held.to {
				kept = s.to
			}
		}
		if kept < from+c.minHold-rounding && !j.excuse("a minimum hold in a loss", j.lossBetween(held.from, from+c.minHold)) {
			j.report("minimum hold cut", c, kept, fmt.Sprintf("%q was due to be kept until %s", name, clock(from+c.minHold)))
		}
	}
}
