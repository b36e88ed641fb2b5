package store

import (
	"strconv"
	"time"

	"github.com/redlatch/redlatch/core/internal/batch"
	"github.com/redlatch/redlatch/core/internal/keys"
)

// Only this package knows the script's arguments and what its numbers mean. Each
// operation's header in the Lua gives the same from the other side.

// A Bid is what a token asks for when it asks for a lock.
type Bid struct {
	Token   string
	Mode    string // what the lock key holds in place of a token; empty for exclusive
	TTL     time.Duration
	MinHold time.Duration
}

// An Approach is how a token asks.
type Approach struct {
	// Queue has it wait in the queue if the name is held.
	Queue bool

	// Fresh says that Redis has nothing of this token's on the name, and that nobody
	// is known to wait for it. Then a plain SET NX is worth trying first.
	Fresh bool

	// First says that the token has not asked for the name yet. It then fails at once
	// if the name's server is known to be down.
	First bool

	// Ahead are further names, which an Acquire that is Granted takes too, in order, for as long
	// as they are free. That needs [Store.OneKeyspace].
	Ahead []keys.Set
}

// Acquire is Granted, Refused or Queued. Sent again it keeps the token's place, shows
// that this Store is alive, and notices and confirms a hand-off.
func (s *Store) Acquire(name keys.Set, bid Bid, how Approach) Command {
	if len(how.Ahead) > 0 {
		return s.acquireRun(name, bid, how)
	}
	ttl := millis(bid.TTL)
	c := s.onName(batch.Acquire, name, "", readAcquire, "acquire", bid.Token, bid.Mode, ttl, s.replyTo(how), millis(bid.MinHold)).at(batch.Locking)
	if how.Fresh && bid.Mode == "" && bid.MinHold == 0 {
		c.op.Shortcut, c.plain = []any{"set", name.Lock, batch.Conceal(bid.Token), "nx", "px", ttl}, true
	}
	return s.asking(c, how)
}

func (s *Store) acquireRun(name keys.Set, bid Bid, how Approach) Command {
	names := 1 + len(how.Ahead)
	all := append(make([]string, 0, 3*names), name.Lock, name.Queue, name.Holders)
	for _, next := range how.Ahead {
		all = append(all, next.Lock, next.Queue, next.Holders)
	}
	read := func(raw batch.Reply) Reply {
		if raw.Number > 1 && raw.Number <= int64(names) {
			return Reply{Outcome: Granted, Ahead: int(raw.Number) - 1}
		}
		return readAcquire(raw)
	}
	return s.asking(s.command(batch.Acquire, all, read,
		"acquireRun", strconv.Itoa(names), bid.Token, bid.Mode, millis(bid.TTL), s.replyTo(how), millis(bid.MinHold)).at(batch.Locking), how)
}

// Leave takes back all that Acquire may have done: a place in the queue, a grant and
// its minimum hold. It is Done, or Refused if there was no grant.
func (s *Store) Leave(name keys.Set, bid Bid) Command {
	return s.onName(batch.Withdraw, name, "", readDone, "leave", bid.Token, bid.Mode, millis(bid.TTL), s.channel)
}

// Renew makes the lease last at least ttl from now. It is Granted or Refused.
func (s *Store) Renew(name keys.Set, token, mode string, ttl time.Duration) Command {
	if mode != "" {
		return s.onName(batch.Renew, name, "", readGranted, "renewShared", token, millis(ttl)).durable()
	}
	// It has one key, so that it works while the slot migrates.
	return s.command(batch.Renew, []string{name.Lock}, readGranted, "renew", token, millis(ttl)).durable()
}

// Extend is Renew for a token of any mode.
func (s *Store) Extend(name keys.Set, token string, ttl time.Duration) Command {
	return s.onName(batch.Acquire, name, "", readGranted, "extend", token, millis(ttl)).durable()
}

// Fence is Granted, with the next fence, or Refused.
func (s *Store) Fence(name keys.Set, token string) Command {
	return s.onName(batch.Acquire, name, name.Fence(), readFence, "fence", token).durable()
}

// Release is Done, or Refused if the token did not hold the name. What is left of a
// minimum hold stays.
func (s *Store) Release(name keys.Set, token string) Command {
	return s.onName(batch.Release, name, "", readDone, "release", token)
}

// Evict is a Release that ends a minimum hold too: the script's leave, for a token
// that has no place in the queue.
func (s *Store) Evict(name keys.Set, token string) Command {
	return s.onName(batch.Release, name, "", readDone, "leave", token, "", "", "")
}

// Decline gives back a hand-off that the token has made no use of. It is Done, or
// Refused if there is none, or if there is more to take back than Decline knows how.
func (s *Store) Decline(name keys.Set, token string) Command {
	return s.onName(batch.Release, name, name.Record(), readDone, "decline", token)
}

// replyTo is the channel on which a waiter is told of its grant. An empty one means
// "do not wait".
func (s *Store) replyTo(how Approach) string {
	if how.Queue {
		return s.channel
	}
	return ""
}

// onName builds an operation on a name's three keys and, if given, a fourth.
func (s *Store) onName(class batch.Class, name keys.Set, fourth string, read func(batch.Reply) Reply, args ...string) Command {
	all := append(make([]string, 0, 5), name.Lock, name.Queue, name.Holders)
	if fourth != "" {
		all = append(all, fourth)
	}
	return s.onKeys(class, name, all, read, args)
}

// onRecord builds an operation on a name's three keys, its record and its tombstone.
func (s *Store) onRecord(class batch.Class, name keys.Set, read func(batch.Reply) Reply, args ...string) Command {
	return s.onKeys(class, name, []string{name.Lock, name.Queue, name.Holders, name.Record(), name.Tombstone()}, read, args)
}

func (s *Store) onKeys(class batch.Class, name keys.Set, all []string, read func(batch.Reply) Reply, args []string) Command {
	if s.kind != single {
		// In a migrating slot a script fails halfway if it touches a key that it has
		// deleted. Naming a key that never exists makes Redis answer TRYAGAIN before
		// anything runs. The script ignores it, since on these kinds a call has one
		// operation.
		all = append(all, name.Absent())
	}
	return s.command(class, all, read, args...)
}

func (s *Store) command(class batch.Class, keys []string, read func(batch.Reply) Reply, args ...string) Command {
	return Command{store: s, op: s.batch.NewOp(class, keys, args), read: read}
}

// asking completes an Acquire or a Claim. Where the nodes are out of reach, the silence
// of one would be taken for that of all.
func (s *Store) asking(c Command, how Approach) Command {
	c.op.FailFast = how.First && s.kind.showsNodes()
	return c.durable()
}

// durable makes a success count only once the replicas have it.
func (c Command) durable() Command {
	c.op.Durable = true
	return c
}

// readAcquire reads 1, 0, minus a ticket, or what a paused master says.
func readAcquire(raw batch.Reply) Reply {
	if len(raw.List) == 2 {
		return readWithheld(raw, false)
	}
	if raw.Number < 0 {
		return Reply{Outcome: Queued, Ticket: -raw.Number}
	}
	return readGranted(raw)
}

// readFence reads a fence, or 0.
func readFence(raw batch.Reply) Reply {
	if raw.Number > 0 {
		return Reply{Outcome: Granted, Fence: raw.Number}
	}
	return readGranted(raw)
}

func readGranted(raw batch.Reply) Reply { return readFlag(raw, Granted) }
func readDone(raw batch.Reply) Reply    { return readFlag(raw, Done) }

// readFlag reads 1 as success, and 0 as Refused.
func readFlag(raw batch.Reply, success Outcome) Reply {
	switch {
	case raw.Kind == batch.Number && raw.Number == 1:
		return Reply{Outcome: success}
	case raw.Kind == batch.Number && raw.Number == 0:
		return Reply{Outcome: Refused}
	}
	return Reply{}
}

func flag(set bool) string {
	if set {
		return "1"
	}
	return ""
}

func readMillis(text string) time.Duration {
	ms, _ := strconv.ParseInt(text, 10, 64)
	return time.Duration(ms) * time.Millisecond
}

// Forever leaves the embedded server, which counts in a time.Duration, room to round up.
const Forever = 250 * 365 * 24 * time.Hour

// millis rounds up, so that Redis never keeps a lease for less than was asked.
func millis(d time.Duration) string {
	d = min(d, Forever)
	ms := d.Milliseconds()
	if d%time.Millisecond > 0 {
		ms++
	}
	return strconv.FormatInt(ms, 10)
}
