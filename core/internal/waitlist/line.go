package waitlist

import (
	"container/list"
	"time"
)

// How often a line asks Redis again. Among over a thousand lines each asks less often, which keeps
// them to 4,000 calls a second in all, for as long as a sign of life still spans two of its calls.
const (
	fastestRecheck = 5 * time.Millisecond
	usualRecheck   = 250 * time.Millisecond
	slowestRecheck = time.Second
	recheckPerLine = time.Second / 4000
)

// pace is how often a line asks if none of its waiters needs more.
func (l *List) pace() time.Duration {
	return min(slowestRecheck, max(usualRecheck, time.Duration(len(l.lines))*recheckPerLine))
}

// keptTicket is that of a waiter for which a paused master keeps a grant. Each of them must go on
// asking, or its grant lapses.
const keptTicket = 1

// recheckFor is how often a waiter that wants this lease must look for its grant.
// A hand-off is leased for the TTL at most, and if no message tells of it and it
// lapses unseen, the waiter has lost its turn. So a waiter looks at least as often
// as a holder renews.
func recheckFor(ttl time.Duration) time.Duration {
	return max(fastestRecheck, min(slowestRecheck, ttl/3))
}

// A line is this process's part of one key's queue. Only its first waiter asks
// again on a timer. That one call is the sign of life of them all, and it finds
// expiries, other libraries' releases, and grants whose message was lost.
//
// List.mu guards all of it.
type line struct {
	list    *List
	waiters list.List // of *Waiter. Invariant: in the order of their tickets.
	timer   *time.Timer
	recheck time.Duration // Invariant: no more than any of its waiters needs.

	// unanswered are the waiters whose last call failed. Any of them may have been
	// handed the lock, and has used up its message, so each must ask again itself.
	unanswered map[*Waiter]bool

	// strays are the waiters that expect one. They take turns, so that a crowd costs no
	// more than one of them.
	strays   list.List // of *Waiter
	strayDue bool      // none has had its turn since the last tick

	pauses map[int]error // by the room of a mode, or anyRoom: see [Waiter.NotePause]

	failingSince time.Time // when the first call since the last answer was begun
}

func (l *List) lineFor(key string) *line {
	ln := l.lines[key]
	if ln == nil {
		ln = &line{list: l, recheck: l.pace(), unanswered: map[*Waiter]bool{}}
		ln.timer = time.AfterFunc(ln.recheck, ln.tick)
		l.lines[key] = ln
	}
	return ln
}

// tick is the re-check.
func (ln *line) tick() {
	ln.list.mu.Lock()
	defer ln.list.mu.Unlock()
	if ln.waiters.Len() == 0 {
		return // the last waiter left while this waited for the mutex
	}
	ln.wakeFirst()
	for e := ln.waiters.Front(); e != nil && e.Value.(*Waiter).ticket == keptTicket; e = e.Next() {
		e.Value.(*Waiter).wake()
	}
	for w := range ln.unanswered {
		w.wake()
	}
	clear(ln.unanswered)
	ln.strayDue = true
	ln.recheck = ln.neededRecheck()
	ln.timer.Reset(ln.recheck)
}

// neededRecheck lets a line slow down once its most demanding waiter has left, and follow the pace.
func (ln *line) neededRecheck() time.Duration {
	needed := ln.list.pace()
	for e := ln.waiters.Front(); e != nil && needed > ln.recheck; e = e.Next() {
		needed = min(needed, e.Value.(*Waiter).recheck)
	}
	return needed
}

// place puts w where its ticket belongs.
func (ln *line) place(w *Waiter, ticket int64) {
	if w.place != nil {
		if w.ticket == ticket {
			ln.wakeStray() // only now, or it might rejoin a lost queue out of turn
			return
		}
		// A new ticket means that Redis had dropped w. It may have dropped those
		// behind it too, and they rejoin in order if each wakes the next.
		ln.waiters.Remove(w.place)
		ln.wakeFirst()
	}
	w.ticket = ticket
	before := ln.waiters.Back()
	for before != nil && before.Value.(*Waiter).ticket > ticket {
		before = before.Prev()
	}
	if before == nil {
		w.place = ln.waiters.PushFront(w)
	} else {
		w.place = ln.waiters.InsertAfter(w, before)
	}
	if w.recheck < ln.recheck {
		ln.recheck = w.recheck
		ln.timer.Reset(ln.recheck)
	}
}

func (ln *line) remove(w *Waiter) {
	ln.waiters.Remove(w.place)
	delete(ln.unanswered, w)
	if w.stray != nil {
		ln.strays.Remove(w.stray)
	}
	w.line, w.place, w.stray = nil, nil, nil
}

// answered notes that Redis answered w, so that any outage is over.
func (ln *line) answered(w *Waiter) {
	delete(ln.unanswered, w)
	ln.failingSince = time.Time{}
}

// missed notes that Redis did not answer w. The whole line gives up when even a
// call begun a whole timeout into the outage has failed. So it rides out any
// outage that is shorter than that.
func (ln *line) missed(w *Waiter, asked time.Time, cause error) {
	ln.unanswered[w] = true
	if ln.failingSince.IsZero() {
		ln.failingSince = asked
	}
	if asked.Sub(ln.failingSince) < ln.list.timeout {
		return
	}
	for e := ln.waiters.Front(); e != nil; e = e.Next() {
		waiter := e.Value.(*Waiter)
		waiter.failure = cause
		waiter.wake()
	}
}

func (ln *line) wakeStray() {
	if next := ln.strays.Front(); next != nil && ln.strayDue {
		ln.strayDue = false
		next.Value.(*Waiter).wake()
		ln.strays.MoveToBack(next)
	}
}

func (ln *line) wakeFirst() {
	if first := ln.waiters.Front(); first != nil {
		first.Value.(*Waiter).wake()
	}
}

// wakeAfter is for a waiter that found its grant without a message. The next one's
// message may be lost too. So may those of all who can hold the key together with it.
// Their leases are running, so they ask at once, and do not wake each other again.
func (ln *line) wakeAfter(served *Waiter) {
	ln.wakeFirst()
	if served.roused {
		return
	}
	room := served.room - 1
	for e := ln.waiters.Front(); e != nil && room > 0; e, room = e.Next(), room-1 {
		w := e.Value.(*Waiter)
		if w.room != served.room {
			return
		}
		w.roused = true
		w.wake()
	}
}
