package script_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core/internal/keys"
	"github.com/redlatch/redlatch/core/internal/script"
	"github.com/redlatch/redlatch/internal/redistest"
)

const (
	mine   = "019b5566-0000-7000-8000-000000000001 me"
	theirs = "019b5566-0000-7000-8000-000000000002 them"
)

var (
	bg      = context.Background()
	program = redis.NewScript(script.Source)
)

// A state is what a name has in Redis before a batch runs.
type state func(redis.Pipeliner, keys.Set)

func locked(value string) state {
	return func(p redis.Pipeliner, name keys.Set) { p.Set(bg, name.Lock, value, time.Hour) }
}

func recorded(status string, attempt int, token string) state {
	return func(p redis.Pipeliner, name keys.Set) {
		p.Set(bg, name.Record(), fmt.Sprintf("1 %s %d abc %s\n", status, attempt, token[:36]), time.Hour)
	}
}

func both(a, b state) state { return func(p redis.Pipeliner, name keys.Set) { a(p, name); b(p, name) } }

func inAnHour() float64 { return float64(time.Now().Add(time.Hour).UnixMilli()) }

var lockStates = map[string]state{
	"mine":   locked(mine),
	"theirs": locked(theirs),
	"free":   func(redis.Pipeliner, keys.Set) {},
	"a list": func(p redis.Pipeliner, name keys.Set) { p.RPush(bg, name.Lock, mine) },
	"mine with a waiter": both(locked(mine), func(p redis.Pipeliner, name keys.Set) {
		p.ZAdd(bg, name.Queue, redis.Z{Score: -inAnHour(), Member: "ch"}, redis.Z{Score: 1, Member: "ch\x1f\x1f3600000\x1f" + theirs})
	}),
	"mine with a minimum hold": both(locked(mine), func(p redis.Pipeliner, name keys.Set) {
		p.ZAdd(bg, name.Holders, redis.Z{Score: -inAnHour(), Member: keys.Sep + mine})
	}),
}

var recordStates = map[string]state{
	"my first mark":  recorded("running", 1, mine),
	"my later mark":  recorded("running", 2, mine),
	"their mark":     recorded("running", 1, theirs),
	"their failure":  recorded("failed", 1, theirs),
	"no record":      func(redis.Pipeliner, keys.Set) {},
	"a listed value": func(p redis.Pipeliner, name keys.Set) { p.RPush(bg, name.Record(), "x") },
}

// outcome runs op on a name in each of these states, and describes the replies and all
// that Redis then has. With general, one more operation keeps the batch off the fast
// path. fast reports that it took it.
func outcome(t *testing.T, rdb *redis.Client, op string, states []state, general bool) (text string, fast bool) {
	t.Helper()
	setUp := rdb.Pipeline()
	setUp.FlushAll(bg)
	var names, args []string
	for i, state := range states {
		name := keys.Of("lock:", fmt.Sprint(i))
		state(setUp, name)
		names, args = append(names, name.Lock, name.Queue, name.Holders), append(args, op, mine)
		if op == "store" {
			names, args = append(names, name.Record()), append(args, fmt.Sprintf("1 done 1 abc %s\nresult %d", mine[:36], i), "7200000")
		}
	}
	if _, err := setUp.Exec(bg); err != nil {
		t.Fatal(err)
	}
	all := names
	if general {
		all, args = append(all, "other", "other", "other"), append(args, "inspect")
	}
	cmd := program.Run(bg, rdb, all, args)
	return fmt.Sprint(repliesOf(t, cmd, len(states)), "\n", describe(rdb, names)), cmd.Val() == int64(1)
}

// repliesOf returns the replies to a batch's first n operations.
func repliesOf(t *testing.T, cmd *redis.Cmd, n int) []any {
	t.Helper()
	reply, err := cmd.Result()
	if err != nil {
		t.Fatal(err)
	}
	if replies, each := reply.([]any); each {
		return replies[:n]
	}
	return slices.Repeat([]any{reply}, n)
}

// describe has a line for what each key holds, and for how many hours.
func describe(rdb *redis.Client, names []string) string {
	var lines []string
	for _, key := range names {
		lines = append(lines, fmt.Sprintf("%q %q %v",
			rdb.Get(bg, key).Val(), rdb.ZRange(bg, key, 0, -1).Val(), rdb.PTTL(bg, key).Val().Round(time.Hour)))
	}
	return strings.Join(lines, "\n")
}

func TestFastPathsDoWhatTheGeneralOneDoes(t *testing.T) {
	rdb := redistest.Start(t).Admin
	claimStates := map[string]state{}
	for lock, lockState := range lockStates {
		for record, recordState := range recordStates {
			claimStates[lock+", "+record] = both(lockState, recordState)
		}
	}
	for op, c := range map[string]struct {
		easy   state
		states map[string]state
	}{"release": {lockStates["mine"], lockStates}, "store": {claimStates["mine, my first mark"], claimStates}} {
		tookFastPath := 0
		for name, other := range c.states {
			tookFastPath += comparePaths(t, rdb, op, name, [][]state{{other, c.easy}, {c.easy, other}, {other}})
		}
		if tookFastPath != 3 {
			t.Errorf("%s took its fast path %d times, want only when all names are easy", op, tookFastPath)
		}
	}
}

func comparePaths(t *testing.T, rdb *redis.Client, op, name string, batches [][]state) (tookFastPath int) {
	for place, states := range batches {
		got, fast := outcome(t, rdb, op, states, false)
		if want, _ := outcome(t, rdb, op, states, true); got != want {
			t.Errorf("%s with %s at %d gives\n%s\nwant\n%s", op, name, place, got, want)
		}
		if fast {
			tookFastPath++
		}
	}
	return tookFastPath
}
