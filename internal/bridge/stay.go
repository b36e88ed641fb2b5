package bridge

import "time"

// A Stay puts off the end of a lock or a claim whose work goes on after its function has
// returned. It is given the hold's TTL, and calls end once, on any goroutine.
type Stay func(ttl time.Duration, end func())

// A Tenure is a core.Lock's side of the bridge. With a func in place of the pointer, a Lock
// would no longer be comparable.
type Tenure struct{ stay *Stay }

// Holder is a *core.Lock.
type Holder interface{ tenure() *Tenure }

func (t *Tenure) tenure() *Tenure { return t }

// Prolong gives the lock of a Do a Stay. It is for Do's function to call, on its own goroutine.
func Prolong(lock Holder, stay Stay) { lock.tenure().stay = &stay }

// StayOf returns what Prolong has set, or nil.
func StayOf(lock Holder) Stay {
	if stay := lock.tenure().stay; stay != nil {
		return *stay
	}
	return nil
}
