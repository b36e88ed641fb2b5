package simulation

import (
	"fmt"
	"slices"
	"time"
)

// An episode adds requests that meet each other soon after a time. Faults are aimed
// at every episode; some episodes add their own, for a race that chance seldom finds.

// contend has a few callers meet on a name, some of which want others too.
func (p *planner) contend(at instant) {
	names := []string{"a", "b", "c", "d"}
	name, spread := oneOf(p, names...), oneOf(p, 10*ms, 300*ms)
	for range 2 + p.IntN(5) {
		wanted := []string{name}
		for p.chance(0.2) {
			wanted = append(wanted, oneOf(p, names...))
		}
		slices.Sort(wanted)
		p.add(p.locking(at+p.upTo(spread), slices.Compact(wanted)...))
	}
}

// carts has callers want several of a few names, at once or with gaps between them.
func (p *planner) carts(at instant) {
	stem, _ := p.fresh()
	spread := oneOf(p, 5*ms, 300*ms, 2*time.Second)
	for range 5 {
		var wanted []string
		for _, i := range p.Perm(6)[:2+p.IntN(3)] {
			wanted = append(wanted, fmt.Sprint(stem, "-", i))
		}
		slices.Sort(wanted)
		p.add(p.locking(at+p.upTo(spread), wanted...))
	}
}

// stream has callers pass through a name with gaps between them, so that most find
// no queue.
func (p *planner) stream(at instant) {
	for range 12 {
		at += p.upTo(150 * ms)
		r := p.locking(at, "stream")
		r.work, r.extendAfter = p.upTo(10*ms), 0
		p.add(r)
	}
}

// duplicate sends one Once key several times at once, and again much later.
func (p *planner) duplicate(at instant) {
	_, name := p.fresh()
	for range 3 + p.IntN(5) {
		r := p.varied(at+p.upTo(oneOf(p, 10*ms, 300*ms, 300*ms, 8*time.Second)), name)
		r.api, r.rerun = viaOnce, p.chance(0.25)
		r.verdict = oneOf(p, succeeds, succeeds, declines, declines, declines, declines, fails, fails, doubts, panics)
		r.inVain = r.verdict != declines && r.verdict != fails && p.chance(0.3)
		if p.chance(0.03) {
			r.fingerprint = "other"
		}
		p.add(r)
	}
}

// handOver gives a name to a waiter just as its network turns slow, so that its
// message, its asks and its clean-up overtake each other. It may give up meanwhile,
// and another waits behind it.
func (p *planner) handOver(at instant) {
	holder, waiter, next := p.queueOfThree(at)
	holder.work = 50*ms + p.upTo(oneOf(p, 10*ms, 300*ms))
	waiter.patience = oneOf(p, never, holder.work+p.upTo(500*ms))
	p.add(holder)
	p.add(waiter)
	p.add(next)

	from, delay := at+oneOf(p, 20*ms, holder.work), oneOf(p, 60*ms, 600*ms, 600*ms, 2*p.nodes[waiter.node].timeout)
	for _, f := range []fault{
		{kind: lateMessage}, {kind: oneOf(p, lateReply, lateReply, lateRequest), only: asking},
		{kind: lateRequest, only: freeing}, {kind: dropRequest, only: renewing},
	} {
		if p.chance(0.7) {
			f.node, f.from, f.to, f.delay, f.rate = waiter.node, from, from+p.upTo(2*time.Second), delay, oneOf(p, 1, 0.6)
			p.addFault(f)
		}
	}
}

// straggle delays one ask of a waiter past its timeout. The next ask wins, and the
// first lands, or is answered, during the hold or after it.
func (p *planner) straggle(at instant) {
	holder, waiter, next := p.queueOfThree(at)
	holder.work = 100 * ms
	waiter.work = p.upTo(oneOf(p, 20*ms, 2*time.Second))
	if waiter.api != viaOnce {
		waiter.work = time.Second + p.upTo(time.Second)
		waiter.extend, waiter.extendAfter, waiter.maxHold = 3*time.Second+waiter.ttl, 0, 0
	}
	next.at += oneOf(p, 0, 6*time.Second)
	p.add(holder)
	p.add(waiter)
	p.add(next)

	from := at + 50*ms
	p.addFault(fault{node: waiter.node, kind: dropMessage, from: from, to: from + 300*ms, rate: 1})
	p.addFault(fault{
		node: waiter.node, kind: oneOf(p, lateRequest, lateReply), only: asking, from: from, to: from + 250*ms, rate: 1,
		leastDelay: p.nodes[waiter.node].timeout + 100*ms, delay: 2 * time.Second,
	})
}

// overtake has a waiter give up while it confirms a hand-off, and then lets the
// message of that hand-off arrive before the waiter's clean-up does.
func (p *planner) overtake(at instant) {
	holder, waiter, next := p.queueOfThree(at)
	holder.work, waiter.ttl, waiter.patience = 100*ms, defaultTTL, 400*ms
	p.add(holder)
	p.add(waiter)
	p.add(next)

	quit := waiter.at + waiter.patience
	for _, f := range []fault{
		{kind: lateMessage, from: at, to: quit, leastDelay: 400 * ms},
		{kind: lateReply, only: asking, from: at + holder.work, to: quit, leastDelay: 400 * ms},
		{kind: lateRequest, only: freeing, from: quit, to: quit + ms, leastDelay: 300 * ms},
	} {
		f.node, f.rate, f.delay = waiter.node, 1, 100*ms
		p.addFault(f)
	}
}

// queueOfThree returns calls that come to a fresh name or Once key in turn. The
// waiter is on a node that may have faults, and waits without bound.
func (p *planner) queueOfThree(at instant) (holder, waiter, next request) {
	name, claim := p.fresh()
	holder, waiter, next = p.plain(at, name), p.locking(at+20*ms, name), p.plain(at+40*ms, name)
	if p.chance(0.5) {
		holder, waiter, next = p.plain(at, claim), p.varied(at+20*ms, claim), p.plain(at+40*ms, claim)
		holder.api, waiter.api, next.api = viaOnce, viaOnce, viaOnce
		holder.verdict, waiter.verdict, next.verdict = declines, oneOf(p, succeeds, declines, fails, doubts), oneOf(p, succeeds, declines)
	}
	holder.node, waiter.node = 0, p.victim()
	waiter.wait, waiter.patience = never, never
	return holder, waiter, next
}

// cutOff lets a holder's lease run out while it works: its renewals are first slow
// to be answered, and then lost or far too late. It may have got the name from the
// queue, or share it with a holder that stays.
func (p *planner) cutOff(at instant) {
	name, _ := p.fresh()
	first, holder := p.plain(at, name), p.plain(at+10*ms, name)
	holder.node, holder.ttl = p.victim(), oneOf(p, 600*ms, 3*time.Second) // below and above a sign of life
	holder.work = 2 * holder.ttl
	first.node, first.work = 0, 100*ms+p.upTo(200*ms)
	if p.chance(0.4) {
		first.mode, first.work = oneOf(p, shared, 2), 2*holder.work
		holder.mode = first.mode
	}
	rival := p.plain(at+holder.ttl*3/4, name)
	rival.wait = oneOf(p, 0, holder.ttl)
	p.add(first)
	p.add(holder)
	p.add(rival)

	cut := at + oneOf(p, 0, holder.ttl*6/10)
	p.addFault(fault{node: holder.node, kind: lateReply, only: renewing, from: at, to: cut, rate: 1, delay: holder.ttl / 2})
	p.addFault(fault{
		node: holder.node, kind: oneOf(p, dropRequest, lateRequest), only: renewing, from: cut, to: at + holder.work, rate: 1,
		leastDelay: holder.ttl * 2 / 3, delay: holder.ttl / 2,
	})
	if p.chance(0.5) { // or its release would leave a late renewal nothing to find
		p.addFault(fault{node: holder.node, kind: stall, only: freeing, from: cut, to: at + holder.work, rate: 1})
	}
}

// cutOffOnce cuts off the Locker of a running Once, for less than its claim or for
// more, so that its result is late and a duplicate may have run the key again.
func (p *planner) cutOffOnce(at instant) {
	_, claim := p.fresh()
	first := p.plain(at, claim)
	first.node, first.ttl, first.work, first.heedless = p.victim(), 600*ms, p.upTo(1500*ms), true
	first.api, first.verdict = viaOnce, oneOf(p, succeeds, succeeds, declines, fails)
	second := p.plain(at+20*ms+p.upTo(2*time.Second), claim)
	second.api, second.verdict, second.rerun = viaOnce, oneOf(p, succeeds, succeeds, declines, fails), p.chance(0.5)
	p.add(first)
	p.add(second)

	from := at + 20*ms
	to := from + first.work + p.upTo(2*p.nodes[first.node].timeout)
	p.addFault(fault{node: first.node, kind: oneOf(p, dropRequest, refuse, stall), from: from, to: to, rate: 1})
}

// crowd queues many readers of one Locker behind a writer, whose release hands the
// lock to all of them. Their Locker may stall at that moment.
func (p *planner) crowd(at instant) {
	writer := p.plain(at, "crowd")
	writer.work = 400*ms + p.upTo(100*ms)
	p.add(writer)
	readers := p.IntN(len(p.nodes))
	for range 10 {
		r := p.plain(at+20*ms+p.upTo(50*ms), "crowd")
		r.node, r.mode = readers, shared
		p.add(r)
	}
	from := at + writer.work
	p.addFault(fault{node: readers, kind: stall, from: from, to: from + p.nodes[readers].timeout + p.upTo(400*ms), rate: 1})
}

// burst has one Locker take several names together and release them together, so
// that they share commands. Some have run out by then, and have a new holder.
func (p *planner) burst(at instant) {
	holder := p.IntN(len(p.nodes))
	for i := range 6 {
		r := p.plain(at, fmt.Sprint("burst", i))
		r.node, r.work, r.heedless = holder, 300*ms, true
		if p.chance(0.3) {
			r.ttl, r.fixed = 100*ms, true
			successor := p.plain(at+150*ms+p.upTo(100*ms), r.names...)
			successor.wait, successor.work = 0, 200*ms
			p.add(successor)
		}
		p.add(r)
	}
}

// holdLong keeps a name through several renewals, while others try for it.
func (p *planner) holdLong(at instant) {
	r := p.locking(at, "long")
	r.ttl = oneOf(p, defaultTTL, 2*time.Second)
	r.work, r.wait, r.patience, r.maxHold = r.ttl+p.upTo(r.ttl), never, never, 0
	r.extendAfter = p.upTo(r.work)
	p.add(r)
	for range 4 {
		rival := p.locking(at+p.upTo(r.work), "long")
		rival.wait = oneOf(p, 0, p.upTo(time.Second))
		p.add(rival)
	}
}

// relay passes a short lease down a queue of callers that each need to renew it.
func (p *planner) relay(at instant) {
	ttl, m := oneOf(p, 100*ms, 600*ms, 2*time.Second), oneOf(p, exclusive, exclusive, 2)
	for i := range 4 {
		r := p.plain(at+p.upTo(20*ms), "relay")
		r.ttl, r.mode = ttl, m
		if i%2 == 1 {
			r.work = ttl + p.upTo(ttl/2)
		}
		p.add(r)
	}
}

// audit asks for every Once key long after the last fault, on a Locker of its own,
// so that a record that was left wrong is met by someone.
func (p *planner) audit() {
	p.nodes = append(p.nodes, node{timeout: defaultTimeout, latency: ms, closeAt: never})
	seen := map[string]bool{}
	for _, r := range slices.Clone(p.requests) {
		if r.api == viaOnce && !seen[r.names[0]] {
			seen[r.names[0]] = true
			last := p.plain(2*horizon+p.upTo(time.Second), r.names...)
			last.node, last.api, last.verdict = len(p.nodes)-1, viaOnce, succeeds
			p.add(last)
		}
	}
}
