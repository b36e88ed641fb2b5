package core_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"pgregory.net/rapid"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/internal/redistest"
)

// A hook does the same to a lone command and to a pipeline. send passes on the
// commands that it is given.
type hook func(cmds []redis.Cmder, send func([]redis.Cmder) error) error

func (hook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (h hook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	pipeline := h.ProcessPipelineHook(func(ctx context.Context, cmds []redis.Cmder) error { return next(ctx, cmds[0]) })
	return func(ctx context.Context, cmd redis.Cmder) error { return pipeline(ctx, []redis.Cmder{cmd}) }
}

func (h hook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		switch cmds[0].Name() {
		case "hello", "client": // a connection's greeting
			return next(ctx, cmds)
		}
		return h(cmds, func(cmds []redis.Cmder) error { return next(ctx, cmds) })
	}
}

// hooked returns a Locker whose client has the hook until the test ends. Clean-ups
// that the hook has held up can then finish.
func (w *world) hooked(h hook, opts ...core.Option) *core.Locker {
	rdb := w.client(w.target)
	rdb.AddHook(hook(func(cmds []redis.Cmder, send func([]redis.Cmder) error) error {
		if w.Context().Err() != nil {
			return send(cmds)
		}
		return h(cmds, send)
	}))
	return w.lockerOn(rdb, opts...)
}

var errOpen = errors.New("the circuit is open")

func ending(err error) hook {
	return func([]redis.Cmder, func([]redis.Cmder) error) error { return err }
}

// blank takes from commands both their reply and their error.
func blank(cmds []redis.Cmder) {
	for _, cmd := range cmds {
		cmd.SetErr(nil)
		if cmd, ok := cmd.(interface{ SetVal(any) }); ok {
			cmd.SetVal(nil)
		}
	}
}

// silencing are hooks that let no reply through.
var silencing = map[string]hook{
	"fails":          ending(errOpen),
	"drops":          ending(nil),
	"says nil":       ending(redis.Nil),
	"says cancelled": ending(context.Canceled),
	"panics":         func([]redis.Cmder, func([]redis.Cmder) error) error { panic("boom") },
	"blanks": func(cmds []redis.Cmder, send func([]redis.Cmder) error) error {
		_ = send(cmds)
		blank(cmds)
		return nil
	},
}

// atOnce runs do for 0 to n-1 concurrently, so that the calls share round trips.
func atOnce(n int, do func(i int)) {
	var all sync.WaitGroup
	for i := range n {
		all.Go(func() { do(i) })
	}
	all.Wait()
}

func TestHookThatLetsNoReplyThroughMeansUnavailable(t *testing.T) {
	t.Parallel()
	for name, h := range silencing {
		t.Run(name, func(t *testing.T) {
			onFakeClock(t, func(w *world) {
				holder, l, names := w.locker(), w.hooked(h, core.WithTimeout(200*time.Millisecond)), numbered(64)
				all := must(holder.LockAll(bg, names))(w)
				atOnce(len(names), func(i int) {
					if _, err := l.TryLock(bg, names[i]); !errors.Is(err, core.ErrUnavailable) {
						w.Errorf("a name that is held elsewhere gave %v", err)
					}
				})
				w.is(refused(w, l, "k", ""), core.ErrUnavailable)
				w.is(errOf(l.Inspect(bg, names[0])), core.ErrUnavailable)
				w.is(l.Unlock(bg, names[0], "wrong"), core.ErrUnavailable)
				w.is(l.ForceUnlock(bg, names[0]), core.ErrUnavailable)
				w.is(l.Forget(bg, "k"), core.ErrUnavailable)
				w.is(errOf(listed(l)), core.ErrUnavailable)
				w.ok(all.Unlock(bg))
			})
		})
	}
}

func listed(l *core.Locker) (names []string, _ error) {
	for info, err := range l.List(bg, "") {
		if err != nil {
			return names, err
		}
		names = append(names, info.Name)
	}
	return names, nil
}

func TestHookThatHidesErrorsGrantsNothing(t *testing.T) {
	w := standalone(t)
	l := w.hooked(func(cmds []redis.Cmder, send func([]redis.Cmder) error) error {
		if err := send(cmds); !errors.Is(err, redis.Nil) {
			return err
		}
		for _, cmd := range cmds { // as hooks do that take a miss for no error
			cmd.SetErr(nil)
		}
		return nil
	})
	k := w.take(w.locker(), "n")
	w.held(l, "n")
	w.ok(k.Unlock(bg))
	w.ok(w.take(l, "n").Unlock(bg))
}

// meddling returns a hook that draws, for each command or pipeline, one of the
// things that a hook can do short of forging a reply.
func meddling(seed uint64, percent int) hook {
	var mu sync.Mutex
	random := rand.New(rand.NewPCG(seed, 0))
	draw := func(n int) int {
		mu.Lock()
		defer mu.Unlock()
		return random.IntN(n)
	}
	type sender = func([]redis.Cmder) error
	tricks := []hook{
		ending(errOpen), ending(nil), ending(redis.Nil), silencing["blanks"],
		func(cmds []redis.Cmder, send sender) error { return errors.Join(send(cmds), errOpen) },
		func(cmds []redis.Cmder, send sender) error { return send(cmds[:1+draw(len(cmds))]) },
		func(cmds []redis.Cmder, send sender) error { return send(cmds[draw(len(cmds)):]) },
		func(cmds []redis.Cmder, send sender) error { defer blank(cmds[draw(len(cmds)):]); return send(cmds) },
		func(cmds []redis.Cmder, send sender) error { _ = send(cmds); return send(cmds) },
		func(cmds []redis.Cmder, send sender) error {
			_ = send(cmds)
			for _, cmd := range cmds {
				cmd.SetErr(nil)
			}
			return nil
		},
		func(cmds []redis.Cmder, send sender) error {
			time.Sleep(time.Duration(draw(80)) * time.Millisecond) // past the timeout, now and then
			return send(cmds)
		},
	}
	return func(cmds []redis.Cmder, send sender) error {
		if draw(100) >= percent {
			return send(cmds)
		}
		return tricks[draw(len(tricks))](cmds, send)
	}
}

// Each success is checked against Redis itself, through a client without hooks.
func TestNoHookMakesUpASuccess(t *testing.T) {
	redistest.Seed(t)
	t.Parallel()
	target := deployment(t, redistest.Standalone).Target
	var grants, renewals, records atomic.Int64
	rapid.Check(t, func(rt *rapid.T) {
		meddler := meddling(rapid.Uint64().Draw(rt, "seed"), rapid.IntRange(10, 90).Draw(rt, "percent"))
		errs := make([]error, 24)
		clocked(t, target, func(w *world) {
			l, truth := w.hooked(meddler, core.WithTimeout(50*time.Millisecond)), w.locker()
			atOnce(len(errs), func(i int) {
				if name := fmt.Sprint("n", i); i%3 == 0 {
					errs[i] = checkRecord(w, l, name, &records)
				} else {
					errs[i] = checkGrant(l, truth, name, i%3 == 1, i%2 == 0, &grants, &renewals)
				}
			})
		})
		for i, err := range errs {
			if err != nil {
				rt.Errorf("caller %d: %v", i, err)
			}
		}
	})
	if grants.Load() == 0 || renewals.Load() == 0 || records.Load() == 0 {
		t.Errorf("too little was checked: %d grants, %d renewals, %d records", grants.Load(), renewals.Load(), records.Load())
	}
}

func checkGrant(l, truth *core.Locker, name string, exclusive, taken bool, grants, renewals *atomic.Int64) error {
	opts := []core.LockOption{core.WithTTL(time.Hour), core.WithoutRenewal()}
	if taken {
		if _, err := truth.TryLock(bg, name, opts...); err != nil {
			return err
		}
	}
	if !exclusive {
		opts = append(opts, core.WithShared())
	}
	k, err := l.TryLock(bg, name, opts...)
	switch {
	case errors.Is(err, core.ErrUnavailable), taken && errors.Is(err, core.ErrHeld):
		return nil
	case err != nil:
		return err
	}
	holdsFor := func(lease time.Duration) bool {
		info, _ := truth.Inspect(bg, name)
		return len(info.Holders) == 1 && info.Holders[0].Token == k.Token() && info.Holders[0].Lease > lease-time.Minute
	}
	if !holdsFor(time.Hour) {
		return errors.New("a grant that Redis did not make")
	}
	grants.Add(1)
	if k.Extend(bg, 2*time.Hour) == nil {
		if !holdsFor(2 * time.Hour) {
			return errors.New("a renewal that Redis did not make")
		}
		renewals.Add(1)
	}
	// A late copy of the acquire may take the name again, until it is undone.
	if k.Unlock(bg) == nil && !redistest.Poll(func() bool { return !holdsFor(0) }) {
		return errors.New("a release that Redis did not make")
	}
	return nil
}

func checkRecord(w *world, l *core.Locker, key string, records *atomic.Int64) error {
	record := func() string { return w.rdb.Get(bg, w.recordKey(key)).Val() }
	_, replayed, err := l.Once(bg, key, nil, func(context.Context) ([]byte, error) {
		if !strings.HasPrefix(record(), "1 running 1 ") {
			return nil, errors.New("a claim that Redis did not make")
		}
		return []byte("result"), nil
	}, core.WithTTL(time.Hour))
	switch {
	case errors.Is(err, core.ErrUnavailable):
		return nil
	case err != nil:
		return err
	case replayed:
		return errors.New("a replay of nothing")
	case w.logs.has(`retrying" name="once\x1f` + key + `"`): // it said that the record is not stored yet
		return nil
	case !strings.HasSuffix(record(), "result"):
		return errors.New("a record that Redis did not store")
	}
	records.Add(1)
	return nil
}

// panicsOnce is a client whose first Subscribe panics, as it does if a hook panics
// in the greeting of its connection.
type panicsOnce struct {
	redis.UniversalClient
	done *atomic.Bool
}

func (c panicsOnce) Subscribe(ctx context.Context, channels ...string) *redis.PubSub {
	if !c.done.Swap(true) {
		panic("boom")
	}
	return c.UniversalClient.Subscribe(ctx, channels...)
}

func TestPanicWhileSubscribingIsSurvived(t *testing.T) {
	inFakeTime(t, func(w *world) {
		l := w.lockerOn(panicsOnce{w.rdb, new(atomic.Bool)})
		k := w.take(l, "n")
		waiter := w.queue(bg, l, "n")
		w.subscribed(l)
		w.ok(k.Unlock(bg))
		w.ok(w.granted(waiter).Unlock(bg))
	})
}
