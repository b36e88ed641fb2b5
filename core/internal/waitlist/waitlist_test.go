package waitlist

import (
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"
)

const timeout = 2 * time.Second

var errSilent = errors.New("no answer")

// scene is a List in fake time. Its waiters are for one key, and are named by the
// order in which they came.
type scene struct {
	*testing.T
	*List
	waiters []*Waiter
}

func play(t *testing.T, test func(*scene)) {
	synctest.Test(t, func(t *testing.T) { test(&scene{T: t, List: New(timeout)}) })
}

func (s *scene) seat(ttl time.Duration, tickets ...int64) { s.seatWithRoom(1, ttl, tickets...) }

func (s *scene) seatWithRoom(room int, ttl time.Duration, tickets ...int64) {
	for _, ticket := range tickets {
		w, _ := s.Register("key", fmt.Sprint(len(s.waiters)), ttl, room)
		w.Seat(ticket)
		s.waiters = append(s.waiters, w)
	}
}

// wakes lets d pass, and checks who has been woken since the last look.
func (s *scene) wakes(d time.Duration, want ...int) {
	s.Helper()
	time.Sleep(d)
	synctest.Wait()
	var woken []int
	for i, w := range s.waiters {
		select {
		case <-w.Woken():
			woken = append(woken, i)
		default:
		}
	}
	if fmt.Sprint(woken) != fmt.Sprint(want) {
		s.Fatalf("woken are %v, want %v", woken, want)
	}
}

func (s *scene) collects(i int, wantHanded bool, wantFailure error) {
	s.Helper()
	if handed, failure := s.waiters[i].Collect(); handed != wantHanded || !errors.Is(failure, wantFailure) {
		s.Fatalf("waiter %d collects %t and %v, want %t and %v", i, handed, failure, wantHanded, wantFailure)
	}
}

func TestOnlyTheLowestTicketRechecks(t *testing.T) {
	play(t, func(s *scene) {
		s.seat(time.Hour, 30, 10, 20)
		s.wakes(usualRecheck - 1)
		s.wakes(1, 1)
		s.waiters[1].Seat(10)
		s.wakes(0)
		s.waiters[1].Leave(false)
		s.wakes(0)
		s.wakes(usualRecheck, 2)
		s.RecheckAll()
		s.wakes(0, 2)
	})
}

func TestWaitersThatExpectStraysTakeTurnsToRecheck(t *testing.T) {
	play(t, func(s *scene) {
		s.seat(time.Hour, 10, 20, 30, 40)
		s.waiters[2].ExpectStray()
		s.waiters[3].ExpectStray()
		for _, next := range []int{2, 3, 2} {
			s.wakes(usualRecheck, 0)
			s.waiters[0].Seat(10)
			s.wakes(0, next)
			s.waiters[next].Seat(s.waiters[next].ticket)
			s.wakes(0)
		}
		s.waiters[3].Leave(false)
		s.wakes(usualRecheck, 0)
		s.waiters[0].Seat(10)
		s.wakes(0, 2)

		s.wakes(usualRecheck, 0)
		s.waiters[0].Seat(50) // Redis had dropped them, and they must rejoin in order
		s.wakes(0, 1)
	})
}

func TestLineRechecksAsOftenAsItsShortestLeaseNeeds(t *testing.T) {
	play(t, func(s *scene) {
		s.seat(time.Hour, 1)
		s.seat(90*time.Millisecond, 2)
		s.wakes(30*time.Millisecond, 0)
		s.wakes(30*time.Millisecond, 0)
		s.waiters[1].Leave(false)
		s.wakes(30*time.Millisecond, 0)
		s.wakes(usualRecheck - 1)
		s.seat(time.Millisecond, 3)
		s.wakes(fastestRecheck - 1)
		s.wakes(1, 0)
	})
}

func TestGrantWithoutAMessageWakesAllWhoMayShareIt(t *testing.T) {
	play(t, func(s *scene) {
		s.seatWithRoom(3, time.Hour, 1, 2, 3, 4, 5)
		s.seat(time.Hour, 6)
		s.seatWithRoom(3, time.Hour, 7)
		s.waiters[0].Leave(true)
		s.wakes(0, 1, 2)
		s.waiters[1].Leave(true)
		s.wakes(0, 2)
		s.waiters[2].Seat(3) // there was no room for it yet
		s.waiters[2].Leave(true)
		s.wakes(0, 3, 4)
		s.waiters[3].Leave(true)
		s.waiters[4].Seat(5)
		s.wakes(0, 4)
		s.waiters[4].Leave(true)
		s.wakes(0, 5)
	})
}

func TestMessageReachesItsWaiterEvenBeforeItsSeat(t *testing.T) {
	play(t, func(s *scene) {
		s.seat(time.Hour, 1)
		early, othersWait := s.Register("key", "early", time.Hour, 1)
		if !othersWait || !s.Hand("key", "early") || s.Hand("other key", "early") {
			s.Fatal("the List is wrong about who is here")
		}
		early.Seat(2)
		s.waiters = append(s.waiters, early)
		s.wakes(0, 1)
		s.collects(1, true, nil)
		s.collects(1, false, nil)
	})
}

func TestWaiterServedWithoutAMessageWakesTheNext(t *testing.T) {
	play(t, func(s *scene) {
		s.seat(time.Hour, 1, 2, 3, 4)
		s.waiters[0].Leave(true)
		s.wakes(0, 1)

		s.Hand("key", "1")
		s.wakes(0, 1)
		s.collects(1, true, nil)
		s.waiters[1].Leave(true)
		s.wakes(0)

		// A message that proved stale says nothing of the grant that follows.
		s.Hand("key", "2")
		s.wakes(0, 2)
		s.collects(2, true, nil)
		s.waiters[2].Seat(3)
		s.waiters[2].Leave(true)
		s.wakes(0, 3)
	})
}

func TestDroppedWaitersRejoinOneAfterAnother(t *testing.T) {
	play(t, func(s *scene) {
		s.seat(time.Hour, 1, 2, 3)
		s.waiters[0].Seat(11)
		s.wakes(0, 1)
		s.waiters[1].Seat(12)
		s.wakes(0, 2)
	})
}

func TestEveryUnansweredWaiterAsksAgainAtTheNextRecheck(t *testing.T) {
	play(t, func(s *scene) {
		s.seat(time.Hour, 1, 2, 3, 4, 5)
		for _, w := range s.waiters[2:] {
			w.Missed(time.Now(), errSilent)
		}
		s.waiters[4].Leave(false)
		s.wakes(0)
		s.wakes(usualRecheck, 0, 2, 3)
		s.wakes(usualRecheck, 0)
	})
}

func TestLineGivesUpAfterACallBegunATimeoutIntoTheOutage(t *testing.T) {
	play(t, func(s *scene) {
		s.seat(time.Hour, 1, 2, 3)
		start := time.Now()
		miss := func(after time.Duration) { s.waiters[0].Missed(start.Add(after), errSilent) }
		miss(0)
		miss(timeout - 1)
		s.waiters[0].Seat(1) // an answer ends the outage
		miss(timeout)
		s.Hand("key", "2")
		s.wakes(0, 2)
		s.waiters[2].Leave(true) // and so does a grant
		miss(2 * timeout)
		s.collects(1, false, nil)

		miss(3 * timeout)
		s.wakes(0, 0, 1)
		s.collects(1, false, errSilent)
	})
}

func TestNothingIsKeptForThoseWhoHaveGone(t *testing.T) {
	play(t, func(s *scene) {
		s.seat(time.Hour, 1)
		unseated, _ := s.Register("key", "holder", time.Hour, 1)
		unseated.Leave(true)
		if registered, seated := s.Count(); registered != 2 || seated != 1 {
			s.Fatalf("%d are registered and %d seated", registered, seated)
		}
		s.waiters[0].Leave(true)
		called := 0
		if s.WhenUnregistered("key", "0", func() { called++ }); called != 0 {
			s.Fatal("a holder is not registered")
		}
		s.Unregister("key", "0")
		s.Unregister("key", "holder")
		s.wakes(time.Hour)
		s.WhenUnregistered("key", "0", func() { called++ })
		if len(s.lines)+len(s.registered) != 0 || s.Hand("key", "0") || called != 2 {
			s.Fatalf("left are %v and %v", s.lines, s.registered)
		}
	})
}

func TestEachWaiterWhoseGrantIsKeptAsksAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := New(time.Second)
		var waiters []*Waiter
		for i, ticket := range []int64{keptTicket, keptTicket, 7} {
			w, _ := l.Register("k", string(rune('a'+i)), time.Minute, 2)
			w.Seat(ticket)
			defer w.Leave(false)
			waiters = append(waiters, w)
		}
		time.Sleep(usualRecheck)
		synctest.Wait()
		for i, w := range waiters {
			if woken := len(w.Woken()) == 1; woken != (i < 2) {
				t.Errorf("waiter %d is woken: %v", i, woken)
			}
		}
	})
}

func TestAmongManyLinesEachAsksLessOften(t *testing.T) {
	for lines, want := range map[int]time.Duration{1000: 250 * time.Millisecond, 2000: time.Second / 2, 4000: time.Second, 20_000: time.Second} {
		play(t, func(s *scene) {
			var others []*Waiter
			for i := range lines - 2 {
				w, _ := s.Register(fmt.Sprint(i), "token", time.Hour, 1)
				w.Seat(2)
				others = append(others, w)
			}
			hurried, _ := s.Register("short", "token", 300*time.Millisecond, 1)
			hurried.Seat(2)
			s.seat(time.Hour, 2)
			time.Sleep(time.Second)
			<-s.waiters[0].Woken()
			<-s.waiters[0].Woken()
			s.wakes(want - 1)
			s.wakes(1, 0)

			<-hurried.Woken()
			<-hurried.Woken()
			start := time.Now()
			if <-hurried.Woken(); time.Since(start) != 100*time.Millisecond {
				t.Errorf("among %d lines, a short lease is asked for every %v", lines, time.Since(start))
			}

			for _, w := range append(others, hurried) {
				w.Leave(false)
			}
			time.Sleep(time.Second)
			<-s.waiters[0].Woken()
			<-s.waiters[0].Woken()
			s.wakes(usualRecheck, 0)
			s.waiters[0].Leave(false)
		})
	}
}

// Without pub/sub, a wait that ended before its first re-check could not be served at all.
func TestAmongManyLinesAShortWaitStillAsksAFewTimes(t *testing.T) {
	for wait, want := range map[time.Duration]time.Duration{0: usualRecheck, 900 * time.Millisecond: usualRecheck, 2 * time.Second: time.Second / 2, time.Hour: time.Second} {
		play(t, func(s *scene) {
			for i := range 4000 {
				w, _ := s.Register(fmt.Sprint(i), "token", time.Hour, 1)
				w.Seat(2)
				defer w.Leave(false)
			}
			w, _ := s.Register("key", "token", time.Hour, 1)
			w.GivesUpIn(wait)
			w.Seat(2)
			defer w.Leave(false)
			s.waiters = append(s.waiters, w)
			s.wakes(want - 1)
			s.wakes(1, 0)
		})
	}
}
