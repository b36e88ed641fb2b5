package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/redlatch/redlatch/core/internal/keys"
	"github.com/redlatch/redlatch/core/internal/store"
	"github.com/redlatch/redlatch/internal/bridge"
)

// Once is a lock, the claim, with a record beside it. The operation that grants the
// claim also marks the record, and the one that stores the attempt's end also
// releases the claim. So a mark without a live claim means that work began and did
// not end well, and nobody knows what it did. Package retry decides which way an attempt ends.
//
//	              claim, resume                conclude
//	no record, ─────────────────► running ──────────────────► done, and replayed
//	or failed  ◄─────────────────  │  │                           ▲
//	   ▲        unclaim, suspend,  │  │ the claim ends            │ Resolve
//	   │        disclaim: to the   │  │ without any of these      │
//	   │        record before      │  └─────────────────────► unknown
//	   └───────────────────────────┘                          (with WithRerun, as failed)
//	         conclude, after NothingDone

// Once runs fn once for key, and gives its result to every later call, with
// replayed true, for as long as [WithRetention]. Keys follow the rules of lock
// names and never collide with them. One whose last part is empty, as from [Name] with
// a missing id, is [ErrInvalid].
//
// fn runs under a lock, as in [Locker.Do]. A duplicate waits for the result; with
// [WithWait] it gives up with [ErrHeld]. The fingerprint stands for the input: a
// call with another one gets [ErrMismatch].
//
// An error from fn is returned as it is. Nobody knows what was done then, nor if fn panics
// or its process dies. So later calls get [ErrOutcomeUnknown], unless fn called [NothingDone]
// before its error or they have [WithRerun]. [Locker.Resolve] and [Locker.ForgetUnknown]
// settle such a key. If ctx ends before fn starts, it does not start, and the key stays
// free. A record that cannot be read is an error, and never a reason to run fn. An fn that hangs
// has the key for as long as its process lives, unless there is [WithMaxHold].
//
// If the result cannot be stored, Once returns it all the same and keeps trying
// for two minutes, which [Locker.Shutdown] waits for. If a newer attempt has begun, or
// this one has been resolved, it returns the result and [ErrLost].
func (l *Locker) Once(ctx context.Context, key string, fingerprint []byte, fn func(context.Context) ([]byte, error), opts ...OnceOption) (result []byte, replayed bool, err error) {
	s, err := configure(opts)
	switch {
	case err != nil:
		return nil, false, err
	case s.mode() != "" || s.fixed || s.minHold > 0:
		return nil, false, because(ErrInvalid, "WithShared, WithLimit, WithoutRenewal and WithMinHold do not apply to Once")
	case fn == nil:
		return nil, false, errNilFunc
	case strings.HasSuffix(key, ":"):
		return nil, false, because(ErrInvalid, "the key's last part is empty, so all calls that lack that id would count as one")
	}
	if err := cmp.Or(l.checkLease(s.ttl), l.admit(ctx, key)); err != nil {
		return nil, false, err
	}
	h, err := l.newHold(ctx, s, []string{keys.Claim(key)})
	if err != nil {
		return nil, false, err
	}

	l.unfinished.attempts.Add(1)
	defer l.unfinished.attempts.Add(-1)
	c := newClaim(h, key, fingerprint)
	a := newAcquisition(ctx, h, c)
	k, err := a.run((*acquisition).takeTurns)
	switch {
	case err != nil:
		return nil, false, err
	case k != nil:
		result, err = c.attempt(ctx, k, a.last, fn)
		return result, false, err
	}
	stored := l.store.Fetch(ctx, h.names[0], a.last)
	switch stored.Outcome {
	case store.Refused: // it has just expired, or been forgotten
		return l.Once(ctx, key, fingerprint, fn, opts...)
	case store.Unanswered:
		err = unavailable(ctx, fmt.Errorf("%w: %w", bridge.ErrRecorded, stored.Err))
		a.observe(outcomeOf(err))
		return nil, false, err
	}
	rec, err := c.replay(stored.Record)
	if earlier, found := c.earlierFingerprint(rec, err); found {
		return l.Once(ctx, key, earlier, fn, opts...)
	}
	if rec.state == stateDone || errors.Is(err, ErrOutcomeUnknown) {
		l.rememberRead(h.names[0], stored.Record, a.last)
	}
	if err != nil {
		a.observe(EventRefused)
		if errors.Is(err, ErrOutcomeUnknown) {
			c.reportOldUnknown(rec.attempt)
		}
		return nil, false, err
	}
	a.observe(EventReplayed)
	return rec.result, true, nil
}
