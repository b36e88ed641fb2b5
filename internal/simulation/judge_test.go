package simulation

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sort"
	"time"
)

const (
	// rounding allows for Redis counting in whole milliseconds.
	rounding = 3 * ms

	// promptly is ample for a few round trips on the slowest network without faults.
	promptly = 100 * ms

	// recovery is how long after a hit a Locker may still be pausing before a retry.
	// After a long outage the pauses are longer.
	recovery     = 200 * ms
	longOutage   = 4 * time.Second
	longRecovery = 1400 * ms

	// signOfLife is for how long Redis keeps a silent Locker's waiters.
	signOfLife = 2500 * ms
)

// A violation is a broken promise.
type violation struct {
	kind   string
	call   *call // nil if it concerns none
	at     instant
	detail string
}

// A judge checks a history.
type judge struct {
	*history
	troubles   [][]span // by node: when a fault can explain its failures
	cutOffs    [][]span // by node: its troubles, but for connections that a loss reset
	outages    []outage
	stays      map[string][]stay // by name, in the order in which they began
	violations []violation
	excused    map[string]int // how often each excuse was needed
}

// A stay is an unbroken stretch for which Redis had an entry.
type stay struct {
	call int
	role role
	span
	first  int  // the step that began it
	lapsed bool // it ran out, or went in a loss; no command ended it
}

func judgeHistory(h *history) *judge {
	j := &judge{history: h, stays: map[string][]stay{}, excused: map[string]int{}, outages: h.outagesIn()}
	hits := slices.SortedStableFunc(slices.Values(h.hits), func(a, b hit) int { return cmp.Compare(a.at, b.at) })
	faults := slices.DeleteFunc(slices.Clone(hits), func(f hit) bool { return f.stale })
	for node := range h.nodes {
		j.troubles = append(j.troubles, h.troublesOf(node, hits))
		j.cutOffs = append(j.cutOffs, h.troublesOf(node, faults))
	}
	for name, steps := range h.steps {
		j.stays[name] = staysIn(steps)
	}
	for _, name := range h.names() {
		j.checkExclusion(name)
		j.checkFences(name)
		j.checkLeases(name)
		j.checkTurns(name)
		j.checkOrder(name)
		j.checkQueue(name)
		j.checkLeftovers(name)
		j.checkRuns(name)
		j.checkRestores(name)
	}
	for _, c := range h.calls {
		j.checkCall(c)
	}
	j.checkEnd()
	slices.SortStableFunc(j.violations, func(a, b violation) int { return cmp.Compare(a.at, b.at) })
	return j
}

func (j *judge) checkCall(c *call) {
	if c.rush {
		return
	}
	if c.done == never {
		j.report("never returned", c, c.at, "the call hangs")
		return
	}
	if c.settles() {
		j.checkSettling(c)
		return
	}
	j.checkWait(c)
	j.checkTimeliness(c)
	if !c.granted {
		j.checkRefusal(c)
		return
	}
	j.checkPause(c)
	j.checkCover(c)
	j.checkMinHold(c)
	j.checkLoss(c)
	j.checkUses(c)
	j.checkFinal(c)
}

func (j *judge) report(kind string, c *call, at instant, detail string) {
	j.violations = append(j.violations, violation{kind, c, at, detail})
}

// excuse counts an excuse if it applies, and reports whether it does.
func (j *judge) excuse(what string, applies bool) bool {
	if applies {
		j.excused[what]++
	}
	return applies
}

// troublesOf returns when a node had reason to fail. Only a fault that hit one of
// its own commands counts, until the answer came or the Locker's timeout passed.
func (h *history) troublesOf(node int, hits []hit) (troubles []span) {
	for _, f := range hits {
		if f.node != node || f.harmless {
			continue
		}
		end := min(f.over, f.at+h.nodes[node].timeout) + recovery
		if last := len(troubles) - 1; last >= 0 && f.at <= troubles[last].to {
			troubles[last].to = max(troubles[last].to, end)
		} else {
			troubles = append(troubles, span{f.at, end})
		}
	}
	for i, trouble := range troubles {
		if trouble.to-trouble.from > longOutage {
			troubles[i].to += longRecovery
		}
	}
	return troubles
}

// troubled reports whether the call's Locker was in trouble at some time in a span.
func (j *judge) troubled(c *call, from, to instant) bool {
	return slices.ContainsFunc(j.troubles[c.node], span{from, to}.overlaps)
}

func staysIn(steps []step) (stays []stay) {
	var open []int // of stays: those that the last step had
	for i := range steps {
		s := &steps[i]
		var kept []int
		for _, e := range s.entries() {
			if e.until+ms <= s.at { // a waiter whose Locker shows no life
				continue
			}
			k := slices.IndexFunc(open, func(k int) bool {
				return stays[k].call == e.call && stays[k].role == e.role && s.at < stays[k].to+ms
			})
			if k < 0 {
				kept = append(kept, len(stays))
				stays = append(stays, stay{call: e.call, role: e.role, span: span{s.at, e.until}, first: i, lapsed: true})
			} else {
				kept = append(kept, open[k])
				stays[open[k]].to = e.until
			}
		}
		for _, k := range open {
			if !slices.Contains(kept, k) && s.at < stays[k].to {
				stays[k].to, stays[k].lapsed = s.at, s.loss != ""
			}
		}
		open = kept
	}
	return stays
}

// stayAt returns the call's last stay as a holder of name that began by the given time.
func (j *judge) stayAt(c *call, name string, at instant) (stay, bool) {
	for _, s := range slices.Backward(j.stays[name]) {
		if s.call == c.id && s.role == holding && s.from <= at {
			return s, true
		}
	}
	return stay{}, false
}

// stepAt returns the state of name at the given time.
func (h *history) stepAt(name string, at instant) *step {
	steps := h.steps[name]
	after := sort.Search(len(steps), func(i int) bool { return steps[i].at > at })
	if after == 0 {
		return &step{}
	}
	return &steps[after-1]
}

// asks returns the steps in which Redis was asked to give name to the call. A run that
// stopped before the name did not ask.
func (h *history) asks(c *call, name string) (asks []*step) {
	for i := range h.steps[name] {
		s := &h.steps[name][i]
		_, has := s.find(c.id, holding)
		for k, b := range s.cmd.bids {
			if place := slices.Index(b.names, name); s.cmd.asks[k] == c.id && (place == 0 || place > 0 && has) {
				asks = append(asks, s)
				break
			}
		}
	}
	return asks
}

func (h *history) names() []string {
	names := map[string]bool{}
	for _, c := range h.calls {
		for _, name := range c.names {
			names[name] = true
		}
	}
	return slices.Sorted(maps.Keys(names))
}

// holdersOf returns the calls that were granted name, in that order.
func (h *history) holdersOf(name string) (holders []*call) {
	for _, c := range h.calls {
		if c.granted && slices.Contains(c.names, name) {
			holders = append(holders, c)
		}
	}
	slices.SortFunc(holders, func(a, b *call) int { return cmp.Compare(a.answered, b.answered) })
	return holders
}

// quitAt is when a call stops waiting of its own accord.
func (h *history) quitAt(c *call) instant {
	return min(c.at+c.wait, c.at+c.patience, h.nodes[c.node].closeAt)
}

func (v violation) String() string {
	if v.call == nil {
		return v.kind + ": " + v.detail
	}
	return fmt.Sprintf("%s at %s: #%d (%s): %s", v.kind, clock(v.at), v.call.id, v.call.describe(), v.detail)
}
