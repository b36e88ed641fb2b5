package simulation

import "time"

// The episodes of this file settle keys, and make Redis lose data.

// onceCall is a plain call of Once.
func (p *planner) onceCall(at instant, claim string, v verdict) request {
	r := p.plain(at, claim)
	r.api, r.verdict = viaOnce, v
	return r
}

// retry is a call of Once that may wait or not, and may give up.
func (p *planner) retry(at instant, claim string) request {
	r := p.onceCall(at, claim, oneOf(p, succeeds, succeeds, succeeds, declines, fails))
	r.wait, r.rerun = oneOf(p, never, never, 0, 0, p.upTo(4*time.Second)), p.chance(0.15)
	if p.chance(0.15) {
		r.suspended = p.upTo(500 * ms)
	}
	return r
}

// settling is a call of Forget or Resolve.
func (p *planner) settling(at instant, claim string, through api) request {
	r := p.plain(at, claim)
	r.api = through
	return r
}

// settle forgets or resolves a key while retries come.
func (p *planner) settle(at instant) {
	_, claim := p.fresh()
	first := p.onceCall(at, claim, oneOf(p, succeeds, fails, fails, panics))
	if p.chance(0.3) {
		first.suspended, first.verdict = p.upTo(200*ms), oneOf(p, first.verdict, yields)
	}
	p.add(first)
	for range 1 + p.IntN(2) {
		p.add(p.settling(at+p.upTo(oneOf(p, 40*ms, 500*ms)), claim, oneOf(p, viaForget, viaResolve)))
	}
	for range 3 {
		p.add(p.retry(at+p.upTo(oneOf(p, 40*ms, time.Second)), claim))
	}
}

// addLosses has Redis lose data at one or two times, amid the other episodes.
func (p *planner) addLosses() {
	at := 5 * time.Second
	for range oneOf(p, 1, 1, 2) {
		at += p.upTo(horizon / 2)
		first := len(p.requests)
		p.addLoss(at)
		for range 2 {
			p.straddle(at)
			p.remember(at)
			p.settleAround(at)
			p.leaveUnbegun(at)
		}
		p.learnLate(at)
		p.aimFaults(p.requests[first:])
		if p.chance(0.2) { // a Locker that cannot put back what it remembers
			from := at - p.upTo(100*ms)
			p.addFault(fault{node: p.victim(), kind: oneOf(p, refuse, stall), from: from, to: from + p.upTo(2*pause), rate: 1})
		}
		if p.chance(0.35) { // again, while records go back or when they are
			at += p.upTo(oneOf(p, 50*ms, lookEvery+promptly, pause))
			p.addLoss(at)
		}
	}
}

func (p *planner) addLoss(at instant) {
	l := loss{kind: oneOf(p, flush, restart, promotion, promotion), at: at}
	if l.kind == promotion {
		since := at
		if len(p.losses) > 0 {
			since -= p.losses[len(p.losses)-1].at
		}
		l.lag = p.upTo(min(since, oneOf(p, 20*ms, time.Second, 4*time.Second)))
	}
	p.losses = append(p.losses, l)
}

// before returns a time before a loss: so near that a command is on its way, or far
// enough for a replica to have it.
func (p *planner) before(loss instant) instant {
	return loss - p.upTo(oneOf(p, 5*ms, 300*ms, 2*time.Second, 4*time.Second))
}

// after returns a time at which a loss is not yet seen, records go back, the pause
// ends, or all is over.
func (p *planner) after(loss instant) instant {
	return loss + oneOf(p, p.upTo(10*ms), p.upTo(lookEvery), p.upTo(pause), pause+p.upTo(100*ms), pause+p.upTo(pause))
}

// straddle holds a name through a loss, with any lease, while others wait or try for it.
func (p *planner) straddle(loss instant) {
	name, _ := p.fresh()
	holder := p.plain(p.before(loss), name)
	holder.ttl, holder.fixed = oneOf(p, 2*time.Second, defaultTTL, time.Minute), p.chance(0.2)
	holder.work = loss - holder.at + p.upTo(oneOf(p, 100*ms, 2*pause, 2*pause))
	if holder.ttl > pause && p.chance(0.7) { // only a look can tell it in time
		holder.work += pause + lookEvery
	}
	holder.mode = oneOf(p, exclusive, exclusive, exclusive, shared, 2)
	p.add(holder)
	for _, at := range []instant{p.before(loss), p.after(loss), p.after(loss)} {
		rival := p.plain(at, name)
		rival.wait, rival.fence = oneOf(p, never, never, 0, p.upTo(pause)), true
		p.add(rival)
	}
}

// remember runs a key before a loss or through it, and retries it afterwards. Another
// Locker may have read its record.
func (p *planner) remember(loss instant) {
	_, claim := p.fresh()
	first := p.onceCall(p.before(loss), claim, oneOf(p, succeeds, succeeds, succeeds, declines, fails, panics))
	if p.chance(0.4) {
		first.work, first.heedless = loss-first.at+p.upTo(oneOf(p, 20*ms, lookEvery, pause+lookEvery)), p.chance(0.7)
	}
	p.add(first)
	if p.chance(0.5) {
		p.add(p.retry(first.at+p.upTo(loss-first.at), claim))
	}
	for range 2 {
		p.add(p.retry(p.after(loss), claim))
	}
}

// learnLate has a claim granted before a loss, and answered when its Locker has put back
// all that it knew of by then.
func (p *planner) learnLate(loss instant) {
	_, claim := p.fresh()
	first, other := p.onceCall(loss-10*ms, claim, oneOf(p, fails, fails, succeeds)), p.plain(loss+p.upTo(50*ms), "late")
	first.node = p.victim()
	other.node, other.wait = first.node, 0
	p.add(first)
	p.add(other)
	p.add(p.retry(p.after(loss), claim))
	p.addFault(fault{
		node: first.node, kind: lateReply, only: asking, from: first.at, to: loss, rate: 1,
		leastDelay: p.nodes[first.node].timeout / 2, delay: p.nodes[first.node].timeout / 3,
	})
}

// settleAround forgets or resolves a key that other Lockers remember, before a loss or
// while they put it back.
func (p *planner) settleAround(loss instant) {
	_, claim := p.fresh()
	through, at := oneOf(p, viaForget, viaForget, viaResolve), oneOf(p, p.before(loss), p.before(loss), p.after(loss))
	first := p.onceCall(min(at, loss)-100*ms-p.upTo(800*ms), claim, fails)
	if through == viaForget && p.chance(0.6) {
		first.verdict = succeeds
	}
	p.add(first)
	p.add(p.onceCall(first.at+50*ms, claim, succeeds))
	p.add(p.settling(at, claim, through))
	if p.chance(0.4) {
		p.add(p.retry(at+p.upTo(300*ms), claim))
	}
	for range 2 {
		p.add(p.retry(p.after(loss), claim))
	}
}

// leaveUnbegun has an attempt that only waits when data is lost or just before, or whose
// caller gives up while its claim is on the way.
func (p *planner) leaveUnbegun(loss instant) {
	_, claim := p.fresh()
	first := p.onceCall(p.before(loss), claim, oneOf(p, yields, yields, succeeds))
	if p.chance(0.25) {
		first.patience = p.upTo(p.nodes[first.node].latency)
	} else {
		first.suspended = p.upTo(loss - first.at + oneOf(p, 0, 20*ms, lookEvery, pause+lookEvery))
	}
	p.add(first)
	for range 2 {
		p.add(p.retry(p.after(loss), claim))
	}
}

// deploy adds a Locker that runs a key and is closed before a loss, and one whose first
// call comes just after it. A Locker that stays may have read the record.
func (p *planner) deploy(loss instant) {
	claim := oncePrefix + "deploy"
	old, young := p.onceCall(loss-2*time.Second, claim, succeeds), p.retry(loss+p.upTo(oneOf(p, 10*ms, lookEvery)), claim)
	old.node, young.node = len(p.nodes), len(p.nodes)+1
	p.add(old)
	p.add(young)
	if p.chance(0.5) {
		reader := p.onceCall(old.at+500*ms, claim, succeeds)
		reader.node = 0
		p.add(reader)
	}
	p.nodes = append(p.nodes,
		node{timeout: defaultTimeout, latency: ms, closeAt: loss - time.Second},
		node{timeout: defaultTimeout, latency: ms, closeAt: never})
}
