//go:build unix

package faults

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"syscall"
	"time"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/internal/redistest"
)

// The workers' leases run out before a replica takes over, so a failover that lost
// them would show no overlap. The suite's own witness holds one that outlasts it.
const (
	witnessName  = "witness"
	witnessLease = 20 * time.Second
)

// A stake is what a fault may have cost, and is to be asked for again.
type stake struct {
	name  string     // the witness's
	first *witnessed // its hold, if it got one
	since int64      // Once keys that ran from then on
}

// failOver kills a master whose replica lacks its last writes. Whatever counted
// without a WAIT in that time is lost.
func (s *suite) failOver(master *redistest.Server) stake {
	replica, err := s.ReplicaOf(master)
	s.ok(err)
	name := s.witnessNameOn(master)

	// Replication is first slow, for longer than a WAIT of the workers lasts.
	s.ok(replica.Process().Signal(syscall.SIGSTOP))
	time.Sleep(lease)
	s.ok(replica.Process().Signal(syscall.SIGCONT))

	// Then it stops, at a known point: nothing older than since can be lost.
	since := now()
	s.ok(replica.CatchUp(master))
	s.ok(replica.CutReplication())
	cut := time.After(lease) // for the workers to act on the master alone
	first := s.witness(name, cmp.Or(s.grace, witnessLease))
	<-cut

	lost := s.lossOf(master, since, master.Kill)
	if s.replicas == 0 {
		s.history.addLoss(lost)
	}
	s.ok(replica.AllowReplication())
	s.ok(s.FailOver(master))
	return stake{name, first, since}
}

// witness tries to hold a name for so long, with a Locker that askAgain closes.
func (s *suite) witness(name string, length time.Duration) *witnessed {
	l, closeLocker := s.locker(core.WithTimeout(lease))
	w, _ := s.tryToHold(l, name, core.WithTTL(length), core.WithWait(0))
	if w == nil {
		closeLocker()
		return nil
	}
	w.done = closeLocker
	return w
}

// askAgain gives the new master the chance to grant, a second time, the witness's
// name and the Once keys that ran while replication was cut.
func (s *suite) askAgain(lost stake) {
	rival, closeRival := s.locker()
	defer closeRival()
	var second *witnessed
	redistest.Await(s, "the new master answers", func() bool {
		var err error
		second, err = s.tryToHold(rival, lost.name, core.WithTTL(cmp.Or(s.grace, witnessLease)), core.WithWait(2*s.grace))
		return !errors.Is(err, core.ErrUnavailable)
	})
	if s.grace > 0 {
		s.noteResumption(lost.name, second)
	}
	for _, w := range []*witnessed{lost.first, second} {
		if w != nil {
			s.noteAlive(w)
			// If this fails, the lease runs out before windDown gives up waiting.
			defer func() { _ = w.lock.Unlock(bg); w.done() }()
		}
	}

	for _, key := range s.history.keysRunSince(lost.since) {
		run := event{Kind: "run", Names: []string{key}, From: now()}
		_, _, err := rival.Once(bg, key, nil, func(ctx context.Context) ([]byte, error) {
			if err := run.begin(ctx); err != nil {
				return nil, err
			}
			s.history.add(run)
			return []byte(run.ID), nil
		}, core.WithTTL(lease))
		s.history.add(event{Kind: "once " + outcome(err)})
	}
}

// witnessed is a hold of the suite's own.
type witnessed struct {
	lock  *core.Lock
	alive event
	done  func()
}

func (s *suite) tryToHold(l *core.Locker, name string, opts ...core.LockOption) (*witnessed, error) {
	asked := now()
	lock, err := l.Lock(bg, name, append(opts, core.WithoutRenewal())...)
	s.history.add(event{Kind: "witness " + outcome(err)})
	if err != nil {
		return nil, err
	}
	w := &witnessed{lock, event{Kind: "alive", ID: lock.Token(), Names: []string{name}, From: asked}, func() {}}
	s.noteAlive(w)
	return w, nil
}

func (s *suite) noteAlive(w *witnessed) {
	if w.alive.To = now(); w.lock.Context().Err() == nil {
		s.history.add(w.alive)
	}
}

// witnessNameOn returns a fresh name that master serves.
func (s *suite) witnessNameOn(master *redistest.Server) string {
	serves := s.namesOf(master)
	for {
		if name := fmt.Sprint(witnessName, now()); serves(name) {
			return name
		}
	}
}

// locker returns a Locker that reaches the servers through no proxy, and a function
// that closes it and its client.
func (s *suite) locker(opts ...core.Option) (*core.Locker, func()) {
	rdb := s.Client()
	l, err := core.New(rdb, append(opts, core.WithReplicas(s.replicas), core.WithFailoverGrace(s.grace), core.WithLogger(slog.New(slog.DiscardHandler)))...)
	s.ok(err)
	return l, func() { s.ok(errors.Join(l.Close(), rdb.Close())) }
}
