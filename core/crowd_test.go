package core_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/core/internal/keys"
)

// These tests are about queues that are too long for one script call to serve.

const deadCrowd = 5000

// buryUnder puts the waiters of a Locker that has died at the front of a name's queue.
func (w *world) buryUnder(name string) {
	w.Helper()
	dead := make([]redis.Z, deadCrowd)
	for i := range dead {
		dead[i] = redis.Z{Score: float64(i + 1), Member: fmt.Sprint(w.prefix, "wake:gone\x1f\x1f10000\x1ftoken", i)}
	}
	w.ok(w.rdb.ZAdd(bg, keys.Of(w.prefix, name).Queue, dead...).Err())
}

// unfinishing returns a Locker that carries no hand-off on.
func (w *world) unfinishing() *core.Locker {
	return w.hooked(func(cmds []redis.Cmder, send func([]redis.Cmder) error) error {
		if carries(cmds, "serve") {
			return errOpen
		}
		return send(cmds)
	})
}

func TestReleaseServesPartOfALongQueueAndLetsNobodyIn(t *testing.T) {
	w := standalone(t)
	var reserved *redis.StringCmd
	var taken *redis.BoolCmd
	var left *redis.IntCmd
	l := w.hooked(func(cmds []redis.Cmder, send func([]redis.Cmder) error) error {
		switch {
		case carries(cmds, "serve"):
			return errOpen
		case !carries(cmds, "release"):
			return send(cmds)
		}
		// One transaction with the release, since the name is reserved for only a second.
		tx := w.rdb.TxPipeline()
		_ = tx.BatchProcess(bg, cmds...) // only queues them
		reserved, taken = tx.Get(bg, w.prefix+"n"), tx.SetNX(bg, w.prefix+"n", "another library's", time.Minute)
		left = tx.ZCard(bg, keys.Of(w.prefix, "n").Queue)
		return errOf(tx.Exec(bg))
	})
	k := w.take(l, "n")
	w.buryUnder("n")
	w.ok(k.Unlock(bg))

	equal(w, reserved.Val(), "redlatch hand-off") // a stored format
	equal(w, taken.Val(), false)
	if served := deadCrowd - left.Val(); served == 0 || served > 1000 {
		w.Errorf("one call served %d waiters", served)
	}
	equal(w, len(must(l.Inspect(bg, "n"))(w).Holders), 0)
}

func TestReleaserCarriesALongHandOffToItsEnd(t *testing.T) {
	everywhere(t, func(w *world) {
		if strings.HasSuffix(w.Name(), "/embedded") {
			w.Skip("miniredis sorts the whole queue for each waiter")
		}
		l := w.locker()
		k := w.take(l, "n")
		w.buryUnder("n") // the queue has no expiry, and nobody waits to ask again
		w.ok(k.Unlock(bg))
		w.emptied()
	})
}

func TestTryLockGetsANameThatOnlyTheDeadWaitFor(t *testing.T) {
	w := standalone(t)
	l := w.unfinishing()
	w.buryUnder("n")
	w.ok(w.take(l, "n", core.WithMinHold(time.Millisecond)).Unlock(bg))
}

func TestWaiterBehindTheDeadIsNotOvertaken(t *testing.T) {
	w := standalone(t)
	l, intruder := w.locker(), w.locker()
	k := w.take(l, "n")
	waiter := w.queue(bg, l, "n")
	w.buryUnder("n")

	var served atomic.Bool
	var intruders sync.WaitGroup
	for range 4 {
		intruders.Go(func() {
			for !served.Load() {
				if _, err := intruder.TryLock(bg, "n", core.WithoutRenewal()); !errors.Is(err, core.ErrHeld) {
					w.Errorf("a newcomer got %v", err)
					return
				}
			}
		})
	}
	w.ok(k.Unlock(bg))
	k = w.granted(waiter)
	served.Store(true)
	intruders.Wait()
	w.ok(k.Unlock(bg))
}

func TestLongHandOffGoesOnAtMaxmemory(t *testing.T) {
	w, server := private(t)
	l := w.locker()
	k := w.take(l, "n")
	w.buryUnder("n")
	w.ok(server.Admin.ConfigSet(bg, "maxmemory", "1").Err())
	w.ok(k.Unlock(bg))
	w.emptied()
}

func TestCrowdOfReadersIsServedInStepsAndAheadOfAWriter(t *testing.T) {
	const readers = 1000
	w := standalone(t)
	var steps atomic.Int64
	holder := w.hooked(func(cmds []redis.Cmder, send func([]redis.Cmder) error) error {
		steps.Add(int64(carried(cmds[0], "serve")))
		return send(cmds)
	})
	l := w.locker()
	k := w.take(holder, "n")
	var reading atomic.Int64
	var all sync.WaitGroup
	leave := make(chan struct{})
	for range readers {
		all.Go(func() {
			if err := l.Do(bg, "n", func(context.Context) error { reading.Add(1); <-leave; return nil }, shared); err != nil {
				w.Error(err)
			}
		})
	}
	w.waiters(holder, "n", readers)
	writer := w.queue(bg, l, "n")

	w.ok(k.Unlock(bg))
	await(w, "all read", func() bool { return reading.Load() == readers })
	await(w, "the hand-off has been carried on", func() bool { return steps.Load() > 0 })
	equal(w, len(writer), 0)
	close(leave)
	all.Wait()
	w.ok(w.granted(writer).Unlock(bg))
}

func TestReadersAreServedInStepsAtMaxmemory(t *testing.T) {
	const readers = 1000
	w, server := private(t)
	l, channel := w.locker(), w.prefix+"wake:elsewhere"
	k := w.take(l, "n")
	queue := []redis.Z{{Score: -float64(time.Now().Add(time.Hour).UnixMilli()), Member: channel}}
	for i := range readers {
		queue = append(queue, redis.Z{Score: float64(i + 1), Member: fmt.Sprint(channel, "\x1fredlatch:shared\x1f3600000\x1ftoken", i)})
	}
	name := keys.Of(w.prefix, "n")
	w.ok(w.rdb.ZAdd(bg, name.Queue, queue...).Err())
	w.ok(server.Admin.ConfigSet(bg, "maxmemory", "1").Err())
	w.ok(k.Unlock(bg))
	await(w, "all hold it", func() bool { return w.rdb.ZCard(bg, name.Holders).Val() == readers })
}

func TestAmongManyWaitsAShortOneStillFindsItsLockByPolling(t *testing.T) {
	inFakeTime(t, func(w *world) {
		l := w.locker()
		defer l.SeemBusy(4000)()
		for _, name := range []string{"a", "b"} {
			w.ok(w.rdb.Set(bg, w.prefix+name, "another library's", 100*time.Millisecond).Err())
			ctx, cancel := context.WithTimeout(bg, map[string]time.Duration{"a": 900 * time.Millisecond, "b": time.Hour}[name])
			w.ok(must(l.Lock(ctx, name, core.WithWait(map[string]time.Duration{"a": time.Hour, "b": 900 * time.Millisecond}[name])))(w).Unlock(bg))
			cancel()
		}
	})
}
