package store

import (
	"strconv"
	"time"

	"github.com/redlatch/redlatch/core/internal/batch"
	"github.com/redlatch/redlatch/core/internal/keys"
)

// Peek is Recorded, with the start of a Once record, its Life, Claimed and Claimant, or Refused
// if there is no record.
func (s *Store) Peek(name keys.Set) Command {
	return s.onName(batch.Acquire, name, name.Record(), readPeek, "peek").at(batch.Reading)
}

// Read is Recorded, with all of a Once record, or Refused if there is none.
func (s *Store) Read(name keys.Set) Command {
	return s.onName(batch.Acquire, name, name.Record(), readRecord, "read")
}

// Resolve puts a record in the place of the mark with this UUID and attempt, unless the claim is held,
// or in that of the resolved record with this UUID. It is Done if the record is there now, and otherwise Refused.
func (s *Store) Resolve(name keys.Set, uuid string, attempt int, record string) Command {
	return s.onName(batch.Record, name, name.Record(), readResolve, "resolve", uuid, strconv.Itoa(attempt), record).at(batch.Reading).durable()
}

// Forget deletes a Once record if it is the one that an earlier Forget has found, so that a late
// copy cannot delete a newer one, and leaves a tombstone. It is Done if there is no record now,
// and Refused while an attempt runs. Otherwise it is Recorded, with the record's digest for its Record.
func (s *Store) Forget(name keys.Set, found Reply) Command {
	return s.onRecord(batch.Release, name, readForget, "forget", found.Record, found.UUID, millis(max(found.Life, time.Millisecond))).at(batch.Reading)
}

// readResolve reads the record's life, or 0.
func readResolve(raw batch.Reply) Reply {
	if raw.Number > 0 {
		return Reply{Outcome: Done, Life: time.Duration(raw.Number) * time.Millisecond}
	}
	return readDone(raw)
}

func readPeek(raw batch.Reply) Reply {
	if len(raw.List) == 4 {
		return Reply{Outcome: Recorded, Record: raw.List[0], Claimed: raw.List[1] == "1", Claimant: raw.List[2], Life: readMillis(raw.List[3])}
	}
	return readFlag(raw, Unanswered)
}

func readForget(raw batch.Reply) Reply {
	switch {
	case len(raw.List) == 3:
		return Reply{Outcome: Recorded, Record: raw.List[0], UUID: raw.List[1], Life: readMillis(raw.List[2])}
	case raw.Kind != batch.Number:
		return Reply{}
	case raw.Number < 0:
		return Reply{Outcome: Refused}
	}
	return Reply{Outcome: Done}
}
