//go:build unix

package main

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	leftoverPoll   = 10 * time.Millisecond
	leftoverNotice = 2 * time.Second
)

// A job is a command in a process group of its own. A shell script's work is done by its
// children, so the whole group gets each signal, and the job ends only when the group is empty.
type job struct {
	group      int      // the command's process id
	ended      chan int // gets the command's exit status
	watchdog   *watchdog
	ownsTheTTY bool
}

func startJob(program []string, variable string) (*job, error) {
	adoptOrphans()
	dog, err := startWatchdog()
	if err != nil {
		return nil, err
	}
	j := &job{ended: make(chan int, 1), watchdog: dog, ownsTheTTY: canLendTerminal()}
	cmd := exec.Command(program[0], program[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.Env = append(os.Environ(), variable)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Foreground: j.ownsTheTTY, Ctty: syscall.Stdin}
	if err := cmd.Start(); err != nil {
		j.close()
		return nil, err
	}
	j.group = cmd.Process.Pid
	dog.guard(j.group)
	go func() {
		status := j.awaitCommand()
		j.awaitLeftovers()
		j.ended <- status
	}()
	return j, nil
}

// canLendTerminal reports whether the terminal is this process's to give to the job, which can only
// read it then. In a pipeline it stays with the others, one of which may be a pager.
func canLendTerminal() bool {
	foreground, err := unix.IoctlGetInt(syscall.Stdin, unix.TIOCGPGRP)
	if err != nil || foreground != ownGroup() {
		return false
	}
	out, err := os.Stdout.Stat()
	return err == nil && out.Mode()&fs.ModeNamedPipe == 0
}

func ownGroup() int {
	group, _ := unix.Getpgid(0) // cannot fail for the caller
	return group
}

func (j *job) signal(sig syscall.Signal) {
	_ = syscall.Kill(-j.group, sig) // fails if the job has just ended
}

// awaitCommand also reaps the orphans that this process adopts.
func (j *job) awaitCommand() int {
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, 0, nil)
		switch {
		case err != nil && !errors.Is(err, syscall.EINTR):
			return exitFailed
		case pid != j.group:
		case status.Signaled():
			return exitSignal + int(status.Signal())
		default:
			return status.ExitStatus()
		}
	}
}

// awaitLeftovers polls, since no event says that a group is empty.
func (j *job) awaitLeftovers() {
	notice := time.AfterFunc(leftoverNotice, func() { note("the command has ended; holding the lock for the processes that it left running") })
	defer notice.Stop()
	for !errors.Is(syscall.Kill(-j.group, 0), syscall.ESRCH) {
		if reaped, _ := syscall.Wait4(-1, nil, syscall.WNOHANG, nil); reaped <= 0 {
			time.Sleep(leftoverPoll)
		}
	}
}

func (j *job) close() {
	j.watchdog.dismiss()
	if j.ownsTheTTY {
		_ = unix.IoctlSetPointerInt(syscall.Stdin, unix.TIOCSPGRP, ownGroup()) // fails if the terminal has gone
	}
}
