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

func (s *session) run(ctx context.Context) error {
	signals := make(chan os.Signal, len(passedOn))
	for _, sig := range passedOn {
		if !signal.Ignored(sig) { // as under nohup, which the command is to inherit
			signal.Notify(signals, sig)
		}
	}
	// A message to a closed pipe must neither change the status nor end the job. Ignore would be inherited.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	foreign := foreignGroups() // before the lease counts, since it can be slow
	turn, err := s.takeTurnUnlessSignalled(ctx, signals)
	if err != nil {
		return err
	}
	job, err := startJob(turn, s.program, foreign, signals)
	if err != nil {
		s.giveBack(ctx, turn.lock)
		return err
	}
	ending, err := s.supervise(job, turn.safe.Done(), signals)
	switch released := turn.lock.Unlock(ctx); {
	case err != nil:
		return fmt.Errorf("%w: %w", err, context.Cause(turn.safe))
	case errors.Is(released, core.ErrLost):
		return fmt.Errorf("the command ended with status %d, but not under the lock: %w", ending.status, released)
	case released != nil:
		ending.cause = fmt.Errorf("the command has ended, and its lock is left to run out: %w", released)
	}
	return ending
}

// endedBy is the exit after a signal. A SIGINT is raised again, for this pid.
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

// supervise returns when no process of the job is left.
func (s *session) supervise(job *job, mustStop <-chan struct{}, signals <-chan os.Signal) (*exit, error) {
	defer job.close()
	var mustDie <-chan time.Time
	interrupted, unguarded := job.interruptTarget(), job.watchdog.gone
	for {
		select {
		case sig := <-signals:
			interrupted = os.Getpid()
			job.signal(sig.(syscall.Signal), syscall.SIGCONT)
		case <-mustStop:
			mustStop, mustDie = nil, time.After(timeToStop(s.ttl))
			job.signal(syscall.SIGTERM)
		case <-unguarded:
			note("the command is killed: " + errWatchdogEnded.Error())
			unguarded, mustDie = nil, time.After(0)
		case <-mustDie:
			job.kill()
			mustDie = time.After(100 * time.Millisecond) // for a group that was made just then
		case status := <-job.ended:
			switch {
			case mustStop == nil:
				return nil, errors.New("the command was stopped")
			case unguarded == nil:
				return endedBy(syscall.SIGKILL, interrupted), nil
			case status.Signaled():
				return endedBy(status.Signal(), interrupted), nil
			}
			return &exit{status: status.ExitStatus()}, nil
		}
	}
}
