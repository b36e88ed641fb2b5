//go:build unix

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/internal/bridge"
)

// maxPauseWait covers one pause. A server that goes on evicting has one after another.
const maxPauseWait = 15 * time.Second

// A turn is all that run needs of Redis to start a command.
type turn struct {
	lock  *core.Lock
	fence int64
	safe  context.Context // ends when the command must stop
}

// lapsed says why it is too late to start the command, if it is. The lock's context reads
// the clock, so it knows of a pause before any timer has fired.
func (t *turn) lapsed() error {
	for _, ctx := range []context.Context{t.lock.Context(), t.safe} {
		if ctx.Err() != nil {
			return notRun(context.Cause(ctx))
		}
	}
	return nil
}

func (s *session) takeTurnUnlessSignalled(ctx context.Context, signals <-chan os.Signal) (*turn, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	returned := make(chan struct{})
	var taken *turn
	var failure error
	go func() {
		defer close(returned)
		taken, failure = s.takeTurn(ctx)
	}()
	select {
	case <-returned:
		if failure != nil {
			return nil, notRun(failure)
		}
		return taken, nil
	case sig := <-signals:
		cancel()
		<-returned
		if taken != nil {
			s.giveBack(ctx, taken.lock)
		}
		return nil, endedBy(sig.(syscall.Signal), os.Getpid())
	}
}

func (s *session) takeTurn(ctx context.Context) (_ *turn, err error) {
	t := new(turn)
	if t.lock, err = s.lock(ctx); err != nil {
		return nil, err
	}
	// Suspended, this process would stop renewing while the command goes on.
	signal.Ignore(syscall.SIGTSTP, syscall.SIGTTIN, syscall.SIGTTOU)

	if t.fence, err = t.lock.Fence(ctx); err == nil {
		t.safe, err = watchLease(t.lock, s.ttl)
	}
	if err != nil {
		s.giveBack(ctx, t.lock)
		return nil, err
	}
	return t, nil
}

// lock outwaits a pause, though not a -grace, even without -wait. Each host would otherwise skip
// its job the first time after Redis has restarted.
func (s *session) lock(ctx context.Context) (*core.Lock, error) {
	for began, wait := time.Now(), s.wait; ; wait = max(0, s.wait-time.Since(began)) {
		lock, err := s.locker.Lock(ctx, s.name, core.WithWait(wait), core.WithTTL(s.ttl), core.WithMinHold(s.minHold))
		left, paused := bridge.PauseLeft(err)
		if !paused || s.grace > 0 || time.Since(began)+left > maxPauseWait {
			return lock, err
		}
		select {
		case <-time.After(min(left, 250*time.Millisecond)):
		case <-ctx.Done():
		}
	}
}

// giveBack releases a lock whose command has not begun, with its minimum hold: another host may do
// better. If Redis does not answer, they run out.
func (s *session) giveBack(ctx context.Context, lock *core.Lock) {
	_ = lock.Unlock(ctx)
	if s.minHold > 0 {
		_, _ = s.endMinimumHolds(context.WithoutCancel(ctx), []core.Holder{{Token: lock.Token()}})
	}
}

// notRun keeps exitLost for commands that have begun.
func notRun(cause error) error {
	err := fmt.Errorf("the command was not run: %w", cause)
	if errors.Is(cause, core.ErrLost) {
		return &exit{status: exitUnavailable, cause: err}
	}
	return err
}

// A lock's context ends a moment before its lease does. That is time for a function to return, but
// not for a process to clean up and be killed if it will not. So run divides a lease itself:
//
//	last renewal                       SIGTERM        SIGKILL   lease ends
//	     |--------------------------------|--------------|----------|
//	                                        timeToStop     a tenth

var errNotRenewed = fmt.Errorf("%w: Redis has not renewed its lease in time", core.ErrLost)

func timeToStop(ttl time.Duration) time.Duration { return min(ttl/5, 10*time.Second) }

// watchLease returns a context that ends when the command must begin to stop, or at Unlock. The lock
// renews itself, but does not tell when. So this extends it too, and counts from before each call
// that succeeds. The first comes before the command, since a lease from the queue starts short.
func watchLease(lock *core.Lock, ttl time.Duration) (context.Context, error) {
	safe, end := context.WithCancelCause(lock.Context())
	usable := ttl - ttl/10 - timeToStop(ttl)
	alarm := time.AfterFunc(usable, func() { end(errNotRenewed) })
	extend := func() error {
		asked := time.Now()
		err := lock.Extend(safe, ttl)
		if err == nil {
			alarm.Reset(usable - time.Since(asked))
		}
		return err
	}
	if err := extend(); err != nil || safe.Err() != nil {
		return nil, cmp.Or(context.Cause(safe), err)
	}
	go func() {
		for ticks := time.Tick(ttl / 10); ; {
			select {
			case <-ticks:
				_ = extend() // the alarm or the lock's context reports a failure that matters
			case <-safe.Done():
				return
			}
		}
	}()
	return safe, nil
}
