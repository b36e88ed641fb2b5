package core

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"sync/atomic"
	"time"

	"github.com/redlatch/redlatch/core/internal/keys"
	"github.com/redlatch/redlatch/core/internal/store"
	"github.com/redlatch/redlatch/internal/bridge"
)

// storeFor is how long a change to a record is retried in the background.
const storeFor = 2 * time.Minute

// A claim is the request of a Once call.
type claim struct {
	hold  *hold
	store *store.Store
	key   string
	terms store.Claim
	mark  mark

	disclaimed atomic.Bool // the attempt ended before its work began
}

func newClaim(h *hold, key string, fingerprint []byte) *claim {
	c := &claim{hold: h, store: h.locker.store, key: key, terms: store.Claim{
		Token: h.token, TTL: h.ttl, Fingerprint: digestOf(fingerprint), Retention: h.retention, Rerun: h.rerun,
	}}
	h.claim = c
	return c
}

// digestOf returns a fingerprint as a record has it.
func digestOf(fingerprint []byte) string {
	sum := sha256.Sum256(fingerprint)
	return hex.EncodeToString(sum[:])
}

func (c *claim) ask(name keys.Set, how store.Approach) store.Command {
	return c.store.Claim(name, c.terms, how)
}

// A hand-off neither reads the record nor marks it.
func (c *claim) completeByHandoff() bool { return false }

func (c *claim) withdraw(name keys.Set) store.Command { return c.unclaim(name, 0) }

// The mark of work that began stays, even if its end was stored. A mark that a late copy
// made after a Forget looks just like the real one on a replica that lacks that end.
func (c *claim) releaseLate(name keys.Set, grant store.Reply) store.Command {
	if c.disclaimed.Load() {
		return c.unclaim(name, 0)
	}
	return c.unclaim(name, grant.Attempt)
}

// unclaim tries harder than other clean-ups, since a wrong mark would outlast the
// lease by far. The command must be sent in the background.
func (c *claim) unclaim(name keys.Set, begun int) store.Command {
	l := c.hold.locker
	l.unfinished.attempts.Add(1)
	return c.store.Unclaim(name, c.terms, begun).Stubbornly().Until(c.hold.cleanUpDeadline(storeFor)).Finally(func(reply store.Reply) {
		// An outage ends one of these for every request, so only a shutdown logs them.
		if reply.Outcome == store.Unanswered && l.noteDropped() {
			c.hold.logError("redlatch: gave up taking back a Once claim", reply.Err)
		}
		l.unfinished.attempts.Add(-1)
	})
}

// insideItself reports whether the call was made in a live attempt at the same key.
func (c *claim) insideItself() bool {
	for run := bridge.AttemptOf(c.hold.parent); run != nil; run = run.Outer {
		if outer, claimed := run.Mark.(*claim); claimed && outer.key == c.key && outer.store == c.store && outer.hold.live() {
			return true
		}
	}
	return false
}

// replay answers the call from the record that Redis returned in place of a claim.
func (c *claim) replay(stored string) (record, error) {
	rec, err := decodeRecord(stored)
	switch {
	case err != nil:
		return rec, err
	case rec.fingerprint != c.terms.Fingerprint:
		return rec, ErrMismatch
	case rec.state != stateDone:
		return rec, ErrOutcomeUnknown
	}
	return rec, nil
}

// earlierFingerprint takes what replay has returned. It reports whether a record that does not match
// is this call's all the same, under the fingerprint that an earlier release of a middleware gave it.
func (c *claim) earlierFingerprint(rec record, err error) (_ []byte, found bool) {
	if errors.Is(err, ErrMismatch) {
		for _, earlier := range bridge.Earlier(c.hold.parent, c.key) {
			if digestOf(earlier) == rec.fingerprint {
				return earlier, true
			}
		}
	}
	return nil, false
}
