package batch

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// A node is down only after so many pings, which take most of a timeout to send.
	// So a pause of this process, in which it could not have heard, is not enough.
	minPings = 8

	// A silent node that no Op has wanted for so many timeouts is forgotten.
	forgetAfter = 10
)

// A node is what the Batcher has heard from one server, on all its lanes. Batcher.mu
// guards it.
//
//	        a round trip fails,          for a whole timeout,
//	        or is seen in flight         though it is pinged
//	heard ───────────────────────► silent ──────────────────► down
//	  ▲                              │                          │
//	  └──────────────────────────────┴──────────────────────────┘
//	               any reply, a refusal too
//
// An Op's own wait proves nothing: it may be in the backlog, in WAIT, or on the one
// connection that is dead. So a silent node is pinged. If a ping is answered, the
// connection is to blame, and its worker is abandoned. If none is, the node is down.
type node struct {
	client *redis.Client // as in route
	lanes  int
	usedAt time.Time // when it last had a lane

	// Of the round trips that it has answered, the one that was begun last.
	lastSent time.Time
	lastTook time.Duration

	heardAt     time.Time
	silentSince time.Time // zero unless it is silent or down
	cause       error     // of the last failure in this silence, if there was one
	pings       int       // sent in this silence
	pingedAt    time.Time

	pinging        int  // pings that have not come back
	patientPinging bool // one of them is patient
	abandoned      int  // dismissed workers that have not come back
}

func (b *Batcher) nodeFor(client *redis.Client) *node {
	n := b.nodes[client]
	if n == nil {
		n = &node{client: client, lastTook: b.lastTook}
		b.nodes[client] = n
	}
	return n
}

// note takes the end of a round trip. failure is nil if the node replied to any of it.
func (n *node) note(sent, now time.Time, failure error) {
	if failure != nil {
		n.awaits(sent)
		n.cause = failure
		return
	}
	n.heardAt, n.silentSince, n.cause, n.pings = now, time.Time{}, nil, 0
	if !sent.Before(n.lastSent) {
		n.lastSent, n.lastTook = sent, now.Sub(sent)
	}
}

// noteReturn takes the end of a worker's round trip.
func (n *node) noteReturn(w *worker, sent time.Time, failure error) {
	if w.state == dismissed {
		n.abandoned--
	}
	if failure == nil || w.state != dismissed { // a dismissed worker's failure is old news
		n.note(sent, time.Now(), failure)
	}
}

// awaits notes that a round trip, begun at sent, has had no reply.
func (n *node) awaits(sent time.Time) {
	if n.silent() {
		return
	}
	n.silentSince = sent
	if sent.Before(n.heardAt) {
		n.silentSince = n.heardAt
	}
}

func (n *node) silent() bool { return !n.silentSince.IsZero() }

// down returns an error if the node is down. One whose pings are stuck is not, since
// only an Op could find out that it is back.
func (n *node) down(timeout time.Duration) error {
	if n.pings < minPings || time.Since(n.silentSince) < timeout || time.Since(n.pingedAt) > timeout+maxPingGap {
		return nil
	}
	return fmt.Errorf("%w: %w", ErrDown, cmp.Or(n.cause, ErrTimeout))
}

// failureOf returns nil if Redis replied to any attempt, and otherwise why not.
func failureOf(attempts []attempt) error {
	for i := range attempts {
		if err := attempts[i].reply.Err; err == nil || attempts[i].unconfirmed || isReply(err) {
			return nil
		}
	}
	return attempts[0].reply.Err
}

func isReply(err error) bool { return errors.As(err, new(redis.Error)) }
