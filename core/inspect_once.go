package core

import (
	"context"
	"iter"
	"time"

	"github.com/google/uuid"

	"github.com/redlatch/redlatch/core/internal/keys"
	"github.com/redlatch/redlatch/core/internal/store"
)

// RecordState says how far a [Locker.Once] key has come.
type RecordState string

// The states.
const (
	RecordRunning RecordState = "running" // a call has the key, and runs or waits to; or Redis is paused
	RecordUnknown RecordState = "unknown" // an attempt began and left no result
	RecordFailed  RecordState = "failed"  // the last attempt failed, or none began; the next call runs
	RecordDone    RecordState = "done"    // its result is replayed
)

// Record is the state of one [Locker.Once] key at one moment.
type Record struct {
	Key     string
	State   RecordState
	Attempt int // the last that began, or 0

	// Time is when that attempt asked for the key, or when it was resolved, on the clock of the
	// machine that did so. It tells apart attempts that have one number, as after a Forget.
	Time time.Time

	// Age is the time since then, on this machine's clock.
	Age time.Duration

	// Life is how long Redis will keep the record. That of a running one is renewed.
	Life time.Duration

	// Owner is the [WithOwner] of the call that has a running key.
	Owner string

	// Paused marks a key that no call has, and that counts as running only until its master's pause ends.
	Paused bool

	// Resolved marks a result that [Locker.Resolve] has stored.
	Resolved bool
}

var errNoRecord = because(ErrNotHeld, "the key has no record")

// InspectOnce returns the record of a [Locker.Once] key, or [ErrNotHeld] if it has none.
func (l *Locker) InspectOnce(ctx context.Context, key string) (Record, error) {
	if err := l.admit(ctx, key); err != nil {
		return Record{}, err
	}
	found, _, err := describeRecord(ctx, key, l.peek(key).Do(ctx))
	return found, err
}

// inspectResult is bridge.Result.
func (l *Locker) inspectResult(ctx context.Context, key string) ([]byte, error) {
	if err := l.admit(ctx, key); err != nil {
		return nil, err
	}
	reply := l.store.Read(l.store.Keys(keys.Claim(key))).Do(ctx)
	switch found, _, err := describeRecord(ctx, key, reply); {
	case err != nil:
		return nil, err
	case found.State != RecordDone:
		return nil, because(ErrNotHeld, "the key has no result")
	}
	rec, err := decodeRecord(reply.Record)
	return rec.result, err
}

// Unresolved yields, in no order, each record whose outcome is unknown and whose key
// starts with prefix, taken literally. Settle it with [Locker.Resolve] if the work was
// done, and with [Locker.ForgetUnknown] if it was not and never will be.
//
// It scans as [Locker.List] does, with the same errors, and reads the start of every
// record under the prefix. It passes over those that cannot be read. It fails with
// [ErrUnavailable] if a pause leaves it in doubt about one.
func (l *Locker) Unresolved(ctx context.Context, prefix string) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		if err := l.unresolved(ctx, prefix, func(found Record) bool { return yield(found, nil) }); err != nil {
			yield(Record{}, err)
		}
	}
}

func (l *Locker) unresolved(ctx context.Context, prefix string, yield func(Record) bool) error {
	if err := l.admit(ctx); err != nil {
		return err
	}
	seen := map[string]bool{}
	for page, err := range l.store.ScanRecords(ctx, prefix) {
		if err != nil {
			return scanFailed(ctx, err)
		}
		unknown, err := l.unknownAmong(ctx, page)
		if err != nil {
			return err
		}
		for _, found := range unknown {
			if !seen[found.Key] && !yield(found) {
				return nil
			}
			seen[found.Key] = true
		}
	}
	return nil
}

// unknownAmong reads the records of a page of a scan.
func (l *Locker) unknownAmong(ctx context.Context, page []string) (unknown []Record, failure error) {
	var onceKeys []string
	for _, recordKey := range page {
		if key := keys.OnceKey(l.prefix, recordKey); checkName(key) == nil {
			onceKeys = append(onceKeys, key)
		}
	}
	store.DoEach(ctx, len(onceKeys), func(i int) store.Command { return l.peek(onceKeys[i]) }, func(i int, reply store.Reply) {
		found, rec, err := describeRecord(ctx, onceKeys[i], reply)
		switch {
		case reply.Outcome == store.Unanswered:
			failure = err
		case found.Paused && rec.state == stateRunning:
			failure = because(ErrUnavailable, "a master is paused, and results may still be on their way back to it")
		case found.State == RecordUnknown:
			unknown = append(unknown, found)
		}
	})
	return unknown, failure
}

func (l *Locker) peek(key string) store.Command { return l.store.Peek(l.store.Keys(keys.Claim(key))) }

// describeRecord reads the reply to a peek.
func describeRecord(ctx context.Context, key string, reply store.Reply) (Record, record, error) {
	switch reply.Outcome {
	case store.Unanswered:
		return Record{}, record{}, unavailable(ctx, reply.Err)
	case store.Refused:
		return Record{}, record{}, errNoRecord
	}
	rec, _, err := decodeHead(reply.Record)
	id, badID := uuid.Parse(rec.claim)
	if err != nil || badID != nil {
		return Record{}, record{}, errRecord
	}
	found := Record{Key: key, State: RecordFailed, Life: reply.Life}
	if rec.claim != nobody {
		found.Attempt, found.Time, found.Age = rec.attempt, timeOf(id), ageOf(id)
	}
	switch {
	case rec.state == stateDone:
		found.State, found.Resolved = RecordDone, id.Version() == resolvedVersion
	case reply.Claimed:
		found.State, found.Paused = RecordRunning, reply.Claimant == ""
		found.Owner = describeHolder(store.Holder{Token: reply.Claimant}).Owner
	case rec.state == stateRunning:
		found.State = RecordUnknown
	}
	return found, rec, nil
}
