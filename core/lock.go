package core

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redlatch/redlatch/core/internal/store"
	"github.com/redlatch/redlatch/internal/bridge"
)

// A Lock is one granted acquisition. It is safe for concurrent use. Unless it is
// lost, it is held, and renewed, until [Lock.Unlock].
type Lock struct {
	bridgeTenure //nolint:unused // package bridge reaches it through an interface

	hold   *hold
	fences atomic.Pointer[[]atomic.Int64] // by name. Each is 0 until it is drawn, and then never changes.

	makeContext sync.Once
	ctx         context.Context

	unlocking gate // lets one Unlock run at a time, and guards released
	released  bool // Redis has answered the release of every name
}

// bridgeTenure is an alias so that the embedded field is not exported.
type bridgeTenure = bridge.Tenure //nolint:unused // as above

// Token identifies this hold, for [Locker.Unlock] and [Locker.Extend]. It starts
// with a fresh UUIDv7; treat the rest as opaque.
func (k *Lock) Token() string { return k.hold.token }

// Context returns a context that ends at Unlock or, with a cause that matches
// [ErrLost], when the lock is lost. Short of a paused process, a Redis that
// loses the key or an unlock from elsewhere, it ends before anyone else can be
// granted the lock. It has the acquiring context's values, and neither its
// deadline nor its cancellation.
func (k *Lock) Context() context.Context {
	k.makeContext.Do(func() { k.ctx = k.bind(context.WithoutCancel(k.hold.parent)) })
	return k.ctx
}

// Unlock ends the lock's context and releases the lock. It ignores the
// cancellation of ctx and is bounded by [WithTimeout].
//
// It returns [ErrLost] if the hold had ended before, and [ErrNotHeld] if it was
// released before. After [ErrUnavailable] the release goes on in the background,
// and Unlock may be called again.
func (k *Lock) Unlock(ctx context.Context) error {
	k.unlocking.enter()
	defer k.unlocking.leave()
	h := k.hold
	if k.released {
		return h.endIfOverdue()
	}

	// The holder's context ends before the release is sent, so before anyone else can
	// get in. A hold that was lost is released all the same: Redis may still have it.
	whole := h.end()
	gone, failure := k.release(context.WithoutCancel(ctx))
	k.released = failure == nil
	h.giveUp()
	if whole && gone {
		h.foundGone()
	}
	if whole {
		h.reportEnd()
	}
	if err := h.endIfOverdue(); errors.Is(err, ErrLost) {
		return err
	}
	return failure
}

// release frees every name in Redis, and reports whether one was found to be gone.
func (k *Lock) release(ctx context.Context) (gone bool, failure error) {
	h := k.hold
	command := func(i int) store.Command { return h.locker.store.Release(h.names[i], h.token) }
	store.DoEach(ctx, len(h.names), command, func(i int, reply store.Reply) {
		switch reply.Outcome {
		case store.Unanswered:
			failure = unavailable(ctx, reply.Err)
			command(i).Until(h.cleanUpDeadline(time.Until(h.trustedUntil(i)))).Go()
		case store.Refused:
			// That proves a loss only if no earlier copy of this release can have run,
			// and the lease cannot have run out since the holder was done.
			gone = gone || !reply.Doubt && time.Now().Before(h.trustedUntil(i))
		}
	})
	return gone, failure
}

func (c *config) checkExtension(ttl time.Duration) error {
	if ttl < time.Millisecond {
		return because(ErrInvalid, "the TTL is under 1 ms")
	}
	return c.checkLease(ttl)
}

// Extend makes the lease last at least ttl from now. It never shortens it. It returns
// [ErrLost] if the lock has been lost.
func (k *Lock) Extend(ctx context.Context, ttl time.Duration) error {
	if err := k.hold.locker.checkExtension(ttl); err != nil {
		return err
	}
	return k.hold.renewNow(ctx, ttl, func(i int) store.Command { return k.hold.renewal(i, ttl) })
}
