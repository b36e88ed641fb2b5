//go:build unix

package faults

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
)

// hold is what a holder saw: it asked, and was alive from first to last.
type hold struct {
	id                 string
	names              []string
	mode               int
	asked, first, last int64
}

// span is a fault in which Redis may have lost data, as the docs allow.
type span struct{ from, to int64 }

type history struct {
	mu      sync.Mutex
	counts  map[string]int
	holds   map[string]*hold
	writes  []event
	runs    map[string][]event
	replays []event
	losses  []span
}

func newHistory() *history {
	return &history{counts: map[string]int{}, holds: map[string]*hold{}, runs: map[string][]event{}}
}

func (h *history) add(e event) {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch e.Kind {
	case "alive":
		if h.holds[e.ID] == nil {
			h.holds[e.ID] = &hold{e.ID, e.Names, e.Mode, e.From, e.To, 0}
		}
		h.holds[e.ID].last = e.To
	case "write":
		h.writes = append(h.writes, e)
	case "run":
		h.runs[e.Names[0]] = append(h.runs[e.Names[0]], e)
	case "replay":
		h.replays = append(h.replays, e)
	default:
		h.counts[e.Kind]++
	}
}

func (h *history) count(kind string) int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.counts[kind]
}

func (h *history) lostBetween(from, to int64) bool {
	return slices.ContainsFunc(h.losses, func(loss span) bool { return loss.from <= to && from <= loss.to })
}

// check returns the violations, and a line of counts.
func (h *history) check() (violations []string, summary string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	overlaps, excused := h.checkHolds()
	stale, refused := h.checkWrites()
	violations = slices.Concat(overlaps, stale, h.checkRuns())
	operations := 0
	for kind, n := range h.counts {
		if strings.Contains(kind, "UNEXPECTED") {
			violations = append(violations, kind)
		}
		if kind != "idle" && kind != "clean" {
			operations += n
		}
	}
	return violations, fmt.Sprintf("%d operations, %d holds (%d excused by data loss), %d fenced writes (%d refused), %d Once keys, %d replays; %v",
		operations, len(h.holds), excused, len(h.writes), refused, len(h.runs), len(h.replays), h.counts)
}

type (
	lockStep  struct{ mode, change int }
	lockState struct{ mode, holders int }
)

var lockModel = porcupine.Model{
	Init: func() any { return lockState{} },
	Step: func(state, input, _ any) (bool, any) {
		s, step := state.(lockState), input.(lockStep)
		room := s.holders == 0 || s.mode == step.mode && (step.mode < 0 || s.holders < step.mode)
		return step.change < 0 && s.holders > 0 && s.mode == step.mode || step.change > 0 && room, lockState{step.mode, s.holders + step.change}
	},
}

func (h *history) checkHolds() (violations []string, excused int) {
	byName := map[string][]*hold{}
	for _, k := range slices.SortedFunc(maps.Values(h.holds), func(a, b *hold) int { return cmp.Compare(a.first, b.first) }) {
		// A hold that Redis may have had when it lost data is excused from then on.
		if i := slices.IndexFunc(h.losses, func(loss span) bool { return k.asked <= loss.to && loss.from <= k.last }); i >= 0 {
			excused++
			if k.last = h.losses[i].from; k.last < k.first {
				continue
			}
		}
		for _, name := range k.names {
			byName[name] = append(byName[name], k)
		}
	}
	for name, holds := range byName {
		// Each stretch without a gap is a history of its own.
		for len(holds) > 0 {
			var ops []porcupine.Operation
			n := 0
			for end := holds[0].last; n < len(holds) && holds[n].first <= end; n++ {
				k := holds[n]
				end = max(end, k.last)
				ops = append(ops,
					porcupine.Operation{Input: lockStep{k.mode, 1}, Call: k.asked, Return: k.first},
					porcupine.Operation{Input: lockStep{k.mode, -1}, Call: k.last + 1, Return: k.last + 1})
			}
			if porcupine.CheckOperationsTimeout(lockModel, ops, time.Minute) != porcupine.Ok {
				violations = append(violations, fmt.Sprintf("too many live holders of %q among %d, from %+v", name, n, *holds[0]))
			}
			holds = holds[n:]
		}
	}
	return violations, excused
}

// registerModel knows nothing of fence numbers. Its state is when the newest
// accepted writer asked for its fence; whoever had one before then is stale.
var registerModel = porcupine.Model{
	Init: func() any { return int64(0) },
	Step: func(state, input, _ any) (bool, any) {
		newest, write := state.(int64), input.(event)
		return write.FenceTo >= newest, max(newest, write.FenceFrom)
	},
}

func (h *history) checkWrites() (violations []string, refused int) {
	accepted := map[string][]porcupine.Operation{}
	latest := map[string]event{} // of the writers with lower fences, the last to ask
	slices.SortFunc(h.writes, func(a, b event) int { return cmp.Compare(a.Fence, b.Fence) })
	for _, w := range h.writes {
		name := w.Names[0]
		if lower := latest[name]; w.FenceTo < lower.FenceFrom || w.Fence == lower.Fence {
			violations = append(violations, fmt.Sprintf("fences did not rise: %+v, then %+v", w, lower))
		}
		if w.FenceFrom > latest[name].FenceFrom {
			latest[name] = w
		}
		if w.Accepted {
			accepted[name] = append(accepted[name], porcupine.Operation{Input: w, Call: w.From, Return: w.To})
		} else {
			refused++
		}
	}
	for name, ops := range accepted {
		if porcupine.CheckOperationsTimeout(registerModel, ops, time.Minute) != porcupine.Ok {
			violations = append(violations, fmt.Sprintf("a stale write to %q was accepted", name))
		}
	}
	return violations, refused
}

func (h *history) checkRuns() (violations []string) {
	for key, runs := range h.runs {
		slices.SortFunc(runs, func(a, b event) int { return cmp.Compare(a.To, b.To) })
		for i := 1; i < len(runs); i++ {
			if !h.lostBetween(runs[i-1].From, runs[i].To) {
				violations = append(violations, fmt.Sprintf("%s ran twice: %+v", key, runs))
			}
		}
	}
	for _, replay := range h.replays {
		if !slices.ContainsFunc(h.runs[replay.Names[0]], func(run event) bool { return run.ID == replay.ID }) {
			violations = append(violations, fmt.Sprintf("no run gave the replay %+v", replay))
		}
	}
	return violations
}

func TestTheCheckerFindsEachKindOfViolation(t *testing.T) {
	n := []string{"n"}
	alive := func(id string, mode int, from, to int64) []event {
		return []event{{Kind: "alive", ID: id, Names: n, Mode: mode, To: from}, {Kind: "alive", ID: id, To: to}}
	}
	write := func(fence, had, wrote int64) event {
		return event{Kind: "write", Names: n, Fence: fence, FenceFrom: had, FenceTo: had, From: wrote, To: wrote, Accepted: true}
	}
	for _, c := range []struct {
		want   string
		events []event
	}{
		{"", slices.Concat(alive("a", 2, 1, 9), alive("b", 2, 2, 4), alive("c", 2, 6, 8), alive("d", 0, 11, 12))},
		{"too many", slices.Concat(alive("a", 0, 1, 5), alive("b", 0, 4, 9))},
		{"too many", slices.Concat(alive("a", -1, 1, 5), alive("b", 0, 2, 3))},
		{"too many", slices.Concat(alive("a", 2, 1, 9), alive("b", 2, 2, 9), alive("c", 2, 3, 9))},
		{"stale write", []event{write(1, 1, 9), write(2, 3, 4)}},
		{"did not rise", []event{write(2, 1, 2), write(1, 3, 4)}},
		{"ran twice", []event{{Kind: "run", Names: n, To: 1}, {Kind: "run", Names: n, To: 2}}},
		{"no run gave", []event{{Kind: "replay", Names: n}}},
	} {
		h := newHistory()
		for _, e := range c.events {
			h.add(e)
		}
		if got, _ := h.check(); (len(got) == 0) != (c.want == "") || !strings.Contains(strings.Join(got, "\n"), c.want) {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}
