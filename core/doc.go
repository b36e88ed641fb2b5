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
//
// # When Redis does not answer
//
// A Locker uses a few connections for each node, and one for its subscription. A call is tried until
// [WithTimeout] is over. Meanwhile the Locker pings the node, to tell two cases apart:
//
//   - One connection is dead. After an eighth of the timeout the call is sent again on another. A record of
//     over 16 KiB gets the whole timeout, since the link may only be slow.
//   - The node has answered nothing for a whole timeout. New acquisitions on it then fail at once, until it
//     answers a ping. Renewals, releases, records, fences and queued calls keep trying.
//
// Most pings give up after a second, or twice the last round trip, which closes their connections. So raise
// the lease with the timeout: a link whose round trips jump to over two seconds is taken for dead. A
// wrapped client or an AutoPipeliner needs ContextTimeoutEnabled, or else a ping lasts for its ReadTimeout,
// and a node that hangs may never count as down. Over 32,768 calls of one kind that wait for a node are
// refused.
//
// # Hooks and proxies
//
// A proxy's own error counts as a lost reply, and a hook that panics fails that try. On Cluster, whatever
// waits for replicas passes the hooks of OnNewNode, and not those of the Cluster client. A wrapped Cluster
// client is sent DBSIZE every few seconds, which has it reload its slots. A client on replicas grants
// nothing, and its scans show only what they have.
//
// Calls can share one script only if all keys are on one server, which no proxy reports. So a Locker tests
// for shards, each minute while it has several names: one script must find 128 keys that were written one
// by one, and a script without a key must get a reply. Until both pass, each name has its own script call.
// A proxy that routes by name and also serves scripts without keys would pass wrongly: there, keep a
// Locker's whole prefix on one route.
//
// # The loss guard's edges
//
// On Cluster each master is judged alone. One that is given another's highest slot, or the slot of a
// prefix's hash tag, may be taken for restarted. A first start is paused if the server has evicted before.
// Until the Locker that forgot a key has looked, a call in a pause can still get its old result. On
// miniredis the guard is off.
//
// Under [WithFailoverGrace] each hand-off is confirmed by a round trip, and so is every call behind one
// address. Keep the time for which a deposed master answers under two thirds of the TTL; Redis 6.2's
// scripts do not heed min-replicas-to-write. Under [WithReplicas] with fewer than all, Redis may promote a
// replica that did not acknowledge, and no renewal is confirmed while a slot moves to a master that has no
// other.
package core
