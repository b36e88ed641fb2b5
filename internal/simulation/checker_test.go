package simulation

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redlatch/redlatch/core"
)

// The calls of the sample, by id.
const (
	firstHolder = iota
	firstWaiter
	secondWaiter
	refused
	lone
	runner
	replayer
	_ // which has its Locker probe
	shopper
)

// sample is a short history without faults, for the tests to spoil.
func sample(t *testing.T) *history {
	calm := node{timeout: defaultTimeout, latency: ms, closeAt: never}
	p := &planner{plan: plan{nodes: []node{calm, calm}}}
	add := func(at instant, name string, change func(*request)) {
		r := request{at: at, api: viaLock, names: []string{name}, ttl: time.Second, wait: never, patience: never, work: 50 * ms}
		change(&r)
		p.add(r)
	}
	add(0, "n", func(r *request) { r.work, r.fence, r.extend = time.Second, true, 2*time.Second })
	add(10*ms, "n", func(r *request) { r.fence = true })
	add(20*ms, "n", func(r *request) { r.node = 1 })
	add(30*ms, "n", func(r *request) { r.wait = 0 })
	add(5*time.Second, "lone", func(r *request) { r.minHold, r.again = 200*ms, true })
	add(0, oncePrefix+"k", func(r *request) { r.api, r.verdict = viaOnce, succeeds })
	add(time.Second, oncePrefix+"k", func(r *request) { r.api, r.verdict = viaOnce, succeeds })
	add(6*time.Second, "x", func(r *request) { r.names, r.wait = []string{"x", "y"}, 0 })
	add(7*time.Second, "x", func(r *request) { r.names = []string{"x", "y"} })
	return simulate(t, p.plan)
}

// changeEntries applies change to each of a call's entries among the holders of name.
func (h *history) changeEntries(name string, call int, change func(*step, *entry)) {
	for i := range h.steps[name] {
		s := &h.steps[name][i]
		for k := range s.holders {
			if s.holders[k].call == call {
				change(s, &s.holders[k])
			}
		}
	}
}

func kindsOf(h *history) (kinds []string) {
	for _, v := range judgeHistory(h).violations {
		kinds = append(kinds, v.kind)
	}
	return kinds
}

// spoilers has, for each kind of violation, ways to put one into the sample.
var spoilers = []struct {
	kind  string
	spoil func(h *history, c []*call)
}{
	{"overlap", func(_ *history, c []*call) { c[firstHolder].over = c[firstWaiter].answered }},
	{"overlap", func(_ *history, c []*call) {
		c[firstHolder].mode, c[firstHolder].over = shared, c[firstWaiter].answered
		c[firstWaiter].mode = 2
	}},
	{"overlap", func(_ *history, c []*call) {
		for _, holder := range c[:refused] {
			holder.mode, holder.over = 2, time.Minute
		}
	}},
	{"uncovered", func(_ *history, c []*call) { c[lone].over += 10 * ms }},
	{"fence fell", func(_ *history, c []*call) { c[firstWaiter].fences = c[firstHolder].fences }},
	{"lease too long", func(_ *history, c []*call) { c[lone].ttl /= 2 }},
	{"lease shortened", func(h *history, _ []*call) {
		h.changeEntries("n", firstHolder, func(s *step, e *entry) {
			if s.at > 700*ms {
				e.until = s.at + time.Second
			}
		})
	}},
	{"lease revived", func(h *history, _ []*call) { h.steps["lone"][0].cmd = command{} }},
	{"minimum hold cut", func(_ *history, c []*call) { c[lone].minHold += 10 * ms }},
	{"not extended", func(_ *history, c []*call) { c[firstHolder].extend += 10 * ms }},
	{"held too long", func(_ *history, c []*call) { c[lone].maxHold = 40 * ms }},

	{"false lost", func(_ *history, c []*call) { c[lone].lost, c[lone].final = true, core.ErrLost }},
	{"false lost", func(_ *history, c []*call) { c[lone].lost, c[lone].final, c[lone].fixed = true, core.ErrLost, true }},
	{"false lost", func(_ *history, c []*call) { c[lone].final = core.ErrLost }},
	{"false lost", func(_ *history, c []*call) { c[runner].final = core.ErrLost }},
	{"loss not told", func(_ *history, c []*call) { c[lone].lost = true }},
	{"false held", func(_ *history, c []*call) { c[refused].wait = time.Second }},
	{"false held", func(_ *history, c []*call) {
		c[lone].granted, c[lone].refusal, c[lone].wait = false, core.ErrHeld, 0
	}},
	{"false unavailable", func(_ *history, c []*call) { c[refused].refusal = core.ErrUnavailable }},
	{"false unavailable", func(_ *history, c []*call) { c[lone].final = core.ErrUnavailable }},
	{"wrong error", func(_ *history, c []*call) { c[refused].refusal = core.ErrClosed }},
	{"wrong error", func(_ *history, c []*call) { c[lone].uses[0].err = nil }},
	{"wrong error", func(h *history, _ []*call) { h.nodes[0].closeAt = 4 * time.Second }},
	{"late return", func(_ *history, c []*call) { c[firstWaiter].patience = time.Second / 2 }},
	{"late return", func(_ *history, c []*call) { c[firstWaiter].wait = time.Second / 2 }},
	{"late return", func(_ *history, c []*call) { c[secondWaiter].done += 3 * time.Second }},
	{"never returned", func(_ *history, c []*call) { c[refused].done = never }},

	{"never served", func(_ *history, c []*call) { c[refused].wait, c[refused].answered = never, giveUp }},
	{"not served", func(_ *history, c []*call) { c[secondWaiter].answered += time.Second }},
	{"out of order", func(_ *history, c []*call) { c[firstWaiter].answered = c[secondWaiter].done }},
	{"out of turn", func(h *history, _ []*call) {
		h.changeEntries("x", shopper, func(_ *step, e *entry) { e.role = standingIn })
	}},
	{"queue jumped", func(h *history, _ []*call) {
		for _, s := range h.steps["n"] {
			slices.Reverse(s.queue)
		}
	}},

	{"ran twice", func(_ *history, c []*call) { c[replayer].granted, c[replayer].attempt = true, 2 }},
	{"ran twice", func(_ *history, c []*call) {
		c[replayer].granted, c[replayer].attempt, c[replayer].rerun = true, 2, true
	}},
	{"wrong attempt", func(_ *history, c []*call) { c[runner].attempt = 2 }},
	{"wrong replay", func(_ *history, c []*call) { c[replayer].result = "another" }},
	{"wrong replay", func(_ *history, c []*call) { c[replayer].fingerprint = "another" }},
	{"false mismatch", func(_ *history, c []*call) { c[replayer].refusal = core.ErrMismatch }},
	{"false unknown", func(_ *history, c []*call) { c[replayer].refusal = core.ErrOutcomeUnknown }},
	{"false unknown", func(h *history, c []*call) {
		c[replayer].refusal = core.ErrOutcomeUnknown
		h.stepAt(oncePrefix+"k", never).record.state = "running"
	}},

	{"left behind", func(h *history, _ []*call) { h.steps["n"] = h.steps["n"][:len(h.steps["n"])-1] }},
	{"key left", func(h *history, _ []*call) { h.keys[keyPrefix+"n"] = time.Second }},
	{"key left", func(h *history, _ []*call) { h.keys[keyPrefix+"{1}n\x1fr"] = never }},
}

func TestTheJudgeFindsEachKindOfViolation(t *testing.T) {
	if j := judgeHistory(sample(t)); len(j.violations) > 0 {
		t.Fatal(j.failure())
	}
	for i, s := range spoilers {
		h := sample(t)
		s.spoil(h, h.calls)
		if kinds := kindsOf(h); !slices.Contains(kinds, s.kind) {
			t.Errorf("spoiler %d: got %q, want %q", i, kinds, s.kind)
		}
	}
}

func TestASecondRunAfterAFailureMustBeAskedFor(t *testing.T) {
	for _, c := range []struct {
		first               verdict
		inVain, lost, rerun bool
		asked               bool
	}{
		{first: fails},
		{first: fails, lost: true},
		{first: doubts},
		{first: doubts, inVain: true},
		{first: panics, inVain: true},
		{first: succeeds, inVain: true},
		{first: declines, asked: true},
		{first: declines, lost: true, asked: true},
		{first: fails, rerun: true, asked: true},
	} {
		h := sample(t)
		first, second := h.calls[runner], h.calls[replayer]
		first.verdict, first.inVain, first.lost = c.first, c.inVain, c.lost
		second.granted, second.attempt, second.rerun = true, 2, c.rerun
		if kinds := kindsOf(h); slices.Contains(kinds, "ran twice") == c.asked {
			t.Errorf("%+v: got %q", c, kinds)
		}
	}
}

func TestTheJudgeFindsAGoroutineThatIsLeft(t *testing.T) {
	h := sample(t)
	h.stuck = inBubble(t, func() { go func() { <-make(chan struct{}) }() })
	if kinds := kindsOf(h); !slices.Contains(kinds, "goroutine left") || !strings.Contains(h.stuck, "checker_test.go") {
		t.Errorf("got %q, and the stacks %q", kinds, h.stuck)
	}
}

func TestAFaultExcusesOnlyItsOwnLockerAtItsOwnTime(t *testing.T) {
	const loss = 5050 * ms // about when the lone holder's context ends
	for _, c := range []struct {
		what    string
		hit     hit
		excuses bool
	}{
		{"its own, then", hit{at: loss - 20*ms, over: loss + time.Second}, true},
		{"another Locker's", hit{node: 1, at: loss - 20*ms, over: loss + time.Second}, false},
		{"an earlier one", hit{at: loss - time.Second, over: loss - 900*ms}, false},
		{"a later one", hit{at: loss + 20*ms, over: loss + time.Second}, false},
		{"one whose timeout has passed", hit{at: loss - 3*time.Second, over: loss + time.Second}, false},
		{"a lost message", hit{at: loss - 20*ms, over: loss + time.Second, harmless: true}, false},
	} {
		h := sample(t)
		h.calls[lone].lost, h.calls[lone].final, h.hits = true, core.ErrLost, []hit{c.hit}
		if kinds := kindsOf(h); slices.Contains(kinds, "false lost") == c.excuses {
			t.Errorf("%s: got %q", c.what, kinds)
		}
	}
}

func TestALateRenewalExcusesOnlyALockerThatIsCutOff(t *testing.T) {
	for _, c := range []struct {
		what             string
		prolongs, cutOff time.Duration
		excuses          bool
	}{
		{"cut off while it retries", 5 * time.Second, 3 * time.Second, true},
		{"back within its retries", 5 * time.Second, time.Second, false},
		{"a renewal that changed nothing", 0, 3 * time.Second, false},
	} {
		h := sample(t)
		left := h.calls[secondWaiter]
		h.steps["n"] = h.steps["n"][:len(h.steps["n"])-1] // its release
		h.changeEntries("n", secondWaiter, func(_ *step, e *entry) { e.until = left.done + 5*time.Second })
		renewed := entry{call: secondWaiter, role: holding, until: left.done + 5*time.Second + c.prolongs}
		h.steps["n"] = append(h.steps["n"], step{at: left.done + ms, cmd: command{words: []string{"renew"}}, holders: []entry{renewed}})
		for at := left.done; at < left.done+c.cutOff; at += promptly {
			h.hits = append(h.hits, hit{node: left.node, at: at, over: at + ms})
		}
		if kinds := kindsOf(h); slices.Contains(kinds, "left behind") == c.excuses {
			t.Errorf("%s: got %q", c.what, kinds)
		}
	}
}

func TestAFailurePrintsItsSeedAndHistory(t *testing.T) {
	h := sample(t)
	h.seed, h.calls[firstHolder].over = 77, h.calls[firstWaiter].answered
	text := judgeHistory(h).failure()
	for _, want := range []string{"-sim.seed 77", "overlap", "#1 is granted", "Redis runs [release #0]"} {
		if !strings.Contains(text, want) {
			t.Errorf("no %q in:\n%s", want, text)
		}
	}
}
