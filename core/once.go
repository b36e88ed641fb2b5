package core

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"time"

	"github.com/redlatch/redlatch/core/internal/batch"
	"github.com/redlatch/redlatch/core/internal/keys"
	"github.com/redlatch/redlatch/internal/bridge"
)

// storeFor is how long a change to a record is retried in the background.
const storeFor = 2 * time.Minute

// errReplayed ends an acquisition that found a stored result.
var errReplayed = errors.New("replayed")

// claim is what a Lock needs to be the claim of a Once call.
type claim struct {
	fingerprint string
	attempt     int
	result      []byte // the stored one, on a replay
}

// Once runs fn once for key, and gives its result to every later call, with
// replayed true, for as long as [WithRetention]. Keys follow the rules of lock
// names and never collide with them.
//
// fn runs under a lock, as in [Locker.Do]. A duplicate waits for the result; with
// [WithWait] it gives up with [ErrHeld]. The fingerprint stands for the input: a
// call with another one gets [ErrMismatch].
//
// An error from fn is returned and not stored, so the next call runs fn again.
// But if fn panics, its process dies, or it fails after losing its lease, nobody
// knows what was done, and later calls get [ErrOutcomeUnknown] unless they have
// [WithRerun]. fn can say the same, after a timeout of its own for example, by
// returning an error that wraps ErrOutcomeUnknown. A record that cannot be read is an error, and never a reason to
// run fn.
//
// If the result cannot be stored, Once returns it all the same and keeps trying
// for two minutes. If a newer attempt has begun, it returns the result and [ErrLost].
func (l *Locker) Once(ctx context.Context, key string, fingerprint []byte, fn func(context.Context) ([]byte, error), opts ...OnceOption) (result []byte, replayed bool, err error) {
	sum := sha256.Sum256(fingerprint)
	k := &Lock{locker: l, parent: ctx, once: &claim{fingerprint: hex.EncodeToString(sum[:])}}
	if err := configure(&k.settings, opts); err != nil {
		return nil, false, err
	}
	if k.mode() != "" || k.fixed || k.maxHold > 0 || k.minHold > 0 {
		return nil, false, because(ErrInvalid, "WithShared, WithLimit, WithoutRenewal, WithMaxHold and WithMinHold do not apply to Once")
	}
	if fn == nil {
		return nil, false, errNilFunc
	}
	if err := l.admit(ctx, key); err != nil {
		return nil, false, err
	}
	if err := k.acquire(ctx, []string{keys.Claim(key)}); errors.Is(err, errReplayed) {
		return k.once.result, true, nil
	} else if err != nil {
		return nil, false, err
	}

	concluded := false
	defer func() {
		if !concluded { // the record goes on saying that an attempt began
			err = k.finish(ctx, err)
		}
	}()
	result, err = fn(k.workContext(ctx))
	if errors.Is(err, ErrOutcomeUnknown) || err != nil && !errors.Is(err, bridge.ErrNotBegun) && errors.Is(k.state(), ErrLost) {
		return nil, false, err
	}
	concluded = true
	if err != nil {
		k.conclude(ctx, stateFailed, nil)
		return nil, false, err
	}
	if !k.conclude(ctx, stateDone, result) {
		err = because(ErrLost, "a newer attempt began, so this result was not stored")
	}
	return result, false, err
}

// Attempt returns, inside the function of a [Locker.Once], how many times it has
// been started for its key, this time included. Elsewhere it returns 0.
func Attempt(ctx context.Context) int {
	if c, ok := ctx.Value(claimKey{}).(*claim); ok {
		return c.attempt
	}
	return 0
}

// settle answers a call from the record that Redis returned in place of a claim.
func (c *claim) settle(stored string) error {
	rec, err := decodeRecord(stored)
	switch {
	case err != nil:
		return err
	case rec.fingerprint != c.fingerprint:
		return ErrMismatch
	case rec.state != stateDone:
		return ErrOutcomeUnknown
	}
	c.result = rec.result
	return errReplayed
}

// conclude stores the end of the attempt and releases the claim, in one
// operation. It reports false if a newer attempt has begun.
func (k *Lock) conclude(ctx context.Context, state string, result []byte) bool {
	if k.stop() {
		defer k.report()
	}
	h := &k.holds[0]
	stored := record{state, k.once.attempt, k.once.fingerprint, k.token[:uuidLen], result}.encode()
	reply := k.locker.batch.Do(context.WithoutCancel(ctx), h.storeOp(stored))
	if reply.Err == nil {
		k.retire()
		return reply.N > 0
	}
	k.log("redlatch: storing a Once record failed; retrying", reply.Err)
	op := h.storeOp(stored)
	op.Deadline, op.Stubborn = time.Now().Add(storeFor), true
	op.Then = func(reply batch.Reply) {
		k.retire()
		if reply.Err != nil {
			k.log("redlatch: gave up storing a Once record", reply.Err)
		}
	}
	k.locker.batch.Go(op)
	return true
}
