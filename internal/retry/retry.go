// Package retry decides what the next call with a key gets, for core.Once and the
// middlewares alike.
//
// The rule: once work has begun, its key runs again only if the application says so.
// All else that left no result is unknown.
package retry

// Facts is what is known of an attempt at its end. The zero value is one that panicked.
type Facts struct {
	Returned bool

	Refused  bool // the answer is a refusal by a guard further in
	Unrouted bool // the answer is the router's, which found no handler
	Began    bool // the handler had begun, or may have, before either

	Kept        bool // the application has said that the work is done
	NothingDone bool // it has said that a failure has changed nothing

	Cancelled bool // a deadline passed, a lock or the claim was lost, or a timeout further in fired

	Answer Answer
	Failed bool // the answer is an error, or has a status from 400 up
	Whole  bool // all of the answer was seen, and can be stored
}

// Untouched reports whether the request never reached its work. No other fact then counts.
func (f Facts) Untouched() bool { return (f.Refused || f.Unrouted) && !f.Began && !f.Kept }

// An Answer is what an attempt's status or error says of its work. Each transport
// has a table for that.
type Answer uint8

// The answers.
const (
	Unseen     Answer = iota // it went past us, is a timeout's, or says itself that nobody knows
	Doubtful                 // a failure that may have come after the work
	NotApplied               // the request was turned down for now, and may be sent again
	Final                    // a success, or a decline
)

// A Verdict is what a retry gets. The zero value is none.
type Verdict uint8

// The verdicts.
const (
	Unknown   Verdict = iota + 1 // outcome_unknown, or with WithRerun a new attempt
	Replay                       // the answer
	Gone                         // word that the work was done, without its answer
	Runs                         // a new attempt
	NotBegun                     // a new attempt, and this one does not count
	TakenBack                    // as NotBegun, and the key forgets the request too
)

// Decide gives the verdict on an attempt. The first case that matches decides.
func Decide(f Facts) Verdict {
	seen := f.Answer != Unseen
	switch {
	case f.Untouched() && f.Unrouted:
		return TakenBack
	case f.Untouched():
		return NotBegun
	case !f.Returned:
		return Unknown
	case f.Kept && seen && f.Whole && !f.Refused:
		return Replay
	case f.Kept:
		return Gone
	case f.NothingDone && seen && f.Failed:
		return Runs
	case f.Refused, !seen, f.Cancelled && (f.Failed || !f.Whole):
		return Unknown
	case f.Answer == NotApplied:
		return Runs
	case f.Answer == Doubtful:
		return Unknown
	case !f.Whole:
		return Gone
	}
	return Replay
}
