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
		return &exit{status: exitNotFound, cause: err}
	}
	return &exit{status: exitCannotRun, cause: err}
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
	// A message to a closed pipe must neither change the status nor end the job. Ignore would be inherited.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	lock, err := s.lockUnlessSignalled(ctx, signals)
	if err != nil {
		return err
	}
	job, safe, err := s.begin(ctx, lock)
	if err != nil {
		s.giveBack(ctx, lock)
		return err
	}
	ending, err := s.supervise(job, safe.Done(), signals)
	switch released := lock.Unlock(ctx); {
	case err != nil:
		return fmt.Errorf("%w: %w", err, context.Cause(safe))
	case errors.Is(released, core.ErrLost):
		return fmt.Errorf("the command ended with status %d, but not under the lock: %w", ending.status, released)
	case released != nil:
		ending.cause = fmt.Errorf("the command has ended, and its lock is left to run out: %w", released)
	}
	return ending
}

// giveBack releases a lock whose command has not begun, with its minimum hold: another host may do
// better. If Redis does not answer, they run out.
func (s *session) giveBack(ctx context.Context, lock *core.Lock) {
	_ = lock.Unlock(ctx)
	if s.minHold > 0 {
		_, _ = s.endMinimumHolds(context.WithoutCancel(ctx), []core.Holder{{Token: lock.Token()}})
	}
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
			s.giveBack(ctx, granted)
		}
		return nil, endedBy(sig.(syscall.Signal), os.Getpid())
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

// endedBy is the exit after a signal. A SIGINT is raised again, for this process or group.
func endedBy(sig syscall.Signal, pid int) *exit {
	ending := &exit{status: exitSignal + int(sig)}
	if sig == syscall.SIGINT {
		ending.interrupt = func() {
			signal.Reset(sig)
			_ = syscall.Kill(pid, sig)
			time.Sleep(time.Second) // another thread may take it; if it is ignored, the status must do
		}
	}
	return ending
}

// begin starts the command. The context ends when it must stop.
func (s *session) begin(ctx context.Context, lock *core.Lock) (*job, context.Context, error) {
	// Suspended, this process would stop renewing while the command goes on.
	signal.Ignore(syscall.SIGTSTP, syscall.SIGTTIN, syscall.SIGTTOU)

	fence, err := lock.Fence(ctx)
	if err != nil {
		return nil, nil, notRun(err)
	}
	safe, err := watchLease(lock, s.ttl)
	if err != nil {
		return nil, nil, notRun(err)
	}
	job, err := startJob(s.program, "REDLATCH_FENCE="+strconv.FormatInt(fence, 10))
	if err != nil {
		return nil, nil, cannotRun(err)
	}
	return job, safe, nil
}

// supervise returns when no process of the job is left.
func (s *session) supervise(job *job, mustStop <-chan struct{}, signals <-chan os.Signal) (*exit, error) {
	defer job.close()
	var mustDie <-chan time.Time
	// A ^C on a terminal that the job has reaches nobody else, so then it is raised for the caller's whole group.
	interrupted := os.Getpid()
	if job.ownsTheTTY {
		interrupted = -ownGroup()
	}
	for survey := time.Tick(time.Second); ; {
		select {
		case <-survey:
			job.survey()
		case sig := <-signals:
			interrupted = os.Getpid()
			job.signal(sig.(syscall.Signal), syscall.SIGCONT)
		case <-mustStop:
			job.signal(syscall.SIGTERM)
			mustStop, mustDie = nil, time.After(timeToStop(s.ttl))
		case <-mustDie:
			job.signal(syscall.SIGKILL)
			mustDie = time.After(100 * time.Millisecond) // for a group that was made just then
		case status := <-job.ended:
			switch {
			case mustStop == nil:
				return nil, errors.New("the command was stopped")
			case status.Signaled():
				return endedBy(status.Signal(), interrupted), nil
			}
			return &exit{status: status.ExitStatus()}, nil
		}
	}
}
