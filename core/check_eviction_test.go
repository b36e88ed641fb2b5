package core_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/internal/redistest"
)

// evictionWarnings counts them in the log, once l has no look under way.
func (w *world) evictionWarnings(l *core.Locker) int {
	w.Helper()
	await(w, "the look at the policy is over", func() bool { return !l.Checking() })
	return strings.Count(w.logs.String(), "code=eviction")
}

func (w *world) cycle(l *core.Locker) {
	w.Helper()
	w.ok(w.take(l, "n").Unlock(bg))
}

func TestEvictionIsLoggedOnceUnasked(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{redistest.Standalone, redistest.Sentinel, redistest.Cluster, redistest.OneAddress} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, redistest.Deploy(t, kind, evicting...).Target)
			l, names := w.locker(), numbered(32)
			equal(w, w.evictionWarnings(l), 0)
			for range 2 {
				atOnce(len(names), func(i int) {
					if err := l.Do(bg, names[i], func(context.Context) error { return nil }); err != nil {
						w.Error(err)
					}
				})
				equal(w, w.evictionWarnings(l), 1)
			}
			equal(w, w.logs.has("level=WARN") && w.logs.has("volatile-lru") && w.logs.has("maxmemory-policy noeviction"), true)
		})
	}
}

func TestEvictionIsNotLoggedWhereNothingIsEvicted(t *testing.T) {
	everywhere(t, func(w *world) {
		l := w.locker()
		w.cycle(l)
		equal(w, w.evictionWarnings(l), 0)
	})
}

func TestEvictionIsLoggedAfterAnyAnswer(t *testing.T) {
	w, _ := private(t, evicting...)
	once := func(l *core.Locker) {
		w.ok(onceErr(l.Once(bg, "k", nil, func(context.Context) ([]byte, error) { return nil, nil })))
	}
	grant := func(l *core.Locker) { w.take(l, "n", core.WithTTL(time.Hour), core.WithoutRenewal()) }
	refusal := func(l *core.Locker) { w.held(l, "n") }
	for i, firstUse := range []func(*core.Locker){grant, refusal, once, once} { // the last is a replay
		l := w.locker()
		firstUse(l)
		equal(w, w.evictionWarnings(l), i+1)
	}
}

func TestLocksWorkWhereInfoIsForbidden(t *testing.T) {
	w, server := private(t, evicting...)
	renamed := redistest.Start(t, append([]string{"rename-command INFO hidden"}, evicting...)...)
	for _, rdb := range []redis.UniversalClient{w.restricted(server, "-info"), w.client(redistest.Target{Addrs: []string{renamed.Addr}})} {
		var asked atomic.Int64
		rdb.AddHook(countingInfo(&asked, nil))
		l := w.lockerOn(rdb)
		for range 3 {
			w.cycle(l)
			equal(w, w.evictionWarnings(l), 0)
		}
		equal(w, asked.Load(), 2) // in a script, and outside
		equal(w, l.EvictionSettled(), true)
		equal(w, w.ready(l), "[no_info]")
	}
}

// countingInfo counts the round trips that read INFO, and gives them to instead, if
// there is one.
func countingInfo(count *atomic.Int64, instead hook) hook {
	return func(cmds []redis.Cmder, send func([]redis.Cmder) error) error {
		if !readsInfo(cmds[0]) {
			return send(cmds)
		}
		count.Add(1)
		if instead == nil {
			return send(cmds)
		}
		return instead(cmds, send)
	}
}

func TestUnansweredLookAtEvictionIsRepeatedRarely(t *testing.T) {
	for name, h := range silencing {
		t.Run(name, func(t *testing.T) {
			var asked atomic.Int64
			hookedInFakeTime(t, countingInfo(&asked, h), func(w *world, l *core.Locker) {
				for _, step := range []struct {
					idle  time.Duration
					looks int64
				}{{0, 1}, {59 * time.Second, 1}, {time.Hour, 2}} {
					time.Sleep(step.idle)
					w.cycle(l)
					synctest.Wait()
					equal(w, asked.Load(), step.looks)
				}
			})
		})
	}
}

func TestLostPlainInfoLeavesTheLookAtEvictionOpen(t *testing.T) {
	var asked atomic.Int64
	onlyPlain := countingInfo(&asked, func(cmds []redis.Cmder, _ func([]redis.Cmder) error) error {
		if cmds[0].Name() == "info" {
			return errOpen
		}
		cmds[0].(*redis.Cmd).SetVal(int64(0))
		return nil
	})
	hookedInFakeTime(t, onlyPlain, func(w *world, l *core.Locker) {
		w.cycle(l)
		synctest.Wait()
		equal(w, asked.Load(), 2)
		equal(w, l.EvictionSettled(), false)
	})
}

func TestUnansweredCallStartsNoLookAtEviction(t *testing.T) {
	var asked atomic.Int64
	down := countingInfo(&asked, nil)
	hookedInFakeTime(t, func(cmds []redis.Cmder, _ func([]redis.Cmder) error) error {
		return down(cmds, func([]redis.Cmder) error { return errOpen })
	}, func(w *world, l *core.Locker) {
		w.is(errOf(l.TryLock(bg, "n")), core.ErrUnavailable)
		time.Sleep(time.Hour) // for the clean-up to give up
		equal(w, asked.Load(), 0)
	})
}

func TestLookAtEvictionThatHangsHoldsUpNoLock(t *testing.T) {
	inFakeTime(t, func(w *world) {
		l := w.hangingOn(readsInfo)
		start := time.Now()
		for range 3 {
			w.cycle(l)
			synctest.Wait()
		}
		equal(w, time.Since(start), 0)
		equal(w, l.Checking(), true)
		time.Sleep(2 * time.Second)
		synctest.Wait()
		equal(w, l.Checking(), false)
	})
}

// So a job that takes one lock and exits is warned too, and leaves no goroutine.
func TestCloseWaitsForTheLookAtEviction(t *testing.T) {
	slow := countingInfo(new(atomic.Int64), func(cmds []redis.Cmder, send func([]redis.Cmder) error) error {
		time.Sleep(100 * time.Millisecond)
		return send(cmds)
	})
	hookedInFakeTime(t, slow, func(w *world, l *core.Locker) {
		w.cycle(l)
		synctest.Wait()
		w.ok(l.Close())
		equal(w, l.Checking(), false)
	})
}
