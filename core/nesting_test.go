package core_test

import (
	"context"
	"testing"

	"github.com/redlatch/redlatch/core"
)

func TestEnclosingFindsALiveLockHoweverFarOut(t *testing.T) {
	w := standalone(t)
	l := w.locker()
	outer := must(l.LockAll(bg, []string{"b", "a"}))(w)
	w.ok(onceErr(l.Once(outer.Context(), "k", nil, func(ctx context.Context) ([]byte, error) {
		return nil, l.Do(context.WithoutCancel(ctx), "c", func(ctx context.Context) error {
			inner, _ := core.FromContext(ctx)
			for name, want := range map[string]*core.Lock{"a": outer, "b": outer, "c": inner, "k": nil, "": nil} {
				got, ok := l.Enclosing(ctx, name)
				equal(w, got, want)
				equal(w, ok, want != nil)
			}
			_, theirs := w.locker().Enclosing(ctx, "a")
			w.ok(outer.Unlock(bg))
			_, released := l.Enclosing(ctx, "a")
			equal(w, theirs || released, false)
			return nil
		})
	})))
}

func TestCallBehindItsOwnHoldLogsAndWaits(t *testing.T) {
	w := standalone(t)
	l := w.locker()
	k := w.take(l, "n")
	stranger := w.queue(bg, l, "n")
	await(w, "it is seated", func() bool { return l.Seated() == 1 })
	equal(w, w.logs.has("not reentrant"), false)

	own := w.queue(context.WithoutCancel(k.Context()), l, "n")
	await(w, "it is logged", func() bool { return w.logs.has("not reentrant") && w.logs.has("name=n") })
	w.ok(k.Unlock(bg))
	w.ok(w.granted(stranger).Unlock(bg))
	w.ok(w.granted(own).Unlock(bg))
}

func TestOnceThatWaitsForItselfIsLogged(t *testing.T) {
	inFakeTime(t, func(w *world) {
		l := w.locker()
		in := func(key string, next func(context.Context) error) func(context.Context) error {
			return func(ctx context.Context) error {
				return onceErr(l.Once(ctx, key, nil, func(ctx context.Context) ([]byte, error) { return nil, next(ctx) }, core.WithWait(lease)))
			}
		}
		w.is(in("k", in("other", in("k", nil)))(bg), core.ErrHeld)
		equal(w, w.logs.has("own context holds"), true)
	})
}
