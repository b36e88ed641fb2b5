// Package waitlist keeps track of one process's waiters, and decides when each is
// woken to ask Redis again. The order of service is Redis's business: what is
// decided here costs or saves time, and never grants anything.
//
//	           Register               Seat
//	(unknown) ─────────► registered ────────► seated ──┐ Seat, Missed,
//	    ▲                  │     ▲               │  ▲  │ Collect
//	    └──────────────────┘     └───────────────┘  └──┘
//	         Unregister                Leave
//
// A token is registered for a key from before its first call until it is known not
// to hold that key any more. It is seated only while it waits in Redis's queue.
package waitlist

import (
	"container/list"
	"sync"
	"time"
)

// A List is the waiters of one Locker. It is safe for concurrent use.
type List struct {
	timeout time.Duration // of one call to Redis

	mu         sync.Mutex // guards the maps, and all that changes in a line or a Waiter
	registered map[id]*Waiter
	lines      map[string]*line // by key. Invariant: none is empty.
}

type id struct{ key, token string }

// A Waiter is one token's wait for one key. Its methods are for the one goroutine
// that does the waiting.
type Waiter struct {
	list    *List
	key     string
	recheck time.Duration // how often it needs its line to ask
	room    int           // how many of its mode can hold the key at once
	woken   chan struct{} // made by the first Seat, since most callers never wait

	// Invariant: place and line are nil unless it is seated.
	line   *line
	place  *list.Element
	ticket int64
	stray  *list.Element // in its line's strays, if it expects one

	handed  bool  // a message has said that the lock is its own, and is not collected yet
	heard   bool  // such a message was collected, and Redis has not contradicted it
	roused  bool  // it was woken as one of a group, and has not been seated since
	failure error // why its line gave up

	afterwards func() // for Unregister to call
}

// New returns an empty List for calls that fail after timeout.
func New(timeout time.Duration) *List {
	return &List{timeout: timeout, registered: map[id]*Waiter{}, lines: map[string]*line{}}
}

// Register makes a token known, which asks for key with a lease of ttl, in a mode that
// has room for so many holders. It must precede the first call, because the message
// of a hand-off can overtake the reply that says "queued". othersWait says that this
// process has waiters for the key.
func (l *List) Register(key, token string, ttl time.Duration, room int) (w *Waiter, othersWait bool) {
	w = &Waiter{list: l, key: key, recheck: recheckFor(ttl), room: room}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.registered[id{key, token}] = w
	return w, l.lines[key] != nil
}

// Unregister forgets a token, so that [List.Hand] reports false for it.
func (l *List) Unregister(key, token string) {
	l.mu.Lock()
	w := l.registered[id{key, token}]
	delete(l.registered, id{key, token})
	l.mu.Unlock()
	if w != nil && w.afterwards != nil { // which no longer changes
		w.afterwards()
	}
}

// WhenUnregistered calls f once the token is not registered for key, which may be now.
// It replaces an f that is still to be called.
func (l *List) WhenUnregistered(key, token string, f func()) {
	l.mu.Lock()
	w := l.registered[id{key, token}]
	if w != nil {
		w.afterwards = f
	}
	l.mu.Unlock()
	if w == nil {
		f()
	}
}

// Waiting reports whether any token is seated.
func (l *List) Waiting() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.lines) > 0
}

// Awaits reports whether any token is seated for key.
func (l *List) Awaits(key string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.lines[key] != nil
}

// Hand passes on the message that Redis has handed key to token. It reports false
// if the token is not registered: then nobody here will use or release that grant.
func (l *List) Hand(key, token string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	w := l.registered[id{key, token}]
	if w == nil {
		return false
	}
	w.handed = true
	w.wake()
	return true
}

// RecheckAll has every line ask now. It is for when messages may have been lost.
func (l *List) RecheckAll() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, ln := range l.lines {
		ln.wakeFirst()
	}
}

// Count returns how many tokens are registered, and how many of them are seated.
func (l *List) Count() (registered, seated int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, ln := range l.lines {
		seated += ln.waiters.Len()
	}
	return len(l.registered), seated
}

// GivesUpIn has a Waiter that is not seated yet ask a few times before then, however many lines there are.
func (w *Waiter) GivesUpIn(d time.Duration) { w.recheck = min(w.recheck, max(usualRecheck, d/4)) }

// Seat notes that Redis answered a call with this place in its queue.
func (w *Waiter) Seat(ticket int64) {
	l := w.list
	l.mu.Lock()
	defer l.mu.Unlock()
	if w.line == nil {
		w.line, w.woken = l.lineFor(w.key), make(chan struct{}, 1)
	}
	w.line.answered(w)
	w.line.place(w, ticket)
	w.roused = false
	w.heard = false // whatever it had been handed has lapsed
	if w.handed {   // the message overtook this reply, perhaps before woken was made
		w.wake()
	}
}

const anyRoom = 0

// NotePause tells a seated Waiter's whole line, of which only the first asks again, that nothing
// but this pause keeps its mode from the key, or every mode if that is free. nil says that
// something else does.
func (w *Waiter) NotePause(pause error, free bool) {
	w.list.mu.Lock()
	defer w.list.mu.Unlock()
	ln := w.line
	delete(ln.pauses, anyRoom)
	switch {
	case pause == nil:
		delete(ln.pauses, w.room)
	case free:
		ln.pauses = map[int]error{anyRoom: pause}
	case ln.pauses == nil:
		ln.pauses = map[int]error{w.room: pause}
	default:
		ln.pauses[w.room] = pause
	}
}

// Pause returns the last that was noted for a seated Waiter's mode, or nil.
func (w *Waiter) Pause() error {
	w.list.mu.Lock()
	defer w.list.mu.Unlock()
	if pause, free := w.line.pauses[anyRoom]; free {
		return pause
	}
	return w.line.pauses[w.room]
}

// ExpectStray has a seated Waiter ask again from time to time, wherever it is in its line:
// a command that is still on its way can grant it the key without a message. It is called once.
func (w *Waiter) ExpectStray() {
	w.list.mu.Lock()
	defer w.list.mu.Unlock()
	w.stray = w.line.strays.PushBack(w)
}

// Missed notes that a seated Waiter's call, begun at asked, got no answer.
func (w *Waiter) Missed(asked time.Time, cause error) {
	w.list.mu.Lock()
	defer w.list.mu.Unlock()
	w.line.missed(w, asked, cause)
}

// Woken receives when a seated Waiter should call Collect, and then ask again.
func (w *Waiter) Woken() <-chan struct{} { return w.woken }

// Collect tells a woken Waiter whether a message has handed it the lock since the
// last Collect, and the cause if its line has given up.
func (w *Waiter) Collect() (handed bool, failure error) {
	w.list.mu.Lock()
	defer w.list.mu.Unlock()
	handed, w.handed = w.handed, false
	w.heard = w.heard || handed
	return handed, w.failure
}

// Leave ends the wait, if it had begun. served says that Redis's answer to the
// last call ended it.
func (w *Waiter) Leave(served bool) {
	if w.woken == nil {
		return
	}
	l := w.list
	l.mu.Lock()
	defer l.mu.Unlock()
	ln := w.line
	ln.remove(w)
	switch {
	case ln.waiters.Len() == 0:
		ln.timer.Stop()
		delete(l.lines, w.key)
	case served:
		ln.answered(w)
		clear(ln.pauses)
		if !w.heard && !w.handed {
			ln.wakeAfter(w)
		}
	}
}

// wake never blocks. A wake that is still pending stands for this one too, and
// before the first Seat there is nobody asleep.
func (w *Waiter) wake() {
	select {
	case w.woken <- struct{}{}:
	default:
	}
}
