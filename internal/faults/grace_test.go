//go:build unix

package faults

import (
	"time"

	"github.com/redlatch/redlatch/internal/redistest"
)

// grace covers the workers' lease and the time for which a deposed master answers them. A
// witness's lease of that length outlasts most failovers.
const grace = 6 * time.Second

// lossesUnderGrace are the ways to lose data that the schedule has only with a grace, which is shorter
// than the default pause. Killing a master whose replica lags is a fault of every deployment that has one.
func (s *suite) lossesUnderGrace(someKey func() string) map[string]func(*process) {
	if s.Kind == redistest.Standalone {
		return map[string]func(*process){
			"restart empty":           func(*process) { s.wipe(s.Nodes[0].RestartEmpty) },
			"restart from a snapshot": func(*process) { s.restartFromSnapshot() },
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
