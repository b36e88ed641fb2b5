package store

import (
	"strconv"
	"time"

	"github.com/redlatch/redlatch/core/internal/batch"
	"github.com/redlatch/redlatch/core/internal/guard"
	"github.com/redlatch/redlatch/core/internal/keys"
	"github.com/redlatch/redlatch/core/internal/script"
)

// A Claim is what a token asks for when it asks to run a Once key.
type Claim struct {
	Token       string
	TTL         time.Duration
	Fingerprint string
	Retention   time.Duration
	Rerun       bool
}

// Claim is Acquire for a Once key. If Granted, it has also marked the record with
// the attempt that begins. If the record answers the call, it is Recorded.
func (s *Store) Claim(name keys.Set, claim Claim, how Approach) Command {
	return s.asking(s.onName(batch.Acquire, name, name.Record(), readClaim,
		"claim", claim.Token, millis(claim.TTL), s.replyTo(how), claim.Fingerprint, millis(claim.MarkLife()), flag(claim.Rerun)).at(batch.Claiming), how)
}

// KeepMark prolongs the mark of a running attempt. It is Done or Refused.
func (s *Store) KeepMark(name keys.Set, claim Claim) Command {
	// The first key only routes it. A proxy needs the lock's, since the record lives
	// where that does. Cluster refuses two keys while a migration has them apart.
	route := name.Lock
	if s.kind.isCluster() {
		route = name.Record()
	}
	return s.command(batch.Renew, []string{route, name.Record()}, readDone, "keep", claim.Token, millis(claim.MarkLife()))
}

// Suspend takes back the mark of an attempt that only waits, and has resumed so many
// times. It is Done, or Refused if it comes too late.
func (s *Store) Suspend(name keys.Set, claim Claim, resumed int) Command {
	return s.onName(batch.Record, name, name.Record(), readDone,
		"suspend", claim.Token, millis(claim.MarkLife()), millis(claim.beyond(claim.Retention)), strconv.Itoa(resumed))
}

// Resume marks the attempt again, which has then resumed so many times. It is Granted,
// or Refused if the attempt may not go on.
func (s *Store) Resume(name keys.Set, claim Claim, attempt, resumed int) Command {
	return s.onName(batch.Record, name, name.Record(), readGranted,
		"resume", claim.Token, millis(claim.MarkLife()), strconv.Itoa(resumed), strconv.Itoa(attempt), claim.Fingerprint).at(batch.Claiming).durable()
}

// Disclaim ends an attempt that never began. It takes back its mark, but for the
// fingerprint, and releases its claim. It is Done.
func (s *Store) Disclaim(name keys.Set, claim Claim) Command {
	return s.onName(batch.Record, name, name.Record(), readDone, "disclaim", claim.Token, millis(claim.Retention))
}

// Unclaim is Leave for a Claim, and also takes back its mark. begun is the attempt
// whose work has begun, or 0: that mark stays.
func (s *Store) Unclaim(name keys.Set, claim Claim, begun int) Command {
	return s.onName(batch.Withdraw, name, name.Record(), readDone,
		"unclaim", claim.Token, millis(claim.TTL), s.channel, strconv.Itoa(begun), millis(claim.Retention))
}

// Conclude stores the record of an attempt's end, and releases its claim, in one
// step. It is Done, Refused if there is a record that is not this token's, or Missing.
// The script calls it store.
func (s *Store) Conclude(name keys.Set, claim Claim, record string) Command {
	return s.onName(batch.Record, name, name.Record(), readConclude, "store", claim.Token, record, millis(claim.Retention)).durable()
}

// Restore is Conclude that stores even if Redis has lost the attempt's mark.
func (s *Store) Restore(name keys.Set, claim Claim, record string) Command {
	return s.onName(batch.Record, name, name.Record(), readDone, "restore", claim.Token, record, millis(claim.Retention)).durable()
}

// An unknown outcome is kept for longer than a result, since its key would run again
// before anyone has settled it: for so many retentions, up to so many days.
const unknownFor = 35

// MarkLife is the expiry of a running attempt's record. A crash leaves that as it is, so
// it already has the life of an unknown outcome, which is never under one retention.
func (c Claim) MarkLife() time.Duration {
	return c.beyond(max(c.Retention, unknownFor*min(c.Retention, 24*time.Hour)))
}

// beyond is the expiry of a record that is to outlast the claim by life.
func (c Claim) beyond(life time.Duration) time.Duration { return life + min(c.TTL, Forever-life) }

// readClaim reads a record with its size and its life, an attempt's number, or else as
// readAcquire does.
func readClaim(raw batch.Reply) Reply {
	switch {
	case len(raw.List) == 3:
		size, _ := strconv.Atoi(raw.List[1])
		return Reply{Outcome: Recorded, Record: raw.List[0], recordSize: size, Life: readMillis(raw.List[2]), Restoring: guard.Restoring(raw)}
	case len(raw.List) == 2:
		return readWithheld(raw, true)
	case raw.Number > 0:
		return Reply{Outcome: Granted, Attempt: int(raw.Number % script.Doubt), AfterUnknown: raw.Number > script.Doubt, LostAt: guard.LostAt(raw)}
	}
	return readAcquire(raw)
}

// readRecord reads a record, or 0.
func readRecord(raw batch.Reply) Reply {
	if raw.Kind == batch.Text {
		return Reply{Outcome: Recorded, Record: raw.Text}
	}
	return readFlag(raw, Unanswered)
}

// readConclude reads 1, 0 or -1.
func readConclude(raw batch.Reply) Reply {
	if raw.Number < 0 {
		return Reply{Outcome: Missing}
	}
	return readDone(raw)
}
