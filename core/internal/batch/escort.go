package batch

import (
	"context"
	"slices"

	"github.com/redis/go-redis/v9"
)

// A Stake is what would go wrong if an Op ran on a server that has lost data. Each includes
// those before it.
type Stake uint8

// The stakes.
const (
	NoStake  Stake = iota
	Reading        // it would tell of a record that is out of date
	Locking        // it would grant a lock that somebody has
	Claiming       // it would begin work that has been done
)

// A Guard sends an Escort with each round trip that needs one.
type Guard interface {
	// Escort returns the one for a round trip with a call on key, or nil. node is nil unless
	// the trip goes to one Cluster node. With NoStake it does no I/O. After an error the
	// trip is not made.
	Escort(ctx context.Context, node *redis.Client, key string, stake Stake) (Escort, error)
}

// An Escort goes with the calls that one round trip makes on one server, and says whether their
// answers count.
type Escort interface {
	// Covers reports whether a call on this key, in the same trip, goes to its server.
	Covers(key string) bool

	// Preface is a word for the script, before the operations of each call, or "". With one,
	// no shortcut is taken.
	Preface() string

	// Witness returns the commands that follow the calls on their connection, and how many
	// replicas to WAIT for after them. On Cluster each needs a key, so there is no WAIT.
	Witness() (commands []*redis.Cmd, replicas int)

	// Judge is called when they are back, and may do I/O. wait is nil if none was sent, and granted says that
	// some reply is above zero. If doubted is set, every Op is tried again. If unconfirmed is,
	// those with such a reply are.
	Judge(ctx context.Context, wait *redis.Cmd, granted bool) (doubted, unconfirmed error)
}

// escortFor returns the Escort of a call on key, or nil.
func (t *trip) escortFor(ctx context.Context, guard Guard, key string) (Escort, error) {
	if guard == nil {
		return nil, nil
	}
	if i := slices.IndexFunc(t.escorts, func(e Escort) bool { return e.Covers(key) }); i >= 0 {
		return t.escorts[i], nil
	}
	e, err := guard.Escort(ctx, t.node, key, t.stake)
	if e != nil {
		commands, replicas := e.Witness()
		t.escorts, t.witness, t.replicas = append(t.escorts, e), append(t.witness, commands...), max(t.replicas, replicas)
	}
	return e, err
}

// judge takes back the answers that their Escort does not let stand.
func (t *trip) judge(ctx context.Context, e Escort) {
	granted := false
	for a := range t.answers(e) {
		a.reply.Escort, granted = e, granted || a.reply.Number > 0
	}
	doubted, unconfirmed := e.Judge(ctx, t.wait, granted)
	for a := range t.answers(e) {
		if doubted != nil {
			a.takeBack(doubted)
		} else if unconfirmed != nil && a.reply.Number > 0 {
			a.takeBack(unconfirmed)
		}
	}
}

// answers yields the attempts under an Escort that Redis has answered.
func (t *trip) answers(e Escort) func(yield func(*attempt) bool) {
	return func(yield func(*attempt) bool) {
		for _, c := range t.calls {
			for i := range c.attempts {
				if c.escort == e && c.attempts[i].verdict == answered && !yield(&c.attempts[i]) {
					return
				}
			}
		}
	}
}
