package simulation

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"github.com/redlatch/redlatch/core"
)

var (
	operations = flag.Int("sim.ops", defaultOperations, "run seeds until this many calls of the public API are checked")
	firstSeed  = flag.Uint64("sim.from", 1, "the first seed")
	onlySeed   = flag.Uint64("sim.seed", 0, "run this seed alone; with -v, print its whole history")
	maxFailed  = flag.Int("sim.failures", 3, "stop after this many seeds have failed")
)

func TestMain(m *testing.M) {
	logging.Disable() // go-redis reports every refused dial
	// miniredis builds a Lua interpreter for each script call. With so small a heap
	// the collector would otherwise run every few calls.
	debug.SetGCPercent(800)
	os.Exit(m.Run())
}

func TestSimulation(t *testing.T) {
	tally, start := &tally{next: *firstSeed, counts: map[string]int{}}, time.Now()
	if *onlySeed != 0 {
		h := simulate(t, newPlan(*onlySeed))
		t.Log(h.print(h.names(), span{0, never}))
		tally.add(t, judgeHistory(h))
		return
	}
	t.Run("seeds", func(t *testing.T) {
		for worker := range runtime.GOMAXPROCS(0) {
			t.Run(fmt.Sprint(worker), func(t *testing.T) {
				t.Parallel()
				for seed, more := tally.take(); more; seed, more = tally.take() {
					tally.add(t, judgeHistory(simulate(t, newPlan(seed))))
				}
			})
		}
	})
	elapsed := time.Since(start)
	t.Logf("seeds %d to %d: %d operations in %v (%.0f a second), %d seeds failed\n%s",
		*firstSeed, tally.next-1, tally.operations, elapsed.Round(time.Second), float64(tally.operations)/elapsed.Seconds(), tally.failed, tally)
}

// A tally hands out seeds, and adds up what came of them.
type tally struct {
	mu                 sync.Mutex
	next               uint64
	operations, failed int
	counts             map[string]int
}

func (y *tally) take() (seed uint64, more bool) {
	y.mu.Lock()
	defer y.mu.Unlock()
	if y.operations >= *operations || y.failed >= *maxFailed {
		return 0, false
	}
	y.next++
	return y.next - 1, true
}

func (y *tally) add(t *testing.T, j *judge) {
	y.mu.Lock()
	defer y.mu.Unlock()
	y.operations += j.operations
	for _, c := range j.calls {
		y.counts["outcome: "+c.outcome()]++
	}
	for _, f := range j.hits {
		for _, kind := range f.kinds {
			y.counts["fault: "+string(kind)]++
		}
	}
	for _, l := range j.losses {
		y.counts["loss: "+string(l.kind)]++
	}
	for excuse, n := range j.excused {
		y.counts["excused: "+excuse] += n
	}
	for _, v := range j.violations {
		y.counts["VIOLATION: "+v.kind]++
	}
	if len(j.violations) > 0 {
		y.failed++
		t.Error(j.failure())
	}
}

func (y *tally) String() string {
	var text strings.Builder
	for _, what := range slices.Sorted(maps.Keys(y.counts)) {
		fmt.Fprintf(&text, "%9d %s\n", y.counts[what], what)
	}
	return text.String()
}

func (c *call) outcome() string {
	switch {
	case c.rush:
		return "a rush was given up"
	case c.settles() && c.refusal == nil:
		return string(c.api) + " took effect"
	case c.settles():
		return string(c.api) + " refused"
	case c.unbegun:
		return "granted, and never began"
	case c.lost:
		return "granted, then lost"
	case c.granted:
		return "granted"
	case c.replayed:
		return "replayed"
	}
	for _, known := range []error{core.ErrHeld, core.ErrUnavailable, core.ErrOutcomeUnknown, core.ErrMismatch, core.ErrClosed} {
		if errors.Is(c.refusal, known) {
			return strings.TrimPrefix(known.Error(), "redlatch: ")
		}
	}
	return "cancelled"
}

// failure lists the violations, and the history that led up to the first.
func (j *judge) failure() string {
	text := fmt.Sprintf("seed %d fails; run it again with -sim.seed %d\n", j.seed, j.seed)
	for _, v := range j.violations[:min(len(j.violations), 10)] {
		text += v.String() + "\n"
	}
	first := j.violations[0]
	if first.call == nil {
		return text + j.print(j.names(), span{0, never})
	}
	from := min(first.call.at, first.at) - 3*time.Second
	if strings.HasPrefix(first.call.names[0], oncePrefix) {
		for _, s := range j.steps[first.call.names[0]] { // a record has a long memory
			from = min(from, s.cmd.sent)
		}
	}
	return text + j.print(first.call.names, span{from, first.at + time.Second})
}
