package flow

import (
	"context"

	"github.com/redlatch/redlatch/internal/bridge"
)

// progress is what an attempt knows of its handler from the guards further in on
// the same response. What stands between two guards is taken to be repeatable.
//
//	     .-- a guard gets the call --> heldUp <-- a guard gets it again --.
//	     |                               |                                |
//	mayHaveBegun <-- it runs the handler, replays or starts a refusal     |
//	     |                                                                |
//	     '-- the refusal is rendered ---------------------------------> refused
//	                                                           or refusalPending
type progress uint8

const (
	mayHaveBegun   progress = iota
	heldUp                  // a guard is naming, or waiting for, its lock
	refused                 // a guard has answered in place of the handler
	refusalPending          // its answer did not arrive: it may yet, or another in its place
)

// news is what an attempt has heard from further in.
type news struct {
	kept bool // the handler has called Keep

	progress progress
	pending  int  // the code of the pending refusal, if it had one
	returned bool // the handler has, to a guard further in
	begun    bool // that was so when the last guard got the call
	unrouted bool // the router behind that guard found no handler

	stoppedNow func() bool // asks the innermost lock that still runs its handler
	stopped    bool        // one had been stopped when it returned

	// These come from guards on other responses too.
	lost             bool  // a lock was
	refusedElsewhere []int // the codes by which such a guard's refusal could be passed on
	refusedAbroad    bool  // one was in another transport's codes, so any failure could stand for it
}

func (a *attempt) hear(change func(*news)) {
	a.mu.Lock()
	defer a.mu.Unlock()
	change(&a.news)
}

func (a *attempt) latest() (latest news) {
	a.hear(func(n *news) { latest = *n })
	return latest
}

// tell is for the attempts that the call is still on its way to answer.
func (v *Visit) tell(change func(*news)) {
	for _, a := range v.attempts {
		a.hear(change)
	}
}

// tellAll is for every attempt further out, on whichever response.
func (v *Visit) tellAll(change func(*news)) {
	for outer := range v.enclosing {
		if outer.attempt != nil {
			outer.attempt.hear(change)
		}
	}
}

func (v *Visit) letThrough() { v.tell(func(n *news) { n.progress = mayHaveBegun }) }

// noteReturn follows the rest of the chain. Should the call be sent through a guard again, its
// handler has begun, unless it was refused.
func (v *Visit) noteReturn() {
	v.tell(func(n *news) { n.returned = n.returned || n.progress == mayHaveBegun })
}

// watch has the attempt ask stopped until done, which leaves it the last answer.
func (a *attempt) watch(stopped func() bool) (done func()) {
	var before func() bool
	a.hear(func(n *news) { before, n.stoppedNow = n.stoppedNow, stopped })
	return func() {
		last := stopped()
		a.hear(func(n *news) { n.stoppedNow, n.stopped = before, n.stopped || last })
	}
}

// Keep says that the work is done, to the innermost attempt in ctx and to those on its response.
func Keep(ctx context.Context) {
	innermost := bridge.Find[*Visit](ctx, attemptKey{})
	for v := innermost; v != nil; v = v.outer {
		if v.attempt != nil && v.call.SameResponse(innermost.call) {
			v.attempt.hear(func(n *news) { n.kept = true })
		}
	}
}

// Watched reports whether there is an attempt further out, which needs the code of a refusal.
func (v *Visit) Watched() bool { return v.arrived.Value(attemptKey{}) != nil }

// Refuse has render answer in place of the handler, and keeps an attempt further out from storing
// that as the handler's answer. render returns the code that it has given, or 0. It may be the
// application's, and give another than the usual one.
func (v *Visit) Refuse(usual int, render func() (code int)) {
	if v.ran { // see Once
		render()
		return
	}
	v.letThrough() // render may do work of its own, and panic
	code := render()
	for _, a := range v.attempts {
		state := refusalPending
		if a.visit.call.Answering() {
			state = refused
		}
		a.hear(func(n *news) { n.progress, n.pending = state, code })
	}
	v.resumeForFallback()
	for outer := range v.enclosing {
		if outer.attempt != nil && !outer.call.SameResponse(v.call) {
			outer.attempt.hear(func(n *news) {
				n.refusedElsewhere, n.refusedAbroad = []int{usual, code}, n.refusedAbroad || outer.guard.RPC != v.guard.RPC
			})
		}
	}
}

// refusalStands reports whether an answer is a refusal from further in. One that did not arrive at
// once may have been buffered, or returned as an error. But it may also have been dropped by code
// that went on to do work and answer for it.
func (n news) refusalStands(answer Answer) bool {
	switch {
	case n.progress != refusalPending:
		return n.progress == refused
	case n.pending == 0:
		return answer.Silent || answer.Failed
	}
	return answer.Code == n.pending || answer.Silent && answer.Bypassed
}
