//go:build unix

package faults

import (
	"testing"

	"github.com/redlatch/redlatch/internal/redistest"
)

// TestLosses takes Lockers with default options through each way to lose data. The pauses
// are idle time, so the cases run side by side under a light load.
func TestLosses(t *testing.T) {
	t.Parallel()
	master := func(s *suite) *redistest.Server { return s.MasterOf("lock:" + names[0]) }
	for i, c := range []struct {
		name, kind string
		config     []string
		fault      func(*suite)
	}{
		{"frozen master", redistest.Cluster, nil, func(s *suite) { s.freeze(master(s)) }},
		{"lagging replica", redistest.Sentinel, nil, func(s *suite) { s.askAgain(s.failOver(master(s))) }},
		{"planned failover", redistest.Sentinel, nil, func(s *suite) { s.askAgain(s.handOver(master(s))) }},
		{"planned failover behind", redistest.Sentinel, nil, func(s *suite) { s.askAgain(s.handOverBehind(master(s))) }},
		{"empty restart", redistest.Standalone, nil, func(s *suite) { s.wipe(s.Nodes[0].RestartEmpty) }},
		{"old snapshot", redistest.Standalone, nil, (*suite).restartFromSnapshot},
		{"short AOF", redistest.Standalone, withAOF, (*suite).restartFromShortAOF},
		{"FLUSHALL", redistest.Standalone, nil, func(s *suite) { s.wipe(s.flush) }},
		{"volatile-lru", redistest.Standalone, evicting("volatile-lru"), (*suite).evict},
		{"allkeys-lru", redistest.Standalone, evicting("allkeys-lru"), (*suite).evict},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			s := newSuite(t, i, setup{}, c.kind, c.config...)
			s.startWorkers(2, 2)
			s.progress()
			c.fault(s)
			s.waitFor(s.Settle)
			s.progress()
			s.windDown()
			s.judge()
		})
	}
}
