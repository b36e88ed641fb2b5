package simulation

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/internal/bridge"
	"github.com/redlatch/redlatch/internal/retry"
)

var (
	errFailed   = errors.New("failed")
	errPanicked = errors.New("panicked")
	errUnbegun  = errors.New("never began")
)

// A caller makes one call, and writes down what it sees.
type caller struct {
	*world
	*call
	locker     *core.Locker
	impatience *time.Timer // cancels the call, unless it is granted first

	held  context.Context // of the hold, once granted
	ended chan instant    // when that context ended
}

func (w *world) perform(ctx context.Context, c *call) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	k := &caller{world: w, call: c, locker: w.lockers[c.node], ended: make(chan instant, 1)}
	if c.deadline && c.patience != never {
		ctx, cancel = context.WithTimeout(ctx, c.patience)
		defer cancel()
		k.impatience = time.NewTimer(never)
	} else {
		k.impatience = time.AfterFunc(c.patience, cancel)
	}
	defer k.impatience.Stop()

	w.operations.Add(1)
	var err error
	switch c.api {
	case viaLock:
		err = k.lock(ctx)
	case viaDo:
		err = k.locker.DoAll(ctx, c.names, k.guarded, c.options()...)
	case viaOnce:
		err = k.once(ctx)
	case viaForget:
		err = k.locker.Forget(ctx, k.key())
	case viaResolve:
		err = k.resolve(ctx)
	}

	c.done = w.now()
	if !c.granted {
		c.answered, c.refusal = c.done, err
		return
	}
	c.final = err
	if k.held.Err() != nil {
		c.over, c.lost = <-k.ended, errors.Is(context.Cause(k.held), core.ErrLost)
	}
}

func (r *request) options() []core.LockOption {
	opts := []core.LockOption{core.WithOwner(fmt.Sprint(ownerMark[1:], r.id)), core.WithMinHold(r.minHold), core.WithMaxHold(r.maxHold)}
	if r.ttl != defaultTTL {
		opts = append(opts, core.WithTTL(r.ttl))
	}
	if r.wait != never {
		opts = append(opts, core.WithWait(r.wait))
	}
	if r.fixed {
		opts = append(opts, core.WithoutRenewal())
	}
	if r.mode == shared {
		opts = append(opts, core.WithShared())
	} else if r.mode != exclusive {
		opts = append(opts, core.WithLimit(int(r.mode)))
	}
	return opts
}

// lock returns the error of the acquisition or, if there is none, of Unlock.
func (k *caller) lock(ctx context.Context) (err error) {
	var lock *core.Lock
	switch {
	case len(k.names) > 1:
		lock, err = k.locker.LockAll(ctx, k.names, k.options()...)
	case k.wait == 0:
		lock, err = k.locker.TryLock(ctx, k.names[0], k.options()...)
	default:
		lock, err = k.locker.Lock(ctx, k.names[0], k.options()...)
	}
	if err != nil {
		return err
	}
	k.hold(lock.Context(), lock)
	k.operations.Add(1)
	if err := lock.Unlock(ctx); err != nil || !k.again {
		return err
	}
	k.use(unlockAgain, func() error { return k.locker.Unlock(ctx, k.names[0], lock.Token()) })
	return nil
}

func (k *caller) guarded(ctx context.Context) error {
	lock, _ := core.FromContext(ctx)
	k.hold(ctx, lock)
	return nil
}

func (k *caller) once(ctx context.Context) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			if err, _ = cause.(error); !errors.Is(err, errPanicked) {
				panic(cause)
			}
		}
	}()
	var opts []core.OnceOption
	for _, opt := range k.options() {
		opts = append(opts, opt)
	}
	if k.rerun {
		opts = append(opts, core.WithRerun())
	}
	result, replayed, err := k.locker.Once(ctx, k.key(), []byte(k.fingerprint), k.attemptOnce, opts...)
	k.result, k.replayed = string(result), replayed
	return err
}

func (k *caller) attemptOnce(ctx context.Context) ([]byte, error) {
	k.attempt = core.Attempt(ctx)
	k.noteGrant(ctx)
	if k.suspended > 0 && !k.waitToBegin(ctx) {
		k.unbegun, k.finished = true, k.now()
		bridge.AttemptOf(ctx).Verdict = retry.NotBegun
		return nil, errUnbegun
	}
	k.began = k.now()
	k.doWork(nil)
	if k.verdict == declines || k.inVain {
		core.NothingDone(ctx)
	}
	switch k.verdict {
	case declines, fails:
		return nil, errFailed
	case doubts:
		return nil, core.ErrOutcomeUnknown
	case panics:
		panic(errPanicked)
	}
	return []byte(k.product()), nil
}

// waitToBegin does what a middleware does while a lock further in is held, and reports
// whether the work may begin.
func (k *caller) waitToBegin(ctx context.Context) bool {
	mark := bridge.AttemptOf(ctx).Mark
	mark.Suspend()
	select {
	case <-time.After(k.suspended):
		return k.verdict != yields && mark.Resume(ctx) == nil
	case <-ctx.Done():
		return false
	}
}

func (k *caller) resolve(ctx context.Context) error {
	found, err := k.locker.InspectOnce(ctx, k.key())
	if err != nil {
		return err
	}
	k.operations.Add(1)
	return k.locker.Resolve(ctx, k.key(), max(1, found.Attempt), []byte(k.product()))
}

func (r *request) key() string { return strings.TrimPrefix(r.names[0], oncePrefix) }

// product is the result of this call's own run of a Once, or the one that it resolves with.
func (r *request) product() string { return fmt.Sprint(productMark, r.id) }

// hold does the call's work under its lock.
func (k *caller) hold(ctx context.Context, lock *core.Lock) {
	k.noteGrant(ctx)
	k.doWork(lock)
}

func (k *caller) noteGrant(ctx context.Context) {
	k.impatience.Stop()
	k.granted, k.answered, k.held = true, k.now(), ctx
	context.AfterFunc(ctx, func() { k.ended <- k.now() })
}

func (k *caller) doWork(lock *core.Lock) {
	// These calls outlive the hold's context, so that their errors are the lock's.
	if k.fence {
		k.fences = map[string]int64{}
		for _, name := range k.names {
			k.use(fence, func() (err error) {
				k.fences[name], err = lock.FenceOf(context.Background(), name)
				return err
			})
		}
	}
	if k.extend > 0 {
		k.workFor(k.extendAfter)
		k.use(extend, func() error { return lock.Extend(context.Background(), k.extend) })
	}
	k.workFor(k.work - k.extendAfter)
	k.finished = k.now()
}

func (k *caller) workFor(d time.Duration) {
	lost := k.held.Done()
	if k.heedless {
		lost = nil
	}
	select {
	case <-time.After(d):
	case <-lost:
	}
}

func (k *caller) use(method method, f func() error) {
	k.operations.Add(1)
	began := k.now()
	err := f()
	k.uses = append(k.uses, use{method, span{began, k.now()}, err})
}
