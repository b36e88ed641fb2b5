package simulation

import (
	"fmt"
	"maps"
	"slices"
)

// This file is about calls that ask for several names at once.

// separateRushes finds each call that gave up its rush, and went on under a second token. It makes
// a call of the first token, which ended then. So what that leaves counts as left behind, and as
// being in the second's way.
func (h *history) separateRushes() {
	began := h.firstSent()
	for _, c := range h.calls {
		tokens := slices.Sorted(maps.Keys(began[c.id])) // by their time
		if len(tokens) < 2 || len(c.names) < 2 {
			continue
		}
		end := began[c.id][tokens[1]]
		rush := &call{request: c.request, rush: true, answered: end, began: never, over: never, finished: never, done: end}
		rush.id = len(h.calls)
		h.calls = append(h.calls, rush)
		h.relabel(tokens[0], rush)
	}
}

// firstSent returns when each token was first sent, of what reached Redis.
func (h *history) firstSent() map[int]map[string]instant {
	began := map[int]map[string]instant{} // by call and token
	for _, steps := range h.steps {
		for _, s := range steps {
			for i, token := range s.cmd.tokens {
				id := s.cmd.calls[i]
				if began[id] == nil {
					began[id] = map[string]instant{}
				}
				if at, seen := began[id][token]; !seen || s.cmd.sent < at {
					began[id][token] = s.cmd.sent
				}
			}
		}
	}
	return began
}

func (h *history) relabel(token string, as *call) {
	for _, name := range as.names {
		for _, s := range h.steps[name] {
			s.relabel(token, as.id)
		}
	}
}

func (s step) relabel(token string, id int) {
	for _, entries := range [][]entry{s.holders, s.queue} {
		for i := range entries {
			if entries[i].token == token {
				entries[i].call = id
			}
		}
	}
	for i, b := range s.cmd.bids {
		if b.token == token {
			s.cmd.asks[i] = id
		}
	}
}

// checkTurns wants a run to take a name only while it has the one before, which is what keeps
// callers from a deadlock.
func (j *judge) checkTurns(name string) {
	for _, s := range j.stays[name] {
		c, began := j.calls[s.call], &j.steps[name][s.first]
		_, waited := j.stepBefore(name, s).find(c.id, queued)
		for k, b := range began.cmd.bids {
			place := slices.Index(b.names, name)
			if place < 1 || began.cmd.asks[k] != c.id || s.role != holding || waited {
				continue
			}
			if !slices.ContainsFunc(j.steps[b.names[place-1]], func(other step) bool {
				_, has := other.find(c.id, holding)
				return other.at == began.at && has
			}) {
				j.report("out of turn", c, s.from, fmt.Sprintf("it took %q without %q", name, b.names[place-1]))
			}
		}
	}
}
