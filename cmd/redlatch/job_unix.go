//go:build unix

package main

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	leftoverPoll   = 10 * time.Millisecond
	leftoverNotice = 2 * time.Second
)

// A job is a command in a process group of its own, and the groups that it makes in turn, as
// timeout(1) does. A shell script's work is done by its children, so all those groups get each
// signal, and the job ends only when they are empty. A process leaves it by starting a session.
type job struct {
	ended      chan syscall.WaitStatus // gets the command's
	watchdog   *watchdog
	ownsTheTTY bool

	mu     sync.Mutex
	groups []int // as of the last survey
}

func startJob(program []string, variable string) (*job, error) {
	adoptOrphans()
	dog, err := startWatchdog()
	if err != nil {
		return nil, err
	}
	j := &job{ended: make(chan syscall.WaitStatus, 1), watchdog: dog, ownsTheTTY: canLendTerminal()}
	cmd := exec.Command(program[0], program[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.Env = append(os.Environ(), variable)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Foreground: j.ownsTheTTY, Ctty: syscall.Stdin}
	if err := cmd.Start(); err != nil {
		j.close()
		return nil, err
	}
	j.groups = []int{cmd.Process.Pid}
	dog.guard(j.groups)
	go func() {
		status := await(cmd.Process.Pid)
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

// survey finds the job's groups, and tells the watchdog. It also continues a process that has
// stopped with the terminal, as a pager does on ^Z: no shell would take the terminal back.
func (j *job) survey() []int {
	j.mu.Lock()
	defer j.mu.Unlock()
	all := listProcesses()
	j.groups = slices.DeleteFunc(all.withDescendants(j.groups, os.Getpid()), isEmpty)
	j.watchdog.guard(j.groups)
	for pid, p := range all {
		if j.ownsTheTTY && p.stopped && slices.Contains(j.groups, p.group) {
			_ = syscall.Kill(pid, syscall.SIGCONT)
		}
	}
	return j.groups
}

func isEmpty(group int) bool { return errors.Is(syscall.Kill(-group, 0), syscall.ESRCH) }

func (j *job) signal(signals ...syscall.Signal) {
	for _, group := range j.survey() {
		for _, sig := range signals {
			_ = syscall.Kill(-group, sig) // fails if it has just ended
		}
	}
}

// await also reaps the orphans that this process adopts.
func await(command int) syscall.WaitStatus {
	for {
		var status syscall.WaitStatus
		switch pid, err := syscall.Wait4(-1, &status, 0, nil); {
		case pid == command:
			return status
		case err != nil && !errors.Is(err, syscall.EINTR):
			panic(err) // the command is a child until it is reaped here
		}
	}
}

// awaitLeftovers polls, since no event says that a group is empty.
func (j *job) awaitLeftovers() {
	notice := time.AfterFunc(leftoverNotice, func() { note("the command has ended; holding the lock for the processes that it left running") })
	defer notice.Stop()
	// Nothing is reaped during this survey, so a process that forks and exits meanwhile still shows.
	for groups := j.survey(); len(groups) > 0; groups = j.survey() {
		for !isEmpty(groups[0]) {
			if reaped, _ := syscall.Wait4(-1, nil, syscall.WNOHANG, nil); reaped <= 0 {
				time.Sleep(leftoverPoll)
			}
		}
	}
}

func (j *job) close() {
	j.watchdog.dismiss()
	if j.ownsTheTTY {
		_ = unix.IoctlSetPointerInt(syscall.Stdin, unix.TIOCSPGRP, ownGroup()) // fails if the terminal has gone
	}
}
