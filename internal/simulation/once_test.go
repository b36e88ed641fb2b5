package simulation

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/redlatch/redlatch/core"
)

// The checks of this file are about Once.

// leftUnknown reports whether a run ended so that nobody can know what it did.
func (c *call) leftUnknown() bool {
	return c.verdict == fails || c.verdict == doubts || c.verdict == panics
}

// claimLapsed reports whether, by some time, the claim behind a record ran out with
// no word from its Locker. checkLoss and checkLeftovers want a fault for that.
func (j *judge) claimLapsed(r record, by instant) bool {
	name := j.calls[r.call].names[0]
	return slices.ContainsFunc(j.stays[name], func(s stay) bool {
		return s.call == r.call && s.role == holding && s.lapsed && s.to <= by && j.stepAt(name, s.to-1).record == r
	})
}

// checkRuns wants a reason for every run of a key after its first, and the right
// number for each.
func (j *judge) checkRuns(name string) {
	if !strings.HasPrefix(name, oncePrefix) {
		return
	}
	runs := j.holdersOf(name)
	for i, c := range runs {
		least := 1
		if i > 0 {
			least = runs[i-1].attempt + 1
			j.checkSecondRun(runs[i-1], c)
		}
		// A claim that never ran counts as an attempt once another is built on it.
		most := least + j.orphansBetween(name, least, c)
		if c.attempt < least || c.attempt > most {
			j.report("wrong attempt", c, c.answered, fmt.Sprintf("it is told %d, where %d was due", c.attempt, least))
		}
	}
}

// checkSecondRun wants it to have been asked for: by NothingDone in the run before, or by
// WithRerun in this one.
func (j *judge) checkSecondRun(before, c *call) {
	switch held, _ := j.stayAt(before, c.names[0], before.answered); {
	case c.fingerprint != before.fingerprint:
	case before.verdict == declines && before.finished < c.answered:
		return
	case c.rerun && (before.leftUnknown() || j.excuse("rerun after a lapsed claim", held.lapsed && !j.stored(before, c.answered))):
		return
	}
	j.report("ran twice", c, c.answered, fmt.Sprintf("#%d, which %s, ran before", before.id, before.verdict))
}

// stored reports whether Redis had the result of a run by some time.
func (j *judge) stored(run *call, by instant) bool {
	return slices.ContainsFunc(j.steps[run.names[0]], func(s step) bool {
		return s.at <= by && s.record == record{"done", run.attempt, run.id}
	})
}

// isOrphan reports whether a record says that an attempt began which never did.
func (j *judge) isOrphan(r record) bool {
	c := j.calls[r.call]
	return r.state == "running" && (!c.granted || c.attempt != r.attempt)
}

// orphansBetween counts the attempts, from least up to that of c, that were taken by
// claims that lapsed without running.
func (j *judge) orphansBetween(name string, least int, c *call) (n int) {
	for attempt := least; attempt < c.attempt; attempt++ {
		if j.excuse("attempt of a lapsed claim", slices.ContainsFunc(j.steps[name], func(s step) bool {
			return s.record.attempt == attempt && j.isOrphan(s.record) && j.claimLapsed(s.record, c.answered)
		})) {
			n++
		}
	}
	return n
}

// checkReplay wants the result of the last run, which must have succeeded.
func (j *judge) checkReplay(c *call) {
	runs := j.holdersOf(c.names[0])
	if len(runs) == 0 || !c.replayed {
		j.report("wrong replay", c, c.answered, fmt.Sprintf("%q came from no run", c.result))
		return
	}
	last := runs[len(runs)-1]
	if last.verdict != succeeds || last.finished > c.answered || c.result != last.product() || c.fingerprint != last.fingerprint {
		j.report("wrong replay", c, c.answered, fmt.Sprintf("it got %q; the last run was #%d, which %s", c.result, last.id, last.verdict))
	}
}

func (j *judge) checkMismatch(c *call) {
	if !slices.ContainsFunc(j.asks(c, c.names[0]), func(s *step) bool {
		return s.record.state != "" && j.calls[s.record.call].fingerprint != c.fingerprint
	}) {
		j.report("false mismatch", c, c.answered, "the key had no record with another fingerprint")
	}
}

// checkUnknown wants the record that the call met to be unknown for good reason.
func (j *judge) checkUnknown(c *call) {
	name := c.names[0]
	for _, s := range j.asks(c, name) {
		// A later operation of the same command may have changed the record.
		met := []record{s.record, j.stepAt(name, s.at-1).record}
		if !c.rerun && s.at <= c.answered && slices.ContainsFunc(met, func(r record) bool { return j.rightlyUnknown(name, r, s.at) }) {
			return
		}
	}
	j.report("false unknown", c, c.answered, "no attempt was left without an outcome")
}

func (j *judge) rightlyUnknown(name string, r record, at instant) bool {
	if r.state != "running" {
		return false
	}
	owner, orphan := j.calls[r.call], j.isOrphan(r)
	if !orphan && owner.leftUnknown() && owner.over <= at {
		return true
	}
	if !j.claimLapsed(r, at) {
		return false
	}
	// The owner's Locker owes Redis a result, or the word that nothing began. That is
	// due once it is calm, unless a rerun has replaced the record meanwhile.
	_, overdue := span{max(owner.done, j.settledAt(owner)), at}.gapIn(j.troubles[owner.node], cleanUpBound)
	overtaken := slices.ContainsFunc(j.steps[name], func(s step) bool { return s.at <= at && s.record.attempt > r.attempt })
	return j.excuse("unknown while its owner is cut off", !overdue) ||
		j.excuse("unknown after a rerun came between", overtaken) ||
		j.excuse("unknown after a claim on an abandoned connection", orphan && j.landedAbandoned(owner, name))
}

// checkOwnResult judges what Once returned to the caller whose function ran.
func (j *judge) checkOwnResult(c *call) {
	want := map[verdict]error{declines: errFailed, fails: errFailed, doubts: core.ErrOutcomeUnknown, panics: errPanicked}[c.verdict]
	saysLost := errors.Is(c.final, core.ErrLost)
	held, _ := j.stayAt(c, c.names[0], c.answered)
	switch {
	case saysLost && !c.lost && !held.lapsed && !j.troubled(c, c.finished, c.done):
		j.report("false lost", c, c.done, "its claim lasted until its release")
	case c.replayed || c.verdict == succeeds && c.result != c.product():
		j.report("wrong replay", c, c.done, fmt.Sprintf("its own run gave it %q", c.result))
	case !errors.Is(c.final, want) && (want != nil || !saysLost):
		j.report("wrong error", c, c.done, fmt.Sprint("its function ", c.verdict, ", and it got ", c.final))
	}
}
