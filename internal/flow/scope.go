package flow

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/redlatch/redlatch/core"
)

// A scope is the context that a guard gives its handler. Through it a guard further in finds
// the visits that enclose its own.
type scope struct {
	context.Context
	visit *Visit
}

type (
	visitKey   struct{} // finds the nearest Visit
	attemptKey struct{} // finds the nearest one that has an attempt
)

func (s *scope) Value(key any) any {
	if key == (visitKey{}) || key == (attemptKey{}) && s.visit.attempt != nil {
		return s.visit
	}
	return s.Context.Value(key)
}

func visitOf(ctx context.Context) *Visit {
	v, _ := ctx.Value(visitKey{}).(*Visit)
	return v
}

// enclosing yields the visits further out, nearest first.
func (v *Visit) enclosing(yield func(*Visit) bool) {
	for outer := v.outer; outer != nil && yield(outer); {
		outer = outer.outer
	}
}

// Outer returns the Call of the nearest guard further out, on whichever response, or nil.
func (v *Visit) Outer() Call {
	if v.outer == nil {
		return nil
	}
	return v.outer.call
}

// locksOf returns the locks under which ctx was made; core knows the innermost only.
func locksOf(ctx context.Context) []*core.Lock {
	var locks []*core.Lock
	if v := visitOf(ctx); v != nil {
		locks = slices.Clip(v.locks)
	}
	if innermost, ok := core.FromContext(ctx); ok && !slices.Contains(locks, innermost) {
		locks = append(locks, innermost)
	}
	return locks
}

// aim notes the names that the call is about to ask for. It refuses one whose own holds keep it from
// ever being granted them. An in-process call is left to wait, since the handler that made it may
// return without it.
func (v *Visit) aim(ctx context.Context, names []string) *Refusal {
	v.arrived, v.names = ctx, names
	for _, name := range names {
		own := 0
		for outer := range v.enclosing {
			if !outer.competesWith(v, name) {
				continue
			}
			if own++; !outer.guard.Mode.admits(v.guard.Mode, own) {
				return v.Misconfigured(fmt.Errorf("the request already holds %q through %s(%q) further out, and would wait for itself: mount only one of the two",
					name, outer.guard.Constructor, outer.guard.Label))
			}
		}
	}
	return nil
}

func (v *Visit) competesWith(inner *Visit, name string) bool {
	return v.guard.Locker == inner.guard.Locker && v.guard.Keyed == inner.guard.Keyed &&
		slices.Contains(v.names, name) && v.call.SameResponse(inner.call) && v.holds()
}

// holds reports whether the Visit still has its locks or its claim.
func (v *Visit) holds() bool {
	if v.attempt != nil {
		return v.attempt.claim.Err() == nil
	}
	// The scope also ends at a hang-up, which the hold outlasts.
	return v.locks[len(v.locks)-1].Context().Err() == nil
}

// A Mode is how a Guard holds its names. The zero value is exclusive, as a claim is.
type Mode struct {
	Shared bool
	Limit  int
}

// admits reports whether so many holders in this mode leave room for one in another.
func (m Mode) admits(other Mode, holders int) bool {
	return m == other && (m.Shared || holders < m.Limit)
}

// ended reports whether ctx has ended or is due to. A connection that was given the
// same deadline can fail before the context's timer has fired.
func ended(ctx context.Context) bool { return ctx.Err() != nil || overdue(ctx) }

func overdue(ctx context.Context) bool {
	deadline, timed := ctx.Deadline()
	return timed && !time.Now().Before(deadline)
}

// lost calls Err first, which makes a lock's context read the clock.
func lost(ctx context.Context) bool {
	return ctx.Err() != nil && errors.Is(context.Cause(ctx), core.ErrLost)
}
