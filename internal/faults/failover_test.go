//go:build unix

package faults

import (
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/redlatch/redlatch/internal/redistest"
)

// failOver kills a master whose replica lacks its last writes. Whatever counted
// without a WAIT in that time is lost.
func (s *suite) failOver(master *redistest.Server) *stake {
	replica, err := s.ReplicaOf(master)
	s.ok(err)
	st := s.newStake(master)

	// Replication is first slow, for longer than a WAIT of the workers lasts.
	s.ok(replica.Process().Signal(syscall.SIGSTOP))
	time.Sleep(lease)
	s.ok(replica.Process().Signal(syscall.SIGCONT))

	s.promote(st, master, replica)
	return st
}

// promote has a replica fall behind by a stake, and take over from its killed master.
func (s *suite) promote(st *stake, master, replica *redistest.Server) {
	s.lose(st, master, s.lag(st, master, replica), func() {
		master.Kill()
		s.ok(replica.AllowReplication())
		s.waitFor(func() error { return s.AwaitPromotion(replica) })
	})
	s.mustLack(replica, st)
	ask(s.requests(st))
	s.ok(s.Rejoin(master, replica))
}

// lag stops replication, and places a stake on the master alone. Nothing that is older
// than the time that it returns can be lost.
func (s *suite) lag(st *stake, master, replica *redistest.Server) (since int64) {
	since = now()
	s.ok(replica.CatchUp(master))
	s.ok(replica.CutReplication())
	if s.Replicas == 0 {
		s.place(st)
	} else {
		s.tryToPlace(st, witnessLease) // in vain, if WithReplicas holds
	}
	time.Sleep(lease) // for the workers to act on the master alone
	return since
}

// handOver makes a planned failover, and tries to place a stake on the old master while it
// still answers.
func (s *suite) handOver(master *redistest.Server) *stake {
	replica, err := s.ReplicaOf(master)
	s.ok(err)
	st, since := s.newStake(master), now()
	s.serve(st.witness, st.start)
	s.ok(replica.CatchUp(master))
	began := time.Now()
	s.depose(st, master, since, func() {
		length := witnessLease
		if s.Grace > 0 { // which must cover this lease, and the time since the master was deposed
			length = max(time.Millisecond, s.Grace-lease-time.Since(began))
		}
		s.tryToPlace(st, length)
	})
	return st
}

// handOverBehind makes a planned failover to a replica that lacks the last writes, as Sentinel will.
func (s *suite) handOverBehind(master *redistest.Server) *stake {
	replica, err := s.ReplicaOf(master)
	s.ok(err)
	st := s.newStake(master)
	s.depose(st, master, s.lag(st, master, replica), func() { s.ok(replica.AllowReplication()) })
	s.mustLack(replica, st)
	return st
}

// depose is HandOver, with a note of how long two masters answered.
func (s *suite) depose(st *stake, master *redistest.Server, since int64, during func()) {
	s.lose(st, master, since, func() {
		both := event{Kind: "absent", By: everyone, Why: deposed}
		s.waitFor(func() error {
			return s.HandOver(master, func() {
				both.From = now()
				during()
			})
		})
		both.To = now()
		s.history.add(both)
	})
	s.waitFor(s.Settle)
}

// freeze stops a Cluster master until its replica has taken over and granted a stake. The master
// then wakes to requests for that stake, from two Lockers that have not heard of the failover.
func (s *suite) freeze(master *redistest.Server) {
	replica, err := s.ReplicaOf(master)
	s.ok(err)
	before, after := s.newStake(master), s.newStake(master)
	defer s.withdraw(after)
	locks, claims := s.newSleeper(master, after.start), s.newSleeper(master, after.start)
	since := now()
	s.ok(replica.CatchUp(master))
	s.place(before)
	s.lose(before, master, since, func() {
		s.ok(master.Process().Signal(syscall.SIGSTOP))
		s.waitFor(func() error { return s.AwaitPromotion(replica) })
	})
	s.askAgain(before)

	s.place(after)
	var calls sync.WaitGroup
	defer calls.Wait()
	s.send(&calls, locks, func() error { return locks.challenge(after.holds[0]) })
	s.send(&calls, claims, func() error { return claims.pay(after.keys[0]) })
	s.ok(master.Process().Signal(syscall.SIGCONT))
}

// A sleeper is a party that has used a master, and since then has had no reason to talk to Redis.
type sleeper struct {
	*party
	proxy *redistest.Proxy
}

func (s *suite) newSleeper(master *redistest.Server, start string) sleeper {
	proxy, target := redistest.NewProxy(s, master.Addr), s.Target
	target.Via = map[string]string{master.Addr: proxy.Addr}
	p := s.newParty(target)
	marker := func() string { return master.Admin.Get(bg, master.Markers(s, "lock:")[0]).Val() }
	s.serve(p, start)
	s.await("the sleeper has seen no replica missing, for which it would go on looking", func() bool {
		before := marker()
		s.serve(p, start)
		return marker() == before && strings.Fields(before)[10] == "0"
	})
	return sleeper{p, proxy}
}

// send starts a sleeper's request, and returns when that is on its way to the old master.
func (s *suite) send(calls *sync.WaitGroup, from sleeper, r request) {
	sent, returned, began := make(chan struct{}), make(chan struct{}), now()
	note := sync.OnceFunc(func() { close(sent) })
	from.proxy.Set(func([]byte) redistest.Fault {
		note()
		return redistest.Pass
	})
	calls.Go(func() {
		defer close(returned)
		_ = r()
	})
	select {
	case <-sent:
		time.Sleep(50 * time.Millisecond) // for the proxy to pass it on
	case <-returned:
		if time.Duration(now()-began) < time.Second { // or else a stall used up its timeout
			s.Error("a sleeper did not ask the frozen master")
		}
	}
}
