package httplock

import "net/http"

// facts are all that decides what becomes of an attempt.
type facts struct {
	refused bool // a guard further in answered this request in place of the handler
	kept    bool // the handler has said that its work is done
	silent  bool // nothing was written and no error was left
	status  int  // 200 if silent; 500 for an error whose answer is not known

	// storable says that the status is one to store, and is not that of a refusal
	// which may have been passed on from another writer.
	storable bool

	stopped   bool // the handler was told to stop: a lock or the claim was lost, or a deadline passed
	beganLate bool // the answer began after that
	bypassed  bool // the answer went, or may go, where it could not be seen
	failed    bool // the handler left an error, or may have unseen, after its answer had begun

	bodyLost      bool // the body was too long, hijacked, short of its Content-Length or not to be known
	sized         bool // a Content-Length or the status says how long the body is
	selfContained bool // the body is empty, or one complete JSON document
}

// A verdict is what a retry gets.
type verdict int

const (
	replayIt verdict = iota // the answer
	gone                    // 410: the work was done, but its answer cannot be repeated
	runAgain                // a new attempt, unless the claim turns out to have been lost
	notBegun                // a new attempt, even then
	unknown                 // 500 outcome_unknown
)

// decide gives the verdict on an attempt.
func decide(f facts) verdict {
	// An answer that is not stored says "nothing was done, try again". That can be
	// believed only of a handler that came to its own end, and whose own answer it is.
	// The same goes for silence, which says 200.
	doubtful := f.stopped || f.bypassed
	switch {
	case f.kept: // the only question is whether this is the work's whole answer
	case f.refused:
		return notBegun
	case doubtful && (f.silent || !f.storable):
		return unknown
	case !f.storable:
		return runAgain
	}
	if f.refused || f.stopped && f.silent || f.bypassed || f.bodyLost || f.mayBeCut() {
		return gone
	}
	return replayIt
}

// mayBeCut reports whether a success may lack the end of its body.
func (f facts) mayBeCut() bool {
	if f.sized || f.status >= http.StatusBadRequest {
		return false
	}
	// That an answer began after the stop does not show it whole: a buffered writer
	// sends its first bytes only when the stopped handler flushes it.
	vouchedFor := f.beganLate && f.selfContained
	if f.kept { // such a handler gives its answer in spite of a stop, unless that comes midway
		vouchedFor = f.beganLate || f.selfContained
	}
	return f.failed || f.stopped && !vouchedFor
}
