package core

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"time"

	"github.com/redlatch/redlatch/core/internal/keys"
	"github.com/redlatch/redlatch/core/internal/store"
	"github.com/redlatch/redlatch/internal/bridge"
)

// Once is a lock, the claim, with a record beside it. The operation that grants the
// claim also marks the record, and the one that stores the attempt's end also
// releases the claim. So a mark without a live claim means that work began and did
// not end, and nobody knows what it did.
//
//	            claim                  conclude
//	no record ─────────► running ──────────────────► done, and replayed
//	    ▲                │  │  ▲  ╲ conclude
//	    └─── unclaim ────┘  │  │   ╲───────────► failed
//	   (to the record       │  └──── claim ────────┘
//	    before)             └─► the claim ends without either: the outcome is unknown

// storeFor is how long a change to a record is retried in the background.
const storeFor = 2 * time.Minute

// Once runs fn once for key, and gives its result to every later call, with
// replayed true, for as long as [WithRetention]. Keys follow the rules of lock
// names and never collide with them.
//
// fn runs under a lock, as in [Locker.Do]. A duplicate waits for the result; with
// [WithWait] it gives up with [ErrHeld]. The fingerprint stands for the input: a
// call with another one gets [ErrMismatch].
//
// An error from fn is returned and not stored, so the next call runs fn again.
// But nobody knows what was done if fn panics or its process dies, or if it fails
// after a lock was lost: its own, one that ctx ends with, or one whose [ErrLost] it
// returns. Later calls then get [ErrOutcomeUnknown] unless they have [WithRerun].
// fn can say the same, after a timeout for example, by returning an error that
// wraps ErrOutcomeUnknown. A record that cannot be read is an error, and never a
// reason to run fn.
//
// If the result cannot be stored, Once returns it all the same and keeps trying
// for two minutes. If a newer attempt has begun, it returns the result and [ErrLost].
func (l *Locker) Once(ctx context.Context, key string, fingerprint []byte, fn func(context.Context) ([]byte, error), opts ...OnceOption) (result []byte, replayed bool, err error) {
	s, err := configure(opts)
	switch {
	case err != nil:
		return nil, false, err
	case s.mode() != "" || s.fixed || s.maxHold > 0 || s.minHold > 0:
		return nil, false, because(ErrInvalid, "WithShared, WithLimit, WithoutRenewal, WithMaxHold and WithMinHold do not apply to Once")
	case fn == nil:
		return nil, false, errNilFunc
	}
	if err := l.admit(ctx, key); err != nil {
		return nil, false, err
	}
	h, err := l.newHold(ctx, s, []string{keys.Claim(key)})
	if err != nil {
		return nil, false, err
	}

	c := newClaim(h, fingerprint)
	a := newAcquisition(ctx, h, c)
	k, err := a.run()
	switch {
	case err != nil:
		return nil, false, err
	case k != nil:
		result, err = c.attempt(ctx, k, a.last.Attempt, fn)
		return result, false, err
	}
	result, err = c.replay(a.last.Record)
	if err != nil {
		a.observe(EventRefused)
		return nil, false, err
	}
	a.observe(EventReplayed)
	return result, true, nil
}

// A claim is the request of a Once call.
type claim struct {
	hold  *hold
	store *store.Store
	terms store.Claim
}

func newClaim(h *hold, fingerprint []byte) *claim {
	sum := sha256.Sum256(fingerprint)
	c := &claim{hold: h, store: h.locker.store, terms: store.Claim{
		Token: h.token, TTL: h.ttl, Fingerprint: hex.EncodeToString(sum[:]), Retention: h.retention, Rerun: h.rerun,
	}}
	// Work can outlast the retention, and its mark must outlast the work.
	h.onRenew = func() { c.store.KeepMark(h.names[0], c.terms).Go() }
	// A result is stored even after a loss, when Redis may still have the claim. Were
	// that given back first, the next caller would be told that the outcome is unknown.
	h.outlivesLoss = true
	return c
}

func (c *claim) ask(name keys.Set, how store.Approach) store.Command {
	return c.store.Claim(name, c.terms, how)
}

// A hand-off neither reads the record nor marks it.
func (c *claim) completeByHandoff() bool { return false }

func (c *claim) withdraw(name keys.Set) store.Command { return c.unclaim(name, 0) }

func (c *claim) releaseLate(name keys.Set, grant store.Reply) store.Command {
	return c.unclaim(name, grant.Attempt)
}

// unclaim tries harder than other clean-ups, since a wrong mark would outlast the
// lease by far.
func (c *claim) unclaim(name keys.Set, begun int) store.Command {
	return c.store.Unclaim(name, c.terms, begun).Stubbornly().Until(c.hold.cleanUpDeadline(storeFor))
}

// replay answers the call from the record that Redis returned in place of a claim.
func (c *claim) replay(stored string) ([]byte, error) {
	rec, err := decodeRecord(stored)
	switch {
	case err != nil:
		return nil, err
	case rec.fingerprint != c.terms.Fingerprint:
		return nil, ErrMismatch
	case rec.state != stateDone:
		return nil, ErrOutcomeUnknown
	}
	return rec.result, nil
}

// attempt runs fn as attempt n under the claim's lock k, and records how it ended.
func (c *claim) attempt(ctx context.Context, k *Lock, n int, fn func(context.Context) ([]byte, error)) (result []byte, err error) {
	run := &bridge.Attempt{Number: n}
	end := record{state: stateFailed, attempt: n, fingerprint: c.terms.Fingerprint, claim: c.terms.Token[:uuidLen]}
	known := false
	defer func() { // also if fn does not return
		switch {
		case known:
		case run.NotBegun:
			c.conclude(ctx, end)
		default: // releasing the claim alone leaves the mark
			err = k.finish(ctx, err)
		}
	}()
	work := c.hold.bind(bridge.WithAttempt(ctx, run))
	result, err = fn(work)
	if err != nil && c.cutOff(work, err) {
		return nil, err
	}
	known = true

	if err != nil {
		c.conclude(ctx, end)
		return nil, err
	}
	end.state, end.result = stateDone, result
	if c.conclude(ctx, end) == store.Refused {
		return result, because(ErrLost, "a newer attempt began, so this result was not stored")
	}
	return result, nil
}

// cutOff reports whether work that failed with err may have been stopped halfway.
func (c *claim) cutOff(work context.Context, err error) bool {
	// The context tells of any lock that it ends with, but it keeps only its first
	// cause. So a loss of the claim after a cancellation shows only in the hold.
	stoppedByLoss := work.Err() != nil && errors.Is(context.Cause(work), ErrLost)
	return stoppedByLoss || c.hold.isLost() || errors.Is(err, ErrLost) || errors.Is(err, ErrOutcomeUnknown)
}

// conclude stores the end of the attempt and releases the claim. That works after
// the lease too, and is Refused only if the record is another's, as when a newer
// attempt has begun. If it is Unanswered, it goes on in the background.
func (c *claim) conclude(ctx context.Context, end record) store.Outcome {
	h, stored := c.hold, end.encode()
	if h.end() {
		defer h.reportEnd()
	}
	reply := c.store.Conclude(h.names[0], c.terms, stored).Do(context.WithoutCancel(ctx))
	if reply.Outcome != store.Unanswered {
		h.unregister()
		return reply.Outcome
	}
	// The token stays registered meanwhile, so that nothing gives the claim back first.
	c.store.Conclude(h.names[0], c.terms, stored).Stubbornly().Until(time.Now().Add(storeFor)).GoThen(func(reply store.Reply) {
		h.unregister()
		if reply.Outcome == store.Unanswered {
			h.logError("redlatch: gave up storing a Once record", reply.Err)
		}
	})
	h.logError("redlatch: storing a Once record failed; retrying", reply.Err)
	return store.Unanswered
}
