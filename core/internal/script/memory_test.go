package script_test

import (
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core/internal/keys"
	"github.com/redlatch/redlatch/core/internal/script"
)

const (
	hour   = "3600000"
	shared = "redlatch:shared"
	oom    = "OOM"
)

// fencedAhead makes the next fence independent of the clock. The fourth key stands for the fence's.
func fencedAhead(p redis.Pipeliner, name keys.Set) {
	p.Set(bg, name.Record(), "8000000000000000", time.Hour)
}

var free = lockStates["free"]

// newcomers ask for what their token does not have.
var newcomers = map[string]operation{
	"a lock":                       acquiring(free, "", "", oom),
	"a lock with a minimum hold":   {free, 3, []string{"acquire", mine, "", hour, "", hour}, oom},
	"a first shared hold":          acquiring(free, shared, "", oom),
	"a second shared hold":         acquiring(heldAs(shared, theirs), shared, "", oom),
	"a permit, with none left":     acquiring(heldAs("redlatch:limit:1", theirs), "redlatch:limit:1", "", "0"),
	"a lock that is held":          acquiring(locked(theirs), "", "", "0"),
	"a first place in the queue":   acquiring(locked(theirs), "", "ch", oom),
	"a second place in the queue":  acquiring(both(locked(theirs), waiter("", theirs)), "", "ch", oom),
	"a lock behind a dead waiter":  acquiring(deadWaiter, "", "", oom),
	"a lock in a hand-off":         acquiring(locked("redlatch hand-off"), shared, "", oom),
	"a lock that ran out, in turn": acquiring(waiter("", mine), "", "ch", oom),
	"a claim":                      claiming(free, "", oom),
	"a claim that would wait":      claiming(free, "ch", oom),
	"a claim after a failure":      claiming(recorded("failed", 1, theirs), "", oom),
	"a claim that was handed off":  claiming(both(locked(mine), recorded("failed", 1, theirs)), "ch", oom),
	"a rerun":                      claiming(recorded("running", 1, theirs), "", oom),
	"a claim behind a dead waiter": claiming(deadWaiter, "", oom),
	"a place behind a claim":       claiming(both(locked(theirs), recorded("running", 1, theirs)), "ch", oom),
}

var myClaim = both(locked(mine), recorded("running", 1, mine))

// upkeep is what has to work on a full server. Most of it writes.
var upkeep = map[string]operation{
	"a renewal":                      {locked(mine), 1, []string{"renew", mine, hour}, "1"},
	"a refused renewal":              {free, 1, []string{"renew", mine, hour}, "0"},
	"a shared renewal":               {heldAs(shared, mine), 3, []string{"renewShared", mine, hour}, "1"},
	"an extension":                   {heldAs(shared, mine), 3, []string{"extend", mine, hour}, "1"},
	"a release":                      {locked(mine), 3, []string{"release", mine}, "1"},
	"a release that hands off":       {lockStates["mine with a waiter"], 3, []string{"release", mine}, "1"},
	"a late release that hands off":  {waiter("", theirs), 3, []string{"release", mine}, "0"},
	"a refusal":                      newcomers["a permit, with none left"],
	"a confirmed hand-off":           acquiring(locked(mine), "", "ch", "1"),
	"the same with others waiting":   acquiring(lockStates["mine with a waiter"], "", "ch", "1"),
	"a confirmed shared hand-off":    acquiring(heldAs(shared, mine), shared, "ch", "1"),
	"word of an unknown outcome":     {both(locked(mine), recorded("running", 1, theirs)), 4, []string{"claim", mine, hour, "ch", "abc", hour, ""}, "[1 running 1"},
	"a fence":                        {both(locked(mine), fencedAhead), 4, []string{"fence", mine}, "8000000000000001"},
	"a waiter's leave":               {both(locked(theirs), waiter("", mine)), 3, []string{"leave", mine, "", hour, "ch"}, "0"},
	"a kept mark":                    {myClaim, 2, []string{"keep", mine, hour}, "1"},
	"a suspend":                      {myClaim, 4, []string{"suspend", mine, hour, hour, "0"}, "1"},
	"a resume":                       {myClaim, 4, []string{"resume", mine, hour, "1", "1", "abc"}, "1"},
	"a disclaim":                     {myClaim, 4, []string{"disclaim", mine, hour}, "1"},
	"an unclaim":                     {myClaim, 4, []string{"unclaim", mine, hour, "ch", "0", hour}, "1"},
	"a resolve":                      {recorded("running", 1, theirs), 4, []string{"resolve", theirs[:36], "1", "1 done 1 abc " + mine[:36] + "\n"}, "3"}, // its life
	"a claim whose reply was lost":   claiming(myClaim, "", "1"),
	"a store":                        {myClaim, 4, []string{"store", mine, "1 done 1 abc " + mine[:36] + "\n", hour}, "1"},
	"a replay":                       claiming(recorded("done", 1, theirs), "", "[1 done 1"),
	"a replay that leaves the queue": claiming(both(recorded("done", 1, theirs), waiter("", mine)), "ch", "[1 done 1"),
}

// startFull gives a server that is over maxmemory whenever it runs a batch.
func startFull(t *testing.T) server {
	s := start(t)
	s.maxmemory = "1"
	return s
}

func TestOverMaxmemoryNothingNewIsGrantedWhateverSharesItsCall(t *testing.T) {
	s := startFull(t)
	for what, newcomer := range newcomers {
		s.changesNothing(what, newcomer)
		for earlier, op := range upkeep {
			s.changesNothing(what+" after "+earlier, op, newcomer)
		}
	}
}

func TestOverMaxmemoryUpkeepWorksWhateverSharesItsCall(t *testing.T) {
	s := startFull(t)
	for what, op := range upkeep {
		_, alone := s.run(what, op)
		for earlier, newcomer := range newcomers {
			_, after := s.run(what+" after "+earlier, newcomer, op)
			if after != alone {
				t.Errorf("%s leaves\n%s\nbut after %s\n%s", what, alone, earlier, after)
			}
		}
	}
}

func TestOverMaxmemoryAHolderThatAsksAgainAdmitsNobody(t *testing.T) {
	s := startFull(t)
	s.changesNothing("a confirmation", acquiring(both(heldAs(shared, mine), waiter(shared, theirs)), shared, "ch", "1"))
}

func TestOverMaxmemoryAPausedMasterQueuesNobody(t *testing.T) {
	s := startFull(t)
	s.preface = []string{script.Paused}
	s.changesNothing("a waiter", acquiring(free, "", "ch", oom))
	s.changesNothing("a claim", claiming(free, "ch", oom))
	s.changesNothing("a call that does not wait", acquiring(free, "", "", "["))
}
