// Package flow is what happens to a call at a middleware: it waits, is refused, fails open, or runs
// under a lock or a key's claim. It knows no transport, and writes no response.
//
// A transport has a [Guard] for each middleware. For each call it begins a [Visit], works out the
// call's names, and then asks for one of [Visit.Lock], [Visit.Once] and [Visit.Pass]. That either
// runs the handler through the transport's [Call], or returns a [Refusal] for it to render.
package flow

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/internal/bridge"
	"github.com/redlatch/redlatch/internal/throttle"
)

// A Guard is one middleware as it was set up. Its fields do not change after Prepare.
type Guard struct {
	Locker             *core.Locker
	Constructor, Label string // for messages
	RPC                bool   // its codes are gRPC's, and not HTTP's statuses
	Keyed              bool   // its visits ask for Once, and not for Lock

	LockOptions []core.LockOption // a keyed guard has these too
	OnceOptions []core.OnceOption
	Mode        Mode // as LockOptions set it
	Wait        time.Duration
	MaxWaiters  int
	FailOpen    bool

	waiters               waiters
	outageLog, overrunLog throttle.Throttle
}

// Prepare completes the options, and has core judge them with the shortest names that a call can have.
func (g *Guard) Prepare(shortest []string) error {
	g.LockOptions = append(g.LockOptions, core.WithLabel(g.Label))
	for _, opt := range g.LockOptions {
		g.OnceOptions = append(g.OnceOptions, opt)
	}
	ended, cancel := context.WithCancel(context.Background()) // so core checks its arguments, and sends nothing
	cancel()
	var err error
	if g.Keyed {
		_, _, err = g.Locker.Once(ended, shortest[0], nil, func(context.Context) ([]byte, error) { return nil, nil }, g.OnceOptions...)
	} else {
		_, err = g.Locker.LockAll(ended, shortest, g.LockOptions...)
	}
	if errors.Is(err, core.ErrInvalid) {
		return err
	}
	return nil
}

// A Call is a transport's side of a Visit.
type Call interface {
	// Pass runs the handler in ctx, as if the guard were not there.
	Pass(ctx context.Context)

	// Run runs it in a context that carries the lock or the claim. It reports whether a router
	// has answered instead, having found no handler.
	Run(ctx context.Context) (unrouted bool)

	// Answer follows a Run under a claim, if the work may have begun. It is told whether the handler
	// had been told to stop, and whether it called Keep.
	Answer(stopped, kept bool) Answer

	// Record then returns what a retry is to get. Unless whole, that is only word that the work was done.
	Record(whole bool) []byte

	// Answering reports whether the handler has begun its answer. Like SameResponse, it may be
	// called on any goroutine.
	Answering() bool

	// SameResponse tells a guard further along one chain from one that serves a call which the
	// handler has made in-process.
	SameResponse(other Call) bool
}

// A Visit is one call at one Guard. It belongs to the call's goroutine. Guards further in, on any
// goroutine, read only what is set before the handler starts.
type Visit struct {
	guard   *Guard
	call    Call
	arrived context.Context // the call's own
	outer   *Visit          // nil at the outermost guard

	// attempts are those further out that had not begun to answer on this same response when
	// the call arrived here.
	attempts []*attempt

	names   []string // of the locks, or the one key of the claim
	waiting bool     // it counts among their waiters

	// These are set when the handler is about to run under the guard.
	ran     bool
	scope   scope
	locks   []*core.Lock // all that it runs under, outermost first, with those that the application took
	attempt *attempt     // nil under a lock

	overrun atomic.Bool // a timeout further in has fired, and the handler may go on
	stream  *stream     // nil unless the handler has left one
}

// Enter begins the Visit, which must be new and not be copied.
func (v *Visit) Enter(ctx context.Context, g *Guard, call Call) {
	v.guard, v.call, v.arrived, v.outer = g, call, ctx, visitOf(ctx)
	for outer := range v.enclosing {
		if outer.attempt != nil && outer.call.SameResponse(call) && !outer.call.Answering() {
			v.attempts = append(v.attempts, outer.attempt)
		}
	}
	v.tell(func(n *news) { n.progress, n.unrouted, n.begun = heldUp, false, n.returned })
}

// Pass runs the handler unguarded.
func (v *Visit) Pass(ctx context.Context) *Refusal {
	v.arrived = ctx
	if err := v.resume(); err != nil {
		return v.unavailable(err)
	}
	v.pass(ctx)
	return nil
}

func (v *Visit) pass(ctx context.Context) {
	v.letThrough()
	defer v.noteReturn()
	v.call.Pass(ctx)
}

// run runs the handler under a lock or a claim, which ctx carries.
func (v *Visit) run(ctx context.Context) (unrouted bool) {
	v.ran, v.scope = true, scope{ctx, v}
	v.letThrough()
	defer v.noteReturn()
	if unrouted = v.call.Run(&v.scope); unrouted {
		v.tell(func(n *news) { n.unrouted = true })
	}
	return unrouted
}

// Log writes an error line that names the guard.
func (v *Visit) Log(message string, err error) {
	bridge.Logger(v.guard.Locker).ErrorContext(v.arrived, message, "middleware", v.guard.Constructor, "pattern", v.guard.Label, "error", err)
}

// LogRarely is Log for a trouble that every call may meet.
func (v *Visit) LogRarely(lines *throttle.Throttle, message string, err error) {
	dropped, ok := lines.Allow(1)
	if dropped > 0 {
		err = fmt.Errorf("%w (and %d requests since the last such line were not logged)", err, dropped)
	}
	if ok {
		v.Log(message, err)
	}
}
