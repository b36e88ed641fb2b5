package script_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core/internal/keys"
	"github.com/redlatch/redlatch/internal/redistest"
)

// An operation is one of a batch, with the state of its name and the start of its reply.
type operation struct {
	state state
	keys  int
	args  []string
	want  string
}

func acquiring(before state, mode, channel, want string) operation {
	return operation{before, 3, []string{"acquire", mine, mode, hour, channel, "0"}, want}
}

func claiming(before state, channel, want string) operation {
	return operation{before, 4, []string{"claim", mine, hour, channel, "abc", hour, "1"}, want}
}

func waiter(mode, token string) state { return waiterWith(1, mode, token) }

func waiterWith(ticket float64, mode, token string) state {
	return func(p redis.Pipeliner, name keys.Set) {
		p.ZAdd(bg, name.Queue, redis.Z{Score: -inAnHour(), Member: "ch"}, redis.Z{Score: ticket, Member: strings.Join([]string{"ch", mode, hour, token}, keys.Sep)})
	}
}

func deadWaiter(p redis.Pipeliner, name keys.Set) {
	p.ZAdd(bg, name.Queue, redis.Z{Score: 1, Member: strings.Join([]string{"gone", "", hour, theirs}, keys.Sep)})
}

func heldAs(mode, token string) state {
	return both(locked(mode), func(p redis.Pipeliner, name keys.Set) {
		p.ZAdd(bg, name.Holders, redis.Z{Score: inAnHour(), Member: token})
		p.Expire(bg, name.Holders, time.Hour)
	})
}

// A server is a real Redis that sets each batch up anew.
type server struct {
	*testing.T
	rdb       *redis.Client
	maxmemory string
	preface   []string // the arguments before the operations'
}

func start(t *testing.T) server {
	t.Parallel()
	return server{T: t, rdb: redistest.Start(t).Admin, maxmemory: "0"}
}

// run checks the batch's replies. It returns all that the last operation's name has,
// before and after.
func (s server) run(what string, batch ...operation) (before, after string) {
	s.Helper()
	setUp := s.rdb.Pipeline()
	setUp.ConfigSet(bg, "maxmemory", "0")
	setUp.FlushAll(bg)
	var names, args, own []string
	for i, op := range batch {
		name := keys.Of("lock:", fmt.Sprint(i))
		op.state(setUp, name)
		own = []string{name.Lock, name.Queue, name.Holders, name.Record()}
		named := slices.Concat(own, []string{name.Tombstone()})[:op.keys]
		if op.args[0] == "keep" {
			named = []string{name.Lock, name.Record()}
		}
		names, args = append(names, named...), append(args, op.args...)
	}
	setUp.ConfigSet(bg, "maxmemory", s.maxmemory)
	if _, err := setUp.Exec(bg); err != nil {
		s.Fatal(err)
	}
	before = describe(s.rdb, own)
	for i, reply := range repliesOf(s.T, program.Run(bg, s.rdb, names, slices.Concat(s.preface, args)), len(batch)) {
		if got := fmt.Sprint(reply); !strings.HasPrefix(got, batch[i].want) {
			s.Errorf("%s: operation %d got %q, want %q", what, i, got, batch[i].want)
		}
	}
	return before, describe(s.rdb, own)
}

// changesNothing wants the batch's last operation to leave its name as it was.
func (s server) changesNothing(what string, batch ...operation) {
	s.Helper()
	if before, after := s.run(what, batch...); after != before {
		s.Errorf("%s changed\n%s\nto\n%s", what, before, after)
	}
}
