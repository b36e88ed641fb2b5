package core_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/internal/bridge"
	"github.com/redlatch/redlatch/internal/redistest"
)

// state describes a key's record as "state attempt".
func (w *world) state(l *core.Locker, key string) string {
	w.Helper()
	found := must(l.InspectOnce(bg, key))(w)
	equal(w, found.Key, key)
	return fmt.Sprint(found.State, " ", found.Attempt)
}

func (w *world) unresolved(l *core.Locker, prefix string) string {
	w.Helper()
	var all []string
	for found, err := range l.Unresolved(bg, prefix) {
		w.ok(err)
		equal(w, found.State == core.RecordUnknown && found.Age < time.Hour, true)
		all = append(all, fmt.Sprint(found.Key, "#", found.Attempt))
	}
	slices.Sort(all)
	return strings.Join(all, " ")
}

// running starts a Once whose work returns "late" when finish is called.
func (w *world) running(l *core.Locker, key string, opts ...core.OnceOption) (finish func() error) {
	w.Helper()
	entered, release, done := make(chan struct{}), make(chan struct{}), make(chan error, 1)
	go func() {
		done <- onceErr(l.Once(bg, key, nil, func(context.Context) ([]byte, error) {
			close(entered)
			<-release
			return []byte("late"), nil
		}, opts...))
	}()
	redistest.Receive(w, entered)
	return func() error {
		close(release)
		return redistest.Receive(w, done)
	}
}

func failOnce(l *core.Locker, key string, err error, opts ...core.OnceOption) error {
	return onceErr(l.Once(bg, key, nil, func(context.Context) ([]byte, error) { return nil, err }, opts...))
}

func TestUnresolvedListsOnlyUnknownOutcomes(t *testing.T) {
	everywhere(t, func(w *world) {
		l := w.locker()
		for _, key := range []string{"a:1", "a:{2}", "a*", "b}once", "twice"} {
			panicOnce(l, key)
		}
		w.is(failOnce(l, "twice", core.ErrOutcomeUnknown, core.WithRerun()), core.ErrOutcomeUnknown)
		once(w, l, "a:done", strings.Repeat("large", 10_000))
		w.is(onceErr(l.Once(bg, "a:failed", nil, changesNothing)), errBank)
		finish := w.running(l, "a:running")
		w.ok(w.rdb.Set(bg, w.recordKey("a:corrupt"), "1 running x\n", time.Hour).Err())
		held := w.take(l, "a:lock")

		equal(w, w.unresolved(l, ""), "a*#1 a:1#1 a:{2}#1 b}once#1 twice#2")
		equal(w, w.unresolved(l, "a:"), "a:1#1 a:{2}#1")
		equal(w, w.unresolved(l, "a*"), "a*#1")
		equal(w, w.unresolved(w.locker(core.WithPrefix(w.prefix[:2])), ""), "")
		for _, err := range l.Unresolved(bg, "") {
			w.ok(err)
			break // would panic if the scan went on
		}

		for key, want := range map[string]string{"twice": "unknown 2", "a:done": "done 1", "a:failed": "failed 1", "a:running": "running 1"} {
			equal(w, w.state(l, key), want)
		}
		w.is(errOf(l.InspectOnce(bg, "a:lock")), core.ErrNotHeld)
		w.is(errOf(l.InspectOnce(bg, "")), core.ErrInvalid)
		equal(w, strings.Contains(fmt.Sprint(errOf(l.InspectOnce(bg, "a:corrupt"))), "corrupt"), true)
		w.ok(errors.Join(finish(), held.Unlock(bg)))
	})
}

func TestUnresolvedReportsAnOutage(t *testing.T) {
	inFakeTime(t, func(w *world) {
		l, proxy := w.proxied()
		panicOnce(w.locker(), "k")
		proxy.Set(func(request []byte) redistest.Fault {
			if redistest.Carries(request, "peek") {
				return redistest.Reset
			}
			return redistest.Pass
		})
		var errs []error
		for _, err := range l.Unresolved(bg, "") {
			errs = append(errs, err)
		}
		equal(w, len(errs), 1)
		w.is(errs[0], core.ErrUnavailable)
	})
}

func TestRecordAge(t *testing.T) {
	w := standalone(t)
	ms := fmt.Sprintf("%012x", time.Now().Add(-3*time.Hour).UnixMilli())
	w.ok(w.rdb.Set(bg, w.recordKey("k"), "1 running 1 "+strings.Repeat("a", 64)+" "+ms[:8]+"-"+ms[8:]+"-7000-8000-000000000001\n", time.Hour).Err())
	equal(w, must(w.locker().InspectOnce(bg, "k"))(w).Age.Round(time.Hour), 3*time.Hour)
}

func TestResolve(t *testing.T) {
	everywhere(t, func(w *world) {
		l := w.locker()
		w.is(failOnce(l, "k", core.ErrOutcomeUnknown, core.WithRetention(5*time.Hour)), core.ErrOutcomeUnknown)
		w.is(l.Resolve(bg, "k", 2, nil), core.ErrNotHeld)
		w.is(l.Resolve(bg, "k", 0, nil), core.ErrInvalid)
		equal(w, w.state(l, "k"), "unknown 1")

		paid := strings.Repeat("paid\x00\n", 5000)
		for range 2 {
			w.ok(l.Resolve(bg, "k", 1, []byte(paid)))
		}
		w.is(l.Resolve(bg, "k", 1, []byte("other")), core.ErrNotHeld)
		equal(w, once(w, l, "k", "again"), "replayed "+paid)
		w.is(refused(w, l, "k", "other input"), core.ErrMismatch)
		equal(w, w.rdb.PTTL(bg, w.recordKey("k")).Val().Round(time.Hour), 35*5*time.Hour)
		equal(w, w.unresolved(l, ""), "")
	})
}

func TestResolveChangesNoOtherRecord(t *testing.T) {
	everywhere(t, func(w *world) {
		l := w.locker()
		once(w, l, "done", "paid")
		w.is(onceErr(l.Once(bg, "failed", nil, changesNothing)), errBank)
		finish := w.running(l, "running")
		for key, want := range map[string]error{"done": core.ErrNotHeld, "failed": core.ErrNotHeld, "running": core.ErrHeld, "none": core.ErrNotHeld} {
			before := w.rdb.Get(bg, w.recordKey(key)).Val()
			w.is(l.Resolve(bg, key, 1, []byte("paid")), want)
			equal(w, w.rdb.Get(bg, w.recordKey(key)).Val(), before)
		}
		w.ok(finish())
	})
}

func TestResolveOutlastsTheAttemptsOwnLateStore(t *testing.T) {
	w := standalone(t)
	l := w.locker()
	finish := w.running(l, "k")
	w.ok(w.rdb.Del(bg, w.prefix+"once\x1fk").Err()) // as when its process is paused
	w.ok(l.Resolve(bg, "k", 1, []byte("resolved")))
	w.is(finish(), core.ErrLost)
	equal(w, once(w, l, "k", "again"), "replayed resolved")
}

func TestResolveWhoseReplyIsLost(t *testing.T) {
	w := standalone(t)
	l, proxy := w.proxied()
	panicOnce(l, "k")
	dropped := proxy.Next("resolve", redistest.DropReply)
	w.ok(l.Resolve(bg, "k", 1, []byte("paid")))
	redistest.Receive(w, dropped)
	equal(w, once(w, l, "k", "again"), "replayed paid")
}

func TestResolveThatLosesARace(t *testing.T) {
	w := standalone(t)
	l, proxy := w.proxied()
	panicOnce(l, "k")
	arrived, open := gate(w, proxy, "resolve")
	done := make(chan error, 1)
	go func() { done <- l.Resolve(bg, "k", 1, []byte("resolved")) }()
	redistest.Receive(w, arrived)
	equal(w, once(w, w.locker(), "k", "rerun", core.WithRerun()), "rerun at attempt 2")
	open()
	w.is(redistest.Receive(w, done), core.ErrNotHeld)
	equal(w, once(w, l, "k", "again"), "replayed rerun at attempt 2")
}

// correct is what "redlatch resolve -force" does.
func (w *world) correct(l *core.Locker, key, result string) error {
	review := bridge.Review{Time: must(l.InspectOnce(bg, key))(w).Time, Correct: true}
	return l.Resolve(bridge.WithReview(bg, review), key, 1, []byte(result))
}

func TestOnlyAResolvedResultCanBeCorrected(t *testing.T) {
	everywhere(t, func(w *world) {
		l := w.locker()
		panicOnce(l, "k")
		w.ok(l.Resolve(bg, "k", 1, []byte("mistaken")))
		stale := bridge.Review{Time: must(l.InspectOnce(bg, "k"))(w).Time, Correct: true}
		w.ok(w.correct(l, "k", "right"))
		w.is(l.Resolve(bridge.WithReview(bg, stale), "k", 1, []byte("late")), core.ErrNotHeld)
		w.is(l.Forget(bridge.WithReview(bg, stale), "k"), core.ErrNotHeld)
		equal(w, string(must(bridge.Result(bg, l, "k"))(w)), "right")

		once(w, l, "own", "paid")
		w.is(w.correct(l, "own", "other"), core.ErrNotHeld)
		equal(w, once(w, l, "own", "again"), "replayed paid")
	})
}

func TestResolveSparesAResultThatComesAtTheLastMoment(t *testing.T) {
	w := standalone(t)
	l, proxy := w.proxied()
	finish := w.running(w.locker(), "k")
	w.ok(w.rdb.Del(bg, w.prefix+"once\x1fk").Err()) // as when its process is paused
	arrived, open := gate(w, proxy, "resolve")
	done := make(chan error, 1)
	go func() { done <- l.Resolve(bg, "k", 1, []byte("resolved")) }()
	redistest.Receive(w, arrived)
	w.ok(finish())
	open()
	w.is(redistest.Receive(w, done), core.ErrNotHeld)
	equal(w, once(w, l, "k", "again"), "replayed late")
}

// The mistake was made on a machine whose clock is ahead.
func TestCorrectionBeatsTheMistakeAfterALoss(t *testing.T) {
	w, server := private(t)
	mistaken, corrected := w.survivor(), w.survivor()
	panicOnce(corrected.Locker, "k")
	w.ok(corrected.Resolve(bg, "k", 1, []byte("mistaken")))
	head := strings.SplitN(w.rdb.Get(bg, w.recordKey("k")).Val(), " ", 5)
	head[4] = "0fff" + head[4][4:]
	w.ok(w.rdb.Set(bg, w.recordKey("k"), strings.Join(head, " "), time.Hour).Err())
	equal(w, once(w, mistaken.Locker, "k", "again"), "replayed mistaken")
	w.ok(w.correct(corrected.Locker, "k", "right"))
	w.wipe(server, mistaken, corrected)
	equal(w, once(w, w.locker(), "k", "again"), "replayed right")
}

func TestOnceKey(t *testing.T) {
	w := standalone(t)
	l := w.locker()
	equal(w, core.OnceKey(bg), "")
	w.ok(onceErr(l.Once(bg, "outer", nil, func(ctx context.Context) ([]byte, error) {
		got, _, err := l.Once(ctx, "inner", nil, func(ctx context.Context) ([]byte, error) { return []byte(core.OnceKey(ctx)), nil })
		equal(w, core.OnceKey(ctx)+" "+string(got), "outer inner")
		return nil, err
	})))
}
