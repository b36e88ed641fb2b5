package simulation

import (
	"crypto/sha256"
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

// answeredByRecord reports whether Once gave the call what a record says.
func (c *call) answeredByRecord() bool {
	return c.api == viaOnce && !c.granted && (c.refusal == nil || errors.Is(c.refusal, core.ErrOutcomeUnknown) || errors.Is(c.refusal, core.ErrMismatch))
}

// runsOf returns the calls whose work began, in that order.
func (j *judge) runsOf(name string) []*call {
	return slices.DeleteFunc(j.holdersOf(name), func(c *call) bool { return c.unbegun })
}

// numberOf returns the attempt that a run has in its record. After a loss, a rerun is
// told that it is the second even if its record is the first.
func (j *judge) numberOf(run *call) int {
	if !run.rerun || run.attempt != 2 || !j.lossBetween(0, run.answered) {
		return run.attempt
	}
	for _, s := range slices.Backward(j.asks(run, run.names[0])) {
		if s.at <= run.answered && s.record.call == run.id {
			return min(s.record.attempt, run.attempt)
		}
	}
	return run.attempt
}

// markedAt is when Redis first had the mark with which a run began. A hand-off gives it the claim
// before that, and a mark that was made in error, before a loss was seen, may have gone again.
func (j *judge) markedAt(run *call) instant {
	granted, marked := j.grantedAt(run, run.names[0]), never
	for _, s := range j.asks(run, run.names[0]) {
		switch own := s.record.state != "" && s.record.call == run.id; {
		case own && s.at >= granted:
			marked = min(marked, s.at)
		case !own && s.at < run.answered:
			marked = never
		}
	}
	if marked == never {
		return granted
	}
	return marked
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
	runs := j.runsOf(name)
	for i, c := range runs {
		least, since := 1, instant(0)
		if i > 0 {
			least, since = j.numberOf(runs[i-1])+1, j.markedAt(runs[i-1])
			j.checkSecondRun(runs[i-1], c)
		}
		// A claim that never ran counts as an attempt once another is built on it.
		most := least + j.orphansBetween(name, least, c)
		switch {
		case j.forgottenBetween(name, since, c.answered):
			least, most = 1, 1+j.orphansBetween(name, 1, c)
		case i > 0 && c.attempt < least && (j.unremembered(j.beginningOf(runs[i-1]), c) || j.failureKeptOut(runs[i-1], c.answered)):
			least = 1
		}
		least, most = j.allowForLoss(c, name, least, most)
		if (c.attempt < least || c.attempt > most) && !j.earlierMarkCameBack(name, c.answered) && !j.storedAfterForget(name, c.answered) {
			j.report("wrong attempt", c, c.answered, fmt.Sprintf("it is told %d, where %d was due", c.attempt, least))
		}
	}
}

// checkSecondRun wants it to have been asked for: by NothingDone in the run before, by
// WithRerun in this one, or by Forget between them.
func (j *judge) checkSecondRun(before, c *call) {
	name := c.names[0]
	outcome := j.endOf(before)
	for _, other := range j.calls {
		if other.api == viaResolve && other.names[0] == name && other.refusal == nil && before.answered < other.done && other.done < c.answered {
			outcome = j.endOf(other)
		}
	}
	known := len(outcome.knowers) > 0 && outcome.at < c.answered
	switch held, _ := j.stayAt(before, name, before.answered); {
	case j.forgottenBetween(name, j.markedAt(before), c.answered):
		return
	case c.fingerprint != before.fingerprint:
	case before.verdict == declines && before.finished < c.answered:
		return
	case c.rerun && before.leftUnknown() && !known:
		return
	case c.rerun && j.excuse("rerun after a lapsed claim", !before.leftUnknown() && held.lapsed && !j.stored(before, c.answered)):
		return
	case c.rerun && j.unremembered(outcome, c):
		return
	}
	if j.unremembered(j.beginningOf(before), c) {
		return
	}
	j.report("ran twice", c, c.answered, fmt.Sprintf("#%d, which %s, ran before", before.id, before.verdict))
}

// stored reports whether Redis had the result of a run by some time.
func (j *judge) stored(run *call, by instant) bool {
	return slices.ContainsFunc(j.steps[run.names[0]], func(s step) bool {
		return s.at <= by && s.record == record{"done", j.numberOf(run), run.id}
	})
}

// isOrphan reports whether a record says that an attempt began which never did.
func (j *judge) isOrphan(r record) bool {
	if r.state != "running" {
		return false
	}
	c := j.calls[r.call]
	return !c.granted || c.unbegun || j.numberOf(c) != r.attempt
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

// checkReplay wants the result of a run of this key that had succeeded, or of a Resolve.
// checkFresh sees to it that it is the latest.
func (j *judge) checkReplay(c *call) {
	i := slices.IndexFunc(j.calls, func(source *call) bool { return source.names[0] == c.names[0] && source.product() == c.result })
	if i < 0 || !c.replayed {
		j.report("wrong replay", c, c.answered, fmt.Sprintf("%q came from no run", c.result))
		return
	}
	source := j.calls[i]
	ran := source.granted && !source.unbegun && source.verdict == succeeds && source.finished <= c.answered
	resolved := source.api == viaResolve && source.at <= c.answered
	if !ran && !resolved || c.fingerprint != source.fingerprint {
		j.report("wrong replay", c, c.answered, fmt.Sprintf("it got %q, which no run with its fingerprint had given", c.result))
	}
}

func (j *judge) checkMismatch(c *call) {
	if !slices.ContainsFunc(j.asks(c, c.names[0]), func(s *step) bool {
		return s.record.state != "" && s.fingerprint != fmt.Sprintf("%x", sha256.Sum256([]byte(c.fingerprint)))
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
	if !orphan && j.excuse("no living Locker could put the outcome back", j.mayLack(name, j.endOf(owner), at)) ||
		orphan && j.excuse("mark that a promotion brought back", j.markRevived(name, r, at)) || j.wasToldUnknown(name, r, at) {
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

// markRevived reports whether, by some time, a promotion brought back a mark that had
// been taken back.
func (j *judge) markRevived(name string, r record, by instant) bool {
	for i, s := range j.steps[name] {
		if s.loss != "" && s.at <= by && s.record == r && j.steps[name][i-1].record != r {
			return true
		}
	}
	return false
}

// checkOwnResult judges what Once returned to the caller whose function ran.
func (j *judge) checkOwnResult(c *call) {
	want := map[verdict]error{declines: errFailed, fails: errFailed, doubts: core.ErrOutcomeUnknown, panics: errPanicked}[c.verdict]
	if c.unbegun {
		want = errUnbegun
	}
	saysLost := errors.Is(c.final, core.ErrLost)
	held, _ := j.stayAt(c, c.names[0], c.answered)
	switch {
	case saysLost && !c.lost && !held.lapsed && !j.troubled(c, c.finished, c.done) && !j.metEmptyServer(c):
		j.report("false lost", c, c.done, "its claim lasted until its release")
	case c.replayed || want == nil && c.result != c.product():
		j.report("wrong replay", c, c.done, fmt.Sprintf("its own run gave it %q", c.result))
	case !errors.Is(c.final, want) && (want != nil || !saysLost):
		j.report("wrong error", c, c.done, fmt.Sprint("its function ", c.verdict, ", and it got ", c.final))
	}
}

// allowForLoss takes the bounds of a run's number.
func (j *judge) allowForLoss(c *call, name string, least, most int) (int, int) {
	if c.rerun && j.lossBetween(0, c.answered) { // an earlier attempt's record may be lost
		most = max(most, 2)
		if c.attempt < 2 && j.lossBetween(0, j.grantedAt(c, name)) && !j.metEmptyServer(c) {
			least = max(least, 2)
		}
	}
	return least, most
}
