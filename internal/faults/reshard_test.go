//go:build unix

package faults

import (
	"fmt"
	"testing"

	"github.com/redlatch/redlatch/internal/redistest"
)

// A master that gains a slot above its own has another place for its marker. The Lockers that
// were there before and those that come after must still agree that it has lost data.
func TestAPromotionJustAfterAReshardIsALoss(t *testing.T) {
	t.Parallel()
	s := newSuite(t, 0, setup{}, redistest.Cluster)
	lowest, highest := s.Nodes[0], s.Nodes[2]
	replica, err := s.ReplicaOf(lowest)
	s.ok(err)
	st := s.newStake(lowest)
	s.serve(st.witness, st.start)

	name := "n"
	for i, serves := 0, s.namesOf(highest); !serves(name); i++ {
		name = fmt.Sprint("n", i)
	}
	s.ok(s.Migrate("lock:"+name, func() {}))
	if !s.namesOf(lowest)(name) {
		t.Fatal("the slot went elsewhere")
	}

	s.promote(st, lowest, replica)
	s.askAgain(st)
	s.judge()
}
