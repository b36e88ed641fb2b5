package batch

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// Each ping keeps a connection of the pool that renewals use, which has ten by
	// default. They must leave some for when the node is back.
	maxPinging = 7

	maxPingGap  = 500 * time.Millisecond
	maxPingWait = time.Second           // of one that is not patient, unless the node is known to be slow
	pingPause   = 50 * time.Millisecond // between two that fail at once, as when they are refused
)

// A ping is one that is to be sent.
//
// Pings overlap, so that they use up a pool of dead connections one by one, and then
// reach a new one. One at a time is patient: it waits a whole timeout, and so hears a
// node that is very slow. The others give up sooner, which has go-redis close their
// connections and makes room. They must not give up on a link that is only slow, where
// a new connection can cost a lease.
type ping struct {
	sent    time.Time
	wait    time.Duration
	patient bool
}

// nextPing returns the ping to send now, if there is one, and counts it as sent.
func (n *node) nextPing(now time.Time, timeout time.Duration) (_ ping, due bool) {
	gap, usual := min(timeout/16, maxPingGap), 2*n.lastTook
	pause := gap
	if n.pinging == 0 {
		pause = min(gap, pingPause)
	}
	if !n.silent() || now.Sub(n.silentSince) < max(timeout/16, min(usual, timeout/3)) ||
		now.Sub(n.pingedAt) < pause || n.pinging == maxPinging {
		return ping{}, false
	}
	p := ping{sent: now, wait: timeout, patient: !n.patientPinging}
	if !p.patient {
		p.wait = min(timeout, max(min(timeout/2, maxPingWait), usual))
	}
	n.pings, n.pinging, n.patientPinging, n.pingedAt = n.pings+1, n.pinging+1, true, now
	return p, true
}

// ping asks the node for any reply.
func (b *Batcher) ping(n *node, p ping) {
	client, limit := b.config.Client, p.wait
	if n.client != nil {
		client = n.client
	}
	b.config.Reload() // it may have been replaced
	// This bounds each read, so the handshake of a new connection can take longer. Any other
	// client has only the context, which it heeds with ContextTimeoutEnabled.
	if bare, ok := client.(*redis.Client); ok {
		client, limit = bare.WithTimeout(p.wait), b.config.Timeout
	}
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	var pong []any
	var err error
	panicked := Shield(func() { pong, err = SendAlone(ctx, client, []any{"ping"}) })
	failure := cmp.Or(panicked, err, ErrNoReply)
	if panicked == nil && pong[0] != nil || isReply(failure) {
		failure = nil
	}

	b.mu.Lock()
	defer b.mu.Unlock()
	n.pinging--
	n.patientPinging = n.patientPinging && !p.patient
	switch {
	case errors.Is(failure, redis.ErrClosed):
		n.usedAt = time.Time{} // so that it is forgotten
	case failure == nil || n.silent(): // a ping that outlasts its silence begins no other
		n.note(p.sent, time.Now(), failure)
	}
}
