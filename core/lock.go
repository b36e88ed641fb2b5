package core

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/redlatch/redlatch/core/internal/batch"
	"github.com/redlatch/redlatch/core/internal/keys"
)

// A Lock is one granted acquisition. It is safe for concurrent use. Unless it is
// lost, it is held, and renewed, until [Lock.Unlock].
type Lock struct {
	settings
	locker *Locker
	parent context.Context // for its values
	token  string
	holds  []hold
	once   *claim // nil unless this is the claim of a Once call
	queued bool

	mu      sync.Mutex
	taken   int       // holds[:taken] are ours
	granted bool      // handed to the caller
	since   time.Time // the start of the acquisition, then of the hold
	ended   error     // nil while held; then ErrNotHeld, or why it was lost
	timer   *time.Timer
	renewAt time.Time
	fence   int64
	ctx     context.Context
	cancels []context.CancelCauseFunc

	unlocking sync.Mutex
	released  bool
}

// A hold is a Lock's share in one name.
type hold struct {
	waiter
	lock    *Lock
	keys    keys.Set
	expires time.Time // guarded by Lock.mu; always before the lease ends in Redis

	// These belong to the acquiring goroutine.
	crowded  bool // others were waiting here when it began
	touched  bool // Redis may have a grant or a place in the queue for it
	answered bool // the last call ended its wait
	heard    bool // a message has reached it
}

// Token identifies this hold, for [Locker.Unlock]. It starts with a fresh
// UUIDv7; treat the rest as opaque.
func (k *Lock) Token() string { return k.token }

// Context returns a context that ends at Unlock or, with a cause that matches
// [ErrLost], when the lock is lost. Short of a paused process, a Redis that
// loses the key or an unlock from elsewhere, it ends before anyone else can be
// granted the lock. It has the acquiring context's values, and neither its
// deadline nor its cancellation.
func (k *Lock) Context() context.Context {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.ctx == nil {
		k.ctx = k.bind(context.WithoutCancel(k.parent))
	}
	return k.ctx
}

// Unlock ends the lock's context and releases the lock. It ignores the
// cancellation of ctx and is bounded by [WithTimeout].
//
// It returns [ErrLost] if the hold had ended before, and [ErrNotHeld] if it was
// released before. After [ErrUnavailable] the release goes on in the background,
// and Unlock may be called again.
func (k *Lock) Unlock(ctx context.Context) error {
	k.unlocking.Lock()
	defer k.unlocking.Unlock()
	if k.released {
		return k.state()
	}
	wasHeld := k.stop()
	gone, failure := k.release(context.WithoutCancel(ctx))
	k.released = failure == nil
	k.retire()
	if wasHeld && gone {
		k.mu.Lock()
		k.ended = errGone
		k.mu.Unlock()
	}
	if wasHeld {
		k.report()
	}
	if err := k.state(); errors.Is(err, ErrLost) {
		return err
	}
	return failure
}

// release frees every name, and reports whether one was found to be gone.
func (k *Lock) release(ctx context.Context) (gone bool, failure error) {
	ops := make([]*batch.Op, 0, 1)
	for i := range k.holds {
		ops = append(ops, k.locker.batch.Start(releaseOp(k.holds[i].keys, k.token)))
	}
	for i, op := range ops {
		h := &k.holds[i]
		switch reply := k.locker.batch.Wait(ctx, nil, op); {
		case reply.Err != nil:
			failure = unavailable(reply.Err)
			k.insist(releaseOp(h.keys, k.token), max(k.ttl, time.Until(h.expires)))
		case reply.N == 0 && !reply.Doubt && time.Now().Before(h.expires):
			// No earlier copy of this release ran, and the lease had time left.
			gone = true
		}
	}
	return gone, failure
}

// Extend makes the lease last at least ttl from now. It never shortens it.
func (k *Lock) Extend(ctx context.Context, ttl time.Duration) error {
	if ttl < time.Millisecond {
		return because(ErrInvalid, "the TTL is under 1 ms")
	}
	return k.prolong(ctx, ttl, func(h *hold) *batch.Op { return h.renewOp(ttl) })
}

// Fence returns a number above that of every earlier holder of the name, and the
// same number each time. A store that refuses writes with a lower fence than it
// has seen is safe from a holder that was paused past its lease.
//
// Fences rise even if Redis restarts empty, as long as its clock does not step
// back. Fence returns [ErrInvalid] unless the lock is exclusive and of one name.
func (k *Lock) Fence(ctx context.Context) (int64, error) {
	if k.mode() != "" || len(k.holds) != 1 {
		return 0, because(ErrInvalid, "only an exclusive lock of one name has a fence")
	}
	if fence, err := k.keepFence(0); fence != 0 || err != nil {
		return fence, err
	}
	if err := ctx.Err(); err != nil {
		return 0, err
	}
	reply := k.locker.batch.Do(ctx, k.holds[0].fenceOp())
	if reply.Err != nil && k.state() == nil {
		return 0, unavailable(reply.Err)
	}
	if reply.N == 0 {
		k.lose(errGone)
	}
	return k.keepFence(reply.N)
}

// keepFence returns the first fence that this hold was given.
func (k *Lock) keepFence(fence int64) (int64, error) {
	if err := k.state(); err != nil {
		return 0, err
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.fence == 0 {
		k.fence = fence
	}
	return k.fence, nil
}
