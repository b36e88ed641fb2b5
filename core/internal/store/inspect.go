package store

import (
	"context"
	"strconv"
	"time"

	"github.com/redlatch/redlatch/core/internal/batch"
)

// State is what Redis has for one name.
type State struct {
	Mode    string // empty unless it has shared or limited holders
	Holders []Holder
	Waiters int
}

// Holder is one holder of a name.
type Holder struct {
	Token string
	Lease time.Duration // what is left; negative if it has no end
}

// Inspect returns the state of each name, in order.
func (s *Store) Inspect(ctx context.Context, names ...string) ([]State, error) {
	commands := make([]Command, len(names))
	for i, name := range names {
		commands[i] = s.onName(batch.Acquire, s.Keys(name), "", nil, "inspect")
		s.batch.Start(commands[i].op)
	}
	states := make([]State, len(names))
	for i, c := range commands {
		raw := s.batch.Wait(ctx, nil, c.op)
		if raw.Kind == batch.Unanswered {
			return nil, raw.Err
		}
		if len(raw.List) < 2 {
			return nil, errUnexpected
		}
		states[i] = readState(raw.List)
	}
	return states, nil
}

// readState reads the number of waiters, the mode, and each holder's token and lease.
func readState(list []string) State {
	state := State{Mode: list[1]}
	state.Waiters, _ = strconv.Atoi(list[0])
	for rest := list[2:]; len(rest) >= 2; rest = rest[2:] {
		ms, _ := strconv.ParseInt(rest[1], 10, 64)
		state.Holders = append(state.Holders, Holder{rest[0], time.Duration(ms) * time.Millisecond})
	}
	return state
}
