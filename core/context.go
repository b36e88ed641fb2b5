package core

import "context"

// FromContext returns the innermost lock under which ctx was made. The claim of
// a [Locker.Once] does not count: it guards a key, not a resource.
func FromContext(ctx context.Context) (*Lock, bool) {
	k, ok := ctx.Value(lockKey{}).(*Lock)
	return k, ok
}

// Attempt returns, inside the function of a [Locker.Once], how many times it has
// been started for its key, this time included. Elsewhere it returns 0.
func Attempt(ctx context.Context) int {
	n, _ := ctx.Value(attemptKey{}).(int)
	return n
}

type (
	lockKey    struct{}
	attemptKey struct{}
)

// bind returns a child of ctx that carries the Lock and ends with it.
func (k *Lock) bind(ctx context.Context) context.Context {
	return k.hold.bind(context.WithValue(ctx, lockKey{}, k))
}

// bind returns a child of ctx that ends with the hold.
func (h *hold) bind(ctx context.Context) context.Context {
	child, cancel := context.WithCancelCause(ctx)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.cancels = append(h.cancels, cancel)
	if !h.lease.Phase().Live() {
		h.cancelContexts()
	}
	return &holdContext{Context: child, parent: ctx, hold: h}
}

// cancelContexts ends the contexts of a hold that has ended. Only a loss is given as
// their cause. h.mu must be held.
func (h *hold) cancelContexts() {
	var cause error
	if phase := h.lease.Phase(); phase.Lost() {
		cause = phaseErrors[phase]
	}
	for _, cancel := range h.cancels {
		cancel(cause)
	}
}

// holdContext reads the clock in Err. A process that wakes from a pause may ask
// before its timers have fired, and must not be told to carry on.
type holdContext struct {
	context.Context
	parent context.Context
	hold   *hold
}

func (c *holdContext) Err() error {
	if c.Context.Err() == nil {
		// Either call may end c. The first does the same for any enclosing hold.
		_ = c.parent.Err()
		_ = c.hold.endIfOverdue()
	}
	return c.Context.Err()
}
