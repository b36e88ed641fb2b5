package core

import (
	"container/list"
	"context"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core/internal/keys"
)

// recheck is how often the first waiter of each line asks Redis again.
const recheck = 250 * time.Millisecond

// A line is one Locker's part of a name's queue, in the order of its tickets.
// Only the first waiter re-checks. That shows life for all of them, and finds
// expiries, foreign releases and grants whose message was lost.
type line struct {
	waiters list.List // of *hold
	timer   *time.Timer
	failing time.Time // when the current run of unanswered calls began
}

// waiter is the part of a hold that Locker.mu guards.
type waiter struct {
	wake   chan struct{} // made by the first seat
	place  *list.Element
	ticket int64
	handed bool  // a message said that the lock is ours
	err    error // the line gave up
}

type holdID struct{ key, token string }

func (h *hold) id() holdID { return holdID{h.keys.Lock, h.lock.token} }

// register comes before the first call, because a message can overtake a reply.
func (l *Locker) register(h *hold) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.holds[h.id()] = h
	h.crowded = l.lines[h.keys.Lock] != nil
}

// retire makes the Locker give back whatever this token is granted from now on.
// It must not precede the holder's own release, which would then find the lock
// gone and report a loss.
func (k *Lock) retire() {
	k.locker.mu.Lock()
	defer k.locker.mu.Unlock()
	for i := range k.holds {
		delete(k.locker.holds, holdID{k.holds[i].keys.Lock, k.token})
	}
}

func (k *Lock) wake() {
	k.locker.mu.Lock()
	defer k.locker.mu.Unlock()
	for i := range k.holds {
		k.holds[i].signal()
	}
}

func (l *Locker) registered(id holdID) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.holds[id] != nil
}

// seat puts h in its line, at the place that Redis gave it.
func (l *Locker) seat(h *hold, ticket int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.listening {
		l.listening = true
		go l.listen()
	}
	ln := l.lines[h.keys.Lock]
	if ln == nil {
		ln = &line{}
		ln.timer = time.AfterFunc(recheck, func() {
			l.mu.Lock()
			defer l.mu.Unlock()
			if ln.wakeFirst() {
				ln.timer.Reset(recheck)
			}
		})
		l.lines[h.keys.Lock] = ln
	}
	ln.failing = time.Time{}
	if h.wake == nil {
		h.wake = make(chan struct{}, 1)
	}
	if h.handed {
		h.signal()
	}
	if h.ticket == ticket {
		return
	}
	if h.place != nil {
		// Redis had dropped h, so it may have dropped the next one too.
		ln.waiters.Remove(h.place)
		ln.wakeFirst()
	}
	before := ln.waiters.Back()
	for before != nil && before.Value.(*hold).ticket > ticket {
		before = before.Prev()
	}
	if h.ticket = ticket; before == nil {
		h.place = ln.waiters.PushFront(h)
	} else {
		h.place = ln.waiters.InsertAfter(h, before)
	}
}

// unseat takes h out of its line.
func (l *Locker) unseat(h *hold) {
	if h.wake == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	ln := l.lines[h.keys.Lock]
	ln.waiters.Remove(h.place)
	switch {
	case ln.waiters.Len() == 0:
		ln.timer.Stop()
		delete(l.lines, h.keys.Lock)
	case h.answered && !h.heard:
		ln.wakeFirst() // its message was lost, so the next one's may be too
	}
}

// missed notes a call that Redis did not answer. The line gives up when even a
// call begun a whole timeout into the outage has failed.
func (l *Locker) missed(h *hold, asked time.Time, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	ln := l.lines[h.keys.Lock]
	if ln.failing.IsZero() {
		ln.failing = asked
	}
	if asked.Sub(ln.failing) < l.timeout {
		return
	}
	for e := ln.waiters.Front(); e != nil; e = e.Next() {
		e.Value.(*hold).err = err
		e.Value.(*hold).signal()
	}
}

// news tells a woken waiter what has happened.
func (l *Locker) news(h *hold) (handed bool, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	handed, h.handed = h.handed, false
	h.heard = h.heard || handed
	return handed, h.err
}

func (ln *line) wakeFirst() bool {
	first := ln.waiters.Front()
	if first != nil {
		first.Value.(*hold).signal()
	}
	return first != nil
}

func (w *waiter) signal() {
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

// listen is the Locker's one subscription, from its first waiter until Close.
func (l *Locker) listen() {
	sub := l.rdb.Subscribe(context.Background(), l.channel)
	events, closed := sub.ChannelWithSubscriptions(), l.closed
	for {
		select {
		case <-closed:
			closed = nil
			_ = sub.Close() // which ends events
		case event, open := <-events:
			if !open {
				_ = sub.Close()
				return
			}
			if message, ok := event.(*redis.Message); ok {
				token, key, _ := strings.Cut(message.Payload, keys.Sep)
				l.hand(holdID{key, token})
			} else {
				l.recheckAll() // subscribed, or again: messages until now were lost
			}
		}
	}
}

// hand passes a grant to its waiter, or gives it back if that has gone.
func (l *Locker) hand(id holdID) {
	l.mu.Lock()
	h := l.holds[id]
	if h != nil {
		h.handed = true
		h.signal()
	}
	l.mu.Unlock()
	if h == nil {
		l.batch.Go(releaseOp(keys.Of(l.prefix, strings.TrimPrefix(id.key, l.prefix)), id.token))
	}
}

func (l *Locker) recheckAll() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, ln := range l.lines {
		ln.wakeFirst()
	}
}
