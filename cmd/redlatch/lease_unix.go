//go:build unix

package main

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/redlatch/redlatch/core"
)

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
