package core_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core"
)

// To Redis, a process that it never hears from again has crashed.
func TestCrashLeavesAKeyUnknownFor35Retentions(t *testing.T) {
	var crashed atomic.Bool
	hookedInFakeTime(t, func(cmds []redis.Cmder, send func([]redis.Cmder) error) error {
		if crashed.Load() {
			return errOpen
		}
		return send(cmds)
	}, func(w *world, doomed *core.Locker) {
		hour := core.WithRetention(time.Hour)
		w.is(onceErr(doomed.Once(bg, "k", nil, func(ctx context.Context) ([]byte, error) {
			crashed.Store(true)
			<-ctx.Done()
			return nil, context.Cause(ctx)
		}, hour)), core.ErrLost)

		l := w.locker()
		equal(w, once(w, l, "done", "a", hour), "a")
		time.Sleep(time.Hour + time.Minute)
		equal(w, once(w, l, "done", "b", hour), "b")
		w.is(refused(w, l, "k", "", hour), core.ErrOutcomeUnknown)
		time.Sleep(34*time.Hour - 2*time.Minute)
		w.is(refused(w, l, "k", "", hour), core.ErrOutcomeUnknown)
		time.Sleep(2 * time.Minute)
		equal(w, once(w, l, "k", "anew", hour), "anew")
	})
}
