//go:build unix

package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"strconv"
	"syscall"
	"time"

	"github.com/redlatch/redlatch/core"
)

// minTTL leaves a command some time to stop in.
const minTTL = 100 * time.Millisecond

var passedOn = []os.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2}

// validRun looks for the program too, so that a host that lacks it starts no minimum hold.
func (s *session) validRun(ended context.Context) error {
	if s.ttl < minTTL {
		return usagef("-ttl is under %v", minTTL)
	}
	if _, err := s.lock(ended); !errors.Is(err, context.Canceled) {
		return err
	}
	if _, err := exec.LookPath(s.program[0]); err != nil {
		return cannotRun(err)
	}
	return nil
}

func cannotRun(err error) error {
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return &exit{exitNotFound, err}
	}
	return &exit{exitCannotRun, err}
}

func (s *session) lock(ctx context.Context) (*core.Lock, error) {
	return s.locker.Lock(ctx, s.name, core.WithWait(s.wait), core.WithTTL(s.ttl), core.WithMinHold(s.minHold))
}

func (s *session) run(ctx context.Context) error {
	signals := make(chan os.Signal, len(passedOn))
	for _, sig := range passedOn {
		if !signal.Ignored(sig) { // as under nohup, which the command is to inherit
			signal.Notify(signals, sig)
		}
	}
	lock, err := s.lockUnlessSignalled(ctx, signals)
	if err != nil {
		return err
	}
	status, err := s.runLocked(ctx, lock, signals)
	switch released := lock.Unlock(ctx); {
	case err != nil:
		return err
	case errors.Is(released, core.ErrLost):
		return fmt.Errorf("the command ended with status %d, but not under the lock: %w", status, released)
	case released != nil:
		return &exit{status, fmt.Errorf("the command has ended, and its lock is left to run out: %w", released)}
	}
	return &exit{status: status}
}

func (s *session) lockUnlessSignalled(ctx context.Context, signals <-chan os.Signal) (*core.Lock, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	returned := make(chan struct{})
	var granted *core.Lock
	var failure error
	go func() {
		defer close(returned)
		granted, failure = s.lock(ctx)
	}()
	select {
	case <-returned:
		if failure != nil {
			return nil, notRun(failure)
		}
		return granted, nil
	case sig := <-signals:
		cancel()
		<-returned
		if granted != nil {
			_ = granted.Unlock(ctx) // or else its lease ends it
		}
		return nil, &exit{status: exitSignal + int(sig.(syscall.Signal))}
	}
}

// notRun keeps exitLost for commands that have begun.
func notRun(cause error) error {
	err := fmt.Errorf("the command was not run: %w", cause)
	if errors.Is(cause, core.ErrLost) {
		return &exit{exitUnavailable, err}
	}
	return err
}

// runLocked returns when no process of the command is left.
func (s *session) runLocked(ctx context.Context, lock *core.Lock, signals <-chan os.Signal) (status int, _ error) {
	// Suspended, this process would stop renewing while the command goes on.
	signal.Ignore(syscall.SIGTSTP, syscall.SIGTTIN, syscall.SIGTTOU)

	fence, err := lock.Fence(ctx)
	if err != nil {
		return 0, notRun(err)
	}
	safe, err := watchLease(lock, s.ttl)
	if err != nil {
		return 0, notRun(err)
	}
	job, err := startJob(s.program, "REDLATCH_FENCE="+strconv.FormatInt(fence, 10))
	if err != nil {
		return 0, cannotRun(err)
	}
	defer job.close()

	mustStop := safe.Done()
	var mustDie <-chan time.Time
	for {
		select {
		case sig := <-signals:
			job.signal(sig.(syscall.Signal))
		case <-mustStop:
			job.signal(syscall.SIGTERM)
			mustStop, mustDie = nil, time.After(timeToStop(s.ttl))
		case <-mustDie:
			job.signal(syscall.SIGKILL)
		case status := <-job.ended:
			if mustStop == nil {
				return 0, fmt.Errorf("the command was stopped: %w", context.Cause(safe))
			}
			return status, nil
		}
	}
}
