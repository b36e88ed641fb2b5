package flow

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/internal/bridge"
)

// Lock runs the handler under the locks of some names.
func (v *Visit) Lock(ctx context.Context, names []string) *Refusal {
	if refusal := v.aim(ctx, names); refusal != nil {
		return refusal
	}
	wait := v.startWaiting()
	defer v.stopWaiting()
	asking, granted := v.suspendWhileQueued()
	err := v.guard.Locker.DoAll(asking, names, func(held context.Context) error {
		granted()
		v.stopWaiting()
		// A grant can cross with a hang-up, or with the loss of a claim further out.
		// Work that is not begun now stays safe to retry.
		if err := cmp.Or(v.resume(), ctx.Err(), held.Err()); err != nil {
			return err
		}
		v.runLocked(held)
		return nil
	}, append(slices.Clip(v.guard.LockOptions), wait)...)
	v.stopWaiting()

	if !v.ran {
		return v.denied(err, Held)
	}
	if errors.Is(err, core.ErrLost) {
		v.tellAll(func(n *news) { n.lost = true })
	}
	return nil
}

func (v *Visit) runLocked(held context.Context) {
	own, _ := core.FromContext(held)
	v.locks = append(locksOf(v.arrived), own)
	// An attempt further out sees neither this lock nor a deadline that was set between its guard
	// and this one. The scope itself also ends at the handler's own Unlock, which is no stop.
	stopped := func() bool { return ended(v.arrived) || lost(held) }
	for _, a := range v.attempts {
		defer a.watch(stopped)()
	}
	defer func() {
		if stay := v.stay(); stay != nil {
			bridge.Prolong(own, stay)
		}
	}()
	v.run(held)
}
