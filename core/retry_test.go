package core_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core"
)

var errBank = errors.New("the bank failed")

// changesNothing is work that fails, and says that it may run again.
func changesNothing(ctx context.Context) ([]byte, error) {
	core.NothingDone(ctx)
	return nil, errBank
}

// events collects what an observer is told.
type events struct {
	mu    sync.Mutex
	kinds []string
}

func (e *events) observe(_ context.Context, event core.Event) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.kinds = append(e.kinds, string(event.Kind))
}

func (e *events) take() string {
	e.mu.Lock()
	defer e.mu.Unlock()
	kinds := strings.Join(e.kinds, " ")
	e.kinds = nil
	return kinds
}

func TestOnceThatFailsDoesNotRunAgain(t *testing.T) {
	everywhere(t, func(w *world) {
		l := w.locker()
		for i, failure := range []error{errBank, context.DeadlineExceeded, context.Canceled, core.ErrHeld} {
			key := fmt.Sprint("k", i)
			result, _, err := l.Once(bg, key, nil, func(context.Context) ([]byte, error) { return []byte("half"), failure })
			equal(w, err, failure)
			equal(w, len(result), 0)
			w.is(refused(w, l, key, ""), core.ErrOutcomeUnknown)
			equal(w, must(l.InspectOnce(bg, key))(w).State, core.RecordUnknown)
			equal(w, once(w, l, key, "paid", core.WithRerun()), "paid at attempt 2")
		}
	})
}

func TestWrapOnceThatFailsDoesNotRunAgain(t *testing.T) {
	w := standalone(t)
	l, charges := w.locker(), 0
	charge := core.WrapOnce(l, func(id string) string { return id }, func(context.Context, string) (int, error) {
		charges++
		return 0, context.DeadlineExceeded
	})
	w.is(errOf(charge(bg, "k")), context.DeadlineExceeded)
	w.is(errOf(charge(bg, "k")), core.ErrOutcomeUnknown)
	equal(w, charges, 1)
	var listed []string
	for record, err := range l.Unresolved(bg, "") {
		w.ok(err)
		listed = append(listed, record.Key)
	}
	equal(w, fmt.Sprint(listed), "[k]")
}

func TestNothingDoneLetsAFailureRunAgain(t *testing.T) {
	everywhere(t, func(w *world) {
		l := w.locker()
		equal(w, onceErr(l.Once(bg, "k", nil, changesNothing)), errBank)
		w.is(refused(w, l, "k", "other"), core.ErrMismatch)
		equal(w, once(w, l, "k", "paid"), "paid at attempt 2")
		equal(w, w.logs.has("outcome_unknown"), false)
	})
}

func TestWhatNothingDoneDoesNotSpeakFor(t *testing.T) {
	w := standalone(t)
	l := w.locker()
	core.NothingDone(bg)
	then := func(key string, rest work) {
		defer func() { _ = recover() }()
		_, _, _ = l.Once(bg, key, nil, func(ctx context.Context) ([]byte, error) {
			core.NothingDone(ctx)
			return rest(ctx)
		})
	}
	then("success", func(context.Context) ([]byte, error) { return []byte("paid"), nil })
	equal(w, once(w, l, "success", "again"), "replayed paid")

	then("panic", func(context.Context) ([]byte, error) { panic("boom") })
	then("doubt", func(context.Context) ([]byte, error) { return nil, fmt.Errorf("no reply: %w", core.ErrOutcomeUnknown) })
	w.is(onceErr(l.Once(bg, "outer", nil, func(ctx context.Context) ([]byte, error) {
		return nil, onceErr(l.Once(ctx, "inner", nil, changesNothing))
	})), errBank)
	for _, key := range []string{"panic", "doubt", "outer"} {
		w.is(refused(w, l, key, ""), core.ErrOutcomeUnknown)
	}
	equal(w, once(w, l, "inner", "paid"), "paid at attempt 2")
}

func TestOnceWhoseContextEndsAtTheGrantDoesNotBegin(t *testing.T) {
	everywhere(t, func(w *world) {
		ctx, cancel := context.WithCancel(bg)
		defer cancel()
		l := w.locker(core.WithObserver(func(_ context.Context, e core.Event) {
			if e.Kind == core.EventGranted {
				cancel()
			}
		}))
		w.is(onceErr(l.Once(ctx, "k", []byte("first"), func(ctx context.Context) ([]byte, error) {
			w.Error("the work ran")
			return nil, ctx.Err()
		})), context.Canceled)
		w.empty()
		equal(w, once(w, l, "k", "paid"), "paid")
	})
}

func TestOnceRefusesAKeyWhoseLastPartIsEmpty(t *testing.T) {
	w := embeddedWorld(t)
	l := w.locker()
	w.is(refused(w, l, core.Name("charge", "ann", ""), ""), core.ErrInvalid)
	w.empty()
	equal(w, once(w, l, core.Name("charge", "ann", ":"), "paid"), "paid")
}

func TestUnknownOutcomeIsReportedWhenItArises(t *testing.T) {
	for name, fail := range map[string]func(*core.Locker, ...core.OnceOption){
		"error": func(l *core.Locker, opts ...core.OnceOption) { _ = failOnce(l, "pay 1", context.Canceled, opts...) },
		"panic": func(l *core.Locker, opts ...core.OnceOption) {
			defer func() { _ = recover() }()
			_, _, _ = l.Once(bg, "pay 1", nil, func(context.Context) ([]byte, error) { panic("boom") }, opts...)
		},
	} {
		t.Run(name, func(t *testing.T) {
			w, seen := standalone(t), &events{}
			l := w.locker(core.WithObserver(seen.observe))
			fail(l, core.WithRerun())
			equal(w, seen.take(), "granted released")
			equal(w, w.logs.has("outcome_unknown"), false)

			w.ok(l.Forget(bg, "pay 1"))
			fail(l)
			equal(w, seen.take(), "granted released outcome_unknown")
			for _, text := range []string{`outcome_unknown" key="pay 1" attempt=1`, "NothingDone", "WithRerun", "settle"} {
				equal(w, w.logs.has(text), true)
			}

			w.is(refused(w, l, "pay 1", "other input"), core.ErrMismatch)
			w.is(refused(w, l, "pay 1", ""), core.ErrOutcomeUnknown)
			equal(w, seen.take(), "refused refused outcome_unknown")
		})
	}
}

func TestUnknownOutcomesAreAllCountedButDoNotFloodTheLog(t *testing.T) {
	inFakeTime(t, func(w *world) {
		seen := &events{}
		l := w.locker(core.WithObserver(seen.observe))
		lines := func() int { return w.logged("redlatch: outcome_unknown") }

		_ = failOnce(l, "retried", errBank)
		for range 30 {
			_ = failOnce(l, "retried", errBank)
		}
		equal(w, lines(), 1+10)
		for i := range 30 { // which those retries have not silenced
			_ = failOnce(l, fmt.Sprint(i), errBank)
		}
		equal(w, lines(), 10+10)
		equal(w, strings.Count(seen.take(), "outcome_unknown"), 61)

		time.Sleep(time.Minute)
		_ = failOnce(l, "later", errBank)
		equal(w, lines(), 21)
		equal(w, w.logs.has("not_logged=21"), true)
	})
}

func TestResultThatIsGivenUpOnIsAnUnknownOutcome(t *testing.T) {
	inFakeTime(t, func(w *world) {
		var redisIs outage
		seen := &events{}
		l := w.hooked(redisIs.pass, core.WithObserver(seen.observe))
		result, _, err := l.Once(bg, "k", nil, func(context.Context) ([]byte, error) {
			redisIs.on.Store(true)
			return []byte("paid"), nil
		})
		equal(w, fmt.Sprint(string(result), err), "paid<nil>")
		time.Sleep(3 * time.Minute)
		equal(w, seen.take(), "granted released outcome_unknown")
	})
}

func TestWorkThatHangsPastItsMaxHoldIsUnknownUntilItEnds(t *testing.T) {
	inFakeTime(t, func(w *world) {
		var seen events
		l := w.locker(core.WithObserver(seen.observe))
		finish := w.running(l, "k", core.WithTTL(lease), core.WithMaxHold(time.Minute), core.WithOwner("web-1"))
		time.Sleep(time.Minute - time.Second)
		equal(w, must(l.InspectOnce(bg, "k"))(w).Owner, "web-1")
		equal(w, seen.take(), "granted")

		time.Sleep(time.Second + 2*lease)
		equal(w, seen.take(), "lost outcome_unknown")
		equal(w, w.logged("outlasted WithMaxHold"), 1)
		w.is(refused(w, l, "k", ""), core.ErrOutcomeUnknown)
		w.ok(finish())
		equal(w, once(w, l, "k", "again"), "replayed late")
	})
}

func TestWorkThatHeedsItsMaxHoldIsReportedOnce(t *testing.T) {
	inFakeTime(t, func(w *world) {
		var seen events
		l := w.locker(core.WithObserver(seen.observe))
		for i, slowToStop := range []time.Duration{0, 2 * lease} {
			w.is(onceErr(l.Once(bg, fmt.Sprint("k", i), nil, func(ctx context.Context) ([]byte, error) {
				<-ctx.Done()
				time.Sleep(slowToStop)
				return nil, ctx.Err()
			}, core.WithTTL(lease), core.WithMaxHold(time.Minute))), core.ErrLost)
			time.Sleep(2 * lease)
			equal(w, strings.Count(seen.take(), "outcome_unknown"), 1)
			equal(w, w.state(l, fmt.Sprint("k", i)), "unknown 1")
		}
	})
}

func TestStoreAndItsRepeatAfterALossShareOneTimeout(t *testing.T) {
	const timeout = 2 * time.Second
	inFakeTime(t, func(w *world) {
		began := time.Now()
		l := w.hooked(func(cmds []redis.Cmder, send func([]redis.Cmder) error) error {
			if since := time.Since(began); carries(cmds, "store") && since < timeout/2 || carries(cmds, "restore") && since < 2*timeout {
				return io.EOF
			}
			return send(cmds)
		}, core.WithTimeout(timeout))
		w.ok(onceErr(l.Once(bg, "k", nil, func(context.Context) ([]byte, error) {
			return []byte("paid"), w.rdb.Del(bg, w.recordKey("k")).Err()
		})))
		equal(w, time.Since(began).Truncate(timeout/4), timeout)
		time.Sleep(2 * timeout)
		equal(w, once(w, l, "k", "again"), "replayed paid")
	})
}
