//go:build unix

package main

import (
	"errors"
	"os"
	"strconv"
	"syscall"
)

// serveAsHelper returns only if this process was not started as one of a job's two helpers.
func serveAsHelper() {
	switch {
	case os.Args[0] == watchdogName:
		serveAsWatchdog()
	case os.Args[0] == launcherName && len(os.Args) > 3:
		serveAsLauncher(os.Args[1], os.Args[2], os.Args[3:])
	default:
		return
	}
	os.Exit(0)
}

// startJob has the command guarded from its first step. After an error it has not begun.
func startJob(turn *turn, program []string, foreign []int, signals <-chan os.Signal) (*job, error) {
	adoptOrphans()
	dog, err := startWatchdog()
	if err != nil {
		return nil, cannotRun(err)
	}
	launcher, err := startLauncher(program, "REDLATCH_FENCE="+strconv.FormatInt(turn.fence, 10))
	if err != nil {
		dog.dismiss()
		return nil, cannotRun(err)
	}
	defer launcher.close()
	j := &job{command: launcher.process.Pid, ended: make(chan syscall.WaitStatus, 1), watchdog: dog, closed: make(chan struct{}), foreign: foreign}
	groups := []int{j.command}
	j.groups.Store(&groups)
	dog.guard(groups)

	if err := j.begin(launcher, turn, signals); err != nil {
		_ = launcher.process.Kill() // it may be stopped, and deaf to a hang-up
		j.takeTerminalBack()
		j.close()
		return nil, err
	}
	go j.keepSurveying()
	go func() {
		status := j.awaitCommand()
		j.takeTerminalBack()
		j.awaitLeftovers()
		j.ended <- status
	}()
	return j, nil
}

// begin turns the launcher into the command, unless a signal or the loss of the lock comes first.
func (j *job) begin(launcher *launcher, turn *turn, signals <-chan os.Signal) error {
	select {
	case sig := <-signals:
		return endedBy(sig.(syscall.Signal), os.Getpid())
	case <-turn.safe.Done():
	case <-launcher.ready:
	}
	if err := turn.lapsed(); err != nil {
		return err
	}
	j.lendTerminal()
	err := launcher.launch()
	if err == nil {
		return nil
	}
	if errors.Is(err, errLauncherEnded) {
		if status := launcher.reap(); status.Signaled() {
			return endedBy(status.Signal(), j.interruptTarget())
		}
		err = notRun(err)
	}
	return cannotRun(err)
}
