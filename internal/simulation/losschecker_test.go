package simulation

import (
	"slices"
	"testing"
	"time"

	"github.com/redlatch/redlatch/core"
)

// The calls of the sample with a loss, by id.
const (
	robbedHolder = iota
	patientRival
	hastyRival
	paid
	paidRetry
	dropped
	forgetter
	droppedRetry
	doubted
	resolver
	doubtedRetry
)

const (
	sampleLoss  = 2 * time.Second
	sampleRetry = 20 * time.Second
)

// lossPlan has no fault but a flush. Node 0 holds and runs, and node 1 does all else.
func lossPlan() plan {
	calm := node{timeout: defaultTimeout, latency: ms, closeAt: never}
	p := &planner{plan: plan{nodes: []node{calm, calm}, losses: []loss{{kind: flush, at: sampleLoss}}}}
	add := func(node int, at instant, through api, name string, v verdict) *request {
		p.add(request{node: node, at: at, api: through, names: []string{name}, verdict: v, ttl: defaultTTL, wait: never, patience: never, work: 50 * ms})
		return &p.requests[len(p.requests)-1]
	}
	holder := add(0, 0, viaLock, "n", "")
	holder.ttl, holder.work = time.Minute, time.Minute
	add(1, sampleLoss+100*ms, viaLock, "n", "")
	add(1, sampleLoss+time.Second, viaLock, "n", "").wait = 0
	add(0, 0, viaOnce, oncePrefix+"paid", succeeds)
	add(1, sampleRetry, viaOnce, oncePrefix+"paid", succeeds)
	add(0, 0, viaOnce, oncePrefix+"dropped", succeeds)
	add(1, time.Second, viaForget, oncePrefix+"dropped", "")
	add(1, sampleRetry, viaOnce, oncePrefix+"dropped", succeeds)
	add(0, 0, viaOnce, oncePrefix+"doubted", fails)
	add(1, time.Second, viaResolve, oncePrefix+"doubted", "")
	add(1, sampleRetry, viaOnce, oncePrefix+"doubted", succeeds)
	return p.plan
}

// runAgain turns the replay of the paid key into a second run.
func runAgain(h *history) {
	c := h.calls[paidRetry]
	c.granted, c.replayed, c.attempt = true, false, 1
	h.stepAt(c.names[0], never).holders = []entry{{call: c.id, role: holding, until: c.done + time.Second}}
}

// answerFrom turns a call into one that met a record.
func answerFrom(h *history, c *call, r record, refusal error) {
	c.granted, c.began, c.refusal = false, never, refusal
	c.replayed, c.result = refusal == nil, h.calls[r.call].product()
	// A restore has left it there, and nothing else follows.
	name := c.names[0]
	h.steps[name] = slices.DeleteFunc(h.steps[name], func(s step) bool { return s.at >= c.at })
	h.steps[name] = append(h.steps[name],
		step{at: c.at - ms, cmd: command{words: []string{"putBack"}}, record: r},
		step{at: c.at, cmd: command{asks: []int{c.id}, bids: []bid{{names: c.names}}}, record: r})
}

// putBack adds a restore of a record, after all else.
func putBack(h *history, r record) {
	name := h.calls[r.call].names[0]
	h.steps[name] = append(h.steps[name], step{at: time.Minute, cmd: command{words: []string{"putBack"}}, record: r})
}

var lossSpoilers = []struct {
	kind  string
	spoil func(h *history, c []*call)
}{
	{"overlap", func(_ *history, c []*call) { c[robbedHolder].over = c[patientRival].answered }},
	{"uncovered", func(_ *history, c []*call) { c[robbedHolder].over = c[patientRival].answered }},
	{"granted in a pause", func(h *history, _ []*call) {
		for i := range h.watches {
			if h.watches[i].at > sampleLoss {
				h.watches[i].at += time.Second
			}
		}
	}},
	{"not served", func(_ *history, c []*call) { c[patientRival].answered += time.Second }},
	{"false unavailable", func(_ *history, c []*call) {
		c[hastyRival].wait, c[hastyRival].refusal = time.Second, core.ErrUnavailable
	}},
	{"false unavailable", func(_ *history, c []*call) { c[paidRetry].wait, c[paidRetry].refusal = 0, core.ErrUnavailable }},
	{"false lost", func(_ *history, c []*call) { c[patientRival].lost, c[patientRival].final = true, core.ErrLost }},

	{"ran twice", func(h *history, _ []*call) { runAgain(h) }},
	{"wrong replay", func(_ *history, c []*call) { c[doubtedRetry].result = c[doubted].product() }},
	{"stale record", func(h *history, c []*call) { answerFrom(h, c[droppedRetry], record{"done", 1, dropped}, nil) }},
	{"stale record", func(h *history, c []*call) {
		answerFrom(h, c[doubtedRetry], record{"running", 1, doubted}, core.ErrOutcomeUnknown)
	}},
	{"forgotten key restored", func(h *history, _ []*call) { putBack(h, record{"done", 1, dropped}) }},
	{"unbegun attempt restored", func(h *history, _ []*call) { putBack(h, record{"running", 1, paidRetry}) }},
	{"wrongly settled", func(_ *history, c []*call) { c[forgetter].api = viaResolve }},
	{"wrongly settled", func(_ *history, c []*call) { c[resolver].api = viaForget }},
	{"wrongly settled", func(_ *history, c []*call) { c[paidRetry].api, c[paidRetry].refusal = viaForget, core.ErrHeld }},
	{"key left", func(h *history, _ []*call) { h.keys[keyPrefix+"{1}n\x1ft"] = never }},
}

func TestTheJudgeFindsEachKindOfViolationAfterALoss(t *testing.T) {
	if j := judgeHistory(simulate(t, lossPlan())); len(j.violations) > 0 || len(j.excused) > 0 {
		t.Fatalf("it excused %v, and found %v", j.excused, j.violations)
	}
	for i, s := range lossSpoilers {
		h := simulate(t, lossPlan())
		s.spoil(h, h.calls)
		if kinds := kindsOf(h); !slices.Contains(kinds, s.kind) {
			t.Errorf("spoiler %d: got %q, want %q", i, kinds, s.kind)
		}
	}
}

// readBy closes the Locker that paid, after the other has answered a call from its record.
func readBy(state string, refusal error) func(*history) {
	return func(h *history) {
		const at = time.Second / 2
		h.nodes[0].closeAt = time.Second
		reader := *h.calls[paidRetry]
		reader.id, reader.at, reader.answered, reader.done = len(h.calls), at, at+ms, at+ms
		reader.granted, reader.began, reader.replayed, reader.refusal = false, never, refusal == nil, refusal
		h.calls = append(h.calls, &reader)
		name := reader.names[0]
		next := slices.IndexFunc(h.steps[name], func(s step) bool { return s.at > at })
		h.steps[name] = slices.Insert(h.steps[name], next,
			step{at: at, node: reader.node, cmd: command{asks: []int{reader.id}, bids: []bid{{names: reader.names}}}, record: record{state, 1, paid}})
	}
}

func TestALossExcusesASecondRunOnlyIfNobodyCouldPutItBack(t *testing.T) {
	cutOff := func(node int, until instant) func(*history) {
		return func(h *history) {
			for at := sampleLoss; at < until; at += time.Second {
				h.hits = append(h.hits, hit{node: node, at: at, over: at + ms})
			}
		}
	}
	for _, c := range []struct {
		what    string
		change  func(*history)
		excuses bool
	}{
		{"its Locker was closed before", func(h *history) { h.nodes[0].closeAt = time.Second }, true},
		{"its Locker was closed long after", func(h *history) { h.nodes[0].closeAt = sampleLoss + pause }, false},
		{"its Locker was cut off throughout", cutOff(0, sampleRetry), true},
		{"its Locker was back in time", cutOff(0, sampleLoss+pause), false},
		{"another Locker was cut off", cutOff(1, sampleRetry), false},
		{"a living Locker had replayed it", readBy("done", nil), false},
		{"a living Locker had refused another input for its result", readBy("done", core.ErrMismatch), false},
		{"a living Locker had only refused another input for its mark", readBy("running", core.ErrMismatch), true},
	} {
		h := simulate(t, lossPlan())
		runAgain(h)
		c.change(h)
		if kinds := kindsOf(h); slices.Contains(kinds, "ran twice") == c.excuses {
			t.Errorf("%s: got %q", c.what, kinds)
		}
	}
}

func TestTheJudgeFailsALossWithoutTheGuard(t *testing.T) {
	p := lossPlan()
	p.unguarded = true
	kinds := kindsOf(simulate(t, p))
	for _, want := range []string{"granted in a pause", "overlap", "ran twice"} {
		if !slices.Contains(kinds, want) {
			t.Errorf("got %q, want %q", kinds, want)
		}
	}
}

func TestALossExcusesAFailedLockAllOnlyIfItTookOneOfItsNames(t *testing.T) {
	for _, c := range []struct {
		what    string
		lossAt  instant // it has its first name from 1 s on, and gives up at 4 s
		excuses bool
	}{
		{"while it waited", sampleLoss, true},
		{"after it had given up", 5 * time.Second, false},
	} {
		calm := node{timeout: defaultTimeout, latency: ms, closeAt: never}
		p := &planner{plan: plan{nodes: []node{calm, calm}, losses: []loss{{kind: flush, at: c.lossAt}}}}
		p.add(request{api: viaLock, names: []string{"y"}, ttl: defaultTTL, wait: never, patience: never, work: time.Minute})
		p.add(request{node: 1, at: time.Second, api: viaLock, names: []string{"x", "y"}, ttl: defaultTTL, wait: 3 * time.Second, patience: never, work: ms})
		h := simulate(t, p.plan)
		shopper := h.calls[1]
		shopper.refusal, shopper.wait = core.ErrUnavailable, never // so that no pause excuses it
		if kinds := kindsOf(h); slices.Contains(kinds, "false unavailable") == c.excuses {
			t.Errorf("%s: got %q", c.what, kinds)
		}
	}
}

// So a Forget that took an earlier one, made in error, excuses no second run.
func TestARunCountsFromTheMarkWithWhichItBegan(t *testing.T) {
	h := simulate(t, lossPlan())
	run := h.calls[droppedRetry]
	name, marked := run.names[0], judgeHistory(h).markedAt(run)
	asking := command{asks: []int{run.id}, bids: []bid{{names: run.names}}}
	holders := []entry{{call: run.id, role: holding, until: marked + time.Second}}
	next := slices.IndexFunc(h.steps[name], func(s step) bool { return s.at == marked })
	h.steps[name] = slices.Insert(h.steps[name], next,
		step{at: marked - 2, cmd: asking, holders: holders, record: record{"running", 1, run.id}},
		step{at: marked - 1, cmd: asking, holders: holders})
	if got := judgeHistory(h).markedAt(run); got != marked {
		t.Errorf("it counts as marked at %v, want %v", got, marked)
	}
}

func TestACallThatALateReplyAnswersWasGrantedThen(t *testing.T) {
	for _, late := range []bool{true, false} {
		// It is handed the name at 1 s and confirms that, loses it at 2 s, and a copy of its ask wins it back.
		c := &call{request: request{names: []string{"n"}}, answered: 4 * time.Second}
		confirm := command{asks: []int{c.id}, bids: []bid{{names: c.names}}, sent: time.Second + ms}
		j := &judge{
			history: &history{steps: map[string][]step{"n": {{at: time.Second}, {at: time.Second + 2*ms, cmd: confirm}, {at: 3 * time.Second}}}},
			stays:   map[string][]stay{"n": {{role: holding, span: span{time.Second, 2 * time.Second}}, {role: holding, first: 2, span: span{3 * time.Second, never}}}},
		}
		want := 3 * time.Second
		if late {
			j.hits, want = []hit{{at: confirm.sent, over: c.answered}}, time.Second
		}
		if got := j.grantedAt(c, "n"); got != want {
			t.Errorf("late %t: it was granted at %v, want %v", late, got, want)
		}
	}
}
