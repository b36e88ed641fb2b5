package simulation

import (
	"errors"
	"fmt"
	"slices"

	"github.com/redlatch/redlatch/core"
)

// checkSettling wants Redis to have been, at some time during a Forget or a Resolve, as
// its answer says.
func (j *judge) checkSettling(c *call) {
	var says func(s *step) bool
	switch err := c.refusal; {
	case errors.Is(err, core.ErrUnavailable):
		j.checkUnavailable(c, span{c.at, c.done}, err)
		return
	case errors.Is(err, core.ErrClosed) && c.done >= j.nodes[c.node].closeAt:
		return
	case errors.Is(err, core.ErrHeld) && j.paused(c, span{c.at, c.done}): // every claim counts as held
		return
	case errors.Is(err, core.ErrHeld):
		first := j.stepAt(c.names[0], c.at)
		says = func(s *step) bool { return len(s.holders) > 0 || s.record != first.record }
	case errors.Is(err, core.ErrNotHeld) && c.api == viaResolve:
		first := j.stepAt(c.names[0], c.at)
		says = func(s *step) bool { return s.record.state != "running" || s.record != first.record }
	case err == nil && c.api == viaResolve:
		says = func(s *step) bool { return s.record.state == "done" && s.record.call == c.id }
	case err == nil, errors.Is(err, core.ErrNotHeld):
		says = func(s *step) bool { return s.record.state == "" || s.cmd.has("forget") && len(s.cmd.asks) > 0 }
	default:
		j.report("wrong error", c, c.done, err.Error())
		return
	}
	during := func(s step) bool { return c.at <= s.at && s.at <= c.done && says(&s) }
	if !says(j.stepAt(c.names[0], c.at)) && !slices.ContainsFunc(j.steps[c.names[0]], during) {
		j.report("wrongly settled", c, c.done, fmt.Sprint("Redis had no record that fits the answer ", c.refusal))
	}
}
