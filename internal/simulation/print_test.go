package simulation

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// A line is one event of a printed history.
type line struct {
	at   instant
	text string
}

// print tells the history of some names within a span, and of the faults that hit
// any node then.
func (h *history) print(names []string, within span) string {
	var lines []line
	for _, c := range h.calls {
		if slices.ContainsFunc(c.names, func(name string) bool { return slices.Contains(names, name) }) {
			lines = append(lines, c.lines()...)
		}
	}
	for _, name := range names {
		for _, s := range h.steps[name] {
			lines = append(lines, line{s.at, s.describe(name)})
		}
	}
	for _, f := range h.hits {
		lines = append(lines, line{f.at, fmt.Sprintf("    FAULT on node %d until %s: %v %v", f.node, clock(f.over), f.kinds, f.cmd)})
	}
	marker := ""
	for _, w := range h.watches {
		switch {
		case w.loss != "":
			lines = append(lines, line{w.at, fmt.Sprintf("    LOSS by %s, which leaves the marker %q", w.loss, w.marker)})
		case w.marker != marker:
			lines = append(lines, line{w.at, fmt.Sprintf("    node %d sets the marker to %q", w.node, w.marker)})
		}
		marker = w.marker
	}
	slices.SortStableFunc(lines, func(a, b line) int { return cmp.Compare(a.at, b.at) })

	var text strings.Builder
	for i, n := range h.nodes {
		fmt.Fprintf(&text, "node %d: timeout %v, latency %v, pub/sub %t, sharded %t, Close at %s\n", i, n.timeout, n.latency, !n.deaf, n.sharded, clock(n.closeAt))
	}
	for _, l := range lines {
		if within.from <= l.at && l.at <= within.to && l.at != never {
			fmt.Fprintf(&text, "%11s %s\n", clock(l.at), l.text)
		}
	}
	return text.String()
}

func clock(t instant) string {
	if t >= never {
		return "never"
	}
	return fmt.Sprintf("%.6f", t.Seconds())
}

func (c *call) lines() []line {
	says := func(at instant, what string) line { return line{at, fmt.Sprintf("#%d %s", c.id, what)} }
	lines := []line{says(c.at, c.describe())}
	if !c.granted {
		return append(lines, says(c.answered, fmt.Sprintf("returns %q, %v", c.result, c.refusal)))
	}
	lines = append(lines, says(c.answered, fmt.Sprintf("is granted (attempt %d)", c.attempt)))
	if c.suspended > 0 {
		lines = append(lines, says(c.began, "begins its work"))
	}
	for _, u := range c.uses {
		lines = append(lines, says(u.from, "calls "+string(u.method)), says(u.to, fmt.Sprintf("%s returns %v", u.method, u.err)))
	}
	return append(lines,
		says(c.finished, "ends its work"),
		says(c.over, fmt.Sprintf("context ends (lost: %t)", c.lost)),
		says(c.done, fmt.Sprintf("returns %q, %v", c.result, c.final)))
}

func (r *request) describe() string {
	text := fmt.Sprintf("on node %d calls %s %q, mode %d, TTL %v", r.node, r.api, r.names, r.mode, r.ttl)
	add := func(applies bool, what string) {
		if applies {
			text += ", " + what
		}
	}
	add(r.fixed, "fixed")
	add(r.minHold > 0, "minimum hold "+r.minHold.String())
	add(r.maxHold > 0, "maximum hold "+r.maxHold.String())
	add(r.extend > 0, "extends by "+r.extend.String())
	add(r.wait != never, "wait "+r.wait.String())
	add(r.patience != never, "context for "+r.patience.String())
	add(r.rerun, "rerun")
	add(r.fingerprint != "", "another fingerprint")
	add(r.suspended > 0, "suspended for "+r.suspended.String())
	add(r.inVain, "calls NothingDone")
	add(r.verdict != "", string(r.verdict))
	return text
}

func (s *step) describe(name string) string {
	text := fmt.Sprintf("    Redis runs [%v] of node %d", s.cmd, s.node)
	if s.loss != "" {
		text = "    Redis has a " + string(s.loss)
	}
	if s.abandoned {
		text += " (abandoned)"
	}
	text += fmt.Sprintf(" → %q:", name)
	for _, e := range s.entries() {
		text += fmt.Sprintf(" #%d %s until %s;", e.call, e.role, clock(e.until))
	}
	if s.record.state != "" {
		text += fmt.Sprintf(" record %s, attempt %d of #%d", s.record.state, s.record.attempt, s.record.call)
	}
	if s.tombstone != "" {
		text += " tombstone"
	}
	return text
}
