package core

import (
	"strings"
	"time"

	"github.com/redlatch/redlatch/core/internal/keys"
	"github.com/redlatch/redlatch/core/internal/memory"
	"github.com/redlatch/redlatch/core/internal/store"
)

const (
	recordBytes = 32 << 20

	// Tombstones are kept apart, since one must outlast its record in every other Locker's memory.
	tombstoneBytes = 4 << 20

	// maxRemembered is the size above which a result is remembered only as an unknown outcome.
	maxRemembered = 64 << 10
)

// memoryOf takes the key of an entry. A record's is its claim's lock key. A tombstone's is that,
// a line break, and the forgotten attempt's UUID.
func (l *Locker) memoryOf(key string) *memory.Memory {
	if strings.Contains(key, "\n") {
		return &l.tombstones
	}
	return &l.records
}

func (l *Locker) remembersAny() bool {
	_, records := l.records.Oldest()
	_, tombstones := l.tombstones.Oldest()
	return records || tombstones
}

// remembersWork reports whether the Locker knows that a key's work has begun, and not failed.
func (l *Locker) remembersWork(name keys.Set) bool {
	e, found := l.records.Get(name.Lock)
	rec, _, _ := decodeHead(e.Value)
	return found && rec.state != stateFailed
}

// remember keeps e, unless keep prefers what is there.
func (l *Locker) remember(e memory.Entry, keep func(old memory.Entry) bool) {
	guard := l.store.Guard()
	if !guard.On() {
		return
	}
	if len(e.Value) > maxRemembered {
		rec, _, _ := decodeHead(e.Value)
		rec.state = stateRunning
		e.Value = rec.encode()
	}
	l.memoryOf(e.Key).Put(e, keep)
	l.keepWatching()
	if guard.NoticedSince(e.Seen) { // the restore may have begun without it
		l.putBackLate(e.Key)
	}
}

// rememberRead keeps a result or an unknown outcome that a claim was answered with.
func (l *Locker) rememberRead(name keys.Set, stored string, reply store.Reply) {
	if reply.Life <= 0 {
		return
	}
	l.remember(memory.Entry{Key: name.Lock, Value: stored, Expires: reply.Sent.Add(reply.Life), Seen: reply.Sent}, func(old memory.Entry) bool {
		if old.Value == stored {
			return true
		}
		rec, _, _ := decodeHead(stored)
		known, _, _ := decodeHead(old.Value)
		if isOfAttempt(old, rec.claim) && (rec.state == stateRunning || known.state == stateRunning) {
			return rec.state == stateRunning // whenever it was read, an attempt's end is later than its mark
		}
		return reply.Restoring || reply.Sent.Before(old.Seen)
	})
}

// rememberForgotten keeps the tombstone of a record that Forget has found, and then dropped.
func (l *Locker) rememberForgotten(name keys.Set, found, dropped store.Reply) {
	if found.UUID == "" {
		return
	}
	l.remember(memory.Entry{Key: name.Lock + "\n" + found.UUID, Expires: time.Now().Add(found.Life), Seen: dropped.Sent}, nil)
	l.records.DropIf(name.Lock, func(e memory.Entry) bool { return isOfAttempt(e, found.UUID) })
}

// isOfAttempt reports whether an entry is a record of the attempt with this UUID, resolved or not.
func isOfAttempt(e memory.Entry, uuid string) bool {
	head, _, _ := strings.Cut(e.Value, "\n")
	return strings.HasSuffix(head, uuid[max(0, len(uuid)-2*keptByResolve):])
}

// rememberOwn keeps a record of the claim's attempt. That comes before the record is sent, so
// that no loss can fall in between.
func (c *claim) rememberOwn(state, stored string, afterPutBack func()) {
	e := memory.Entry{Key: c.hold.names[0].Lock, Value: stored, Seen: c.mark.granted, AfterPutBack: afterPutBack}
	life := min(c.terms.Retention, store.Forever)
	if state == stateRunning {
		life, e.Rerun = min(c.terms.MarkLife(), store.Forever), c.terms.Rerun
	}
	if e.Rerun { // it must not outlast here the result that another Locker's rerun may put in its place
		e.Beyond = max(0, life-c.terms.TTL-min(c.terms.Retention, store.Forever))
	}
	e.Expires = time.Now().Add(life - e.Beyond)
	c.hold.locker.remember(e, nil)
}

// rememberMark has the Locker remember what the mark's state says. c.mark.mu must be held.
func (c *claim) rememberMark() {
	m := &c.mark
	switch {
	case !c.store.Guard().On() || m.attempt == 0:
	case m.state == suspended:
		c.dropMark()
	default:
		c.rememberOwn(stateRunning, c.encodeMark(), func() {
			if c.disclaimed.Load() { // perhaps before the mark was back
				c.unclaim(c.hold.names[0], 0).JustInCase().Go()
			}
		})
	}
}

// encodeMark returns the attempt's mark, such that the script can take it back. One that follows
// an unknown outcome stays, and stands for that. c.mark.mu must be held.
func (c *claim) encodeMark() string {
	body := strings.Repeat("+", c.mark.resumed)
	if c.mark.attempt > 1 && !c.mark.afterUnknown {
		body += record{state: stateFailed, attempt: 1, fingerprint: c.terms.Fingerprint, claim: nobody}.encode()
	}
	return c.record(stateRunning, []byte(body)).encode()
}

// dropMark has the Locker remember of the key what it did before an attempt that has not begun.
func (c *claim) dropMark() {
	l := c.hold.locker
	l.records.DropIf(c.hold.names[0].Lock, func(e memory.Entry) bool { return isOfAttempt(e, c.terms.Token[:uuidLen]) })
	if before := c.mark.before; before != nil {
		l.remember(*before, func(memory.Entry) bool { return true })
	}
}
