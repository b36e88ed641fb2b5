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

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/core/internal/keys"
	"github.com/redlatch/redlatch/internal/redistest"
)

type work = func(context.Context) ([]byte, error)

// once calls Once with work that gives result, and describes what came back.
func once(w *world, l *core.Locker, key, result string, opts ...core.OnceOption) string {
	w.Helper()
	got, replayed, err := l.Once(bg, key, nil, func(ctx context.Context) ([]byte, error) {
		if n := core.Attempt(ctx); n > 1 {
			result += fmt.Sprint(" at attempt ", n)
		}
		return []byte(result), nil
	}, opts...)
	w.ok(err)
	if replayed {
		return "replayed " + string(got)
	}
	return string(got)
}

// refused returns the error of a Once that must not run.
func refused(w *world, l *core.Locker, key, fingerprint string, opts ...core.OnceOption) error {
	return onceErr(l.Once(bg, key, []byte(fingerprint), func(context.Context) ([]byte, error) {
		w.Error("the work ran")
		return nil, nil
	}, opts...))
}

func onceErr(_ []byte, _ bool, err error) error { return err }

func panicOnce(l *core.Locker, key string) {
	defer func() { _ = recover() }()
	_, _, _ = l.Once(bg, key, nil, func(context.Context) ([]byte, error) { panic("boom") })
}

func (w *world) recordKey(key string) string { return keys.Of(w.prefix, keys.Claim(key)).Record() }

func (w *world) tombstoneKey(key string) string {
	return keys.Of(w.prefix, keys.Claim(key)).Tombstone()
}

func TestOnceRunsOnceAndReplays(t *testing.T) {
	everywhere(t, func(w *world) {
		l := w.locker()
		same := w.take(l, "{k") // a lock of the same name is another thing
		equal(w, once(w, l, "{k", "a\x00\n\xff"), "a\x00\n\xff")
		w.ok(same.Unlock(bg))
		equal(w, once(w, l, "{k", "b"), "replayed a\x00\n\xff")
		w.is(refused(w, l, "{k", "other input"), core.ErrMismatch)
		equal(w, len(w.keys()), 1)
		equal(w, w.rdb.PTTL(bg, w.recordKey("{k")).Val() > 23*time.Hour, true)

		equal(w, once(w, l, "empty", ""), "")
		equal(w, once(w, l, "empty", "b"), "replayed ")
		equal(w, once(w, l, "brief", "a", core.WithRetention(time.Hour)), "a")
		equal(w, w.recordLife("brief"), time.Hour)
		w.ok(w.rdb.Del(bg, w.recordKey("brief")).Err())
		equal(w, once(w, l, "brief", "b"), "b")
		equal(w, l.Tracked(), 0)
	})
}

func TestOnceDuplicatesWaitAndReplaysAreNeverHeld(t *testing.T) {
	everywhere(t, func(w *world) {
		lockers := []*core.Locker{w.locker(), w.locker()}
		var all sync.WaitGroup
		var replays atomic.Int64
		duplicate := func(i int, opts ...core.OnceOption) {
			all.Go(func() {
				result, replayed, err := lockers[i%2].Once(bg, "k", nil, func(context.Context) ([]byte, error) { return nil, nil }, opts...)
				if err == nil && replayed && string(result) == "first" {
					replays.Add(1)
				}
			})
		}
		w.ok(onceErr(lockers[0].Once(bg, "k", nil, func(context.Context) ([]byte, error) {
			w.is(refused(w, lockers[1], "k", "", core.WithWait(0)), core.ErrHeld)
			w.is(refused(w, lockers[1], "k", "other"), core.ErrMismatch)
			w.is(lockers[1].Forget(bg, "k"), core.ErrHeld)
			for i := range 10 {
				duplicate(i)
			}
			await(w, "all wait", func() bool { return lockers[0].Seated()+lockers[1].Seated() == 10 })
			return []byte("first"), nil
		})))
		for i := range 20 {
			duplicate(i, core.WithWait(0))
		}
		all.Wait()
		equal(w, replays.Load(), 30)
		equal(w, len(w.keys()), 1)
	})
}

func TestOnceAfterAPanicIsUnknownUntilRerunOrForgotten(t *testing.T) {
	everywhere(t, func(w *world) {
		l := w.locker()
		panicOnce(l, "k")
		w.is(refused(w, l, "k", ""), core.ErrOutcomeUnknown)
		w.is(refused(w, l, "k", ""), core.ErrOutcomeUnknown)
		equal(w, once(w, l, "k", "paid", core.WithRerun()), "paid at attempt 2")

		panicOnce(l, "j")
		w.ok(l.Forget(bg, "j"))
		w.is(l.Forget(bg, "j"), core.ErrNotHeld)
		equal(w, once(w, l, "j", "paid"), "paid")
	})
}

func TestOnceAfterALostLease(t *testing.T) {
	everywhereOnFakeClock(t, func(w *world) {
		l := w.locker()
		losing := func(key string, then work) ([]byte, bool, error) {
			return l.Once(bg, key, nil, func(ctx context.Context) ([]byte, error) {
				w.ok(w.rdb.Del(bg, w.prefix+keys.Claim(key)).Err())
				redistest.Receive(w, ctx.Done())
				w.is(context.Cause(ctx), core.ErrLost)
				return then(ctx)
			})
		}
		w.ok(onceErr(losing("finished", func(context.Context) ([]byte, error) { return []byte("late"), nil })))
		equal(w, once(w, l, "finished", "again"), "replayed late")

		w.is(onceErr(losing("cut short", func(ctx context.Context) ([]byte, error) { return nil, ctx.Err() })), core.ErrLost, context.Canceled)
		w.is(refused(w, l, "cut short", ""), core.ErrOutcomeUnknown)

		result, _, err := losing("overtaken", func(context.Context) ([]byte, error) {
			equal(w, once(w, l, "overtaken", "new", core.WithRerun()), "new at attempt 2")
			return []byte("old"), nil
		})
		w.is(err, core.ErrLost)
		equal(w, string(result), "old")
		equal(w, once(w, l, "overtaken", "again"), "replayed new at attempt 2")
	})
}

func TestUnreadableRecordIsNeverARerun(t *testing.T) {
	everywhere(t, func(w *world) {
		l, key := w.locker(), w.recordKey("k")
		once(w, l, "k", "result")
		good := w.rdb.Get(bg, key).Val()
		unreadable := func() {
			w.Helper()
			if err := refused(w, l, "k", "", core.WithRerun()); err == nil || !strings.Contains(err.Error(), "corrupt or of an unknown version") {
				w.Fatalf("got %v", err)
			}
		}
		for _, bad := range []string{"", "junk", "2" + good[1:], good[:len(good)-1], good[:20], strings.Replace(good, "done", "gone", 1)} {
			w.ok(w.rdb.Set(bg, key, bad, time.Minute).Err())
			unreadable()
		}
		w.ok(l.Forget(bg, "k"))
		w.ok(w.rdb.RPush(bg, key, "item").Err())
		unreadable()
	})
}

func TestOnceRefusesBadInput(t *testing.T) {
	w := embeddedWorld(t)
	l := w.locker()
	for _, opt := range []core.OnceOption{nil, shared, core.WithLimit(2), core.WithoutRenewal(), core.WithMinHold(1), core.WithRetention(0)} {
		w.is(refused(w, l, "k", "", opt), core.ErrInvalid)
	}
	w.is(refused(w, l, "", ""), core.ErrInvalid)
	w.is(onceErr(l.Once(bg, "k", nil, nil)), core.ErrInvalid)
	w.empty()
}

func TestOnceClaimIsNotTheContextsLock(t *testing.T) {
	w := embeddedWorld(t)
	l := w.locker()
	k := w.take(l, "n")
	for ctx, want := range map[context.Context]*core.Lock{bg: nil, k.Context(): k} {
		w.ok(onceErr(l.Once(ctx, fmt.Sprint(want == nil), nil, func(ctx context.Context) ([]byte, error) {
			inner, _ := core.FromContext(ctx)
			equal(w, inner, want)
			return nil, nil
		})))
	}
	w.ok(k.Unlock(bg))
}

func TestOnceThatOutlastsItsRetentionStillLeavesItsMark(t *testing.T) {
	inFakeTime(t, func(w *world) {
		l := w.locker()
		w.is(onceErr(l.Once(bg, "k", nil, func(context.Context) ([]byte, error) {
			pass(3 * lease)
			return nil, fmt.Errorf("the bank did not answer: %w", core.ErrOutcomeUnknown)
		}, core.WithTTL(lease), core.WithRetention(lease/35))), core.ErrOutcomeUnknown)
		w.is(refused(w, l, "k", ""), core.ErrOutcomeUnknown)
	})
}

func TestRefusedStoreKeepsTheMarkAndIsRetried(t *testing.T) {
	privateOnFakeClock(t, func(w *world, server *redistest.Server) {
		l := w.lockerAs(server)
		w.ok(onceErr(l.Once(bg, "k", nil, func(context.Context) ([]byte, error) {
			return []byte("paid"), server.Admin.ACLSetUser(bg, "app", "-set").Err()
		}, core.WithTTL(time.Hour))))
		await(w, "the store was refused three times", func() bool { return server.Admin.ACLLog(bg, 1).Val()[0].Count >= 3 })
		equal(w, strings.HasPrefix(w.rdb.Get(bg, w.recordKey("k")).Val(), "1 running"), true)
		w.ok(server.Admin.ACLSetUser(bg, "app", "+set").Err())
		await(w, "it is stored", func() bool { return w.state(l, "k") == "done 1" })
		equal(w, once(w, l, "k", "again"), "replayed paid")
	})
}

func TestLateCopyOfAClaimIsNotAnAttempt(t *testing.T) {
	inFakeTime(t, func(w *world) {
		direct := w.locker()
		l, proxy := w.proxied()
		failure, fail := errBank, changesNothing
		var open func()
		done := make(chan error, 1)
		w.is(onceErr(direct.Once(bg, "k", nil, func(ctx context.Context) ([]byte, error) {
			go func() { done <- onceErr(l.Once(bg, "k", nil, fail, core.WithTTL(time.Hour))) }()
			await(w, "the duplicate waits", func() bool { return l.Seated() == 1 })
			var arrived <-chan struct{}
			arrived, open = gate(w, proxy, "claim")
			redistest.Receive(w, arrived)
			return fail(ctx)
		})), failure)
		w.is(redistest.Receive(w, done), failure)
		w.is(onceErr(direct.Once(bg, "k", nil, fail)), failure)

		undone := proxy.Next("unclaim", redistest.Pass)
		open()
		redistest.Receive(w, undone)
		equal(w, once(w, direct, "k", "paid"), "paid at attempt 4")
	})
}

func TestOnceCostsTwoRoundTripsAndAReplayOne(t *testing.T) {
	w := standalone(t)
	l, proxy := w.proxied()
	var trips atomic.Int64
	proxy.Set(func(request []byte) redistest.Fault {
		if redistest.Carries(request, "evalsha") {
			trips.Add(1)
		}
		return redistest.Pass
	})
	once(w, l, "k", "a")
	equal(w, trips.Load(), 2)
	once(w, l, "k", "a")
	equal(w, trips.Load(), 3)
}

func TestOnceWithDroppedReplies(t *testing.T) {
	w := standalone(t)
	l, proxy := w.proxied()
	for _, op := range []string{"claim", "store"} {
		dropped := proxy.Next(op, redistest.DropReply)
		equal(w, once(w, l, op, "a"), "a")
		redistest.Receive(w, dropped)
		equal(w, once(w, l, op, "b"), "replayed a")
	}
	equal(w, len(w.keys()), 2)
}

// A claim whose caller has gone must not be taken for an attempt.
func TestOnceUndoesAClaimThatWasNeverUsed(t *testing.T) {
	w := standalone(t)
	direct := w.locker()
	panicOnce(direct, "crashed")
	for _, key := range []string{"fresh", "crashed"} {
		l, proxy := w.proxied()
		before := w.rdb.Get(bg, w.recordKey(key)).Val()
		ctx, cancel := context.WithCancel(bg)
		returned := make(chan struct{})
		proxy.BeforeReply(func([]byte) {
			if w.rdb.Get(bg, w.recordKey(key)).Val() != before {
				cancel()
				<-returned
			}
		})
		err := onceErr(l.Once(ctx, key, nil, func(context.Context) ([]byte, error) { return nil, nil }, core.WithRerun(), core.WithTTL(time.Hour)))
		close(returned)
		w.is(err, context.Canceled)
		equal(w, errors.Is(err, core.ErrUnavailable), false)
		w.ok(l.Close()) // which waits for the undoing
		equal(w, w.rdb.Get(bg, w.recordKey(key)).Val(), before)
	}
	equal(w, once(w, direct, "fresh", "a"), "a")
	w.is(refused(w, direct, "crashed", ""), core.ErrOutcomeUnknown)
}

func TestOnceThatALostLockCutOffIsUnknown(t *testing.T) {
	onFakeClock(t, func(w *world) {
		l := w.locker()
		stopped := func(ctx context.Context, name string) error {
			w.ok(l.ForceUnlock(bg, name))
			redistest.Receive(w, ctx.Done())
			return ctx.Err()
		}
		w.is(l.Do(bg, "outer", func(ctx context.Context) error {
			return onceErr(l.Once(ctx, "inside", nil, func(ctx context.Context) ([]byte, error) { return nil, stopped(ctx, "outer") }))
		}), core.ErrLost)
		w.is(refused(w, l, "inside", ""), core.ErrOutcomeUnknown)

		w.is(onceErr(l.Once(bg, "around", nil, func(ctx context.Context) ([]byte, error) {
			return nil, l.Do(ctx, "inner", func(ctx context.Context) error { return stopped(ctx, "inner") })
		})), core.ErrLost)
		w.is(refused(w, l, "around", ""), core.ErrOutcomeUnknown)
	})
}

// The work's context keeps its first cause, so it does not show the loss.
func TestOnceThatFailsAfterACancellationAndThenALossIsUnknown(t *testing.T) {
	onFakeClock(t, func(w *world) {
		l := w.locker()
		ctx, cancel := context.WithCancel(bg)
		defer cancel()
		err := onceErr(l.Once(ctx, "k", nil, func(ctx context.Context) ([]byte, error) {
			cancel()
			w.ok(w.rdb.Del(bg, w.prefix+keys.Claim("k")).Err())
			await(w, "the claim is lost", func() bool { return w.logs.has("lock lost") })
			return nil, ctx.Err()
		}))
		w.is(refused(w, l, "k", ""), core.ErrOutcomeUnknown)
		w.is(err, core.ErrLost, context.Canceled)
	})
}
