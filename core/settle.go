package core

import (
	"context"
	"fmt"
	"iter"
	"time"

	"github.com/google/uuid"

	"github.com/redlatch/redlatch/core/internal/keys"
	"github.com/redlatch/redlatch/core/internal/memory"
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
}

// resolvedVersion is the version of the UUID in a record that Resolve wrote. It has the
// layout of a token's UUIDv7.
const resolvedVersion = 8

// keptByResolve is how many bytes at the end of that UUID are the attempt's. By them a tombstone
// covers the attempt's mark too.
const keptByResolve = 6

var (
	errNoRecord   = because(ErrNotHeld, "the key has no record")
	errBadAttempt = because(ErrInvalid, "attempts count from 1")
)

// InspectOnce returns the record of a [Locker.Once] key, or [ErrNotHeld] if it has none.
func (l *Locker) InspectOnce(ctx context.Context, key string) (Record, error) {
	if err := l.admit(ctx, key); err != nil {
		return Record{}, err
	}
	found, _, err := describeRecord(ctx, key, l.peek(key).Do(ctx))
	return found, err
}

// Unresolved yields, in no order, each record whose outcome is unknown and whose key
// starts with prefix, taken literally. Settle it with [Locker.Resolve] if the work was
// done, and with [Locker.ForgetUnknown] if it was not and never will be.
//
// It scans as [Locker.List] does, with the same errors, and reads the start of every
// record under the prefix. It passes over those that cannot be read.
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
		found, _, err := describeRecord(ctx, onceKeys[i], reply)
		switch {
		case reply.Outcome == store.Unanswered:
			failure = err
		case found.State == RecordUnknown:
			unknown = append(unknown, found)
		}
	})
	return unknown, failure
}

// Resolve stores the true result of an attempt whose outcome is unknown, to be replayed
// as if the attempt had stored it. The record keeps its fingerprint and its expiry.
// Should the attempt still be alive, its own result is refused.
//
// Resolve changes no other record. It returns [ErrHeld] while a call has the key, and
// [ErrNotHeld] if there is no record, if it is of another attempt, or if its outcome is
// known. To repeat a Resolve that took effect, with the same result, is no error.
//
// For the key of an Idempotent route, use httplock's Resolve.
func (l *Locker) Resolve(ctx context.Context, key string, attempt int, result []byte) error {
	if attempt < 1 {
		return errBadAttempt
	}
	if err := l.admit(ctx, key); err != nil {
		return err
	}
	found, rec, err := describeRecord(ctx, key, l.peek(key).Do(ctx))
	if err != nil {
		return err
	}
	// The script compares with the UUID that was read, so a late copy of this call cannot
	// hit a newer attempt that has the same number, after a Forget.
	marked := rec.claim
	repeated := found.State == RecordDone && uuid.MustParse(marked).Version() == resolvedVersion
	if repeated {
		found.State = RecordUnknown // as the first call found it
	}
	if err := found.checkUnknown(attempt); err != nil {
		return err
	}
	if !repeated {
		id, err := uuid.NewV7()
		if err != nil {
			return err
		}
		id[6] = resolvedVersion<<4 | id[6]&0x0f
		rec.claim = id.String()[:uuidLen-2*keptByResolve] + marked[uuidLen-2*keptByResolve:]
	}
	rec.state, rec.result = stateDone, result
	name, stored := l.store.Keys(keys.Claim(key)), rec.encode()
	switch reply := l.store.Resolve(name, marked, attempt, stored).Do(ctx); {
	case reply.Outcome == store.Done:
		l.remember(memory.Entry{Key: name.Lock, Value: stored, Expires: reply.Sent.Add(reply.Life), Seen: reply.Sent}, nil)
		return nil
	case reply.Outcome == store.Unanswered:
		return unavailable(ctx, reply.Err)
	case repeated:
		return because(ErrNotHeld, "the attempt has been resolved with another result")
	}
	return l.Resolve(ctx, key, attempt, result) // the key has just changed: find out how
}

func (r Record) checkUnknown(attempt int) error {
	switch {
	case r.State == RecordRunning:
		return because(ErrHeld, "a call has the key, so its outcome is not unknown")
	case r.State != RecordUnknown:
		return because(ErrNotHeld, fmt.Sprintf("the key's outcome is not unknown: it is %s", r.State))
	case r.Attempt != attempt:
		return because(ErrNotHeld, fmt.Sprintf("the key's last attempt is %d, not %d", r.Attempt, attempt))
	}
	return nil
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
	found := Record{Key: key, State: RecordFailed}
	if rec.claim != nobody {
		found.Attempt, found.Time, found.Age = rec.attempt, timeOf(id), ageOf(id)
	}
	switch {
	case rec.state == stateDone:
		found.State = RecordDone
	case reply.Claimed:
		found.State = RecordRunning
	case rec.state == stateRunning:
		found.State = RecordUnknown
	}
	return found, rec, nil
}
