package core

import (
	"context"
	"errors"

	"github.com/google/uuid"

	"github.com/redlatch/redlatch/internal/bridge"
)

// FromContext returns the innermost lock under which ctx was made. The claim of
// a [Locker.Once] does not count: it guards a key, not a resource.
func FromContext(ctx context.Context) (*Lock, bool) {
	k, ok := ctx.Value(lockKey{}).(*Lock)
	return k, ok
}

// Enclosing returns the lock of this Locker that has the name and under which ctx was
// made, however far out, if it is still held. Code that may be called with or without
// a lock asks it before it takes one, since locks are not reentrant.
func (l *Locker) Enclosing(ctx context.Context, name string) (*Lock, bool) {
	for k, ok := FromContext(ctx); ok; k, ok = FromContext(k.hold.parent) {
		if _, has := k.hold.indexOf(name); has && k.hold.locker == l && k.hold.endIfOverdue() == nil {
			return k, true
		}
	}
	return nil, false
}

// OnceKey returns, inside the function of a [Locker.Once], its key. That is what
// [Locker.Forget] and [Locker.Resolve] take, and what belongs under a unique index in
// the work's own transaction. Elsewhere it returns "".
func OnceKey(ctx context.Context) string {
	if a := bridge.AttemptOf(ctx); a != nil {
		return a.Key
	}
	return ""
}

// derivedKeys is the namespace of DeriveKey's UUIDs. It is a stored format, at the provider.
var derivedKeys = uuid.MustParse("6b1f0c52-8d3e-4a97-b4c1-72656c617463")

// DeriveKey returns, inside the function of a [Locker.Once] or a handler under Idempotent, a UUID for
// one step of the work, to pass to a provider as its idempotency key. It is the same on every attempt
// and instance and in every release, and does not show the key. So it makes [WithRerun] safe for as
// long as the provider keeps its keys. Elsewhere it returns [ErrInvalid].
func DeriveKey(ctx context.Context, step string) (string, error) {
	key := OnceKey(ctx)
	if key == "" {
		return "", because(ErrInvalid, "the context has no key to derive from: it is not that of a Once or an Idempotent")
	}
	return uuid.NewSHA1(derivedKeys, []byte(key+"\n"+step)).String(), nil // no key has a line break
}

// Attempt returns, inside the function of a [Locker.Once], how many times it has
// been started for its key, this time included. Elsewhere it returns 0.
func Attempt(ctx context.Context) int {
	if a := bridge.AttemptOf(ctx); a != nil {
		return a.Number
	}
	return 0
}

// NothingDone says, inside the function of a [Locker.Once], that if this attempt fails it has
// changed nothing, so the next call may run. Call it just before the failing return: it cannot
// be taken back. It does not cover a panic, or an error that wraps [ErrOutcomeUnknown], and
// speaks only for the innermost Once in ctx. Elsewhere it does nothing.
func NothingDone(ctx context.Context) {
	if a := bridge.AttemptOf(ctx); a != nil {
		a.NothingDone.Store(true)
	}
}

type lockKey struct{}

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
	return &holdContext{Context: child, cancel: cancel, parent: ctx, hold: h}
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
	cancel context.CancelCauseFunc
	parent context.Context
	hold   *hold
}

func (c *holdContext) Err() error {
	if err := c.Context.Err(); err != nil {
		return err
	}
	// Asking the parent has any enclosing hold read the clock. A context shows its end
	// before it passes that on to its children, so a loss may not have arrived here yet.
	if c.parent.Err() != nil {
		if cause := context.Cause(c.parent); errors.Is(cause, ErrLost) {
			c.cancel(cause)
		}
	}
	_ = c.hold.endIfOverdue()
	return c.Context.Err()
}
