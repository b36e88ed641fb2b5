package store

import (
	"context"
	"strconv"
	"time"

	"github.com/redlatch/redlatch/core/internal/batch"
	"github.com/redlatch/redlatch/core/internal/keys"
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

// Forget deletes a Once record if it has this digest, so that a late copy cannot
// delete a newer one. It is Done if there is no record now, and Refused while an
// attempt runs. Otherwise it is Recorded, with the record's digest for its Record.
func (s *Store) Forget(name keys.Set, digest string) Command {
	return s.onName(batch.Release, name, name.Record(), readForget, "forget", digest)
}

func readForget(raw batch.Reply) Reply {
	switch {
	case raw.Kind == batch.Text:
		return Reply{Outcome: Recorded, Record: raw.Text}
	case raw.Kind != batch.Number:
		return Reply{}
	case raw.Number < 0:
		return Reply{Outcome: Refused}
	}
	return Reply{Outcome: Done}
}
