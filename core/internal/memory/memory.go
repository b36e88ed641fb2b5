// Package memory keeps the Once records that a Locker has written or read lately, within a
// bound, so that it can put them back if Redis loses them. It does not look into them.
package memory

import (
	"container/list"
	"sync"
	"time"
)

// overhead is an Entry, its list element and its share of a map that has just grown.
const overhead = 256

// An Entry is one record, or one tombstone.
type Entry struct {
	Key, Value string
	Expires    time.Time
	Seen       time.Time // precedes Redis's last word on it

	Beyond time.Duration // how much longer it lasts in Redis
	Rerun  bool          // it is the mark of a call with WithRerun

	// AfterPutBack, if set, is to be called when Redis may have been given the Entry.
	AfterPutBack func()
}

// size allows for the allocator, which rounds up by an eighth at most, or else to a page.
func (e *Entry) size() int {
	text := len(e.Key) + len(e.Value)
	return text + text/4 + overhead
}

// A Memory is safe for concurrent use.
type Memory struct {
	Limit int // the most bytes that it takes

	mu      sync.Mutex
	byKey   map[string]*list.Element
	entries list.List // of *Entry, the latest first
	bytes   int
}

// Put makes e the latest, unless there is an Entry for its key that keep prefers. That is then the
// latest. keep may be nil, and must not use the Memory. The oldest make room.
func (m *Memory) Put(e Entry, keep func(old Entry) bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if el := m.byKey[e.Key]; el != nil {
		m.entries.MoveToFront(el)
		old := el.Value.(*Entry)
		if keep != nil && e.Seen.Before(old.Expires) && keep(*old) {
			if e.Seen.After(old.Seen) {
				old.Seen = e.Seen
			}
			return
		}
		m.bytes -= old.size()
		e.Key = old.Key // which the map has
		*old = e
	} else {
		if m.byKey == nil {
			m.byKey = map[string]*list.Element{}
		}
		m.byKey[e.Key] = m.entries.PushFront(new(e))
	}
	for m.bytes += e.size(); m.bytes > m.Limit; {
		m.remove(m.entries.Back())
	}
}

// Get returns the Entry for a key, unless it has expired.
func (m *Memory) Get(key string) (_ Entry, found bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if el := m.byKey[key]; el != nil && time.Now().Before(el.Value.(*Entry).Expires) {
		return *el.Value.(*Entry), true
	}
	return Entry{}, false
}

// DropIf drops the Entry for a key if it is the one that is meant.
func (m *Memory) DropIf(key string, meant func(Entry) bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if el := m.byKey[key]; el != nil && meant(*el.Value.(*Entry)) {
		m.remove(el)
	}
}

// Keys returns all keys, the latest first.
func (m *Memory) Keys() []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	keys := make([]string, 0, len(m.byKey))
	for el := m.entries.Front(); el != nil; el = el.Next() {
		keys = append(keys, el.Value.(*Entry).Key)
	}
	return keys
}

// Oldest drops the oldest Entries for as long as they have expired. It returns the Seen of the
// next, or reports that none is left.
func (m *Memory) Oldest() (seen time.Time, found bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for now := time.Now(); m.entries.Len() > 0; m.remove(m.entries.Back()) {
		if e := m.entries.Back().Value.(*Entry); now.Before(e.Expires) {
			return e.Seen, true
		}
	}
	m.byKey = nil // a map never shrinks
	return time.Time{}, false
}

func (m *Memory) remove(el *list.Element) {
	e := m.entries.Remove(el).(*Entry)
	delete(m.byKey, e.Key)
	m.bytes -= e.size()
}
