package core

import (
	"strconv"
	"time"

	"github.com/redlatch/redlatch/core/internal/batch"
	"github.com/redlatch/redlatch/core/internal/keys"
)

// This file spells the script's operations. Their Lua headers say what they do.

// newOp builds an operation on a name's three keys and, if given, a fourth.
func newOp(class batch.Class, ks keys.Set, fourth string, args ...string) *batch.Op {
	all := []string{ks.Lock, ks.Queue, ks.Holders, fourth}
	if fourth == "" {
		all = all[:3]
	}
	return batch.NewOp(class, all, args...)
}

func durable(op *batch.Op) *batch.Op {
	op.Durable = true
	return op
}

func (h *hold) acquireOp(queue bool) (op *batch.Op) {
	k, channel, rerun := h.lock, "", ""
	if queue {
		channel = k.locker.channel
	}
	if k.rerun {
		rerun = "1"
	}
	if k.once == nil {
		op = newOp(batch.Acquire, h.keys, "", "acquire", k.token, k.mode(), millis(k.ttl), channel, millis(k.minHold))
		op.Plain = k.mode() == "" && k.minHold == 0 && !h.touched && !h.crowded
	} else {
		op = newOp(batch.Acquire, h.keys, h.keys.Record(), "claim", k.token, millis(k.ttl), channel, k.once.fingerprint, k.markTTL(), rerun)
	}
	op.Late = h.late
	return durable(op)
}

// markTTL is the expiry of a running attempt's record: a retention beyond its claim.
func (k *Lock) markTTL() string { return millis(max(k.retention, k.retention+k.ttl)) }

func (h *hold) keepOp() *batch.Op {
	return batch.NewOp(batch.Renew, []string{h.keys.Record()}, "keep", h.lock.token, h.lock.markTTL())
}

// undoOp takes back whatever acquireOp did. If the lock was granted its work may
// have run, so its minimum hold and its attempt stay.
func (h *hold) undoOp(granted bool) *batch.Op {
	k, began := h.lock, 0
	switch {
	case k.once == nil && granted:
		return releaseOp(h.keys, k.token)
	case k.once == nil:
		return newOp(batch.Release, h.keys, "", "leave", k.token, k.mode(), millis(k.ttl), k.locker.channel)
	case granted:
		began = k.once.attempt
	}
	return newOp(batch.Release, h.keys, h.keys.Record(), "unclaim", k.token, millis(k.ttl), k.locker.channel, strconv.Itoa(began))
}

func (h *hold) renewOp(ttl time.Duration) *batch.Op {
	if h.lock.mode() != "" {
		return durable(newOp(batch.Renew, h.keys, "", "renewShared", h.lock.token, millis(ttl)))
	}
	// One key, so that it works while the slot migrates.
	return durable(batch.NewOp(batch.Renew, []string{h.keys.Lock}, "renew", h.lock.token, millis(ttl)))
}

func (h *hold) fenceOp() *batch.Op {
	return durable(newOp(batch.Acquire, h.keys, h.keys.Fence(), "fence", h.lock.token))
}

func (h *hold) storeOp(record string) *batch.Op {
	return durable(newOp(batch.Release, h.keys, h.keys.Record(), "store", h.lock.token, record, millis(h.lock.retention)))
}

func releaseOp(ks keys.Set, token string) *batch.Op {
	return newOp(batch.Release, ks, "", "release", token)
}

// evictOp is a release that overrides a minimum hold.
func evictOp(ks keys.Set, token string) *batch.Op {
	return newOp(batch.Release, ks, "", "leave", token, "", "", "")
}

func inspectOp(ks keys.Set) *batch.Op { return newOp(batch.Acquire, ks, "", "inspect") }

func forgetOp(ks keys.Set, digest string) *batch.Op {
	return newOp(batch.Release, ks, ks.Record(), "forget", digest)
}

// millis rounds up, so that Redis never keeps a lease for less than was asked.
func millis(d time.Duration) string {
	ms := d.Milliseconds()
	if d%time.Millisecond > 0 {
		ms++
	}
	return strconv.FormatInt(ms, 10)
}
