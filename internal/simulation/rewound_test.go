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

// failureKeptOut reports whether a run's failure was lost, and a claim that was granted in error
// stood in its place in the pause.
func (j *judge) failureKeptOut(run *call, by instant) bool {
	return j.excuse("a failure that could not go back", run.verdict == declines && slices.ContainsFunc(j.steps[run.names[0]], func(s step) bool {
		inOutage := slices.ContainsFunc(j.outages, func(o outage) bool { return o.from <= s.at && s.at < o.to })
		return inOutage && run.began < s.at && s.at <= by && s.record.state == "running" && s.record.call != run.id && slices.Contains(s.cmd.asks, s.record.call)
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
