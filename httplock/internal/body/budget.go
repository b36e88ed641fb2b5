package body

import (
	"sync"
	"sync/atomic"

	"github.com/redlatch/redlatch/internal/throttle"
)

// maxSmallBody is the longest body that counts as small.
const maxSmallBody = 64 << 10

// A rank says how many quarters of a budget may be in use for a buffer still to grow.
type rank int64

const (
	optional rank = 1 // a body that is only read ahead, and can stream instead
	large    rank = 3
	small    rank = 4
)

// A Budget bounds the memory of the request bodies that are buffered at one time.
// Nobody waits for it: a buffer that may not grow is told so at once.
//
// If that were all, a body longer than the budget could never be served, and a crowd
// of long ones could each be refused half read. So one request, the leader, may go
// past the limit. The lead passes only to a request that holds at least as much.
// Hence a client cannot keep it by sending little, and whoever has it is ever nearer
// to the end of its body.
type Budget struct {
	Limit    int64
	Refusals throttle.Throttle // for their log lines

	mu     sync.Mutex
	used   int64    // Invariant: the sum of what all accounts hold.
	leader *account // Invariant: used, less what the leader holds, is within Limit.
}

// An account is what one request holds of a budget, in all the middlewares that it passes.
type account struct {
	budget *Budget
	held   int64 // guarded by budget.mu
}

// take adds bytes to the account if there is room.
func (a *account) take(bytes int64, r rank) bool {
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	if bytes > b.room(r) {
		if r == optional || b.leader != nil && b.leader.held > a.held {
			return false
		}
		b.leader = a
	}
	a.held += bytes
	b.used += bytes
	return true
}

// room returns how many more bytes fit. What the leader holds does not count, or one
// long upload would shut out all others. The caller holds b.mu.
func (b *Budget) room(r rank) int64 {
	room := b.Limit - b.Limit/4*int64(small-r) - b.used
	if b.leader != nil {
		room += b.leader.held
	}
	return room
}

func (a *account) giveBack(bytes int64) {
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	a.held -= bytes
	b.used -= bytes
	if b.leader == a && a.held == 0 {
		b.leader = nil
	}
}

// A charge is what one buffer has taken from an account. Nested middlewares share a
// buffer, and under a timeout the outer one may return first, so it counts its users.
type charge struct {
	account *account
	bytes   int64 // does not change once the buffer is shared
	users   atomic.Int32
}

func newCharge(a *account) *charge {
	c := &charge{account: a}
	c.users.Store(1)
	return c
}

// raise makes the charge so many bytes in all, if the budget has room.
func (c *charge) raise(bytes int64, r rank) bool {
	if !c.account.take(bytes-c.bytes, r) {
		return false
	}
	c.bytes = bytes
	return true
}

// share adds a user, unless the last one has already given the bytes back.
func (c *charge) share() bool {
	for users := c.users.Load(); users > 0; users = c.users.Load() {
		if c.users.CompareAndSwap(users, users+1) {
			return true
		}
	}
	return false
}

// release is called once by each user.
func (c *charge) release() {
	if c.users.Add(-1) == 0 {
		c.account.giveBack(c.bytes)
	}
}
