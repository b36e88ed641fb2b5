package simulation

import (
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"time"
)

type faultKind string

const (
	dropRequest  faultKind = "drop request" // and the connection stays silent
	dropReply    faultKind = "drop reply"   // likewise
	lateRequest  faultKind = "late request" // it lands even if its connection was abandoned
	lateReply    faultKind = "late reply"
	stall        faultKind = "stall" // every request lands when the fault ends
	resetRequest faultKind = "reset before Redis"
	resetReply   faultKind = "reset after Redis"
	refuse       faultKind = "refuse" // connections are reset, and dials fail
	flushScripts faultKind = "flush scripts"

	dropMessage  faultKind = "drop message"
	lateMessage  faultKind = "late message"
	resetMessage faultKind = "reset subscription"

	staleConnection faultKind = "reset by a new process" // follows from a loss, and is never drawn
)

// faultKinds has each kind as often as it is to be drawn.
var faultKinds = []faultKind{
	dropRequest, dropReply, lateRequest, lateRequest, lateRequest, lateReply, lateReply, stall, resetRequest, resetReply,
	refuse, flushScripts, dropMessage, lateMessage, lateMessage, resetMessage,
}

// A fault hits some of what one node sends or is sent, for a while.
type fault struct {
	node     int
	kind     faultKind
	from, to instant
	rate     float64 // the share that is hit
	only     purpose // of the commands that are hit; empty for all

	// The late kinds add leastDelay, and up to delay more.
	leastDelay, delay time.Duration
}

// A fate is what the network does with one command and its reply, or with one
// message.
type fate struct {
	there, back time.Duration
	hits        []faultKind
}

// fateOf decides a command's fate. The dice depend on the seed and on the command
// alone, so the order in which goroutines happen to run does not change them.
func (p *plan) fateOf(node int, cmd command) fate {
	now := cmd.sent
	dice := p.dice(node, now, cmd.String())
	latency := p.nodes[node].latency
	result := fate{there: between(dice, latency/4, latency), back: between(dice, latency/4, latency)}
	for _, f := range p.faults {
		if !f.covers(node, now) || f.only != "" && f.only != cmd.purpose || dice.Float64() >= f.rate {
			continue
		}
		switch f.kind {
		case dropMessage, lateMessage, resetMessage:
			continue
		case lateRequest:
			result.there += between(dice, f.leastDelay, f.leastDelay+f.delay)
		case lateReply:
			result.back += between(dice, f.leastDelay, f.leastDelay+f.delay)
		case stall:
			result.there += f.to - now
		}
		result.hits = append(result.hits, f.kind)
	}
	return result
}

// fateOfMessage decides the fate of what Redis publishes to a node.
func (p *plan) fateOfMessage(node int, now instant) fate {
	dice := p.dice(node, now, "message")
	latency := p.nodes[node].latency
	result := fate{back: between(dice, latency/4, latency)}
	for _, f := range p.faults {
		if !f.covers(node, now) || dice.Float64() >= f.rate {
			continue
		}
		switch f.kind {
		case lateMessage:
			result.back += between(dice, f.leastDelay, f.leastDelay+f.delay)
			result.hits = append(result.hits, f.kind)
		case dropMessage, resetMessage:
			result.hits = append(result.hits, f.kind)
		}
	}
	return result
}

// refuses reports whether the node's dials fail.
func (p *plan) refuses(node int, now instant) bool {
	for _, f := range p.faults {
		if f.kind == refuse && f.covers(node, now) {
			return true
		}
	}
	return false
}

func (f fault) covers(node int, now instant) bool {
	return f.node == node && f.from <= now && now < f.to
}

func (p *plan) dice(node int, now instant, what string) *rand.Rand {
	hash := fnv.New64a()
	fmt.Fprint(hash, node, int64(now), what)
	return rand.New(rand.NewPCG(p.seed, hash.Sum64()))
}

func between(dice *rand.Rand, least, most time.Duration) time.Duration {
	return least + time.Duration(dice.Int64N(int64(most-least)))
}
