package simulation

import "slices"

// A restore keeps a key from running again, and does not keep all of its history. These are the
// ways in which that shows. None of them excuses a second run.

// earlierMarkCameBack reports whether, by some time, a restore wrote the mark of a run that a
// rerun had followed.
func (j *judge) earlierMarkCameBack(name string, by instant) bool {
	steps, runs := j.steps[name], j.runsOf(name)
	for i := 1; i < len(steps); i++ {
		s := &steps[i]
		if s.at > by || !s.cmd.has("putBack") || s.record == steps[i-1].record || s.record.state != "running" {
			continue
		}
		if slices.ContainsFunc(runs, func(run *call) bool {
			return run.rerun && j.calls[s.record.call].answered < run.answered && run.answered < s.at
		}) {
			return j.excuse("an earlier attempt's mark came back", true)
		}
	}
	return false
}

// failureKeptOut reports whether a run's failure was lost, and the mark of an attempt that had not
// begun stood in its place in the pause.
func (j *judge) failureKeptOut(run *call, by instant) bool {
	return j.excuse("a failure that could not go back", run.verdict == declines && slices.ContainsFunc(j.steps[run.names[0]], func(s step) bool {
		inOutage := slices.ContainsFunc(j.outages, func(o outage) bool { return o.from <= s.at && s.at < o.to })
		return inOutage && run.began < s.at && s.at <= by && s.record.state == "running" && s.record.call != run.id && j.calls[s.record.call].began > s.at
	}))
}

// wasToldUnknown reports whether a Locker had answered a call from this mark before its owner
// could take it back. It then remembers the mark, and puts it back after a loss.
func (j *judge) wasToldUnknown(name string, mark record, by instant) bool {
	steps := j.steps[name]
	for i := 1; i < len(steps); i++ {
		s := &steps[i]
		if s.at > by || !s.cmd.has("putBack") || s.record != mark || steps[i-1].record == mark {
			continue
		}
		if slices.ContainsFunc(j.calls, func(c *call) bool {
			return c.node == s.node && c.names[0] == name && c.answeredByRecord() && c.answered <= s.at &&
				slices.ContainsFunc(j.met(c), func(met *step) bool { return met.record == mark })
		}) {
			return j.excuse("an unknown outcome that a caller had been told came back", true)
		}
	}
	return false
}

// storedAfterForget reports whether the end of an attempt reached Redis late, and undid a Forget.
func (j *judge) storedAfterForget(name string, by instant) bool {
	return j.excuse("a late result undid a Forget", slices.ContainsFunc(j.steps[name], func(s step) bool {
		return s.at <= by && s.cmd.has("restore") && slices.Contains(s.cmd.calls, s.record.call) && j.forgottenBetween(name, j.calls[s.record.call].answered, s.at)
	}))
}

// grantedInError reports whether a stay began in a pause, and its call was not answered with it then.
func (j *judge) grantedInError(c *call, s stay) bool {
	return j.paused(c, span{s.from, s.from}) && (!c.granted || c.answered > s.from+promptly)
}
