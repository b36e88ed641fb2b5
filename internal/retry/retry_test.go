package retry

import (
	"strings"
	"testing"
)

// factsOf reads the facts of an attempt that returned a whole answer, unless they say otherwise.
func factsOf(t *testing.T, words string) Facts {
	f := Facts{Returned: true, Whole: true}
	for word := range strings.FieldsSeq(words) {
		set := map[string]func(){
			"panicked": func() { f.Returned = false }, "cut": func() { f.Whole = false },
			"refused": func() { f.Refused = true }, "began": func() { f.Began = true },
			"kept": func() { f.Kept = true }, "nothing-done": func() { f.NothingDone = true },
			"cancelled": func() { f.Cancelled = true }, "unrouted": func() { f.Unrouted = true },
			"201":      func() { f.Answer = Final },
			"402":      func() { f.Answer, f.Failed = Final, true },
			"429":      func() { f.Answer, f.Failed = NotApplied, true },
			"rejected": func() { f.Answer = NotApplied }, // a success that WithStoreIf does not store
			"500":      func() { f.Answer, f.Failed = Doubtful, true },
			"unseen":   func() { f.Answer, f.Failed = Unseen, true },
		}[word]
		if set == nil {
			t.Fatalf("%q is no fact", word)
		}
		set()
	}
	return f
}

func TestDecide(t *testing.T) {
	for want, cases := range map[Verdict][]string{
		TakenBack: {"unrouted 402", "unrouted unseen", "unrouted refused 429"},
		NotBegun:  {"refused 429", "refused 402 cancelled", "refused panicked", "refused 500 nothing-done"},
		Unknown: {
			"panicked", "panicked kept", "panicked nothing-done 500", "panicked refused began",
			"500", "500 cut", "unseen", "unseen nothing-done", "refused began 429", "refused began 201", "unrouted began unseen",
			"cancelled 402", "cancelled 429", "cancelled 500", "cancelled 201 cut", "cancelled 201 cut nothing-done",
		},
		Replay: {"201", "402", "201 nothing-done", "cancelled 201", "kept 500", "kept 429", "kept cancelled 500", "kept nothing-done 500"},
		Gone:   {"201 cut", "402 cut", "kept 500 cut", "kept unseen", "kept refused 429", "kept unrouted unseen"},
		Runs: {
			"429", "429 cut", "rejected", "rejected cancelled",
			"nothing-done 500", "nothing-done 402", "nothing-done 500 cancelled", "nothing-done refused began 429",
		},
	} {
		for _, words := range cases {
			if got := Decide(factsOf(t, words)); got != want {
				t.Errorf("%s: got verdict %d, want %d", words, got, want)
			}
		}
	}
	if got := Decide(Facts{}); got != Unknown {
		t.Errorf("no facts: got verdict %d", got)
	}
}
