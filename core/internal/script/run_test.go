package script_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/redlatch/redlatch/core/internal/keys"
	"github.com/redlatch/redlatch/core/internal/script"
)

// cart runs these operations, which have one key each, and then an acquireRun on names in these
// states. It returns the run's reply, and for each name whether the run changed it.
func (s server) cart(before []string, mode string, states ...state) (reply, changed string) {
	s.Helper()
	setUp := s.rdb.Pipeline()
	setUp.ConfigSet(bg, "maxmemory", "0")
	setUp.FlushAll(bg)
	var names []string
	for i, state := range states {
		name := keys.Of("lock:", fmt.Sprint(i))
		state(setUp, name)
		names = append(names, name.Lock, name.Queue, name.Holders)
	}
	all, operations := names, 1
	if before != nil {
		setUp.Set(bg, "other", mine, 0)
		all, operations = slices.Concat([]string{"other"}, names), 2
	}
	setUp.ConfigSet(bg, "maxmemory", s.maxmemory)
	if _, err := setUp.Exec(bg); err != nil {
		s.Fatal(err)
	}
	var was []string
	for name := range slices.Chunk(names, 3) {
		was = append(was, describe(s.rdb, name))
	}
	args := slices.Concat(s.preface, before, []string{"acquireRun", fmt.Sprint(len(states)), mine, mode, hour, "", "0"})
	replies := repliesOf(s.T, program.Run(bg, s.rdb, all, args), operations)
	for i := range states {
		changed += map[bool]string{true: "x", false: "-"}[describe(s.rdb, names[3*i:3*i+3]) != was[i]]
	}
	return fmt.Sprint(replies[operations-1]), changed
}

var aRenewal = []string{"renew", mine, hour}

func TestARunStopsAtTheFirstNameThatIsNotThereForIt(t *testing.T) {
	s := start(t)
	for what, c := range map[string]struct {
		mode           string
		states         []state
		reply, changed string
	}{
		"all free":           {"", []state{free, free, free}, "3", "xxx"},
		"the first is held":  {"", []state{locked(theirs), free, free}, "0", "---"},
		"the second is held": {"", []state{free, locked(theirs), free}, "1", "x--"},
		"one is awaited":     {"", []state{free, free, waiter("", theirs), free}, "2", "xx--"},
		"one has readers":    {"", []state{free, heldAs(shared, theirs), free}, "1", "x--"},
		"a copy has run":     {"", []state{locked(mine), locked(mine), free}, "3", "--x"},
		"beside readers":     {shared, []state{free, heldAs(shared, theirs), free}, "3", "xxx"},
		"behind a writer":    {shared, []state{free, both(heldAs(shared, theirs), waiter("", theirs)), free}, "1", "x--"},
		"no permit is left":  {"redlatch:limit:1", []state{free, heldAs("redlatch:limit:1", theirs), free}, "1", "x--"},
	} {
		for _, before := range [][]string{nil, aRenewal} {
			if reply, changed := s.cart(before, c.mode, c.states...); reply != c.reply || changed != c.changed {
				t.Errorf("%s, after %q: got %s and %s, want %s and %s", what, before, reply, changed, c.reply, c.changed)
			}
		}
	}
}

func TestARunGetsNothingNewFromAMasterThatIsFullOrPaused(t *testing.T) {
	s := startFull(t)
	check := func(want string) {
		for _, before := range [][]string{nil, aRenewal} {
			for _, first := range []state{free, locked(mine)} {
				if reply, changed := s.cart(before, "", first, free); !strings.HasPrefix(reply, want) || changed != "--" {
					t.Errorf("after %q: got %s and %s, want %s and no change", before, reply, changed, want)
				}
			}
		}
	}
	check(oom)
	s.maxmemory, s.preface = "0", []string{script.Paused}
	check("[free 0]")
}

// What a run has found out about queues must not reach the next operation.
func TestAnAcquireAfterARunSeesItsQueue(t *testing.T) {
	s := start(t)
	a, b, c := keys.Of("lock:", "a"), keys.Of("lock:", "b"), keys.Of("lock:", "c")
	setUp := s.rdb.Pipeline()
	waiter("", theirs)(setUp, c)
	if _, err := setUp.Exec(bg); err != nil {
		t.Fatal(err)
	}
	names := []string{a.Lock, a.Queue, a.Holders, b.Lock, b.Queue, b.Holders, c.Lock, c.Queue, c.Holders}
	args := []string{"acquireRun", "2", mine, "", hour, "", "0", "acquire", mine, "", hour, "", "0"}
	if got := fmt.Sprint(repliesOf(t, program.Run(bg, s.rdb, names, args), 2)); got != "[2 0]" {
		t.Errorf("got %s", got)
	}
}
