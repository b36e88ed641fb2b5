package store

import (
	"context"
	"strings"
	"sync"

	"github.com/redlatch/redlatch/core/internal/keys"
)

// fetches are the reads of large records that are on their way. Callers that want the
// same record share one: retries come in crowds, and each reply takes Redis's memory.
type fetches struct {
	mu       sync.Mutex
	byRecord map[fetchID]*fetch
}

// A record's start names its attempt, whose result is written once. So a read that began
// before a caller saw that start is as good to that caller as its own.
type fetchID struct{ key, start string }

type fetch struct {
	done  chan struct{}
	reply Reply // final once done is closed
}

// Fetch completes the reply of a Claim that is Recorded. It is Recorded, with all of the
// record, or Refused if the record has gone or changed since.
func (s *Store) Fetch(ctx context.Context, name keys.Set, claimed Reply) Reply {
	if claimed.recordSize == 0 {
		return claimed
	}
	id := fetchID{name.Lock, claimed.Record}
	f, first := s.fetches.join(id)
	if first {
		read := s.Read(name)
		// A plain GET spares Redis copying the record into Lua, and hashing it there.
		read.op.ReplySize, read.op.Shortcut, read.op.Begins = claimed.recordSize, []any{"get", name.Record()}, id.start
		read.GoThen(func(reply Reply) {
			if reply.Outcome == Recorded && !strings.HasPrefix(reply.Record, id.start) {
				reply = Reply{Outcome: Refused}
			}
			s.fetches.finish(id, reply)
		})
	}
	select {
	case <-f.done:
		return f.reply
	case <-ctx.Done():
		return Reply{Err: ctx.Err()}
	}
}

func (all *fetches) join(id fetchID) (f *fetch, first bool) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if f := all.byRecord[id]; f != nil {
		return f, false
	}
	f = &fetch{done: make(chan struct{})}
	all.byRecord[id] = f
	return f, true
}

func (all *fetches) finish(id fetchID, reply Reply) {
	all.mu.Lock()
	defer all.mu.Unlock()
	f := all.byRecord[id]
	delete(all.byRecord, id)
	f.reply = reply
	close(f.done)
}
