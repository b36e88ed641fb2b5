package body

import (
	"math/rand/v2"
	"slices"
	"testing"
)

// Requests arrive without end and take turns at random, so the budget is always short.
func TestBudgetStaysBoundedAndLetsBodiesFinish(t *testing.T) {
	const limit, length = 100, 60
	b, random := &Budget{Limit: limit}, rand.New(rand.NewPCG(1, 2))
	accounts := make([]*account, 50)
	for i := range accounts {
		accounts[i] = &account{budget: b}
	}
	finished := 0
	for range 100_000 {
		a := accounts[random.IntN(len(accounts))]
		if !a.take(1, large) {
			a.giveBack(a.held)
		} else if a.held == length {
			finished++
			a.giveBack(a.held)
		}
		longest := slices.MaxFunc(accounts, func(x, y *account) int { return int(x.held - y.held) })
		if b.used-longest.held > limit {
			t.Fatalf("%d bytes are held, %d of them by the longest body", b.used, longest.held)
		}
	}
	if finished == 0 {
		t.Error("no body was read to its end")
	}
}

func TestStalledLeaderLosesTheLead(t *testing.T) {
	b := &Budget{Limit: 100}
	full, stalled, long := &account{budget: b}, &account{budget: b}, &account{budget: b}
	if !full.take(75, large) || !stalled.take(1, large) {
		t.Fatal("the second did not get the lead")
	}
	full.giveBack(75)
	if !long.take(50, large) || !long.take(500, large) {
		t.Error("a body over the budget was refused beside one of a single byte")
	}
}

func TestReleasedChargeCannotBeShared(t *testing.T) {
	c := newCharge(&account{budget: &Budget{Limit: 100}})
	c.release()
	if c.share() {
		t.Error("it was shared")
	}
}
