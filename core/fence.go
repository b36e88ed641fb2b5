package core

import (
	"cmp"
	"context"
	"sync/atomic"

	"github.com/redlatch/redlatch/core/internal/store"
)

var errNilLock = because(ErrNotHeld, "there is no lock, and so no fence")

// Fence returns a number above that of every earlier holder of the name, and the
// same number each time. A store that refuses writes with a lower fence than it
// has seen is safe from a holder that was paused past its lease.
//
// Fences rise even if Redis restarts empty, as long as its clock does not step
// back. Fence returns [ErrInvalid] unless the lock is exclusive and of one name. On a
// nil Lock, which is what [FromContext] gives a handler that fails open, it returns
// [ErrNotHeld].
func (k *Lock) Fence(ctx context.Context) (int64, error) {
	switch {
	case k == nil:
		return 0, errNilLock
	case len(k.hold.names) != 1:
		return 0, because(ErrInvalid, "a lock of several names has a fence for each: use FenceOf")
	}
	return k.fence(ctx, 0)
}

// FenceOf is [Lock.Fence] for one name of an exclusive lock, such as one from
// [Locker.LockAll]. The first call draws the fences of all names in one round trip. It returns
// [ErrInvalid] for a name that the lock does not have.
func (k *Lock) FenceOf(ctx context.Context, name string) (int64, error) {
	if k == nil {
		return 0, errNilLock
	}
	i, has := k.hold.indexOf(name)
	if !has {
		return 0, because(ErrInvalid, "the name is not one of the lock's; build it with Name")
	}
	return k.fence(ctx, i)
}

// fence returns that of the i'th name.
func (k *Lock) fence(ctx context.Context, i int) (int64, error) {
	h := k.hold
	if h.mode() != "" {
		return 0, because(ErrInvalid, "only an exclusive lock has a fence")
	}
	if k.fences.Load() == nil {
		fences := make([]atomic.Int64, len(h.names))
		// Whoever wants one name's usually wants all.
		if k.fences.CompareAndSwap(nil, &fences) && len(fences) > 1 && cmp.Or(ctx.Err(), h.endIfOverdue()) == nil {
			h.locker.speculate(ctx, len(fences), h.fencing, func(i int, reply store.Reply) { h.noteFence(&fences[i], reply) })
		}
	}
	fence := &(*k.fences.Load())[i]
	var failure error
	if fence.Load() == 0 && h.endIfOverdue() == nil {
		failure = h.drawFence(ctx, i, fence)
	}
	if err := h.endIfOverdue(); err != nil {
		return 0, err
	}
	if failure != nil {
		return 0, failure
	}
	return fence.Load(), nil
}

func (h *hold) fencing(i int) store.Command { return h.locker.store.Fence(h.names[i], h.token) }

func (h *hold) noteFence(fence *atomic.Int64, reply store.Reply) {
	switch reply.Outcome {
	case store.Granted:
		fence.CompareAndSwap(0, reply.Fence) // of concurrent calls, all return the first
	case store.Refused:
		h.refused()
	}
}

// drawFence sets the fence of the i'th name, ends the hold, or returns an error.
func (h *hold) drawFence(ctx context.Context, i int, fence *atomic.Int64) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	reply := h.fencing(i).Do(ctx)
	if h.noteFence(fence, reply); reply.Outcome == store.Unanswered {
		return unavailable(ctx, reply.Err)
	}
	return nil
}
