//go:build unix

package faults

import (
	"time"

	"github.com/redlatch/redlatch/internal/redistest"
)

// grace covers the workers' lease and the time for which a deposed master answers them. A
// witness's lease of that length outlasts most failovers.
const grace = 6 * time.Second

// lossesUnderGrace are the ways to lose data that only a grace can hold up under. Killing a
// master whose replica lags is a fault of every deployment that has one.
func (s *suite) lossesUnderGrace(someKey func() string) map[string]func(*process) {
	if s.Kind == redistest.Standalone {
		server := s.Nodes[0]
		return map[string]func(*process){
			"restart empty": func(*process) { s.askAgain(s.restart(0, server.RestartEmpty)) },
			"restart from a snapshot": func(*process) {
				since := now()
				s.ok(server.Admin.Save(bg).Err())
				s.progress()
				s.askAgain(s.restart(since, server.Restart))
			},
		}
	}
	if *duration == 0 { // each of these waits out two graces, which is too slow for every test run
		return nil
	}
	return map[string]func(*process){
		"hand over and back": func(*process) {
			key := someKey()
			s.askAgain(s.handOver(s.MasterOf(key)))
			s.progress()
			s.askAgain(s.handOver(s.MasterOf(key)))
		},
		"fail over twice": func(*process) { // the second time within the grace of the first
			key := someKey()
			first := s.failOver(s.MasterOf(key))
			s.askAgain(s.handOver(s.MasterOf(key)))
			s.askAgain(first)
		},
	}
}

// restart has the one server lose what was written since a time.
func (s *suite) restart(since int64, restart func() error) stake {
	name := s.witnessNameOn(s.Nodes[0])
	first := s.witness(name, grace)
	s.history.addLoss(s.lossOf(s.Nodes[0], since, func() { s.ok(restart()) }))
	return stake{name, first, max(since, now()-int64(lease))}
}

// handOver makes a planned failover, and asks the old master for a lease while it still answers.
func (s *suite) handOver(master *redistest.Server) stake {
	replica, err := s.ReplicaOf(master)
	s.ok(err)
	lost := stake{name: s.witnessNameOn(master), since: now()}
	s.ok(replica.CatchUp(master))
	s.history.addLoss(s.lossOf(master, lost.since, func() {
		began := time.Now()
		s.ok(s.HandOver(master, func() {
			// The grace must cover this lease, and the time since the master was deposed.
			lost.first = s.witness(lost.name, max(time.Millisecond, grace-lease-time.Since(began)))
		}))
	}))
	return lost
}

// noteResumption measures how long after its master's grace a waiter was served.
func (s *suite) noteResumption(name string, served *witnessed) {
	if served == nil {
		s.Fatalf("%s was never granted again", name)
	}
	const marker = "lock:masters\x1fg"
	firstSeen, err := s.MasterOf(marker).Admin.ZScore(bg, marker, s.MasterOf("lock:" + name).Info("master_replid")[:16]).Result()
	s.ok(err)
	if ended := time.UnixMilli(int64(firstSeen)).Add(grace); served.alive.From < ended.UnixNano() { // so it has waited
		s.slowest = max(s.slowest, time.Unix(0, served.alive.To).Sub(ended))
	}
}
