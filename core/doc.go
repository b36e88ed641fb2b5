// Package core is a distributed lock on Redis.
//
// A [Locker] grants named locks. [Locker.Do] is the usual way in: it waits its
// turn, runs a function under the lock and releases it. [Locker.Lock] and
// [Locker.TryLock] return a [Lock] to release by hand, and [Locker.Once] runs a
// function once per key and replays its result.
//
// An exclusive hold is the well-known recipe, SET lock:name token NX PX ttl, so
// other clients of that recipe exclude this one and are excluded by it. On top
// of it a lease is renewed while its holder lives, the holder's context ends
// before anyone else can be granted the lock, and waiters are served in order.
//
// A Redis that may have lost data grants nothing until its holders have heard and
// its records are back: see [WithoutLossGuard]. But no lease stops a paused process.
// Where that must do no harm, send [Lock.Fence] with each write. The repository's
// docs/guarantees.md says what holds under each fault.
package core
