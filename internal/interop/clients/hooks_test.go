package clients

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/sony/gobreaker/v2"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/internal/redistest"
)

// breakerHook is gobreaker as a hook. Its breaker can be swapped, so that the test
// need not wait for one to close.
type breakerHook struct {
	breaker atomic.Pointer[gobreaker.CircuitBreaker[struct{}]]
}

func (h *breakerHook) reset() {
	h.breaker.Store(gobreaker.NewCircuitBreaker[struct{}](gobreaker.Settings{
		Timeout: time.Hour,
		IsSuccessful: func(err error) bool {
			_, answered := errors.AsType[redis.Error](err)
			// A stall times out the hasty Locker's commands, and would open the breaker for good.
			slow, ok := errors.AsType[net.Error](err)
			return err == nil || answered || ok && slow.Timeout() || errors.Is(err, context.Canceled)
		},
	}))
}

func (h *breakerHook) trip() {
	for h.breaker.Load().State() != gobreaker.StateOpen {
		_ = h.guard(func() error { return errors.New("an outage") })
	}
}

func (h *breakerHook) guard(call func() error) error {
	_, err := h.breaker.Load().Execute(func() (struct{}, error) { return struct{}{}, call() })
	return err
}

func (*breakerHook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (h *breakerHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		return h.guard(func() error { return next(ctx, cmd) })
	}
}

func (h *breakerHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		return h.guard(func() error { return next(ctx, cmds) })
	}
}

// isShutOut checks that nothing succeeds between shut and open, and that all does
// again afterwards.
func (tr *trial) isShutOut(rdb redis.UniversalClient, cause error, shut, open func()) {
	hasty, l := tr.locker(rdb, core.WithTimeout(300*time.Millisecond)), tr.locker(rdb, patient)
	tr.Cleanup(open) // so that its clean-ups can finish
	held := tr.takeAll(tr.truth)
	var own *core.Lock
	var err error
	redistest.Poll(func() bool {
		own, err = hasty.TryLock(bg, "own", anHour)
		return err == nil
	})
	tr.ok(err)

	shut()
	tr.tryAll(hasty, core.ErrUnavailable)
	tr.atOnce("Once", core.ErrUnavailable, func(_ int, key string) error {
		_, _, err := hasty.Once(bg, "shut "+key, nil, func(context.Context) ([]byte, error) { return nil, nil })
		return err
	})
	tr.atOnce("renewing", core.ErrUnavailable, func(int, string) error { return own.Extend(bg, 2*time.Hour) })
	redistest.Await(tr, "an error names the cause", func() bool { return errors.Is(own.Extend(bg, 2*time.Hour), cause) })

	open()
	tr.atOnce("releasing", nil, func(i int, _ string) error { return held[i].Unlock(bg) })
	tr.isExact(l)

	// Clean-ups that met a closed client would open the breaker again, and wait behind it.
	_ = own.Unlock(bg) // if it times out, it goes on in the background
	ctx, cancel := context.WithTimeout(bg, redistest.Patience)
	defer cancel()
	tr.ok(hasty.Shutdown(ctx))
}

func TestCircuitBreaker(t *testing.T) {
	eachClient(t, func(tr *trial) {
		rdb, hook := tr.target.Client(), &breakerHook{}
		hook.reset()
		rdb.AddHook(hook)
		if tr.disguise == "full duplex" && tr.target.Kind == redistest.Cluster {
			tr.isExact(tr.locker(rdb, patient)) // its lone commands pass no hook, so it cannot be shut out
			return
		}
		tr.isShutOut(rdb, gobreaker.ErrOpenState, hook.trip, hook.reset)
	})
}

type limiter struct{ shut atomic.Bool }

var errLimited = errors.New("over the limit")

func (*limiter) ReportResult(error) {}

func (l *limiter) Allow() error {
	if l.shut.Load() {
		return errLimited
	}
	return nil
}

func TestLimiter(t *testing.T) {
	t.Parallel()
	addr := redistest.Start(t).Addr
	for disguise := range disguises {
		t.Run(disguise, func(t *testing.T) {
			tr, limit := newTrial(t, redistest.Target{Addrs: []string{addr}}, disguise), &limiter{}
			rdb := redis.NewClient(&redis.Options{Addr: addr, Limiter: limit})
			tr.isShutOut(rdb, errLimited, func() { limit.shut.Store(true) }, func() { limit.shut.Store(false) })
		})
	}
}
