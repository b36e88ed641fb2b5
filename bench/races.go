package main

import (
	"fmt"
	"slices"

	"github.com/redlatch/redlatch/core"
)

const (
	crowdOf  = 256 // callers of a plain lock
	callers  = 64  // of any other work, if it is small
	few      = 4   // if it is large
	kilobyte = 1000
	megabyte = 1000 * kilobyte
)

// races are all of them. Unless the title says otherwise, no two callers share a name or a key.
var races = slices.Concat(
	[]race{
		{"lock/many", "Lock and unlock, 256 callers", loopback, crowdOf, locking(pipelinedLimit)},
		{"lock/many/far", "Lock and unlock, 256 callers, 1 ms added", far, crowdOf, locking(pipelinedLimit)},
		{"lock/many/cluster", "Lock and unlock, 256 callers, Cluster", cluster, crowdOf, locking(pipelinedLimit)},
		{"lock/many/oneaddress", "Lock and unlock, 256 callers, one address, 1 ms added", farOneAddress, crowdOf, locking(pipelinedLimit)},
		{"lock/lone", "Lock and unlock, 1 caller", loopback, 1, locking()},
		{"lock/lone/far", "Lock and unlock, 1 caller, 1 ms added", far, 1, locking()},

		{"lockall/2", "LockAll of 2 names", loopback, callers, carts(2)},
		{"lockall/10", "LockAll of 10 names", loopback, callers, carts(10)},
		{"lockall/100", "LockAll of 100 names", loopback, callers, carts(100)},
		{"lockall/2/far", "LockAll of 2 names, 1 caller, 1 ms added", far, 1, carts(2)},
		{"lockall/10/far", "LockAll of 10 names, 1 caller, 1 ms added", far, 1, carts(10)},
		{"lockall/100/far", "LockAll of 100 names, 1 caller, 1 ms added", far, 1, carts(100)},
		{"lockall/10/cluster", "LockAll of 10 names, Cluster", cluster, callers, scatteredCarts(10)},
		{"lockall/10/oneaddress", "LockAll of 10 names, 1 caller, one address, 1 ms added", farOneAddress, 1, scatteredCarts(10)},

		{"fence/1", "A lock and its fence", loopback, callers, fencing(1)},
		{"fence/10/far", "LockAll of 10 names and every FenceOf, 1 caller, 1 ms added", far, 1, fencing(10)},

		{"shared/distinct", "A shared hold", loopback, callers, sharing(core.WithShared(), 0, callers)},
		{"shared/one", "A shared hold, all on one name", loopback, callers, sharing(core.WithShared(), 0, 1)},
		{"limit/distinct", "A limited hold", loopback, callers, sharing(core.WithLimit(100), 100, callers)},
		{"limit/one", "A limited hold, all on one name", loopback, callers, sharing(core.WithLimit(100), 100, 1)},

		{"once/first", "A first Once, 200 B", loopback, callers, onces(200, first)},
		{"once/first/far", "A first Once, 200 B, 1 ms added", far, callers, onces(200, first)},
		{"once/first/cluster", "A first Once, 200 B, Cluster", cluster, callers, onces(200, first)},
		{"once/first/100k", "A first Once, 100 kB", loopback, few, onces(100*kilobyte, first)},
		{"once/replay", "A replay, 200 B", loopback, callers, onces(200, replays)},
		{"once/replay/100k", "A replay, 100 kB", loopback, few, onces(100*kilobyte, replays)},
		{"once/replay/1m", "A replay, 1 MB", loopback, few, onces(megabyte, replays)},

		{"wrap/small", "WrapOnce, 3 items in and out", loopback, callers, wrapping(3, 3)},
		{"wrap/in", "WrapOnce, 3,000 items in", loopback, few, wrapping(3000, 3)},
		{"wrap/out", "WrapOnce, 3,000 items out", loopback, few, wrapping(3, 3000)},

		{"guard/lock", "The loss guard on a lock, 256 callers", loopback, crowdOf, unguarding(lockAll(1, false))},
		{"guard/lock/lone", "The loss guard on a lock, 1 caller", loopback, 1, unguarding(lockAll(1, false))},
		{"guard/once", "The loss guard on a first Once, 256 callers", loopback, crowdOf, unguarding(once(200, first))},
		{"guard/once/lone", "The loss guard on a first Once, 1 caller", loopback, 1, unguarding(once(200, first))},
		{"guard/once/replica", "The loss guard on a first Once, 256 callers, a replica", replicated, crowdOf, unguarding(once(200, first))},
		{"guard/once/replica/lone", "The loss guard on a first Once, 1 caller, a replica", replicated, 1, unguarding(once(200, first))},
	},
	routed("lock", "Lock", callers, lockedRoute, frameworks...),
	routed("idempotent", "Idempotent, first requests", callers, idempotentRoute(first), frameworks...),
	routed("replay", "Idempotent, replays", callers, idempotentRoute(replays), frameworks...),
	routed("both", "Idempotent and Lock", callers, paymentRoute, frameworks...),
	routed("webhook", "A webhook", callers, webhookRoute, frameworks...),
	routed("cart", "LockAll of a cart of 10", callers, cartRoute(10), frameworks...),
	routed("names/1k", "Three JSON names, 1 kB", callers, namedRoute(kilobyte), netHTTP),
	routed("names/1m", "Three JSON names, 1 MB", few, namedRoute(megabyte), netHTTP, fiberV3),
	routed("fingerprint/10k", "Idempotent, a JSON body of 10 kB", callers, fingerprintedRoute(10*kilobyte), netHTTP),
	routed("fingerprint/1m", "Idempotent, a JSON body of 1 MB", few, fingerprintedRoute(megabyte), netHTTP, fiberV3),
	called("lock", "Lock", false, first, 3, libraries...),
	called("idempotent", "Idempotent, first calls", true, first, 3, libraries...),
	called("replay", "Idempotent, replays", true, replays, 3, libraries...),
	called("large", "Idempotent, 3,000 items", true, first, 3000, libraries[0]),
)

// routed is a route's race in each of these frameworks.
func routed(name, title string, connections int, rt route, in ...framework) (all []race) {
	for _, f := range in {
		all = append(all, race{fmt.Sprintf("http/%s/%s", name, f.key), title + ", " + f.name, loopback, connections, rt.rivals(f)})
	}
	return all
}
