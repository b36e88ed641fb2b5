//go:build unix

package faults

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
)

// hold is what a holder saw: it asked, and was alive from first to last.
type hold struct {
	id, by             string
	names              []string
	mode               int
	asked, first, last int64
}

type history struct {
	mu       sync.Mutex
	counts   map[string]int
	grants   map[string]int // by Locker, of those that ended well
	holds    map[string]*hold
	writes   []event
	runs     map[string][]event
	reads    map[string][]event // replays and unknown outcomes, by key
	stored   map[string]int64   // since when a key that runs only once is known to have its result
	forgets  map[string]event   // by ID
	losses   []loss
	absences []event
}

func newHistory() *history {
	return &history{
		counts: map[string]int{}, grants: map[string]int{}, holds: map[string]*hold{},
		runs: map[string][]event{}, reads: map[string][]event{}, stored: map[string]int64{}, forgets: map[string]event{},
	}
}

func (h *history) add(e event) {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch e.Kind {
	case "alive":
		if h.holds[e.ID] == nil {
			h.holds[e.ID] = &hold{e.ID, e.By, e.Names, e.Mode, e.From, e.To, 0}
		}
		h.holds[e.ID].last = e.To
	case "write":
		h.writes = append(h.writes, e)
	case "run":
		h.runs[e.Names[0]] = append(h.runs[e.Names[0]], e)
	case "replay", "unknown":
		h.reads[e.Names[0]] = append(h.reads[e.Names[0]], e)
	case "stored":
		h.stored[e.Names[0]] = e.To
	case "absent":
		h.absences = append(h.absences, e)
	case "granted, then ok":
		h.grants[e.By]++
		h.counts[e.Kind]++
	case "forget":
		h.forgets[e.ID] = e
	default:
		h.counts[e.Kind]++
	}
}

func (h *history) count(kind string) int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.counts[kind]
}

func (h *history) outcomes() map[string]int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return maps.Clone(h.counts)
}

func (h *history) grantsTo(locker string) int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.grants[locker]
}

func (h *history) addLoss(l loss) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.losses = append(h.losses, l)
}

// keysRunSince returns the Once keys whose last run began after a time.
func (h *history) keysRunSince(since int64) (keys []string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for key, runs := range h.runs {
		if runs[len(runs)-1].To >= since {
			keys = append(keys, key)
		}
	}
	return keys
}

// check returns the violations, and a line of counts.
func (h *history) check() (violations []string, summary string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	overlaps, excused := h.checkHolds()
	stale, refused := h.checkWrites()
	twice, asked, reruns := h.checkRuns()
	wrong, replays, unknowns := h.checkReads()
	violations = slices.Concat(overlaps, stale, twice, wrong)
	operations := 0
	for kind, n := range h.counts {
		if strings.Contains(kind, "UNEXPECTED") {
			violations = append(violations, kind)
		}
		if kind != "idle" && kind != "clean" {
			operations += n
		}
	}
	return violations, fmt.Sprintf("%d overlaps, %d second runs, %d wrong answers; holds excused %v, second runs excused %v, lost results excused %v; "+
		"%d operations, %d holds, %d fenced writes (%d refused), %d Once keys, second runs asked for %v, %d replays; %v",
		len(overlaps), len(twice), len(wrong), excused, reruns, unknowns,
		operations, len(h.holds), len(h.writes), refused, len(h.runs), asked, replays, h.counts)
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

func (h *history) checkHolds() (violations []string, excused map[excuse]int) {
	byName, excused := map[string][]*hold{}, map[excuse]int{}
	for _, k := range slices.SortedFunc(maps.Values(h.holds), func(a, b *hold) int { return cmp.Compare(a.first, b.first) }) {
		for _, name := range k.names {
			share := *k
			var why excuse
			if share.last, why = h.excuseHold(k, name); why != "" {
				excused[why]++
			}
			if share.last >= share.first {
				byName[name] = append(byName[name], &share)
			}
		}
	}
	for name, holds := range byName {
		violations = append(violations, checkName(name, holds)...)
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

func (h *history) checkRuns() (violations []string, asked map[string]int, excused map[excuse]int) {
	asked, excused = map[string]int{}, map[excuse]int{}
	for key, runs := range h.runs {
		slices.SortFunc(runs, func(a, b event) int { return cmp.Compare(a.To, b.To) })
		for i := 1; i < len(runs); i++ {
			first, second := runs[i-1], runs[i]
			if by := h.askedBy(first, second); by != "" {
				asked[by]++
			} else if why := h.excuseRecord(first, second.To); why != "" {
				excused[why]++
			} else {
				violations = append(violations, fmt.Sprintf("%s ran twice: %+v", key, runs))
			}
		}
	}
	return violations, asked, excused
}

func (h *history) checkReads() (violations []string, replays int, excused map[excuse]int) {
	excused = map[excuse]int{}
	for key, reads := range h.reads {
		stored, paid := h.stored[key]
		for _, read := range reads {
			if read.Kind == "replay" {
				replays++
				if !slices.ContainsFunc(h.runs[key], func(run event) bool { return run.ID == read.ID && run.End == succeeds }) {
					violations = append(violations, fmt.Sprintf("no run gave the replay %+v", read))
				}
			} else if paid && read.From >= stored {
				if why := h.excuseRecord(h.runs[key][0], read.To); why != "" {
					excused[why]++
				} else {
					violations = append(violations, fmt.Sprintf("%s lost its result: %+v", key, read))
				}
			}
		}
	}
	return violations, replays, excused
}

// askedBy returns what asked for a key's second run, or "". WithRerun counts after a
// success too, since no worker can tell whether that was stored.
func (h *history) askedBy(first, second event) string {
	switch {
	case first.End == declines:
		return "NothingDone"
	case second.Rerun:
		return "WithRerun"
	}
	for _, f := range h.forgets {
		if f.Names[0] == first.Names[0] && first.From <= f.To && f.From <= second.To {
			return "Forget"
		}
	}
	return ""
}

// claimOf returns the name of the lock that guards a Once key.
func claimOf(key string) string { return "once\x1f" + key }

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
		{"no run gave", []event{{Kind: "run", Names: n, End: fails}, {Kind: "replay", Names: n}}},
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

func TestASecondRunAfterAFailureMustBeAskedFor(t *testing.T) {
	run := func(at int64, end ending, rerun bool) event {
		return event{Kind: "run", Names: []string{"k"}, From: at, To: at, End: end, Rerun: rerun}
	}
	forget := func(key string, from, to int64) event {
		return event{Kind: "forget", Names: []string{key}, From: from, To: to}
	}
	failed, again := run(10, fails, false), run(20, succeeds, false)
	for what, c := range map[string]struct {
		asked  bool
		events []event
	}{
		"a plain error":                 {false, []event{failed, again}},
		"a doubt":                       {false, []event{run(10, doubts, false), again}},
		"NothingDone":                   {true, []event{run(10, declines, false), again}},
		"NothingDone in the second":     {false, []event{failed, run(20, declines, false)}},
		"NothingDone in an earlier run": {false, []event{run(5, declines, false), failed, again}},
		"WithRerun":                     {true, []event{failed, run(20, succeeds, true)}},
		"WithRerun in the first":        {false, []event{run(10, fails, true), again}},
		"Forget":                        {true, []event{failed, forget("k", 12, 14), again}},
		"a Forget that was killed":      {true, []event{forget("k", 2, math.MaxInt64), failed, again}},
		"a Forget before the first":     {false, []event{forget("k", 2, math.MaxInt64), forget("k", 2, 4), failed, again}},
		"a Forget after the second":     {false, []event{failed, again, forget("k", 22, 24)}},
		"a Forget of another key":       {false, []event{failed, forget("other", 12, 14), again}},
	} {
		h := newHistory()
		for _, e := range c.events {
			h.add(e)
		}
		if got, _ := h.check(); (len(got) == 0) != c.asked {
			t.Errorf("%s: got %q", what, got)
		}
	}
}

func checkName(name string, holds []*hold) (violations []string) {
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
	return violations
}
