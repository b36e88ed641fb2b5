package core_test

import (
	"context"
	"errors"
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
				_ = send([]redis.Cmder{cmd})
			}
		}
		return cmds[0].Err()
	}))
	return rdb, keyless
}

// Random keys all land on one server here, so they cannot show that there are two.
func TestRoutingByNameIsExact(t *testing.T) {
	w := standalone(t)
	rdb, keyless := w.routedByName(w.prefix + "n1")
	l := w.lockerOn(rdb, core.WithTimeout(time.Minute))
	await(w, "a probe has been made", func() bool { return l.SharesCalls() || keyless.Load() > 0 })
	w.isExact(l)
}

// losingReplies returns a Locker whose next calls of op run, but come back as the
// error with which twemproxy reports a server's silence.
func (w *world) losingReplies(op string, calls int64, lose func(redis.Cmder) bool) (*core.Locker, *atomic.Int64) {
	var left atomic.Int64
	left.Store(calls)
	l := w.hooked(func(cmds []redis.Cmder, send func([]redis.Cmder) error) error {
		_ = send(cmds)
		for _, cmd := range cmds {
			carries := slices.ContainsFunc(cmd.Args(), func(arg any) bool { return arg == op })
			if carries && cmd.Err() == nil && (lose == nil || lose(cmd)) && left.Add(-1) >= 0 {
				cmd.SetErr(proxyError("ERR Connection timed out"))
			}
		}
		return cmds[0].Err()
	})
	return l, &left
}

func TestProxysErrorForALostGrantIsTakenBack(t *testing.T) {
	w := standalone(t)
	for _, op := range []string{"set", "acquire"} {
		l, _ := w.losingReplies(op, 1, nil)
		w.is(errOf(l.TryLock(bg, "n", core.WithTTL(time.Hour), map[string]core.LockOption{"set": core.WithOwner("x"), "acquire": shared}[op])), core.ErrUnavailable)
		w.emptied()
	}
	l, _ := w.losingReplies("claim", 1, nil)
	w.is(refused(w, l, "k", "", core.WithTTL(time.Hour)), core.ErrUnavailable)
	equal(w, once(w, l, "k", "paid"), "paid")
}

func TestProxysErrorForALostReleaseIsNoLoss(t *testing.T) {
	w := standalone(t)
	isShared := func(cmd redis.Cmder) bool { return strings.Count(fmt.Sprint(cmd.Args()), " release ") > 1 }
	l, left := w.losingReplies("release", 1, isShared)
	await(w, "a shared call has lost its reply", func() bool {
		if err := must(l.LockAll(bg, numbered(50)))(w).Unlock(bg); errors.Is(err, core.ErrLost) {
			w.Fatalf("a hold that was whole gave %v", err)
		}
		return left.Load() <= 0
	})
}

func TestRenewalRidesOutAProxysErrors(t *testing.T) {
	w := standalone(t)
	l, left := w.losingReplies("renew", 4, nil)
	k := w.take(l, "n", core.WithTTL(3*lease))
	await(w, "a renewal gets through", func() bool { return left.Load() < 0 || k.Context().Err() != nil })
	w.ok(k.Unlock(bg))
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
