//go:build unix

package faults

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/internal/redistest"
)

func TestFiftyThousandRecordsComeBackWhileRetriesRace(t *testing.T) {
	const records, limit = 50_000, 15 * time.Second
	s := newSuite(t, 0, setup{}, redistest.Standalone)
	lockers := make([]*party, 5)
	for i := range lockers {
		lockers[i] = s.newParty(s.Target)
	}
	// A key is paid through one Locker, and retried through the next, which does not remember it.
	pay := func(i int) error {
		key := fmt.Sprint("key", i)
		err := lockers[i%len(lockers)].pay(key)
		if err == nil {
			s.history.add(event{Kind: "stored", Names: []string{key}, To: now()})
		}
		return err
	}
	retry := func(i int) error { return lockers[(i+1)%len(lockers)].pay(fmt.Sprint("key", i)) }
	s.forEach(records, pay)

	st := &stake{}
	s.lose(st, s.Nodes[0], 0, func() { s.ok(s.Nodes[0].RestartEmpty()) })
	var resumed atomic.Bool
	var racers sync.WaitGroup
	for racer := range 16 {
		racers.Go(func() {
			// A prime stride meets records on both sides of the restore, whatever its order.
			for i := racer; !resumed.Load(); i += 16 * 7919 {
				_ = retry(i % records)
				time.Sleep(10 * time.Millisecond)
			}
		})
	}
	ran := s.poll(func() bool { return lockers[0].pay(s.unique("new")) == nil })
	end := now()
	resumed.Store(true)
	racers.Wait()
	if !ran {
		t.Fatal("no new key ran")
	}
	s.slowest = time.Duration(end - st.loss.to)

	s.forEach(records, retry)
	s.judge()
	if stalled := s.history.stalled(st.loss.to, end); s.slowest-stalled > limit {
		t.Errorf("the first new key ran %v after Redis's return, with stalls of %v", s.slowest, stalled)
	}
}

// forEach makes n calls, many at once, and repeats each while Redis is unavailable or its key is taken.
func (s *suite) forEach(n int, call func(i int) error) {
	const callers = 128
	var all sync.WaitGroup
	for caller := range callers {
		all.Go(func() {
			for i := caller; i < n; i += callers {
				answered := func() bool {
					err := call(i)
					return !errors.Is(err, core.ErrUnavailable) && !errors.Is(err, core.ErrHeld)
				}
				if !s.poll(answered) {
					s.Errorf("call %d got no answer", i)
					return
				}
			}
		})
	}
	all.Wait()
}
