package core_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/core/internal/keys"
	"github.com/redlatch/redlatch/core/internal/script"
	"github.com/redlatch/redlatch/internal/bridge"
	"github.com/redlatch/redlatch/internal/redistest"
)

var hourOfGrace = core.WithFailoverGrace(time.Hour)

// longInUse has the markers say that these masters were first seen two hours ago.
func (w *world) longInUse(masters ...*redistest.Server) {
	w.Helper()
	must(w.locker(core.WithLogger(slog.New(slog.DiscardHandler))).Check(bg))(w)
	for _, master := range masters {
		master.AgeMarkers(w, w.prefix, 2*time.Hour)
	}
}

// promote gives a server a new id, and leaves it its data but for these keys, as a failover does.
// It is one step, or the server could attach to itself as its first replica, which hides the promotion.
func (w *world) promote(server *redistest.Server, lost ...string) {
	w.Helper()
	must(server.Admin.TxPipelined(bg, func(p redis.Pipeliner) error {
		for _, key := range lost {
			p.Del(bg, key)
		}
		p.Do(bg, "replicaof", "127.0.0.1", server.Port())
		return p.Do(bg, "replicaof", "no", "one").Err()
	}))(w)
}

// demote makes a server a replica, of itself, so that it keeps its data.
func (w *world) demote(server *redistest.Server) {
	w.Helper()
	w.ok(server.Admin.Do(bg, "replicaof", "127.0.0.1", server.Port()).Err())
}

func TestGraceWithholdsEveryKindOfGrant(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{redistest.Standalone, redistest.Sentinel, redistest.Cluster, redistest.OneAddress} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			d := deployment(t, kind)
			w := newWorld(t, d.Target)
			for _, rdb := range []redis.UniversalClient{w.rdb, wrapped{w.rdb}} {
				l := w.lockerOn(rdb, hourOfGrace)
				for _, opts := range [][]core.LockOption{nil, {shared}, {core.WithLimit(2)}, {core.WithMinHold(time.Second)}} {
					equal(w, w.paused(errOf(l.TryLock(bg, "n", opts...))) > 59*time.Minute, true)
				}
				w.paused(errOf(l.LockAll(bg, []string{"a", "b"}, core.WithWait(0))))
				w.paused(errOf(l.Lock(bg, "n", core.WithWait(time.Millisecond))))
				w.paused(errOf(l.Check(bg)))
				for _, wait := range []time.Duration{0, time.Millisecond} {
					w.paused(onceErr(l.Once(bg, "key", nil, func(context.Context) ([]byte, error) {
						t.Error("it ran")
						return nil, nil
					}, core.WithWait(wait))))
				}
				w.ok(l.Shutdown(bg))
			}
			for _, master := range d.Masters() { // Check has begun each one's
				equal(w, len(master.Markers(w, w.prefix)), 1)
			}
			equal(w, w.logged("grants are paused"), 2*len(d.Masters()))

			// A new process on masters that are long in use waits for nothing.
			w.longInUse(d.Masters()...)
			l := w.locker(hourOfGrace)
			for _, name := range numbered(20) {
				w.ok(w.take(l, name).Unlock(bg))
			}
			equal(w, once(w, w.locker(hourOfGrace), "key", "paid"), "paid")
			must(w.locker(hourOfGrace).Check(bg))(w)
			w.ok(must(w.locker(hourOfGrace).Lock(bg, "n"))(w).Unlock(bg))
			equal(w, w.logged("paused"), 2*len(d.Masters()))
		})
	}
}

func TestInAGraceHoldersGoOnAndNothingIsHandedOff(t *testing.T) {
	w, server := private(t)
	w.longInUse(server)
	l := w.locker(hourOfGrace)
	k, reader := w.take(l, "n", core.WithTTL(time.Hour)), w.take(l, "read", shared, core.WithTTL(time.Hour))
	equal(w, once(w, l, "key", "paid"), "paid")
	ctx, cancel := context.WithCancel(bg)
	defer cancel()
	waiter := w.queue(ctx, l, "n")
	w.promote(server)

	w.held(l, "n")
	w.held(l, "read")
	w.is(errOf(l.Lock(bg, "n", core.WithWait(time.Millisecond))), core.ErrHeld)
	w.paused(errOf(l.TryLock(bg, "read", shared)))
	w.ok(errors.Join(k.Extend(bg, time.Hour), reader.Extend(bg, time.Hour), errOf(k.Fence(bg)), reader.Unlock(bg)))
	equal(w, once(w, l, "key", "again"), "replayed paid")

	w.ok(k.Unlock(bg))
	info := must(l.Inspect(bg, "n"))(w)
	equal(w, fmt.Sprint(len(info.Holders), info.Waiters), "0 1")
	w.paused(errOf(l.TryLock(bg, "n")))
	cancel()
	w.is(redistest.Receive(w, waiter).err, context.Canceled)

	w.waiters(l, "n", 0)
	patience, runOut := context.WithCancel(bg)
	waiter = w.queue(timedOut{patience}, l, "n")
	await(w, "it has its ticket", func() bool { return l.Seated() == 1 })
	runOut()
	w.is(redistest.Receive(w, waiter).err, core.ErrUnavailable, context.DeadlineExceeded)
}

// The old master may have let that grant lapse, and given the name to another.
func TestGraceConfirmsNoGrantThatTheNewMasterHas(t *testing.T) {
	w, server := private(t)
	w.longInUse(server)
	l := w.locker(hourOfGrace)
	w.take(l, "n", core.WithTTL(time.Hour))
	ctx, cancel := context.WithCancel(bg)
	defer cancel()
	waiter := w.queue(ctx, l, "n")
	var queue string
	for _, key := range w.keys() {
		if strings.HasSuffix(key, "\x1fq") {
			queue = key
		}
	}
	entry := server.Admin.ZRange(bg, queue, -1, -1).Val()[0]
	w.promote(server)
	must(server.Admin.TxPipelined(bg, func(p redis.Pipeliner) error {
		p.Set(bg, w.prefix+"n", entry[strings.LastIndexByte(entry, 0x1f)+1:], time.Hour)
		return p.Del(bg, queue).Err()
	}))(w)
	await(w, "it has asked again", func() bool { return len(waiter) > 0 || server.Admin.Exists(bg, queue).Val() == 1 })
	cancel()
	w.is(redistest.Receive(w, waiter).err, context.Canceled)
}

// answeringInfo has the loss guard's script find an INFO in the embedded Redis, which turns
// the guard on. The server's ids are those of its process.
func answeringInfo(process *atomic.Int64) hook {
	return func(cmds []redis.Cmder, send func([]redis.Cmder) error) error {
		info := fmt.Sprintf(`'\r\nrole:master\r\nrun_id:%[1]d\r\nmaster_replid:%[1]d\r\n'`, process.Load())
		for _, cmd := range cmds {
			if args := cmd.Args(); cmd.Name() == "eval" && args[1] == script.Look {
				args[1] = strings.Replace(script.Look, "redis.pcall('INFO', ARGV[i])", info, 1)
			}
		}
		return send(cmds)
	}
}

func TestHolderHearsBeforeAnEmptyMasterGrants(t *testing.T) {
	inFakeTime(t, func(w *world) {
		const grace = 2 * time.Second
		var process atomic.Int64
		strict := func() *core.Locker { return w.hooked(answeringInfo(&process), core.WithFailoverGrace(grace)) }
		l, rival := strict(), strict()
		k := must(l.Lock(bg, "n", core.WithTTL(grace), core.WithoutRenewal()))(w)
		process.Add(1)
		w.ok(w.rdb.FlushAll(bg).Err())
		restarted := time.Now()

		first := w.queue(bg, rival, "n", core.WithTTL(grace))
		second := w.queue(bg, strict(), "n", core.WithTTL(grace))
		next := w.granted(first)
		equal(w, time.Since(restarted) >= grace, true)
		w.is(k.Context().Err(), context.Canceled)
		w.ok(next.Unlock(bg))
		w.ok(w.granted(second).Unlock(bg))
		for range 3 {
			w.ok(w.take(rival, "n", core.WithTTL(grace)).Unlock(bg))
			w.ok(w.take(l, "n", core.WithTTL(grace)).Unlock(bg))
		}
	})
}

func TestOldSnapshotAndSecondFailoverBeginAWholeGrace(t *testing.T) {
	w, server := private(t)
	w.longInUse(server)
	l := w.locker(hourOfGrace)
	w.ok(w.take(l, "n").Unlock(bg))
	w.ok(server.Admin.Save(bg).Err())
	for _, change := range []func(){func() { w.ok(server.Restart()) }, func() { w.promote(server) }} {
		change()
		for _, l := range []*core.Locker{l, w.locker(hourOfGrace)} {
			equal(w, w.paused(errOf(l.TryLock(bg, "n"))) > 59*time.Minute, true)
		}
		w.longInUse(server)
		w.ok(w.take(w.locker(hourOfGrace), "n").Unlock(bg))
	}
}

func TestGraceIsOneForAllProcesses(t *testing.T) {
	w, server := private(t)
	w.paused(errOf(w.locker(hourOfGrace).TryLock(bg, "n")))
	server.AgeMarkers(w, w.prefix, 30*time.Minute)
	left := w.paused(errOf(w.locker(hourOfGrace).TryLock(bg, "n")))
	equal(w, left > 25*time.Minute && left < 30*time.Minute+time.Second, true)
	w.ok(w.take(w.locker(core.WithFailoverGrace(time.Minute)), "n").Unlock(bg))
}

// timedOut is a context that ends as by a deadline.
type timedOut struct{ context.Context }

func (c timedOut) Err() error {
	if c.Context.Err() != nil {
		return context.DeadlineExceeded
	}
	return nil
}

func TestEveryWaiterIsToldOfAGraceThatTheFirstHasMet(t *testing.T) {
	w, server := private(t)
	w.longInUse(server)
	l, proxy := w.proxied(hourOfGrace)
	k := w.take(l, "n", core.WithTTL(time.Hour))
	ctx, cancel := context.WithCancel(bg)
	defer cancel()
	w.queue(ctx, l, "n")
	patience, runOut := context.WithCancel(bg)
	defer runOut()
	second := w.queue(timedOut{patience}, l, "n", shared)
	w.promote(server)
	w.held(l, "n") // so its release hands nothing off
	w.ok(k.Unlock(bg))
	redistest.Receive(w, proxy.Next("acquire", redistest.Pass, redistest.Pass, redistest.Pass))
	runOut()
	equal(w, w.paused(redistest.Receive(w, second).err) > 59*time.Minute, true)
}

func TestInAGraceAReaderIsInAWritersWayAndNotInAnothers(t *testing.T) {
	w, server := private(t)
	w.longInUse(server)
	l, proxy := w.proxied(hourOfGrace)
	w.take(l, "n", shared, core.WithTTL(time.Hour))
	w.promote(server)
	w.held(l, "n") // so it knows of the pause
	patience, runOut := context.WithCancel(bg)
	defer runOut()
	reader, writer := w.queue(timedOut{patience}, l, "n", shared), w.queue(timedOut{patience}, l, "n")
	redistest.Receive(w, proxy.Next("acquire", redistest.Pass, redistest.Pass))
	runOut()
	w.paused(redistest.Receive(w, reader).err)
	w.is(redistest.Receive(w, writer).err, core.ErrHeld)
}

// So an Idempotent around it does not count that time as an attempt.
func TestLockAllThatOutwaitsAGraceSaysThatItWaits(t *testing.T) {
	w, server := private(t)
	w.longInUse(server)
	l, proxy := w.proxied(hourOfGrace)
	w.ok(w.take(l, "a").Unlock(bg))
	w.ok(w.rdb.ZAdd(bg, keys.Of(w.prefix, "b").Queue, redis.Z{Score: 1, Member: "a dead waiter"}).Err()) // so b has a turn of its own
	var asks atomic.Int64
	proxy.Set(func(request []byte) redistest.Fault {
		if redistest.Carries(request, "acquire") && asks.Add(1) == 2 { // after that
			w.promote(server)
		}
		return redistest.Pass
	})
	patience, runOut := context.WithTimeout(bg, redistest.Patience)
	defer runOut()
	w.is(errOf(l.LockAll(bridge.OnQueued(patience, runOut), []string{"a", "b"}, core.WithMinHold(time.Second))), context.Canceled)
}

// It asks once more for all its names, to start their minimum holds together.
func TestLockAllMeetsAGraceOnANameThatItHas(t *testing.T) {
	t.Parallel()
	const grace = time.Minute
	d := deployment(t, redistest.Cluster)
	outside, master := newWorld(t, d.Target), d.Masters()[0]
	outside.longInUse(d.Masters()...)
	a, b := outside.nameOn(d, master, true, "a"), outside.nameOn(d, master, false, "b")
	marker := master.Markers(t, outside.prefix)[0]
	clocked(t, d.Target, func(w *world) {
		w.prefix = outside.prefix
		w.ok(w.rdb.Set(bg, w.prefix+b, "spoils the rush", time.Hour).Err())
		var asks atomic.Int64
		l := w.hooked(func(cmds []redis.Cmder, send func([]redis.Cmder) error) error {
			if carries(cmds, w.prefix+b) && asks.Add(1) == 2 { // in its turn
				w.rdb.Del(bg, w.prefix+b)
				w.rdb.Del(bg, marker)
			}
			return send(cmds)
		}, core.WithFailoverGrace(grace))
		done := make(chan error, 1)
		go func() { done <- errOf(l.LockAll(bg, []string{a, b}, core.WithTTL(grace), core.WithMinHold(grace))) }()
		pass(grace - time.Second)
		equal(w, len(done), 0)

		w.server(master.Addr).AgeMarkers(w, w.prefix, grace)
		w.ok(redistest.Receive(w, done))
	})
}

func TestOnlyTheNewMasterOfAClusterHasAGrace(t *testing.T) {
	t.Parallel()
	d := redistest.Deploy(t, redistest.ClusterMasters)
	w := newWorld(t, d.Target)
	w.longInUse(d.Nodes...)
	l, restarted := w.locker(hourOfGrace), d.Nodes[0]
	must(l.Check(bg))(w)
	w.ok(restarted.Restart())
	w.ok(d.Settle())

	w.paused(errOf(l.TryLock(bg, w.nameOn(d, restarted, true, "n"))))
	elsewhere := w.nameOn(d, restarted, false, "n")
	w.ok(w.take(l, elsewhere).Unlock(bg))
	w.ok(w.take(w.locker(hourOfGrace), elsewhere).Unlock(bg))
}

func TestGraceNeedsInfo(t *testing.T) {
	w, server := private(t)
	w.longInUse(server)
	k := w.take(w.locker(hourOfGrace), "held", core.WithTTL(time.Hour))
	w.ok(server.Admin.Do(bg, "acl", "setuser", "default", "-info").Err())
	for _, l := range []*core.Locker{w.locker(hourOfGrace), embeddedWorld(t).locker(hourOfGrace)} {
		for _, err := range []error{errOf(l.Lock(bg, "n")), errOf(l.Check(bg))} {
			if w.is(err, core.ErrUnavailable); !strings.Contains(err.Error(), "WithFailoverGrace needs master_replid from INFO") {
				t.Error(err)
			}
			equal(w, errors.As(err, new(bridge.AnsweredError)), true) // so no route fails open
		}
	}
	w.ok(errors.Join(k.Extend(bg, time.Hour), k.Unlock(bg)))
}

func TestDemotedMasterCannotSpeakOfAGrace(t *testing.T) {
	privateOnFakeClock(t, func(w *world, old *redistest.Server) {
		w.take(w.locker(), "n", forAnHour)
		w.demote(old)
		err := errOf(w.locker(hourOfGrace).TryLock(bg, "n"))
		w.is(err, core.ErrUnavailable)
		_, inGrace := bridge.PauseLeft(err)
		equal(w, inGrace, false)
	})
}

func TestLeaseOverTheGraceIsInvalid(t *testing.T) {
	w, server := private(t)
	w.longInUse(server)
	l, over := w.locker(core.WithFailoverGrace(time.Minute)), time.Minute+1
	k := w.take(l, "n", core.WithTTL(time.Minute), core.WithMaxHold(time.Hour))
	for _, err := range []error{
		errOf(l.Lock(bg, "a", core.WithTTL(over))), errOf(l.Lock(bg, "a", core.WithMinHold(over))),
		k.Extend(bg, over), l.Extend(bg, "n", k.Token(), over),
		onceErr(l.Once(bg, "a", nil, func(context.Context) ([]byte, error) { return nil, nil }, core.WithTTL(over))),
		errOf(w.locker(core.WithFailoverGrace(time.Second)).Lock(bg, "a")), // the default TTL
		errOf(core.New(w.rdb, core.WithFailoverGrace(-time.Second))),
		errOf(core.New(w.rdb, hourOfGrace, core.WithoutLossGuard())),
	} {
		if w.is(err, core.ErrInvalid); !strings.Contains(err.Error(), "WithFailoverGrace") {
			t.Error(err)
		}
	}
	w.ok(k.Extend(bg, time.Minute))
}
