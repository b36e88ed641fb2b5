package flow

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/internal/bridge"
	"github.com/redlatch/redlatch/internal/retry"
)

// An Answer is what a transport saw of its handler's end. The zero value leaves the outcome unknown.
type Answer struct {
	Code int          // in the transport's own numbers, of which 0 is none
	Says retry.Answer // what that code says of the work
	Err  error        // that the handler left, for the log

	Failed   bool // it is an error, or has a failure's code
	Whole    bool // all of it was seen, and can be stored
	Silent   bool // the handler left no error and wrote nothing, which the caller takes for a success
	Bypassed bool // it went, or may go, where it cannot be seen
}

// An attempt is one run of the handler under a claim.
type attempt struct {
	visit  *Visit
	claim  context.Context
	shared *bridge.Attempt // with core
	mute   bool            // see Visit.Once

	mu   sync.Mutex // since the handler may call Keep, or a guard further in, on any goroutine
	news news
}

var errNotStored = errors.New("the answer is not one to store")

// run is the function of core's Once. It returns the record, if there is to be one.
func (a *attempt) run() ([]byte, error) {
	returned := false
	defer func() {
		if !returned {
			// A panic while the call was held up is a guard's. After a refusal it may be a fallback's.
			n := a.latest()
			a.conclude(retry.Facts{Refused: n.progress == heldUp, Began: n.begun, Kept: n.kept})
		}
	}()
	unrouted := a.visit.run(a.claim)
	stopped := a.visit.Stopped() // first, so that a stop which comes only now does not count
	answer := Answer{Silent: !a.visit.call.Answering()}
	facts := a.factsOf(answer, stopped, unrouted)
	if !facts.Untouched() { // or else no answer could make a difference, and to get one can have effects
		answer = a.visit.call.Answer(stopped, facts.Kept)
		facts = a.factsOf(answer, stopped, unrouted)
	}
	returned = true

	switch verdict := a.conclude(facts); verdict {
	case retry.Replay, retry.Gone:
		return a.visit.call.Record(verdict == retry.Replay), nil
	case retry.Unknown:
		a.mute = answer.Silent && !answer.Bypassed && (a.latest().lost || a.anyHold(lost))
		return nil, doubt(facts, answer)
	default:
		return nil, errNotStored
	}
}

// factsOf puts what is known into the words of package retry, which has the rule.
func (a *attempt) factsOf(answer Answer, stopped, unrouted bool) retry.Facts {
	n := a.latest()
	f := retry.Facts{
		Returned: true, Refused: n.refusalStands(answer), Unrouted: unrouted || n.unrouted, Began: n.begun, Kept: n.kept,
		NothingDone: a.shared.NothingDone.Load() && !answer.Bypassed && !errors.Is(answer.Err, core.ErrOutcomeUnknown),
		Cancelled:   stopped, Answer: answer.Says, Failed: answer.Failed, Whole: answer.Whole,
	}
	if !f.Untouched() && answer.Failed && (n.refusedAbroad || slices.Contains(n.refusedElsewhere, answer.Code)) { // the handler may have passed that on
		f.Refused, f.Began = true, true
	}
	// A failure may be that of a timeout which has fired, and silence may have any reason.
	if answer.Failed && a.visit.overrun.Load() || answer.Silent && (stopped || answer.Bypassed) {
		f.Answer = retry.Unseen
	}
	return f
}

// conclude gives core the verdict. Where work may go on, the claim stays, unless the
// record itself keeps a retry away from it.
func (a *attempt) conclude(facts retry.Facts) retry.Verdict {
	verdict := retry.Decide(facts)
	a.shared.Verdict = verdict
	if verdict != retry.Replay && verdict != retry.NotBegun {
		a.shared.Stay = a.visit.stay()
	}
	return verdict
}

// Stopped reports whether the handler, which runs under a claim, has been told to stop.
func (v *Visit) Stopped() bool {
	n := v.attempt.latest()
	return n.stopped || n.lost || n.stoppedNow != nil && n.stoppedNow() || v.overrun.Load() || v.attempt.anyHold(ended)
}

// anyHold asks the claim, and the locks further out themselves: their end reaches the claim's
// context on another goroutine, and the handler may have heard sooner.
func (a *attempt) anyHold(is func(context.Context) bool) bool {
	return is(a.claim) || slices.ContainsFunc(a.visit.locks, func(k *core.Lock) bool { return is(k.Context()) })
}

// doubt says, for the log, why the outcome is unknown.
func doubt(f retry.Facts, answer Answer) error {
	why := fmt.Sprint("answered ", answer.Code)
	switch {
	case f.Refused:
		why = "had begun, and then passed on a refusal"
	case f.Cancelled:
		why = "was cancelled, and left no whole success"
	case f.Answer == retry.Unseen:
		why = "answered where it could not be seen"
	}
	if answer.Err != nil {
		return fmt.Errorf("the handler %s: %w", why, answer.Err)
	}
	return errors.New("the handler " + why)
}
