//go:build unix

package faults

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/internal/redistest"
)

// The workers' leases run out within any pause, and their keys are known to several of
// them. So the suite's witness holds longer leases, and has keys that it alone remembers.
const (
	witnessName  = "witness"
	witnessLease = time.Minute
	paidKeys     = 8
)

// A stake is what a fault is to cost a witness, and a rival is to ask for afterwards.
type stake struct {
	witness, rival *party
	start          string // of its names and keys, which puts them on one master
	holds          []*witnessed
	keys           []string
	loss           loss

	finish  chan struct{} // ends the work that is under way
	working sync.WaitGroup
}

func (s *suite) newStake(master *redistest.Server) *stake {
	st := &stake{witness: s.newParty(s.Target), rival: s.newParty(s.Target), finish: make(chan struct{})}
	for serves := s.namesOf(master); st.start == "" || !serves(st.start); {
		st.start = fmt.Sprint(witnessName, "{", s.unique(""), "}")
	}
	return st
}

// place is tryToPlace for a master that is bound to grant, if not at once.
func (s *suite) place(st *stake) {
	s.await("a key runs", func() bool { return st.witness.pay(s.unique(st.start)) == nil })
	s.await("the stake is placed", func() bool { return s.tryToPlace(st, cmp.Or(s.Grace, witnessLease)) })
}

// tryToPlace has the witness take a fixed lease of some length and a default one. Then it
// pays keys, fails in one, and stays at work in another. It stops at the first refusal.
func (s *suite) tryToPlace(st *stake, length time.Duration) bool {
	leases := [][]core.LockOption{{core.WithTTL(length), core.WithoutRenewal()}}
	if s.Grace == 0 {
		leases = append(leases, nil)
	}
	for _, opts := range leases {
		w, err := st.witness.tryToHold(s.unique(st.start), opts...)
		if err != nil {
			return false
		}
		st.holds = append(st.holds, w)
	}
	for range paidKeys {
		key := s.unique(st.start)
		if st.witness.payForGood(key) != nil {
			return false
		}
		st.keys = append(st.keys, key)
	}
	failed, unfinished := s.unique(st.start), s.unique(st.start)
	if !errors.Is(st.witness.once(failed, fails, func() {}), errFailed) {
		return false
	}
	began := make(chan bool, 2)
	st.working.Go(func() {
		_ = st.witness.once(unfinished, succeeds, func() { began <- true; <-st.finish })
		began <- false
	})
	if !<-began {
		return false
	}
	st.keys = append(st.keys, failed, unfinished)
	return true
}

// lose causes a fault that may cost a master what was written to it since a time.
func (s *suite) lose(st *stake, master *redistest.Server, since int64, fault func()) {
	had := s.namesOf(master)
	from := now()
	fault()
	st.loss = loss{since, from, now(), had, s.Grace}
	if s.Replicas == 0 {
		s.history.addLoss(st.loss)
	}
}

// mustLack checks that a fault has cost the leases. The records came later, so a fault that loses
// the last writes has cost them too, though they may be back already.
func (s *suite) mustLack(master *redistest.Server, st *stake) {
	for _, w := range st.holds {
		n, err := master.Admin.Exists(bg, "lock:"+w.name).Result()
		if s.ok(err); n > 0 {
			s.Errorf("the fault did not lose %s", w.name)
		}
	}
}

// A request is one thing that a rival asks for.
type request func() error

// requests are for the witness's names, and for every key that the loss may have cost, as far
// back as the workers go.
func (s *suite) requests(st *stake) (all []request) {
	for _, w := range st.holds {
		all = append(all, func() error { return st.rival.challenge(w) })
	}
	for _, key := range s.history.keysRunSince(max(st.loss.since, st.loss.from-int64(lookBack))) {
		all = append(all, func() error { return st.rival.pay(key) })
	}
	return all
}

// ask runs the requests at once, and returns those that found Redis unavailable.
func ask(requests []request) []request {
	left := slices.Clone(requests)
	var all sync.WaitGroup
	for i, c := range requests {
		all.Go(func() {
			if !errors.Is(c(), core.ErrUnavailable) {
				left[i] = nil
			}
		})
	}
	all.Wait()
	return slices.DeleteFunc(left, func(c request) bool { return c == nil })
}

// askAgain has the rival ask for all that was at stake, throughout the pause and once more
// after it. Service must resume by itself, and no sooner than the pause allows.
func (s *suite) askAgain(st *stake) {
	defer s.withdraw(st)
	var served atomic.Int64 // when a call that waits was
	go func() {
		for ; ; time.Sleep(50 * time.Millisecond) {
			if err := st.rival.Do(bg, s.unique(st.start), nothing, core.WithTTL(lease)); err == nil || errors.Is(err, core.ErrClosed) {
				served.Store(now())
				return
			}
		}
	}()
	all := s.requests(st)
	left := all
	s.await("a new key runs", func() bool {
		if left = ask(left); st.rival.pay(s.unique(st.start)) == nil {
			return true
		}
		time.Sleep(200 * time.Millisecond)
		return false
	})
	ran := now()
	s.await("a waiter is served", func() bool { return served.Load() > 0 })
	if early := st.loss.reopens() - min(ran, served.Load()); early > 0 {
		s.Errorf("a grant of %s came %v before the pause could have ended; markers:\n%s", st.start, time.Duration(early), s.markers())
	}
	s.slowest = max(s.slowest, time.Duration(max(ran, served.Load())-st.loss.to))
	s.await("every retry is answered", func() bool { all = ask(all); return len(all) == 0 })
}

// markers lists those of every master, for a failure's report.
func (s *suite) markers() string {
	var list strings.Builder
	for _, master := range s.Masters() {
		for _, key := range master.Markers(s, "lock:") {
			slot, _ := s.SlotOf(key)
			fmt.Fprintf(&list, "%s (run_id %.16s), slot %d: %s\n", master.Addr, master.Info("run_id"), slot, master.Admin.Get(bg, key).Val())
		}
	}
	return list.String()
}

// withdraw ends the witness's work and holds, and closes both Lockers.
func (s *suite) withdraw(st *stake) {
	close(st.finish)
	st.working.Wait()
	for _, w := range st.holds {
		w.noteAlive()
		_ = w.Unlock(bg) // most are lost
	}
	st.witness.leave()
	st.rival.leave()
}
