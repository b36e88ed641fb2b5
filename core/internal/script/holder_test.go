package script_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core/internal/keys"
	"github.com/redlatch/redlatch/core/internal/script"
)

// These tests send each operation with a token that has no right to it.

const nineHours = "32400000" // unlike any expiry that is there, so that a write shows

func lapsed(token string) state {
	return func(p redis.Pipeliner, name keys.Set) { p.ZAdd(bg, name.Holders, redis.Z{Score: 1, Member: token}) }
}

// lockedForGood has no expiry, which decline takes for a hand-off's short lease.
func lockedForGood(token string) state {
	return func(p redis.Pipeliner, name keys.Set) { p.Set(bg, name.Lock, token, 0) }
}

// notMine are locks that my token does not hold.
var notMine = map[string]state{
	"a free name":                     free,
	"another's lock":                  locked(theirs),
	"another's lock, with a waiter":   both(locked(theirs), waiter("", theirs)),
	"another's lock without expiry":   lockedForGood(theirs),
	"another's shared hold":           heldAs(shared, theirs),
	"my shared hold that has run out": both(heldAs(shared, theirs), lapsed(mine)),
	"another's lock over my old hold": both(heldAs(shared, mine), locked(theirs)),
	"what is left of my minimum hold": locked(mine + keys.Sep + "released"),
}

func TestOnlyTheHolderActsOnALock(t *testing.T) {
	s := start(t)
	myMark := recorded("running", 1, mine)
	for lock, before := range notMine {
		for _, op := range []operation{
			{before, 3, []string{"release", mine}, "0"},
			{before, 3, []string{"leave", mine, "", hour, "ch"}, "0"},
			{before, 4, []string{"decline", mine}, "0"},
			{before, 1, []string{"renew", mine, nineHours}, "0"},
			{before, 3, []string{"renewShared", mine, nineHours}, "0"},
			{before, 3, []string{"extend", mine, nineHours}, "0"},
			{before, 4, []string{"fence", mine}, "0"},
			{both(before, myMark), 4, []string{"suspend", mine, nineHours, nineHours, "0"}, "0"},
			{both(before, myMark), 4, []string{"resume", mine, nineHours, "1", "1", "abc"}, "0"},
		} {
			s.changesNothing(op.args[0]+" on "+lock, op)
			s.changesNothing(op.args[0]+" in a batch, on "+lock, upkeep["a release"], op)
		}
		if lock != "a free name" {
			s.changesNothing("acquire on "+lock, acquiring(before, "", "", "0"))
			s.changesNothing("claim on "+lock, claiming(both(before, myMark), "", "0"))
		}
	}
}

func TestWhatStandsInForAHolderCannotBeExtended(t *testing.T) {
	s := start(t)
	for _, value := range []string{"redlatch hand-off", mine + keys.Sep + "released"} {
		s.changesNothing(value, operation{locked(value), 3, []string{"extend", value, nineHours}, "0"})
	}
}

func TestPausedMasterKeepsAGrantOnlyForItsHolder(t *testing.T) {
	s := start(t)
	s.preface = []string{script.Paused}
	s.changesNothing("another's lock", acquiring(locked(theirs), "", "", "[held 0]"))
	s.changesNothing("another's shared hold", acquiring(heldAs(shared, theirs), "", "", "[held 0]"))
	s.changesNothing("my lock", acquiring(locked(mine), "", "", "[free 0]"))
	s.run("my turn", acquiring(locked(mine), "", "ch", "[free 1]"))
	s.run("my place", acquiring(both(locked(theirs), waiterWith(7, "", mine)), "", "ch", "[held 7]"))
}

func TestOnlyItsAttemptActsOnARecord(t *testing.T) {
	s := start(t)
	result, failure := "1 done 1 abc "+mine[:36]+"\n", "1 failed 1 abc "+mine[:36]+"\n"
	for record, before := range map[string]state{
		"another's mark":          recorded("running", 1, theirs),
		"another's later mark":    recorded("running", 2, theirs),
		"another's later failure": recorded("failed", 2, theirs),
		"another's result":        recorded("done", 1, theirs),
	} {
		for _, op := range []operation{
			{before, 2, []string{"keep", mine, nineHours}, "0"},
			{before, 4, []string{"disclaim", mine, nineHours}, "1"},
			{before, 4, []string{"unclaim", mine, hour, "ch", "0", nineHours}, "0"},
			{before, 4, []string{"store", mine, result, nineHours}, "0"},
			{before, 4, []string{"restore", mine, result, nineHours}, "0"},
			{before, 4, []string{"restore", mine, failure, nineHours}, "0"},
			{before, 4, []string{"resolve", mine[:36], "1", result}, "0"},
			{before, 5, []string{"forget", "another record's digest", "", ""}, "["},
			{before, 5, []string{"forgetAgain", "019b5565-0000-7000-8000-000000000003", hour}, "0"},
			{both(before, locked(mine)), 4, []string{"resume", mine, nineHours, "1", "1", "abc"}, "0"},
		} {
			s.changesNothing(op.args[0]+" on "+record, op)
		}
		s.run("store with the claim, on "+record, operation{both(before, locked(mine)), 4, []string{"store", mine, result, hour}, "0"})
	}
}

func TestMarkIsNoLongerItsAttemptsOnceThatHasEnded(t *testing.T) {
	s := start(t)
	for _, end := range []string{"done", "failed"} {
		before := recorded(end, 1, mine)
		s.changesNothing("keep when "+end, operation{before, 2, []string{"keep", mine, nineHours}, "0"})
		s.changesNothing("unclaim when "+end, operation{before, 4, []string{"unclaim", mine, hour, "ch", "0", hour}, "0"})
	}
}

func TestClaimKnowsItsOwnMarkFromAnothers(t *testing.T) {
	s := start(t)
	plain := []string{"claim", mine, hour, "", "abc", hour, ""}
	s.changesNothing("my own", operation{myClaim, 4, plain, "1"})
	s.changesNothing("another's", operation{recorded("running", 1, theirs), 4, plain, "[1 running 1"})
	s.changesNothing("another input's", operation{recorded("failed", 1, theirs), 4, []string{"claim", mine, hour, "", "def", hour, "1"}, "[1 failed 1"})
	s.run("another's, with rerun", claiming(recorded("running", 1, theirs), "", fmt.Sprint(2+script.Doubt)))
	s.run("after a failure", claiming(recorded("failed", 1, theirs), "", "2"))
}

func TestDeclineSparesAClaimThatHasItsOwnMark(t *testing.T) {
	s := start(t)
	decline := []string{"decline", mine}
	s.changesNothing("my own", operation{both(lockedForGood(mine), recorded("running", 1, mine)), 4, decline, "0"})
	s.run("another's", operation{both(lockedForGood(mine), recorded("running", 1, theirs)), 4, decline, "1"})
}

func TestDeclineSparesAHoldThatHasItsMinimum(t *testing.T) {
	minimum := func(p redis.Pipeliner, name keys.Set) {
		p.ZAdd(bg, name.Holders, redis.Z{Score: -inAnHour(), Member: keys.Sep + mine})
	}
	start(t).changesNothing("decline", operation{both(lockedForGood(mine), minimum), 4, []string{"decline", mine}, "0"})
}

func TestRecordIsNotSettledWhileAnybodyHoldsItsClaim(t *testing.T) {
	s := start(t)
	running := both(locked(theirs), recorded("running", 1, theirs))
	s.changesNothing("resolve", operation{running, 4, []string{"resolve", theirs[:36], "1", "1 done 1 abc " + mine[:36] + "\n"}, "0"})
	s.changesNothing("forget", operation{running, 5, []string{"forget", "", "", ""}, "-1"})
	s.changesNothing("forget a failure", operation{both(locked(theirs), recorded("failed", 1, theirs)), 5, []string{"forget", "", "", ""}, "-1"})
}

func TestTheLastReadersReleaseHandsOff(t *testing.T) {
	release := operation{both(heldAs(shared, mine), waiter("", theirs)), 3, []string{"release", mine}, "1"}
	if _, after := start(t).run("the release", release); !strings.HasPrefix(after, strconv.Quote(theirs)) {
		t.Errorf("it leaves\n%s", after)
	}
}

// Holders that never release would otherwise pile up for as long as the name is in use.
func TestAReaderThatJoinsDropsTheLeasesThatHaveEnded(t *testing.T) {
	ended := func(p redis.Pipeliner, name keys.Set) { p.ZAdd(bg, name.Holders, redis.Z{Score: 1, Member: "ended"}) }
	before, after := start(t).run("the reader", acquiring(both(heldAs(shared, theirs), ended), shared, "", "1"))
	if !strings.Contains(before, "ended") || strings.Contains(after, "ended") || !strings.Contains(after, theirs) {
		t.Errorf("it changes\n%s\nto\n%s", before, after)
	}
}
