package core_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/internal/redistest"
)

var evicting = []string{"maxmemory 100mb", "maxmemory-policy volatile-lru"}

func codes(warnings []core.Warning) string {
	var all []core.WarningCode
	for _, warning := range warnings {
		all = append(all, warning.Code)
	}
	return fmt.Sprint(all)
}

// ready returns the codes of a Check that must pass.
func (w *world) ready(l *core.Locker) string {
	w.Helper()
	return codes(must(l.Check(bg))(w))
}

// unready runs a Check that must fail for this cause.
func (w *world) unready(l *core.Locker, cause string) []core.Warning {
	w.Helper()
	warnings, err := l.Check(bg)
	w.is(err, core.ErrUnavailable)
	w.mentions(err.Error(), cause)
	return warnings
}

func (w *world) mentions(text string, parts ...string) {
	w.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			w.Fatalf("%q does not mention %q", text, part)
		}
	}
}

// scriptCalls reports whether cmd is a short script of its own that calls this command.
func scriptCalls(cmd redis.Cmder, command string) bool {
	if cmd.Name() != "eval" {
		return false
	}
	source := fmt.Sprint(cmd.Args()[1])
	return !strings.Contains(source, "\n") && strings.Contains(source, "'"+command+"'")
}

// readsInfo is false for the loss guard's commands, which name a section.
func readsInfo(cmd redis.Cmder) bool {
	return cmd.Name() == "info" && len(cmd.Args()) == 1 || scriptCalls(cmd, "INFO")
}

func TestCheckPassesAndLeavesNoTrace(t *testing.T) {
	everywhere(t, func(w *world) {
		l := w.locker(core.WithObserver(func(_ context.Context, event core.Event) { w.Errorf("observed %v", event) }))
		want := "[no_persistence]"
		if w.target.Kind == "" { // the embedded Redis tells nothing of its settings
			want = "[]"
		}
		equal(w, w.ready(l), want)
		w.empty()
		equal(w, l.Tracked(), 0)
	})
}

func TestChecksDoNotFailEachOther(t *testing.T) {
	w := standalone(t)
	lockers := []*core.Locker{w.locker(), w.locker(), w.locker()}
	atOnce(24, func(i int) {
		if warnings, err := lockers[i%len(lockers)].Check(bg); err != nil || codes(warnings) != "[no_persistence]" {
			w.Errorf("got %v, %v", warnings, err)
		}
	})
}

func TestCheckHoldsAShortLivedNameThatListOmits(t *testing.T) {
	w := standalone(t)
	var looked atomic.Bool
	other := w.locker()
	l := w.hooked(func(cmds []redis.Cmder, send func([]redis.Cmder) error) error {
		if carried(cmds[0], "release") > 0 {
			looked.Store(true)
			key := fmt.Sprint(cmds[0].Args()[3])
			names, err := listed(other)
			if left := w.rdb.PTTL(bg, key).Val(); left == -1 || left > time.Minute+time.Second || len(names) > 0 || err != nil {
				w.Errorf("%q lasts %v, and List gave %q, %v", key, left, names, err)
			}
		}
		return send(cmds)
	})
	w.ready(l)
	equal(w, looked.Load(), true)
}

func TestCheckWarnsOfSettings(t *testing.T) {
	w, server := private(t, "appendonly yes")
	l := w.lockerOn(w.restricted(server, "")) // which has no CONFIG
	equal(w, w.ready(l), "[]")

	w.ok(server.Admin.ConfigSet(bg, "maxmemory", "100mb").Err())
	equal(w, w.ready(l), "[]")

	w.ok(server.Admin.ConfigSet(bg, "maxmemory-policy", "volatile-lru").Err())
	w.ok(server.Admin.ConfigSet(bg, "appendonly", "no").Err())
	warnings := must(l.Check(bg))(w)
	equal(w, codes(warnings), "[eviction no_persistence]")
	w.mentions(warnings[0].Message, "volatile-lru", "maxmemory-policy noeviction")
	w.mentions(warnings[1].Message, "appendonly yes")

	w.ok(server.Admin.ConfigSet(bg, "maxmemory", "0").Err())
	equal(w, w.ready(l), "[no_persistence]")
}

func TestCheckUnderAnACL(t *testing.T) {
	w, server := private(t, evicting...)
	for rules, want := range map[string]string{
		"-info":               "[no_info]",
		"-info resetchannels": "[no_pubsub no_info]",
		"-info -subscribe":    "[no_pubsub no_info]",
		"-info -publish":      "[no_pubsub no_info]",
	} {
		if got := w.ready(w.lockerOn(w.restricted(server, rules))); got != want {
			w.Errorf("%s gave %s, want %s", rules, got, want)
		}
	}
	for rules, cause := range map[string]string{"-@scripting": "NOPERM", "resetkeys": "NOPERM", "-time": "TIME", "-del": "run"} {
		w.unready(w.lockerOn(w.restricted(server, rules)), cause)
	}
}

// As on Redis Enterprise.
func TestCheckReadsInfoThatScriptsMayNot(t *testing.T) {
	w, _ := private(t, evicting...)
	l := w.hooked(func(cmds []redis.Cmder, send func([]redis.Cmder) error) error {
		for _, cmd := range cmds {
			if scriptCalls(cmd, "INFO") {
				cmd.Args()[1] = strings.Replace(fmt.Sprint(cmd.Args()[1]), "'INFO'", "'SAVE'", 1) // which no script may call
			}
		}
		return send(cmds)
	})
	equal(w, w.ready(l), "[eviction no_persistence]")
}

func TestCheckFailsWhereNothingCanBeWritten(t *testing.T) {
	t.Parallel()
	d := redistest.Deploy(t, redistest.Standalone)
	clocked(t, d.Target, func(w *world) {
		l, server := w.locker(), w.server(d.Addrs[0])

		w.ok(server.Admin.ConfigSet(bg, "maxmemory", "1").Err())
		w.unready(l, "OOM")
		w.ok(server.Admin.ConfigSet(bg, "maxmemory", "0").Err())

		w.demote(server)
		w.unready(l, "READONLY")
		w.ok(server.Admin.Do(bg, "replicaof", "no", "one").Err())
		w.ready(w.locker(unhurried)) // its lease in Redis is its timeout

		d.Nodes[0].Kill()
		equal(w, codes(w.unready(l, "")), "[]")
	})
}

func TestCheckWaitsForReplicas(t *testing.T) {
	t.Parallel()
	d := deployment(t, redistest.Sentinel)
	w := newWorld(t, d.Target)
	equal(w, w.ready(w.locker(core.WithReplicas(1), unhurried)), "[no_persistence]")
	clocked(t, redistest.Target{Addrs: []string{d.Masters()[0].Addr}}, func(w *world) {
		warnings := w.unready(w.locker(core.WithReplicas(2), core.WithTimeout(100*time.Millisecond)), " of 2 replicas")
		equal(w, codes(warnings), "[no_persistence too_few_replicas]")
		w.mentions(warnings[1].Message, "WithReplicas(2)")
	})
	l := w.locker(core.WithReplicas(2), hurried)
	w.timesOut("1 of 2 replicas", func() error { return errOf(l.Check(bg)) })
}

func TestCheckReachesEveryMaster(t *testing.T) {
	t.Parallel()
	d := redistest.Deploy(t, redistest.Cluster, "cluster-require-full-coverage no")
	for _, node := range d.Nodes { // so that a dead master stays dead
		must(node.Admin.ConfigSet(bg, "cluster-replica-no-failover", "yes").Result())(t)
	}
	w := newWorld(t, d.Target)
	clients := disguises(w)
	clients["bare"], clients["sealed"] = w.rdb, seal(w.rdb)

	for _, master := range d.Masters() {
		set := func(limit, policy string) {
			w.ok(master.Admin.ConfigSet(bg, "maxmemory", "0").Err()) // or it would evict in between
			w.ok(master.Admin.ConfigSet(bg, "maxmemory-policy", policy).Err())
			w.ok(master.Admin.ConfigSet(bg, "maxmemory", limit).Err())
		}
		for how, rdb := range clients {
			where := master.Addr
			if how == "sealed" {
				where = ""
			}
			l := w.lockerOn(rdb)
			set("1", "noeviction")
			w.unready(l, where)
			set("100mb", "allkeys-lru")
			warnings := must(l.Check(bg))(w)
			equal(w, codes(warnings), "[eviction no_persistence]")
			w.mentions(warnings[0].Message, where)
		}
		set("0", "noeviction")
	}
	w.ready(w.locker(core.WithReplicas(1)))

	// With a hash tag in the prefix, one master has all of a Locker's keys.
	tagged, masters := w.locker(core.WithPrefix("{app}"), core.WithTimeout(8*time.Second)), d.Masters()
	dead := masters[(slices.Index(masters, d.MasterOf("{app}"))+1)%len(masters)]
	dead.Kill()
	bare := w.locker(hurried)
	w.timesOut(dead.Addr, func() error { return errOf(bare.Check(bg)) })
	w.unready(w.lockerOn(wrapped{w.rdb}, hurried), "")
	w.ready(tagged)
}

func TestCheckFindsADeadShardBehindOneAddress(t *testing.T) {
	w := standalone(t)
	ring := w.ring(startShards(t))
	ring.AddHook(hook(func(cmds []redis.Cmder, send func([]redis.Cmder) error) error {
		if scriptCalls(cmds[0], "PUBLISH") { // or each check would wait for a message that went to a shard
			return errOpen
		}
		return send(cmds)
	}))
	l := w.lockerOn(w.sharding(ring))
	w.ready(l)
	w.ok(ring.GetShardClients()[0].ConfigSet(bg, "maxmemory", "1").Err())
	for range 8 {
		w.unready(l, "OOM")
	}
}

func TestCheckPassesForNoHookThatLetsNoReplyThrough(t *testing.T) {
	t.Parallel()
	for name, h := range silencing {
		t.Run(name, func(t *testing.T) {
			onFakeClock(t, func(w *world) {
				equal(w, codes(w.unready(w.hooked(h), "")), "[]")

				l := w.hooked(func(cmds []redis.Cmder, send func([]redis.Cmder) error) error {
					if readsInfo(cmds[0]) || scriptCalls(cmds[0], "PUBLISH") {
						return h(cmds, send)
					}
					return send(cmds)
				}, unhurried)
				equal(w, w.ready(l), "[]")
			})
		})
	}
}

// hangingOn returns a Locker whose commands of some kind wait until the test ends.
func (w *world) hangingOn(hangs func(redis.Cmder) bool) *core.Locker {
	return w.hooked(func(cmds []redis.Cmder, send func([]redis.Cmder) error) error {
		if hangs(cmds[0]) {
			<-w.Context().Done()
		}
		return send(cmds)
	})
}

func TestCheckEndsOnTime(t *testing.T) {
	inFakeTime(t, func(w *world) {
		l := w.hangingOn(func(redis.Cmder) bool { return true })
		takes := func(ctx context.Context, want time.Duration, errs ...error) {
			w.Helper()
			start := time.Now()
			w.is(errOf(l.Check(ctx)), errs...)
			equal(w, time.Since(start), want)
		}
		takes(bg, 2*time.Second, core.ErrUnavailable)

		ctx, cancel := context.WithTimeout(bg, time.Millisecond)
		defer cancel()
		takes(ctx, time.Millisecond, core.ErrUnavailable, context.DeadlineExceeded)

		ctx, cancel = context.WithCancel(bg)
		time.AfterFunc(time.Millisecond, cancel)
		takes(ctx, time.Millisecond, context.Canceled)

		time.AfterFunc(time.Millisecond, func() { _ = l.Close() })
		takes(bg, time.Millisecond, core.ErrClosed)
		takes(bg, 0, core.ErrClosed)
		time.Sleep(2 * time.Second) // for that Close
	})
}

func TestCheckSkipsInfoThatHangs(t *testing.T) {
	inFakeTime(t, func(w *world) {
		l := w.hangingOn(readsInfo)
		start := time.Now()
		equal(w, w.ready(l), "[]")
		equal(w, time.Since(start), 500*time.Millisecond)

		start = time.Now()
		probe, cancel := context.WithTimeout(bg, 400*time.Millisecond)
		defer cancel()
		w.ok(errOf(l.Check(probe)))
		equal(w, time.Since(start), 100*time.Millisecond)
	})
}

func TestCancelledCheckTakesItsLocksBack(t *testing.T) {
	w := standalone(t)
	ctx, cancel := context.WithCancel(bg)
	returned := make(chan struct{})
	l := w.hooked(func(cmds []redis.Cmder, send func([]redis.Cmder) error) error {
		err := send(cmds)
		if err == nil && carries(cmds, "acquire") {
			cancel()
			<-returned
		}
		return err
	}, core.WithTimeout(time.Hour))
	w.is(errOf(l.Check(ctx)), context.Canceled)
	close(returned)
	w.emptied()
}

func TestCheckFailsWhileSomeSlotHasNoMaster(t *testing.T) {
	t.Parallel()
	d := redistest.Deploy(t, redistest.ClusterMasters, "cluster-require-full-coverage no")
	gone := must(d.Nodes[0].Admin.ClusterMyID(bg).Result())(t)
	d.Nodes[0].Kill()
	for _, node := range d.Nodes[1:] {
		must(node.Admin.ClusterForget(bg, gone).Result())(t)
	}
	clocked(t, redistest.Target{Addrs: d.Addrs[1:]}, func(w *world) {
		w.unready(w.lockerOn(wrapped{w.rdb}, unhurried), "have no master")
		for range 4 { // a bare client sends such a slot to any node, so its lock may be what fails
			w.is(errOf(w.locker().Check(bg)), core.ErrUnavailable)
		}
	})
}

// As where a script's PUBLISH stays on its own shard.
func TestCheckWarnsOfMessagesThatNeverCome(t *testing.T) {
	astray := hook(func(cmds []redis.Cmder, send func([]redis.Cmder) error) error {
		if args := cmds[0].Args(); scriptCalls(cmds[0], "PUBLISH") {
			args[len(args)-1] = "elsewhere"
		}
		return send(cmds)
	})
	hookedInFakeTime(t, astray, func(w *world, l *core.Locker) {
		equal(w, w.ready(l), "[no_pubsub]")
	})
}
