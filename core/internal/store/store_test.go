package store

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core/internal/keys"
	"github.com/redlatch/redlatch/internal/redistest"
)

// These tests send, one by one, what a network can reorder and repeat.

const (
	first  = "019b5566-0000-7000-8000-000000000001 first"
	second = "019b5566-0000-7000-8000-000000000002 second"
	shared = "redlatch:shared"
)

var (
	bg      = context.Background()
	try     = Approach{}
	waiting = Approach{Queue: true}
)

type fixture struct {
	*testing.T
	*Store
	rdb  *redis.Client
	name keys.Set
}

func start(t *testing.T) *fixture {
	t.Parallel()
	return startOn(t, redistest.Start(t).Admin)
}

func startOn(t *testing.T, rdb *redis.Client) *fixture {
	s, err := New(rdb, Config{Prefix: "lock:", Timeout: time.Minute})
	if err != nil {
		t.Fatal(err)
	}
	return &fixture{t, s, rdb, s.Keys("n")}
}

func (f *fixture) gets(c Command, want Outcome) Reply {
	f.Helper()
	reply := c.Do(bg)
	if reply.Outcome != want {
		f.Fatalf("got %+v, want outcome %d", reply, want)
	}
	return reply
}

func (f *fixture) holders() []Holder {
	f.Helper()
	states, err := f.Inspect(bg, "n")
	if err != nil {
		f.Fatal(err)
	}
	return states[0].Holders
}

func (f *fixture) recordStarts(want string) {
	f.Helper()
	if got := f.rdb.Get(bg, f.name.Record()).Val(); !strings.HasPrefix(got, want) || want == "" && got != "" {
		f.Fatalf("the record is %q, want %q", got, want)
	}
}

func claimOf(token string) Claim {
	return Claim{Token: token, TTL: time.Hour, Fingerprint: "abc", Retention: time.Hour, Rerun: true}
}

func TestLateCopyOfAnAcquireShortensNoLease(t *testing.T) {
	f := start(t)
	for _, mode := range []string{"", shared} {
		bid := Bid{Token: first, Mode: mode, TTL: time.Minute}
		f.gets(f.Acquire(f.name, bid, try), Granted)
		f.gets(f.Renew(f.name, first, mode, time.Hour), Granted)
		f.gets(f.Acquire(f.name, bid, try), Granted)
		if lease := min(f.holders()[0].Lease, f.rdb.PTTL(bg, f.name.Lock).Val()); lease < 50*time.Minute {
			t.Errorf("mode %q: an hour's lease has %v left", mode, lease)
		}
		f.gets(f.Release(f.name, first), Done)
	}
}

func TestPermitThatRanOutIsNotHeld(t *testing.T) {
	f := start(t)
	const two = "redlatch:limit:2"
	f.gets(f.Acquire(f.name, Bid{Token: second, Mode: two, TTL: time.Hour}, try), Granted) // which keeps the keys
	f.gets(f.Acquire(f.name, Bid{Token: first, Mode: two, TTL: time.Hour}, try), Granted)
	f.rdb.ZIncrBy(bg, f.name.Holders, -float64(time.Hour.Milliseconds()+1), first)
	if holders := f.holders(); len(holders) != 1 {
		t.Errorf("the holders are %+v", holders)
	}
	f.gets(f.Renew(f.name, first, two, time.Hour), Refused)
	f.gets(f.Release(f.name, first), Refused)
}

func TestShortcutAnswersAsTheScriptDoes(t *testing.T) {
	f := start(t)
	for value, want := range map[string]Outcome{"": Granted, first: Granted, second: Refused, shared: Refused} {
		for _, fresh := range []bool{true, false} {
			f.rdb.Del(bg, f.name.Lock)
			if value != "" {
				f.rdb.Set(bg, f.name.Lock, value, time.Minute)
			}
			f.gets(f.Acquire(f.name, Bid{Token: first, TTL: time.Hour}, Approach{Fresh: fresh}), want)
			ours := f.rdb.Get(bg, f.name.Lock).Val() == first && f.rdb.PTTL(bg, f.name.Lock).Val().Round(time.Hour) == time.Hour
			if ours != (want == Granted) {
				t.Errorf("on %q, fresh %t: the key is ours for an hour: %t", value, fresh, ours)
			}
		}
	}
}

func TestUnclaimTakesBackOnlyWhatNeverBegan(t *testing.T) {
	f := start(t)
	c := claimOf(first)
	f.gets(f.Claim(f.name, c, try), Granted)
	f.gets(f.Unclaim(f.name, claimOf(second), 0), Refused)
	f.gets(f.Unclaim(f.name, c, 1), Done)
	f.recordStarts("1 running 1 ")

	f.gets(f.Claim(f.name, claimOf(second), try), Granted)
	f.gets(f.Unclaim(f.name, claimOf(second), 1), Done)
	f.recordStarts("1 running 1 abc " + first[:36])

	f.gets(f.Unclaim(f.name, c, 0), Refused)
	f.recordStarts("")
}

// A late copy of a claim marks a newer attempt, which a late copy of that token's end
// must not take for its own.
func TestLateEndSparesTheAttemptsAfterIt(t *testing.T) {
	for _, states := range [][2]string{{"failed", "running"}, {"failed", "failed"}, {"done", "running"}, {"done", "failed"}} {
		t.Run(states[0]+" then "+states[1], func(t *testing.T) {
			f := start(t)
			c, next := claimOf(first), claimOf(second)
			f.gets(f.Claim(f.name, c, try), Granted)
			f.gets(f.Release(f.name, first), Done) // as when its lease ends

			after := "1 " + states[1] + " 2 abc " + second[:36] + "\n"
			f.gets(f.Claim(f.name, next, try), Granted)
			f.gets(f.Conclude(f.name, next, after), Done)

			end := "1 " + states[0] + " 1 abc " + first[:36] + "\n"
			for _, late := range []Command{f.Conclude(f.name, c, end), f.Restore(f.name, c, end)} {
				f.gets(f.Claim(f.name, c, try), Granted)
				f.gets(late, Refused)
				f.recordStarts(after)
				if holders := f.holders(); len(holders) > 0 {
					t.Fatalf("the late claim is still held: %+v", holders)
				}
			}
		})
	}
}

// The message of a hand-off can come after its Lock has ended, and its token has been passed on.
func TestDeclineSparesALeaseThatNoHandOffGives(t *testing.T) {
	for _, mode := range []string{"", shared} {
		t.Run(mode, func(t *testing.T) {
			f := start(t)
			f.gets(f.Acquire(f.name, Bid{Token: first, Mode: mode, TTL: time.Hour}, try), Granted)
			f.gets(f.Decline(f.name, first), Refused)
			if holders := f.holders(); len(holders) != 1 {
				t.Fatalf("the holders are %+v", holders)
			}
		})
	}
}

func TestKeepMarkTouchesOnlyItsOwnMark(t *testing.T) {
	f := start(t)
	stale, newer := claimOf(first), claimOf(second)
	newer.Retention = 24 * time.Hour
	leavesAlone := func(c Claim) {
		t.Helper()
		before := f.rdb.PTTL(bg, f.name.Record()).Val().Round(time.Hour)
		f.gets(f.KeepMark(f.name, c), Refused)
		if after := f.rdb.PTTL(bg, f.name.Record()).Val().Round(time.Hour); after != before {
			t.Errorf("the record's expiry went from %v to %v", before, after)
		}
	}
	f.gets(f.Claim(f.name, stale, try), Granted)
	f.gets(f.KeepMark(f.name, stale), Done)
	f.gets(f.Release(f.name, first), Done)

	f.gets(f.Claim(f.name, newer, try), Granted)
	leavesAlone(stale)
	f.gets(f.Conclude(f.name, newer, "1 done 2 abc "+second[:36]+"\n"), Done)
	leavesAlone(stale)
	leavesAlone(newer)
}

func TestDeclineGivesBackOnlyAnUnusedHandOff(t *testing.T) {
	f := start(t)
	handOff := func(ask func() Command) {
		f.rdb.Set(bg, f.name.Lock, second, time.Hour)
		f.gets(ask(), Queued)
		f.gets(f.Release(f.name, second), Done)
	}
	for _, ask := range []func() Command{
		func() Command {
			return f.Acquire(f.name, Bid{Token: first, TTL: time.Hour, MinHold: time.Hour}, waiting)
		},
		func() Command { return f.Claim(f.name, claimOf(first), waiting) },
	} {
		f.rdb.FlushAll(bg)
		handOff(ask)
		f.gets(f.Decline(f.name, first), Done)
		handOff(ask)
		f.gets(ask(), Granted)
		f.gets(f.Decline(f.name, first), Refused)
		if holders := f.holders(); len(holders) != 1 || holders[0].Token != first {
			t.Errorf("the holders are %v", holders)
		}
	}
}

// The last reader's release empties the holders' set, and then touches it again. With
// a waiter all three keys exist, so Redis would start that script and fail it there.
func TestReleaseInAMigratingSlotDoesNotStopHalfway(t *testing.T) {
	t.Parallel()
	d := redistest.Deploy(t, redistest.Cluster)
	cluster := d.Client()
	t.Cleanup(func() { _ = cluster.Close() })
	for how, client := range map[string]redis.UniversalClient{"bare": cluster, "wrapped": struct{ redis.UniversalClient }{cluster}} {
		s, err := New(client, Config{Prefix: "lock:", Timeout: time.Minute})
		if err != nil {
			t.Fatal(err)
		}
		name := s.Keys(how)
		f := &fixture{t, s, d.MasterOf(name.Lock).Admin, name}
		f.gets(f.Acquire(name, Bid{Token: first, Mode: shared, TTL: time.Hour}, try), Granted)
		f.gets(f.Acquire(name, Bid{Token: second, TTL: time.Hour}, waiting), Queued)
		err = d.Migrate(name.Lock, sync.OnceFunc(func() {
			reply := f.Release(name, first).Until(time.Now().Add(500 * time.Millisecond)).Do(bg)
			if left, err := f.rdb.ZRange(bg, name.Holders, 0, -1).Result(); reply.Outcome != Unanswered || len(left) != 1 {
				t.Errorf("%s: the release gave %v, and left the holders %q (%v)", how, reply.Err, left, err)
			}
		}))
		if err = errors.Join(err, d.Settle()); err != nil {
			t.Fatal(err)
		}
		if reply := f.Release(name, first).Do(bg); reply.Outcome == Unanswered {
			t.Errorf("%s: after the migration the release gave %v", how, reply.Err)
		}
	}
}

func TestProbeFindsOneServerAndLeavesNothing(t *testing.T) {
	f := start(t)
	redistest.Await(t, "a probe is quick enough", func() bool { return f.keyspace.probe(bg) == onePlace })
	if left := f.rdb.Keys(bg, "*").Val(); len(left) > 0 {
		t.Errorf("it left %q", left)
	}
	f.rdb.ACLSetUser(bg, "default", "-psetex")
	if found := f.keyspace.probe(bg); found != nothing {
		t.Errorf("a probe that failed found %d", found)
	}
}

func TestProbeFindsShards(t *testing.T) {
	t.Parallel()
	ring := redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"a": redistest.Start(t).Addr, "b": redistest.Start(t).Addr}})
	defer func() { _ = ring.Close() }()
	k := keyspace{client: ring}
	redistest.Await(t, "a probe is quick enough", func() bool { return k.probe(bg) == severalPlaces })
}

func TestProofLapsesAndShardsAreNeverForgotten(t *testing.T) {
	var k keyspace
	for i, step := range []struct {
		found finding
		age   time.Duration
		one   bool
	}{{onePlace, 0, true}, {nothing, 0, false}, {onePlace, trustProofFor, false}, {onePlace, 0, true}, {severalPlaces, 0, false}, {onePlace, 0, false}} {
		k.note(step.found, time.Now().Add(-step.age))
		k.probeAt = time.Now().Add(time.Hour) // the test makes the findings
		if k.isOne() != step.one {
			t.Errorf("step %d: one keyspace is not %t", i, step.one)
		}
	}
}
