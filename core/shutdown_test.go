package core_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/internal/redistest"
)

// left wants a Shutdown that cannot wait to count this.
func (w *world) left(l *core.Locker, text string) {
	w.Helper()
	ended, cancel := context.WithCancel(bg)
	cancel()
	err := l.Shutdown(ended)
	w.is(err, context.Canceled)
	if !strings.Contains(err.Error(), text) {
		w.Fatalf("%q lacks %q", err, text)
	}
}

func (w *world) shutsDown(l *core.Locker) {
	w.Helper()
	ctx, cancel := context.WithTimeout(bg, redistest.Patience)
	defer cancel()
	w.ok(l.Shutdown(ctx))
}

func resetting(ops ...string) redistest.Rule {
	return func(request []byte) redistest.Fault {
		for _, op := range ops {
			if redistest.Carries(request, op) {
				return redistest.Reset
			}
		}
		return redistest.Pass
	}
}

func TestShutdownWaitsForHoldsAndAttempts(t *testing.T) {
	everywhere(t, func(w *world) {
		l := w.locker()
		k, finish := w.take(l, "n"), w.running(l, "k")
		lost := w.take(l, "lost")
		w.expire("lost", lost.Token())
		w.findsLost(lost) // and never unlocked
		waiter := w.queue(bg, l, "n")
		await(w, "the loss is reported", func() bool { return w.logs.has("lock lost") })

		w.left(l, "Once attempts not recorded: 1")
		w.is(redistest.Receive(w, waiter).err, core.ErrClosed)
		w.is(errOf(l.TryLock(bg, "other")), core.ErrClosed)
		w.ok(finish())
		await(w, "Redis has heard of the waiter", l.Quiet)
		w.left(l, "locks held: 1, Once attempts not recorded: 0")
		w.ok(k.Unlock(bg))
		w.shutsDown(l)
		w.shutsDown(l)
		equal(w, once(w, w.locker(), "k", "again"), "replayed late")
	})
}

func TestShutdownWaitsForAResultAndAReleaseInTheBackground(t *testing.T) {
	inFakeTime(t, func(w *world) {
		l, proxy := w.proxied()
		k, finish := w.take(l, "n", core.WithTTL(time.Hour)), w.running(l, "k")
		proxy.Set(resetting("store", "restore", "release"))
		w.ok(finish())
		w.is(k.Unlock(bg), core.ErrUnavailable)
		w.left(l, "locks held: 0, Once attempts not recorded: 1")

		proxy.Set(resetting("release"))
		direct := w.locker()
		await(w, "the result is stored", func() bool { return w.state(direct, "k") == "done 1" })
		w.left(l, "locks held: 0")
		proxy.Set(nil)
		w.shutsDown(l)
		equal(w, must(direct.Inspect(bg, "n"))(w).Mode, core.ModeFree)
	})
}

func TestShutdownTellsOfAResultThatWasGivenUp(t *testing.T) {
	inFakeTime(t, func(w *world) {
		l := w.locker()
		finish := w.running(l, "k")
		w.ok(l.Close()) // first, since a closed client has the result given up at once
		w.ok(w.rdb.Close())
		w.ok(finish())
		w.is(l.Shutdown(bg), core.ErrUnavailable)
		equal(w, w.logs.has("gave up storing"), true)
	})
}

func TestShutdownTellsOfAMarkThatWasNotTakenBack(t *testing.T) {
	inFakeTime(t, func(w *world) {
		l := w.locker()
		once(w, l, "warm-up", "")
		synctest.Wait() // for the look at eviction, since AddHook races with any call
		w.rdb.AddHook(hook(func(cmds []redis.Cmder, send func([]redis.Cmder) error) error {
			if carries(cmds, "claim") {
				_ = send(cmds)
			}
			blank(cmds)
			return nil
		}))
		w.is(refused(w, l, "k", ""), core.ErrUnavailable)
		w.is(l.Shutdown(bg), core.ErrUnavailable)
		equal(w, w.logs.has("gave up taking back"), true)
	})
}

// The claim is slow, and runs after the command that was to take it back.
func TestShutdownWaitsForAClaimThatWasOvertaken(t *testing.T) {
	onFakeClock(t, func(w *world) {
		ctx, cancel := context.WithCancel(bg)
		var claims atomic.Int64
		proceed := make(chan struct{})
		l := w.hooked(func(cmds []redis.Cmder, send func([]redis.Cmder) error) error {
			switch {
			case !carries(cmds, "claim"):
				return send(cmds)
			case claims.Add(1) == 1:
				<-proceed
				return w.rdb.Process(bg, cmds[0])
			}
			cancel() // at the second copy, so the first has been given up on
			return errOpen
		})
		must(l.Inspect(bg, "warm-up"))(w)
		w.is(onceErr(l.Once(ctx, "k", nil, func(context.Context) ([]byte, error) { return nil, nil }, core.WithTTL(time.Hour))), context.Canceled)
		ended, end := context.WithCancel(bg)
		end()
		await(w, "the claim is all that is left", func() bool {
			return strings.Contains(fmt.Sprint(l.Shutdown(ended)), "recorded: 0, releases and other commands unanswered: 1)")
		})
		close(proceed)
		w.shutsDown(l)
		equal(w, w.rdb.Exists(bg, w.recordKey("k")).Val(), 0)
		equal(w, w.logs.has("gave up"), false)
	})
}
