package store

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/redlatch/redlatch/core/internal/guard"
	"github.com/redlatch/redlatch/core/internal/keys"
)

var errNotKept = errors.New("a new name was refused, or its grant was gone before its release")

// ProveGrant has each master grant bid a new name, and release it. It returns the
// first failure. What that cannot take back ends with the bid's TTL, and holds up
// nobody, since no name is used twice.
//
// A master that is paused does not count as a failure. The longest pause is returned apart.
func (s *Store) ProveGrant(ctx context.Context, masters []Master, bid Bid) (paused, err error) {
	var longest time.Time
	fail := func(i int, reply Reply) { err = cmp.Or(err, masters[i].blame(cmp.Or(reply.Err, errNotKept))) }
	names := make([]keys.Set, len(masters))
	for i, m := range masters {
		names[i] = s.Keys(keys.Check(m.slot, rand.Text()))
	}

	var granted []int
	acquire := func(i int) Command { return s.Acquire(names[i], bid, Approach{}) }
	DoEach(ctx, len(names), acquire, func(i int, reply Reply) {
		if reply.Outcome == Granted {
			granted = append(granted, i)
			return
		}
		if pause, is := errors.AsType[guard.Pause](reply.Err); !is {
			fail(i, reply)
		} else if pause.Ends.After(longest) {
			paused, longest = masters[i].blame(pause), pause.Ends
		}
		if reply.Doubt {
			s.Leave(names[i], bid).JustInCase().Go()
		}
	})

	release := func(n int) Command { return s.Release(names[granted[n]], bid.Token) }
	DoEach(ctx, len(granted), release, func(n int, reply Reply) {
		if reply.Outcome == Unanswered { // it may have been given up before it was sent
			s.Leave(names[granted[n]], bid).JustInCase().Go()
		}
		if released := reply.Outcome == Done || reply.Outcome == Refused && reply.Doubt; !released {
			fail(granted[n], reply)
		}
	})
	return paused, err
}

func (m Master) blame(err error) error {
	if m.Addr == "" {
		return err
	}
	return fmt.Errorf("master %s: %w", m.Addr, err)
}
