package httplock

import (
	"context"
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	"github.com/redlatch/redlatch/core"
)

// A scope is the context that a guard gives its handler. Through it a guard further
// in finds those that enclose it. Its plain fields are set before the handler starts
// and never after, so any goroutine of the handler may read them.
type scope struct {
	context.Context
	outer    *scope // nil in the outermost guard
	guard    *guard
	exchange Exchange
	response http.Header // its identity stands for the response
	body     *body       // nil if the guard leaves it to stream
	names    []string    // of the locks, or the one key of the claim

	// locks are all that the handler runs under, outermost first. A Lock's own is
	// the last. They include those that the application took with core.
	locks []*core.Lock

	attempt *attempt        // nil unless the guard records
	arrived context.Context // the request's own; nil unless the guard is a Lock
	overrun atomic.Bool     // a timeout further in has fired, and the handler may go on
}

type (
	scopeKey     struct{} // finds the nearest scope
	recordingKey struct{} // finds the nearest one that has an attempt
)

func (s *scope) Value(key any) any {
	if key == (scopeKey{}) || key == (recordingKey{}) && s.attempt != nil {
		return s
	}
	return s.Context.Value(key)
}

func scopeOf(ctx context.Context) *scope {
	s, _ := ctx.Value(scopeKey{}).(*scope)
	return s
}

// enclosing yields the scopes further out, nearest first.
func (s *scope) enclosing(yield func(*scope) bool) {
	for outer := s.outer; outer != nil && yield(outer); {
		outer = outer.outer
	}
}

// sameResponse tells a guard further along one chain from one that serves a request
// which the handler made in-process. Writers wrap each other freely, but those of
// one response share its header map.
func (s *scope) sameResponse(other *scope) bool {
	chained, tells := s.exchange.(Chained)
	return reflect.ValueOf(s.response).Pointer() == reflect.ValueOf(other.response).Pointer() || tells && chained.SameChain(other.exchange)
}

// locksOf returns the locks under which ctx was made; core knows the innermost only.
func locksOf(ctx context.Context) []*core.Lock {
	var locks []*core.Lock
	if s := scopeOf(ctx); s != nil {
		locks = slices.Clip(s.locks)
	}
	if innermost, ok := core.FromContext(ctx); ok && !slices.Contains(locks, innermost) {
		locks = append(locks, innermost)
	}
	return locks
}

// holds reports whether the scope still has its locks or its claim.
func (s *scope) holds() bool {
	if s.attempt != nil {
		return s.Err() == nil
	}
	// The scope's own context also ends at a hang-up, which the hold outlasts.
	return s.locks[len(s.locks)-1].Context().Err() == nil
}

// stopped reports whether a Lock's handler has been told to stop. The scope itself
// also ends at the handler's own Unlock, which is no stop.
func (s *scope) stopped() bool { return s.arrived != nil && (ended(s.arrived) || lost(s)) }

// selfConflict returns an error if the request's own holds keep it from ever being
// granted one of its names. An in-process request is left to wait, since the
// handler that made it may return without it.
func (s *scope) selfConflict() error {
	for _, name := range s.names {
		own := 0
		for outer := range s.enclosing {
			if !outer.competesWith(s, name) {
				continue
			}
			own++
			if !outer.guard.mode.admits(s.guard.mode, own) {
				return fmt.Errorf("the request already holds %q through %s(%q) further out, and would wait for itself: mount only one of the two",
					name, outer.guard.constructor, outer.guard.label)
			}
		}
	}
	return nil
}

func (s *scope) competesWith(inner *scope, name string) bool {
	return s.guard.locker == inner.guard.locker && s.guard.records() == inner.guard.records() &&
		slices.Contains(s.names, name) && s.sameResponse(inner) && s.holds()
}

// mode is how a Lock holds its names. The zero value is exclusive, as a claim is.
type mode struct {
	shared bool
	limit  int
}

// admits reports whether so many holders in this mode leave room for one in another.
func (m mode) admits(other mode, holders int) bool {
	return m == other && (m.shared || holders < m.limit)
}

// ended reports whether ctx has ended or is due to. A connection that was given the
// same deadline can fail before the context's timer has fired.
func ended(ctx context.Context) bool { return ctx.Err() != nil || overdue(ctx) }

func overdue(ctx context.Context) bool {
	deadline, timed := ctx.Deadline()
	return timed && !time.Now().Before(deadline)
}

// detach returns ctx without its cancellation, which is how a client's hang-up
// arrives. What the server itself has set still counts: a deadline, and the end of
// one of the locks.
func detach(ctx context.Context, locks []*core.Lock) (_ context.Context, cleanUp func()) {
	detached := context.WithoutCancel(ctx)
	var stops []func()
	for _, k := range locks {
		held := k.Context()
		bound, cancel := context.WithCancelCause(detached)
		stop := context.AfterFunc(held, func() { cancel(context.Cause(held)) })
		detached, stops = bound, append(stops, func() { stop(); cancel(nil) })
	}
	if deadline, ok := ctx.Deadline(); ok {
		timed, stop := context.WithDeadline(detached, deadline)
		detached, stops = timed, append(stops, stop)
	}
	return detached, func() {
		for _, stop := range stops {
			stop()
		}
	}
}
