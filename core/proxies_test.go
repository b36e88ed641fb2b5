package core_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/internal/redistest"
)

// These tests stand in for proxies with hooks. internal/interop has a real one.

// A proxyError is an error reply that a proxy makes up.
type proxyError string

func (e proxyError) Error() string { return string(e) }
func (proxyError) RedisError()     {}

// routedByName returns a plain client that sends a command to a second server if its
// first key starts with prefix. It cannot route a script that has no key.
func (w *world) routedByName(prefix string) (rdb redis.UniversalClient, keyless *atomic.Int64) {
	rdb, keyless = w.client(w.target), new(atomic.Int64)
	other := redistest.Start(w).Admin
	rdb.AddHook(hook(func(cmds []redis.Cmder, send func([]redis.Cmder) error) error {
		var here []redis.Cmder
		for _, cmd := range cmds {
			keys := cmd.Args()[1:]
			if strings.HasPrefix(cmd.Name(), "eval") {
				keys = keys[2:]
			}
			switch {
			case len(keys) == 0:
				cmd.SetErr(proxyError("wrong number of arguments for 'eval' command"))
				keyless.Add(1)
			case strings.HasPrefix(fmt.Sprint(keys[0]), prefix):
				_ = other.Process(bg, cmd)
			default:
				here = append(here, cmd)
			}
		}
		if len(here) > 0 {
			_ = send(here) // together, or a probe's keys could expire before it counts them
		}
		return cmds[0].Err()
	}))
	return rdb, keyless
}

// Random keys all land on one server here, so they cannot show that there are two.
func TestRoutingByNameIsExact(t *testing.T) {
	w := standalone(t)
	rdb, keyless := w.routedByName(w.prefix + "n1")
	l := w.lockerOn(rdb)
	await(w, "a probe has been made", func() bool { return l.SharesCalls() || keyless.Load() > 0 })
	w.isExact(l)
}

// carried counts the operations of this name in cmd.
func carried(cmd redis.Cmder, op string) (n int) {
	for _, arg := range cmd.Args() {
		if arg == op {
			n++
		}
	}
	return n
}

// losingReplies returns a Locker whose next calls with at least ops operations op do
// run, but come back as the error with which twemproxy reports a server's silence.
// left falls below zero when one gets through after those.
func (w *world) losingReplies(calls int64, ops int, op string) (l *core.Locker, left *atomic.Int64) {
	left = new(atomic.Int64)
	left.Store(calls)
	return w.hooked(func(cmds []redis.Cmder, send func([]redis.Cmder) error) error {
		_ = send(cmds)
		for _, cmd := range cmds {
			if carried(cmd, op) >= ops && cmd.Err() == nil && left.Add(-1) >= 0 {
				cmd.SetErr(proxyError("ERR Connection timed out"))
			}
		}
		return cmds[0].Err()
	}), left
}

func TestProxysErrorForALostReplyGivesTheTrueResult(t *testing.T) {
	w := standalone(t)
	for op, mode := range map[string]core.LockOption{"set": core.WithOwner("x"), "acquire": shared} {
		l, _ := w.losingReplies(1, 1, op)
		w.ok(w.take(l, "n", mode).Unlock(bg))
	}
	l, _ := w.losingReplies(1, 1, "claim")
	equal(w, once(w, l, "k", "paid"), "paid")
}

func TestClaimThatGetsOnlyAProxysErrorsIsTakenBack(t *testing.T) {
	onFakeClock(t, func(w *world) {
		l, _ := w.losingReplies(math.MaxInt, 1, "claim")
		w.is(refused(w, l, "k", "", core.WithTTL(time.Hour)), core.ErrUnavailable)
		w.emptied()
		equal(w, once(w, w.locker(), "k", "paid"), "paid")
	})
}

func TestProxysErrorForALostReleaseIsNoLoss(t *testing.T) {
	w := standalone(t)
	l, left := w.losingReplies(1, 2, "release")
	await(w, "a shared call has lost its reply", func() bool {
		if err := must(l.LockAll(bg, numbered(50)))(w).Unlock(bg); errors.Is(err, core.ErrLost) {
			w.Fatalf("a hold that was whole gave %v", err)
		}
		return left.Load() <= 0
	})
}

// There are more errors than the lease's own timer makes renewals.
func TestRenewalRidesOutAProxysErrors(t *testing.T) {
	inFakeTime(t, func(w *world) {
		l, left := w.losingReplies(12, 1, "renew")
		k := w.take(l, "n", core.WithTTL(6*time.Second))
		await(w, "a renewal gets through", func() bool { return left.Load() < 0 || k.Context().Err() != nil })
		w.ok(k.Unlock(bg))
	})
}

// A probe that gets no answer holds up no caller.
func TestProbeCostsNoCallerItsTime(t *testing.T) {
	w := standalone(t)
	var probed atomic.Bool
	l := w.hooked(func(cmds []redis.Cmder, send func([]redis.Cmder) error) error {
		if cmds[0].Name() == "psetex" {
			probed.Store(true)
			<-w.Context().Done()
		}
		return send(cmds)
	}, core.WithTimeout(time.Hour))
	ctx, cancel := context.WithTimeout(bg, 20*time.Second)
	defer cancel()
	k := must(l.LockAll(bg, numbered(50), core.WithTTL(time.Hour)))(w)
	await(w, "a probe is under way", func() bool { w.ok(k.Extend(ctx, time.Hour)); return probed.Load() })
}

func TestCloseWaitsForAProbeAndStartsNoOther(t *testing.T) {
	var underWay atomic.Int64
	hookedInFakeTime(t, func(cmds []redis.Cmder, send func([]redis.Cmder) error) error {
		underWay.Add(1)
		defer underWay.Add(-1)
		time.Sleep(10 * time.Millisecond) // the network
		return send(cmds)
	}, func(w *world, l *core.Locker) {
		l.SharesCalls()
		_ = l.Close()
		synctest.Wait()
		equal(w, underWay.Load(), 0)

		time.Sleep(time.Hour) // so that another is due
		l.SharesCalls()
		synctest.Wait()
		equal(w, underWay.Load(), 0)
	})
}

// crossSlots is how many commands a server has refused for their keys' slots.
func crossSlots(server *redistest.Server) (n int) {
	_, _ = fmt.Sscanf(server.Info("errorstat_CROSSSLOT"), "count=%d", &n)
	return n
}

func TestClusterBehindOneAddressRefusesOnlyTheProbe(t *testing.T) {
	t.Parallel()
	d := redistest.Deploy(t, redistest.OneAddress)
	w := newWorld(t, d.Target)
	l, names := w.locker(), numbered(1000)
	k := must(l.LockAll(bg, names, core.WithTTL(time.Minute)))(w)
	w.ok(k.Extend(bg, time.Hour))
	for _, name := range names {
		equal(w, w.pttl(name) > time.Minute, true)
	}
	w.ok(k.Unlock(bg))
	w.isExact(l)
	equal(w, crossSlots(d.Nodes[0]), 1)
	equal(w, l.SharesCalls(), false)
}

func TestServiceThatIsShardedAfterTheProbeRefusesOneRoundOfCalls(t *testing.T) {
	w := standalone(t)
	var sharded atomic.Bool
	var refusals atomic.Int64
	l := w.hooked(func(cmds []redis.Cmder, send func([]redis.Cmder) error) error {
		if sharded.Load() && carried(cmds[0], "renew") > 1 {
			refusals.Add(1)
			cmds[0].SetErr(proxyError("CROSSSLOT Keys in request don't hash to the same slot"))
			return cmds[0].Err()
		}
		return send(cmds)
	})
	await(w, "calls are shared", l.SharesCalls)
	k := must(l.LockAll(bg, numbered(200), core.WithTTL(time.Hour)))(w)
	sharded.Store(true)
	await(w, "a shared call is refused", func() bool { w.ok(k.Extend(bg, time.Hour)); return refusals.Load() > 0 })
	refusals.Store(0)
	for range 10 {
		w.ok(k.Extend(bg, time.Hour))
	}
	equal(w, refusals.Load(), 0)
	w.ok(k.Unlock(bg))
}
