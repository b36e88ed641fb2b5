package store

import (
	"strconv"

	"github.com/redlatch/redlatch/core/internal/batch"
	"github.com/redlatch/redlatch/core/internal/keys"
)

// Peek is Recorded, with the start of a Once record and Claimed, or Refused if there is
// no record.
func (s *Store) Peek(name keys.Set) Command {
	return s.onName(batch.Acquire, name, name.Record(), readPeek, "peek")
}

// Resolve puts a record in the place of the mark with this UUID and attempt, unless the
// claim is held. It is Done if the record is there now, and otherwise Refused.
func (s *Store) Resolve(name keys.Set, uuid string, attempt int, record string) Command {
	return s.onName(batch.Record, name, name.Record(), readDone, "resolve", uuid, strconv.Itoa(attempt), record).durable()
}

// Forget deletes a Once record if it has this digest, so that a late copy cannot
// delete a newer one. It is Done if there is no record now, and Refused while an
// attempt runs. Otherwise it is Recorded, with the record's digest for its Record.
func (s *Store) Forget(name keys.Set, digest string) Command {
	return s.onName(batch.Release, name, name.Record(), readForget, "forget", digest)
}

func readPeek(raw batch.Reply) Reply {
	if len(raw.List) == 2 {
		return Reply{Outcome: Recorded, Record: raw.List[0], Claimed: raw.List[1] == "1"}
	}
	return readFlag(raw, Unanswered)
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
