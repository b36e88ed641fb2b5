//go:build unix

package faults

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"testing"
	"time"
)

const (
	defaultPause = 10 * time.Second // for which a master that may have lost data grants nothing
	lookEvery    = 3 * time.Second  // how often an idle Locker looks for a loss
)

// loss is a fault in which one shard may have lost data. By itself it excuses nothing.
type loss struct {
	since    int64 // it lost nothing that was written before
	from, to int64 // when it lost it
	had      func(name string) bool
	grace    time.Duration
}

func (l loss) pause() time.Duration { return cmp.Or(l.grace, defaultPause) }

// reopens is the earliest time at which the shard may grant again.
func (l loss) reopens() int64 { return l.from + int64(l.pause()) }

// An excuse is why a Locker could not act in a pause. The manual lists each as uncovered.
type excuse string

const (
	gone    excuse = "gone"           // its process was killed, or it was closed
	paused  excuse = "paused"         // its process did not run
	deposed excuse = "deposed master" // it may have been talking to one
)

// everyone stands for all Lockers in an absence.
const everyone = ""

func goneFromNow(locker string) event {
	return event{Kind: "absent", By: locker, Why: gone, From: now(), To: math.MaxInt64}
}

// absence returns for how long a Locker could not act between two times, and the chief reason.
func (h *history) absence(locker string, from, to int64) (total time.Duration, why excuse) {
	slices.SortFunc(h.absences, func(a, b event) int { return cmp.Compare(a.From, b.From) })
	shares := map[excuse]int64{}
	for _, a := range h.absences {
		start, end := max(a.From, from), min(a.To, to)
		if start >= end || a.By != locker && a.By != everyone {
			continue
		}
		total, from = total+time.Duration(end-start), end
		if shares[a.Why] += end - start; shares[a.Why] > shares[why] {
			why = a.Why
		}
	}
	return total, why
}

// stalled returns for how long no Locker could act between two times.
func (h *history) stalled(from, to int64) time.Duration {
	h.mu.Lock()
	defer h.mu.Unlock()
	total, _ := h.absence(everyone, from, to)
	return total
}

// missed returns why a Locker could not use the pause after a loss, or "". That takes
// an absence for over half of the time that the pause has to spare.
func (h *history) missed(locker string, l loss) excuse {
	if total, why := h.absence(locker, l.from, l.to+int64(l.pause())); total > (l.pause()-lookEvery)/2 {
		return why
	}
	return ""
}

// excuseHold returns until when a hold of a name counts, and why if that is before its end.
// A grace covers every lease, so it leaves no excuse.
func (h *history) excuseHold(k *hold, name string) (until int64, why excuse) {
	for _, l := range h.losses {
		if l.grace > 0 || k.asked > l.to || k.last < l.reopens() || !l.had(name) {
			continue
		}
		if why := h.missed(k.by, l); why != "" {
			return l.reopens(), why
		}
	}
	return k.last, ""
}

// excuseRecord returns why the record of a run may be missing at a time, or "": a shard
// lost it, the pause is over, and every Locker that had written or read it missed that pause.
func (h *history) excuseRecord(run event, at int64) excuse {
	key := run.Names[0]
	for _, l := range h.losses {
		// The run's claim was written between its From and its To.
		if run.To < l.since || run.From > l.to || at < l.reopens() || !l.had(claimOf(key)) {
			continue
		}
		remembered := slices.ContainsFunc(h.reads[key], func(read event) bool {
			ofThisRun := read.ID == run.ID || read.Kind == "unknown" && read.From >= run.To
			return ofThisRun && read.To <= l.from && h.missed(read.By, l) == ""
		})
		if why := h.missed(run.By, l); why != "" && !remembered {
			return why
		}
	}
	return ""
}

func TestALossExcusesOnlyWhatIsUncovered(t *testing.T) {
	// Times are in seconds. The loss is from 20 to 21, of what was written from 10 on.
	const second, never = int64(time.Second), 1000
	on := func(kind, by, name string, at int64) event {
		return event{Kind: kind, By: by, ID: "by " + by, Names: []string{name}, From: at * second, To: at * second}
	}
	twice := func(key string, first, again int64, more ...event) []event {
		return append(more, on("run", "a", key, first), on("run", "b", key, again))
	}
	replay := func(by string, at int64) event {
		e := on("replay", by, "lost", at)
		e.ID = "by a"
		return e
	}
	refused := func(at int64, more ...event) []event {
		return append(more, on("run", "a", "lost", 15), on("stored", "a", "lost", 16), on("unknown", "b", "lost", at))
	}
	overlap := func(name string, from, rival int64, more ...event) []event {
		return append(more, on("alive", "a", name, from), on("alive", "a", name, 50), on("alive", "b", name, rival))
	}
	away := func(by string, why excuse, from, to int64) event {
		return event{Kind: "absent", By: by, Why: why, From: from * second, To: to * second}
	}
	killed := away("a", gone, 18, never)

	for what, c := range map[string]struct {
		want   string // in a violation, or else in the summary
		grace  time.Duration
		events []event
	}{
		"the runner lives":           {"ran twice", 0, twice("lost", 15, 35)},
		"the runner was killed":      {"second runs excused map[gone:1]", 0, twice("lost", 15, 35, killed)},
		"killed as the pause began":  {"second runs excused map[gone:1]", 0, twice("lost", 15, 35, away("a", gone, 22, never))},
		"killed after the pause":     {"ran twice", 0, twice("lost", 15, 35, away("a", gone, 31, never))},
		"another was killed":         {"ran twice", 0, twice("lost", 15, 35, away("c", gone, 18, never))},
		"a run within the pause":     {"ran twice", 0, twice("lost", 15, 29, killed)},
		"a run before the loss":      {"ran twice", 0, twice("lost", 12, 15, killed)},
		"another shard's key":        {"ran twice", 0, twice("kept", 15, 35, killed)},
		"a record that was safe":     {"ran twice", 0, twice("lost", 5, 35, killed)},
		"a record after the loss":    {"ran twice", 0, twice("lost", 22, 35, away("a", gone, 23, never))},
		"a reader lives":             {"ran twice", 0, twice("lost", 15, 35, killed, replay("c", 16))},
		"a reader of the mark lives": {"ran twice", 0, twice("lost", 15, 35, killed, on("unknown", "c", "lost", 16))},
		"a reader of an older mark":  {"second runs excused map[gone:1]", 0, twice("lost", 15, 35, killed, on("unknown", "c", "lost", 12))},
		"the reader was killed too":  {"second runs excused map[gone:1]", 0, twice("lost", 15, 35, killed, replay("c", 16), away("c", gone, 19, never))},
		"a long stall":               {"second runs excused map[paused:1]", 0, twice("lost", 15, 35, away(everyone, paused, 22, 26))},
		"stalls that add up":         {"second runs excused map[paused:1]", 0, twice("lost", 15, 35, away("a", paused, 26, 28), away("a", paused, 22, 24))},
		"a short stall, seen twice":  {"ran twice", 0, twice("lost", 15, 35, away("a", paused, 22, 25), away(everyone, paused, 22, 25))},
		"a stall before the loss":    {"ran twice", 0, twice("lost", 15, 35, away("a", paused, 15, 20))},
		"a deposed master":           {"second runs excused map[deposed master:1]", 0, twice("lost", 15, 35, away(everyone, deposed, 20, 28))},
		"a run after a grace":        {"second runs excused map[gone:1]", 6 * time.Second, twice("lost", 15, 27, killed)},
		"a run within a grace":       {"ran twice", 20 * time.Second, twice("lost", 15, 35, killed)},
		"a runner under a grace":     {"ran twice", 6 * time.Second, twice("lost", 15, 35)},

		"a result became unknown":  {"lost its result", 0, refused(35)},
		"unknown within the pause": {"lost its result", 0, refused(25, killed)},
		"unknown without a Locker": {"lost results excused map[gone:1]", 0, refused(35, killed)},
		"a holder that could hear": {"too many", 0, overlap("lost", 15, 35)},
		"a paused holder":          {"holds excused map[paused:1]", 0, overlap("lost", 15, 35, away("a", paused, 20, 30))},
		"a paused rival":           {"too many", 0, overlap("lost", 15, 35, away("b", paused, 20, 30))},
		"a grant within the pause": {"too many", 0, overlap("lost", 15, 29, away("a", paused, 20, 30))},
		"another shard's name":     {"too many", 0, overlap("kept", 15, 35, away("a", paused, 20, 30))},
		"a hold after the loss":    {"too many", 0, overlap("lost", 22, 35, away("a", paused, 23, 30))},
		"a holder under a grace":   {"too many", 6 * time.Second, overlap("lost", 15, 35, away("a", paused, 20, 30))},
	} {
		h := newHistory()
		h.addLoss(loss{10 * second, 20 * second, 21 * second, func(name string) bool { return strings.HasSuffix(name, "lost") }, c.grace})
		for _, e := range c.events {
			h.add(e)
		}
		violations, got := h.check()
		if len(violations) > 0 {
			got = strings.Join(violations, "\n")
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%s: got %q, want %q", what, got, c.want)
		}
	}
}
