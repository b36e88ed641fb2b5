package core

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"
)

// unfinished counts what [Locker.Shutdown] waits for, besides the store's commands.
type unfinished struct {
	locks    atomic.Int64 // that have been granted, and are neither released nor lost
	attempts atomic.Int64 // Once calls, and records that are stored in the background
	restores atomic.Int64 // masters to which records are being put back
	dropped  atomic.Int64 // records that were given up on after the Locker was closed
}

// Close fails waiters and new calls with [ErrClosed]. Locks already granted go
// on, renewed, until their own Unlock, so close the Redis client after those.
// [Locker.Shutdown] waits for them.
//
// Close waits, for a second at most, until Redis has been told of the calls that
// gave up. Left untold, they would hold up others for a lease.
func (l *Locker) Close() error {
	l.stop()
	ctx, cancel := context.WithTimeout(context.Background(), min(l.timeout, time.Second))
	defer cancel()
	poll(ctx, func() bool {
		return l.acquiring.Load() == 0 && l.checking.Load() == 0 && l.unfinished.restores.Load() == 0 && l.store.Quiet()
	})
	return nil
}

// Shutdown is [Locker.Close] that then waits until every lock is released or lost, every
// [Locker.Once] has returned, and Redis has their releases and records. Call it when
// the servers that use the Locker have stopped, and close the Redis client after it.
//
// If ctx ends first, the error wraps the context's and counts what is left, and Shutdown
// may be called again. It returns [ErrUnavailable] if a record had to be given up on
// since the Locker was closed; an earlier one is only in the log. A release that is given
// up on is no error, since the lease ends the lock.
func (l *Locker) Shutdown(ctx context.Context) error {
	l.stop()
	u := &l.unfinished
	// Each of these hands its work to a later one before it lets go of it.
	done := poll(ctx, func() bool {
		return l.acquiring.Load() == 0 && l.checking.Load() == 0 && u.locks.Load() == 0 && u.attempts.Load() == 0 && u.restores.Load() == 0 && l.store.Quiet()
	})
	switch dropped := u.dropped.Load(); {
	case !done:
		return fmt.Errorf("redlatch: shutdown is unfinished (locks held: %d, Once attempts not recorded: %d, releases and other commands unanswered: %d): %w",
			u.locks.Load(), u.attempts.Load()+dropped, l.store.Pending(), ctx.Err())
	case dropped > 0:
		return fmt.Errorf("%w: Once attempts not recorded: %d; the log has their keys", ErrUnavailable, dropped)
	}
	return nil
}

func (l *Locker) stop() {
	l.closing.Do(func() { close(l.closed) })
	l.store.StopLingering()
}

func (l *Locker) isClosed() bool {
	select {
	case <-l.closed:
		return true
	default:
		return false
	}
}

// noteDropped is told of each record that is given up on, and reports whether that
// counts. One from before the shutdown is no concern of that.
func (l *Locker) noteDropped() (counts bool) {
	if !l.isClosed() {
		return false
	}
	l.unfinished.dropped.Add(1)
	return true
}

// poll reports whether done became true before ctx ended. Looking spares every lock and
// every command the cost of telling.
func poll(ctx context.Context, done func() bool) bool {
	ticks := time.NewTicker(time.Millisecond)
	defer ticks.Stop()
	for !done() {
		select {
		case <-ticks.C:
		case <-ctx.Done():
			return done()
		}
	}
	return true
}
