package simulation

import (
	"fmt"
	"math"
	"math/rand/v2"
	"time"
)

// An instant is the fake time since the start of a run.
type instant = time.Duration

const (
	ms = time.Millisecond

	// never is later than anything, and small enough to add to.
	never = time.Duration(math.MaxInt64 / 8)

	defaultTTL     = 10 * time.Second
	defaultTimeout = 2 * time.Second

	// The episodes of a plan begin within its horizon: close enough for some to
	// overlap, and far enough apart for a faulty Locker to have calm stretches.
	episodes = 28
	horizon  = 90 * time.Second

	// After a loss Redis grants nothing for pause, and Lockers look for one this often.
	pause     = 10 * time.Second
	lookEvery = 3 * time.Second

	oncePrefix = "once\x1f" // of the name that guards a Once key
)

// A plan is all that a seed decides.
type plan struct {
	seed     uint64
	nodes    []node
	requests []request // the index is the id
	faults   []fault
	losses   []loss // in the order of time

	unguarded bool // its Lockers have WithoutLossGuard, so that a loss shows
}

// A node is one Locker with a client of its own.
type node struct {
	timeout time.Duration
	latency time.Duration // at most, each way, without a fault
	deaf    bool          // Redis refuses its subscription
	sharded bool          // it looks like a proxy, so names never share a script call
	faulty  bool          // faults may be aimed at it
	closeAt instant
}

// A mode is exclusive, shared, or above zero a limit.
type mode int

const (
	exclusive mode = 0
	shared    mode = -1
)

// room is how many holders of the mode fit on one name.
func (m mode) room() int {
	if m == shared {
		return math.MaxInt
	}
	return max(1, int(m))
}

// excludes reports whether one holder of m leaves no room for one of other.
func (m mode) excludes(other mode) bool { return m != other || m.room() == 1 }

// An api is the method through which a request is made.
type api string

const (
	viaLock api = "LockAll" // or Lock, or TryLock
	viaDo   api = "DoAll"
	viaOnce api = "Once"

	viaForget  api = "Forget"
	viaResolve api = "Resolve" // after InspectOnce
)

// A verdict is how the function of a Once ends.
type verdict string

const (
	succeeds verdict = "succeeds"
	declines verdict = "declines" // it calls NothingDone, and returns an error
	fails    verdict = "fails"    // it only returns the error
	doubts   verdict = "doubts"   // it returns ErrOutcomeUnknown
	panics   verdict = "panics"
	yields   verdict = "yields" // it is refused while suspended, and never begins
)

// A request is one acquisition, and what its caller does with it.
type request struct {
	id, node int
	at       instant
	api      api
	names    []string // sorted
	mode     mode

	ttl, minHold, maxHold time.Duration
	fixed                 bool
	wait                  time.Duration // of WithWait, or never
	patience              time.Duration // until its context ends, if it still waits
	deadline              bool          // that context has a deadline; otherwise it is cancelled

	work     time.Duration
	heedless bool // the work goes on after the lock is lost
	fence    bool
	again    bool // after Unlock, it unlocks once more by token

	extend, extendAfter time.Duration // what it asks of Extend, and how far into the work

	fingerprint string
	rerun       bool
	verdict     verdict
	suspended   time.Duration // for which the attempt only waits, as for a lock further in
	inVain      bool          // it calls NothingDone before a success, a doubt or a panic, which that does not cover
}

func (r *request) settles() bool { return r.api == viaForget || r.api == viaResolve }

// longestLease is the most that the request ever asks Redis for.
func (r *request) longestLease() time.Duration { return max(r.ttl, r.minHold, r.extend) }

// A planner draws a plan. Its durations are drawn to the nanosecond, so that few
// events share an instant and Go's scheduler decides little.
type planner struct {
	plan
	*rand.Rand
}

func newPlan(seed uint64) plan {
	p := &planner{plan{seed: seed}, rand.New(rand.NewPCG(seed, 0))}
	faultFree := seed%5 == 0
	for i := range 3 + p.IntN(2) {
		n := node{
			timeout: oneOf(p, defaultTimeout, defaultTimeout, 300*ms),
			latency: oneOf(p, ms/5, ms, 4*ms),
			deaf:    p.chance(0.25),
			sharded: p.chance(0.3),
			faulty:  !faultFree && i > 0, // the first has no excuse for anything
			closeAt: never,
		}
		p.nodes = append(p.nodes, n)
	}
	inEveryPlan := []func(instant){p.crowd, p.burst, p.holdLong, p.relay, p.cutOff, p.cutOff, p.cutOffOnce, p.straggle, p.straggle, p.overtake, p.carts, p.carts}
	for i := range episodes {
		at, first := p.upTo(horizon), len(p.requests)
		episode := oneOf(p, p.contend, p.contend, p.contend, p.contend, p.duplicate, p.duplicate, p.stream, p.handOver, p.handOver)
		if i < len(inEveryPlan) {
			episode = inEveryPlan[i]
		}
		episode(at)
		p.aimFaults(p.requests[first:])
	}
	if p.chance(0.4) { // just as one of its calls is under way, late enough to leave it some work
		victim := p.requests[p.IntN(len(p.requests))]
		if victim.at > horizon/2 {
			p.nodes[victim.node].closeAt = victim.at + p.upTo(oneOf(p, 3*ms, 100*ms))
		}
	}
	for range 2 {
		first := len(p.requests)
		p.settle(p.upTo(horizon))
		p.aimFaults(p.requests[first:])
	}
	if seed%2 == 0 {
		p.addLosses()
		if p.chance(0.4) {
			p.deploy(p.losses[0].at)
		}
	}
	p.audit()
	return p.plan
}

func oneOf[T any](p *planner, choices ...T) T { return choices[p.IntN(len(choices))] }

func (p *planner) chance(probability float64) bool { return p.Float64() < probability }

func (p *planner) upTo(d time.Duration) time.Duration { return 1 + time.Duration(p.Int64N(int64(d))) }

func (p *planner) add(r request) {
	r.id = len(p.requests)
	p.requests = append(p.requests, r)
}

// addFault adds f if its node is one that has faults.
func (p *planner) addFault(f fault) {
	if p.nodes[f.node].faulty {
		p.faults = append(p.faults, f)
	}
}

// victim picks any node but the first, which never has faults.
func (p *planner) victim() int { return 1 + p.IntN(len(p.nodes)-1) }

// fresh returns a name, and a Once key, that no other episode has.
func (p *planner) fresh() (name, claim string) {
	name = fmt.Sprint("n", len(p.requests))
	return name, oncePrefix + name
}

// plain is a request with default options, which waits until it is served.
func (p *planner) plain(at instant, names ...string) request {
	return request{
		node: p.IntN(len(p.nodes)), at: at, api: viaLock, names: names,
		ttl: defaultTTL, wait: never, patience: never, work: p.upTo(20 * ms),
	}
}

// varied is a request with any lease, and any way of giving up.
func (p *planner) varied(at instant, names ...string) request {
	r := p.plain(at, names...)
	r.ttl = oneOf(p, defaultTTL, defaultTTL, 2*time.Second, 600*ms, 100*ms)
	r.work = p.upTo(oneOf(p, 5*ms, 5*ms, 50*ms, 50*ms, 300*ms, min(r.ttl*3/2, time.Second)))
	r.heedless = p.chance(0.5)
	r.wait = oneOf(p, never, never, never, never, 0, p.upTo(500*ms))
	r.patience = oneOf(p, never, never, never, never, p.upTo(5*ms), p.upTo(600*ms))
	return r
}

// locking is a varied request in any mode, with any use of its lock.
func (p *planner) locking(at instant, names ...string) request {
	r := p.varied(at, names...)
	r.mode = oneOf(p, exclusive, exclusive, exclusive, exclusive, shared, shared, 2, 2, 1)
	r.fixed = p.chance(0.15)
	if p.chance(0.1) {
		r.minHold = p.upTo(400 * ms)
	}
	if p.chance(0.05) {
		r.maxHold = r.minHold + p.upTo(100*ms)
	}
	if p.chance(0.25) {
		r.extend, r.extendAfter = oneOf(p, r.ttl/2, r.ttl*3), p.upTo(r.work)
	}
	r.fence = r.mode == exclusive && p.chance(0.5)
	if p.chance(0.2) {
		r.api = viaDo
	} else {
		r.deadline, r.again = p.chance(0.5), p.chance(0.1)
	}
	return r
}

// aimFaults starts faults just as requests of an episode begin, renew or end.
func (p *planner) aimFaults(episode []request) {
	for range oneOf(p, 0, 1, 1, 2, 4) {
		target := oneOf(p, episode...)
		from := target.at + oneOf(p, 0, p.upTo(10*ms), p.upTo(300*ms), p.upTo(target.work))
		for range oneOf(p, 1, 1, 2, 3) { // which overlap
			f := fault{
				node: target.node, kind: oneOf(p, faultKinds...), rate: oneOf(p, 1, 1, 0.5, 0.2),
				from: from, to: from + p.upTo(oneOf(p, 20*ms, 300*ms, 300*ms, time.Second, 4*time.Second)),
				delay: oneOf(p, 40*ms, 400*ms, 400*ms, 3*time.Second, 8*time.Second),
			}
			if p.chance(0.3) {
				f.only = oneOf(p, asking, renewing, freeing)
			}
			p.addFault(f)
			from += p.upTo(f.to - f.from)
		}
	}
}
