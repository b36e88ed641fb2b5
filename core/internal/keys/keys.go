// Package keys names what a lock keeps in Redis. Every name here is a stored
// format: see docs/storage.md.
package keys

import (
	"strconv"
	"strings"
	"sync"
)

// Sep is a control byte. Lock names may not contain one, so no key that has it
// can be a lock.
const Sep = "\x1f"

// Slots is how many slots a Cluster has.
const Slots = 16384

// Set is the keys of one name. All of them are in one Cluster slot.
type Set struct {
	Lock, Queue, Holders string
}

// Of returns the keys of name.
func Of(prefix, name string) Set {
	lock := prefix + name
	tag := Tag(Slot(lock))
	// One allocation serves both side keys.
	both := prefix + tag + name + Sep + "q" + prefix + tag + name + Sep + "h"
	return Set{Lock: lock, Queue: both[:len(both)/2], Holders: both[len(both)/2:]}
}

// Fence is the key of the last fencing number.
func (s Set) Fence() string { return s.Queue[:len(s.Queue)-1] + "f" }

// Tick is the key of the last tick that a job has begun.
func (s Set) Tick() string { return s.Queue[:len(s.Queue)-1] + "e" }

// Record is the key of a Once record.
func (s Set) Record() string { return s.Queue[:len(s.Queue)-1] + "r" }

// Tombstone is the key that names the Once records that were forgotten.
func (s Set) Tombstone() string { return s.Queue[:len(s.Queue)-1] + "t" }

// Absent is a key in the name's slot that nothing writes.
func (s Set) Absent() string { return s.Queue + "-" }

// Probe is one of the keys by which a Locker tests whether all keys are in one place.
func Probe(prefix, random string) string { return prefix + random + Sep + "p" }

// Marker is the key by which Lockers see that the master of this slot has lost data.
func Marker(prefix string, slot int) string { return prefix + Tag(slot) + Sep + "m" }

// Claim is the name of the lock that guards a Once key.
func Claim(key string) string { return "once" + Sep + key }

// RecordPattern is a glob for the records, less the Locker's prefix, of the Once keys whose
// start matches this one.
func RecordPattern(glob string) string { return "{*}" + Claim(glob) + "*" + Sep + "r" }

// OnceKey returns the Once key of a record that has lost the Locker's prefix, or "".
func OnceKey(prefix, record string) string {
	_, rest, _ := strings.Cut(record, Sep)
	key := strings.TrimSuffix(rest, Sep+"r")
	if Of(prefix, Claim(key)).Record() != prefix+record {
		return ""
	}
	return key
}

// Check is the name of a lock that a readiness check takes. It is in this slot,
// unless the prefix has a hash tag.
func Check(slot int, random string) string { return "check" + Sep + Tag(slot) + random }

// Tag is a hash tag for a slot, with its braces.
func Tag(slot int) string { return tags()[slot] }

// Channel is where the Locker with this id hears of its grants.
func Channel(prefix, id string) string { return prefix + "wake:" + id }

// SlotOf returns the Cluster slot that a prefix with a hash tag gives all its keys.
func SlotOf(prefix string) (_ int, tagged bool) { return Slot(prefix), hashed(prefix) != prefix }

// ValidPrefix reports whether side keys can share a slot with locks under this
// prefix. An open or empty brace pair would swallow the tag that follows it.
func ValidPrefix(prefix string) bool {
	return !strings.Contains(prefix, "{") || hashed(prefix) != prefix
}

// hashed returns the part of key that Redis Cluster hashes.
func hashed(key string) string {
	_, rest, _ := strings.Cut(key, "{")
	if tag, _, closed := strings.Cut(rest, "}"); closed && tag != "" {
		return tag
	}
	return key
}

// Slot is the Cluster slot of a key: CRC-16/XMODEM of the hashed part, modulo the number of slots.
func Slot(key string) int {
	var crc uint16
	for _, c := range []byte(hashed(key)) {
		x := crc>>8 ^ uint16(c)
		x ^= x >> 4
		crc = crc<<8 ^ x<<12 ^ x<<5 ^ x
	}
	return int(crc % Slots)
}

// tags holds for each slot the smallest number that hashes to it, in braces.
var tags = sync.OnceValue(func() *[Slots]string {
	var table [Slots]string
	for n, missing := 0, Slots; missing > 0; n++ {
		digits := strconv.Itoa(n)
		if s := Slot(digits); table[s] == "" {
			table[s] = "{" + digits + "}"
			missing--
		}
	}
	return &table
})
