package core

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"

	"github.com/google/uuid"

	"github.com/redlatch/redlatch/core/internal/keys"
	"github.com/redlatch/redlatch/core/internal/memory"
	"github.com/redlatch/redlatch/core/internal/store"
	"github.com/redlatch/redlatch/internal/bridge"
)

// resolvedVersion is the version of the UUID in a record that Resolve wrote. It has the
// layout of a token's UUIDv7.
const resolvedVersion = 8

// keptByResolve is how many bytes at the end of that UUID are the attempt's. By them a tombstone
// covers the attempt's mark too.
const keptByResolve = 6

var errBadAttempt = because(ErrInvalid, "attempts count from 1")

// Resolve stores the true result of an attempt whose outcome is unknown, to be replayed
// as if the attempt had stored it. The record keeps its fingerprint and its expiry.
// Should the attempt still be alive, its own result is refused.
//
// Resolve changes no other record. It returns [ErrHeld] while a call has the key, and
// [ErrNotHeld] if there is no record, if it is of another attempt, or if its outcome is
// known. To repeat a Resolve that took effect, with the same result, is no error. To correct
// one, run "redlatch resolve -force".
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
	if found.Resolved {
		found.State = RecordUnknown // as the first call found it
	}
	if err := cmp.Or(found.checkUnknown(attempt), found.checkReviewed(ctx)); err != nil {
		return err
	}
	// The script compares with the UUID that was read, so a late copy of this call cannot
	// hit a newer attempt that has the same number, after a Forget.
	replaced := rec.claim
	review, _ := bridge.ReviewOf(ctx)
	repeated := found.Resolved && !review.Correct
	if !repeated {
		if rec.claim, err = resolvedID(found, replaced); err != nil {
			return err
		}
	}
	rec.state, rec.result = stateDone, result
	name, stored := l.store.Keys(keys.Claim(key)), rec.encode()
	switch reply := l.store.Resolve(name, replaced, attempt, stored).Do(ctx); {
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

// resolvedID returns the UUID for a result that takes a record's place. Of two results that are put
// back after a loss the later UUID wins, so a correction's is later than the mistake's whatever the clocks say.
func resolvedID(found Record, replaced string) (string, error) {
	id, err := uuid.NewV7()
	if err != nil {
		return "", err
	}
	ms := timeOf(id).UnixMilli()
	if found.Resolved {
		ms = max(ms, found.Time.UnixMilli()+1)
	}
	binary.BigEndian.PutUint64(id[:], uint64(ms)<<16|resolvedVersion<<12|uint64(binary.BigEndian.Uint16(id[6:])&0x0fff))
	return id.String()[:uuidLen-2*keptByResolve] + replaced[uuidLen-2*keptByResolve:], nil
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

// checkReviewed refuses a record other than the one that an operator has decided on, if one has.
func (r Record) checkReviewed(ctx context.Context) error {
	if review, found := bridge.ReviewOf(ctx); found && !review.Time.Equal(r.Time) {
		return because(ErrNotHeld, "the record is not the one that was shown")
	}
	return nil
}
