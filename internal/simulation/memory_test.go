package simulation

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/redlatch/redlatch/core"
)

// The checks of this file are about what Lockers remember of Once keys, and put back.

// News is something that happened to a key, which no later answer may be older than.
type news struct {
	what    string
	at      instant          // when Redis took it, or would have
	knowers []knower         // the Lockers that wrote or read it
	in      func(*step) bool // whether Redis has it
}

type knower struct {
	node  int
	since instant
}

// beginningOf is the news that a run began, and endOf that it stored a result or a failure.
func (j *judge) beginningOf(run *call) news {
	n := news{
		what: fmt.Sprintf("the run of #%d", run.id), at: j.markedAt(run), knowers: []knower{{run.node, run.began}},
		in: func(s *step) bool { return s.record.state != "" && s.record.call == run.id },
	}
	n.knowers = append(n.knowers, j.readersOf(run.names[0], n.in)...)
	return n
}

// endOf also takes a call of Resolve.
func (j *judge) endOf(c *call) news {
	n := news{
		what: fmt.Sprintf("the outcome of #%d", c.id), at: c.done,
		in: func(s *step) bool {
			return s.record.state != "" && s.record.state != "running" && s.record.call == c.id
		},
	}
	if c.verdict == succeeds && c.final == nil || c.verdict == declines || c.settles() && c.refusal == nil {
		n.knowers = []knower{{c.node, c.done}}
	}
	n.knowers = append(n.knowers, j.readersOf(c.names[0], n.in)...)
	return n
}

// readersOf returns the Lockers that answered a call of Once from a result, or with an unknown outcome.
func (j *judge) readersOf(name string, in func(*step) bool) (readers []knower) {
	for _, c := range j.calls {
		if c.names[0] != name || !c.answeredByRecord() {
			continue
		}
		if met := j.met(c); len(met) > 0 && !slices.ContainsFunc(met, func(s *step) bool {
			return !in(s) || errors.Is(c.refusal, core.ErrMismatch) && s.record.state != "done"
		}) {
			readers = append(readers, knower{c.node, c.answered})
		}
	}
	return readers
}

// met returns the states from which a call may have had its answer: those that its last
// ask left or, if it was in trouble, any of its asks.
func (j *judge) met(c *call) []*step {
	met := slices.DeleteFunc(j.asks(c, c.names[0]), func(s *step) bool { return s.at > c.answered })
	if len(met) > 0 && !j.troubled(c, c.at, c.answered) {
		return met[len(met)-1:]
	}
	return met
}

// forgettings returns each time that Forget dropped a key's record.
func (j *judge) forgettings(name string) (all []news) {
	for i, s := range j.steps[name] {
		if i == 0 || !s.cmd.has("forget") {
			continue
		}
		before := j.steps[name][i-1]
		if s.record == before.record && s.tombstone == before.tombstone {
			continue
		}
		latest, _, _ := strings.Cut(s.tombstone, " ")
		n := news{
			what: "the Forget at " + clock(s.at), at: s.at,
			in: func(then *step) bool { return latest != "" && strings.Contains(then.tombstone, latest) },
		}
		for _, c := range j.calls {
			if c.api == viaForget && c.names[0] == name && c.node == s.node && c.refusal == nil && c.at <= s.at && s.at <= c.done {
				n.knowers = append(n.knowers, knower{c.node, c.done})
			}
		}
		all = append(all, n)
	}
	return all
}

// forgottenBetween reports whether Forget dropped a key's record within a span.
func (j *judge) forgottenBetween(name string, from, to instant) bool {
	return slices.ContainsFunc(j.forgettings(name), func(n news) bool { return from <= n.at && n.at <= to })
}

// mayLack reports whether a loss took some news from Redis, and no Locker that knew it
// could put it back by some time.
func (j *judge) mayLack(name string, n news, by instant) bool {
	for i := range j.steps[name] {
		s := &j.steps[name][i]
		if s.loss == "" || s.at > by || n.in(s) || s.at < n.at && !slices.ContainsFunc(j.steps[name][:i], func(s step) bool { return n.in(&s) }) {
			continue
		}
		if !slices.ContainsFunc(n.knowers, func(k knower) bool { return j.hadTime(k.node, span{max(s.at, k.since), by}) }) {
			return true
		}
	}
	return false
}

// unremembered is mayLack for a grant, which must wait for the end of the pause. So a
// pause that is too short excuses nothing.
func (j *judge) unremembered(n news, c *call) bool {
	by := j.grantedAt(c, c.names[0])
	if !j.lossBetween(0, by) {
		return false
	}
	for _, o := range j.outages {
		if o.from < by {
			by = max(by, o.to)
		}
	}
	return j.metEmptyServer(c) || j.excuse("no living Locker could put the record back", j.mayLack(c.names[0], n, by))
}

func (j *judge) lossBetween(from, to instant) bool {
	return slices.ContainsFunc(j.losses, func(l loss) bool { return from <= l.at && l.at <= to })
}

// checkFresh wants a replay, an unknown outcome or a mismatch to come from a record that
// nothing had replaced when the call began.
func (j *judge) checkFresh(c *call) {
	var missed *news
	for _, s := range j.met(c) {
		if missed = j.missedBy(c, s); missed == nil {
			return
		}
	}
	if missed != nil && (c.replayed || !j.earlierMarkCameBack(c.names[0], c.answered)) {
		j.report("stale record", c, c.answered, "its answer is older than "+missed.what)
	}
}

// missedBy returns news that Redis should have had, in place of the record in s.
func (j *judge) missedBy(c *call, s *step) *news {
	name := c.names[0]
	if s.record.state == "" || s.record.call == nobody {
		return nil
	}
	later := j.forgettings(name)
	for _, other := range j.calls {
		switch {
		case other.names[0] != name || other.id == s.record.call:
		case s.record.state == "done" && j.lossBetween(0, s.at): // in a restore, a result beats all but a Forget
		case other.began < c.at && j.numberOf(other) > s.record.attempt: // or it never knew of this record
			later = append(later, j.beginningOf(other))
		case other.api == viaResolve && other.refusal == nil && s.record.state != "done":
			later = append(later, j.endOf(other))
		}
	}
	for _, n := range later {
		if j.writtenAt(name, s) < n.at && n.at < c.at && !j.excuse("an older record, until a newer could be put back", j.mayLack(name, n, s.at)) {
			return &n
		}
	}
	return nil
}

// writtenAt is when the record in s was last written, other than by a restore or a promotion.
func (j *judge) writtenAt(name string, s *step) instant {
	at, before := j.calls[s.record.call].at, record{}
	for _, then := range j.steps[name] {
		if then.at <= s.at && then.record == s.record && before != s.record && then.loss == "" && !then.cmd.has("putBack") {
			at = then.at
		}
		before = then.record
	}
	return at
}

// checkRestores wants no restore to leave the mark of an attempt that never began,
// or a record beside the tombstone that Forget left for it.
func (j *judge) checkRestores(name string) {
	if !strings.HasPrefix(name, oncePrefix) {
		return
	}
	steps := j.steps[name]
	for i := 1; i < len(steps); i++ {
		s := &steps[i]
		if !s.cmd.has("putBack") || s.record == steps[i-1].record || s.record.state == "" || s.record.call == nobody || slices.Contains(s.cmd.calls, s.record.call) ||
			s.cmd.has("unclaim") && slices.Contains(s.cmd.calls, steps[i-1].record.call) { // which may have written it, in the same call
			continue
		}
		until := never
		if k := slices.IndexFunc(steps[i:], func(then step) bool { return then.record != s.record }); k >= 0 {
			until = steps[i+k].at
		}
		j.checkRestore(name, &steps[i-1], s, until)
	}
}

// checkRestore judges the record that s put back, and that Redis then had until some time.
func (j *judge) checkRestore(name string, before, s *step, until instant) {
	owner := j.calls[s.record.call]
	// An attempt that is about to begin is put back. If it does not, its Locker takes that back.
	if _, lasted := (span{max(s.at, owner.done), until}).gapIn(j.troubles[owner.node], cleanUpBound); lasted && j.isOrphan(s.record) &&
		!j.wasToldUnknown(name, s.record, s.at) {
		j.report("unbegun attempt restored", owner, s.at, fmt.Sprintf("node %d put its mark back", s.node))
	}
	for _, n := range j.forgettings(name) {
		if n.in(before) && j.writtenAt(name, s) < n.at && j.stepAt(name, n.at-1).record == s.record {
			j.report("forgotten key restored", owner, s.at, fmt.Sprintf("node %d put it back over the tombstone of %s", s.node, n.what))
		}
	}
}
