//go:build unix

package main

import (
	"errors"
	"io/fs"
	"os"
	"os/signal"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	surveyEvery    = time.Second
	leftoverPoll   = 10 * time.Millisecond
	leftoverNotice = 2 * time.Second
)

// A job is a command in a process group of its own, and the groups that it makes in turn, as
// timeout(1) does. A shell script's work is done by its children, so all those groups get each
// signal, and the job ends only when they are empty. A process leaves it by starting a session.
type job struct {
	command    int                     // its process id
	ended      chan syscall.WaitStatus // gets the command's
	watchdog   *watchdog
	ownsTheTTY bool // until the command has ended
	closed     chan struct{}

	groups atomic.Pointer[[]int] // as of the last survey

	// surveying guards foreign, and puts off reaping, so that a process that forks and exits during a survey
	// still shows. A survey is slow on a large host, so no signal to a known group waits for one.
	surveying sync.Mutex
	foreign   []int // the groups of children that this process had from its caller
}

// foreignGroups are those of the children that this process has before it starts any, as when a shell
// has run it with exec.
func foreignGroups() []int { return listProcesses().withDescendants(nil, os.Getpid(), nil) }

// survey finds the job's groups, and tells the watchdog. It also continues a process that has
// stopped with the terminal, as a pager does on ^Z: no shell would take the terminal back.
func (j *job) survey() []int {
	j.surveying.Lock()
	defer j.surveying.Unlock()
	// Empty groups go before the listing. One that empties after it stays until the next survey,
	// which finds any group that its members have moved to.
	known := slices.DeleteFunc(slices.Clone(*j.groups.Load()), isEmpty)
	all := listProcesses()
	j.foreign = slices.DeleteFunc(j.foreign, isEmpty)
	groups := slices.DeleteFunc(all.withDescendants(known, os.Getpid(), j.foreign), all.hasOnlyStrayZombies)
	j.groups.Store(&groups)
	j.watchdog.guard(groups)
	for pid, p := range all {
		if j.ownsTheTTY && p.state == stopped && slices.Contains(groups, p.group) {
			_ = syscall.Kill(pid, syscall.SIGCONT)
		}
	}
	return groups
}

func (j *job) keepSurveying() {
	for ticks := time.Tick(surveyEvery); ; {
		select {
		case <-ticks:
			j.survey()
		case <-j.closed:
			return
		}
	}
}

func isEmpty(group int) bool { return errors.Is(syscall.Kill(-group, 0), syscall.ESRCH) }

// signal reaches the known groups at once, and the others after a survey. It spares a group that
// was made by a process younger than the signals: that is a clean-up, which they have set off.
func (j *job) signal(signals ...syscall.Signal) {
	known, before := *j.groups.Load(), newestPID()
	send(known, signals...)
	go func() {
		groups := slices.Clone(j.survey())
		after := newestPID()
		send(slices.DeleteFunc(groups, func(group int) bool {
			return slices.Contains(known, group) || givenBetween(group, before, after) // a group has its maker's id
		}), signals...)
	}()
}

// givenBetween reports whether a process id was given out after one and no later than another. Ids wrap around.
func givenBetween(pid, before, after int) bool {
	if before <= after {
		return before < pid && pid <= after
	}
	return before < pid || pid <= after
}

// kill is signal that spares nothing.
func (j *job) kill() {
	send(*j.groups.Load(), syscall.SIGKILL)
	go func() { send(j.survey(), syscall.SIGKILL) }()
}

func send(groups []int, signals ...syscall.Signal) {
	for _, group := range groups {
		for _, sig := range signals {
			_ = syscall.Kill(-group, sig) // fails if it has just ended
		}
	}
}

// reap collects the children that have ended, adopted ones too. It gives the command's status if that is among them.
func (j *job) reap() (ending syscall.WaitStatus, ended bool) {
	j.surveying.Lock()
	defer j.surveying.Unlock()
	for {
		var status syscall.WaitStatus
		switch pid, _ := syscall.Wait4(-1, &status, syscall.WNOHANG, nil); {
		case pid <= 0: // all are running, or there is none
			return ending, ended
		case pid == j.command:
			ending, ended = status, true
		}
	}
}

func (j *job) awaitCommand() syscall.WaitStatus {
	childEnded := make(chan os.Signal, 1)
	signal.Notify(childEnded, syscall.SIGCHLD)
	defer signal.Stop(childEnded)
	for ; ; <-childEnded {
		if status, ended := j.reap(); ended {
			return status
		}
	}
}

// awaitLeftovers polls, since no event says that a group is empty.
func (j *job) awaitLeftovers() {
	notice := time.AfterFunc(leftoverNotice, func() { note("the command has ended; holding the lock for the processes that it left running") })
	defer notice.Stop()
	for groups := j.survey(); len(groups) > 0; groups = j.survey() {
		for j.reap(); !isEmpty(groups[0]) && slices.Contains(*j.groups.Load(), groups[0]); j.reap() {
			time.Sleep(leftoverPoll)
		}
	}
}

// interruptTarget is for whom a SIGINT that has ended the command is raised again. A ^C on a
// terminal that the job has reaches nobody else, so then that is the caller's whole group.
func (j *job) interruptTarget() int {
	if j.ownsTheTTY {
		return 0 // kill's name for this process's group
	}
	return os.Getpid()
}

func (j *job) close() {
	close(j.closed)
	j.watchdog.dismiss()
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

func (j *job) lendTerminal() {
	j.ownsTheTTY = canLendTerminal() && unix.IoctlSetPointerInt(syscall.Stdin, unix.TIOCSPGRP, j.command) == nil
}

func (j *job) takeTerminalBack() {
	if j.ownsTheTTY {
		_ = unix.IoctlSetPointerInt(syscall.Stdin, unix.TIOCSPGRP, ownGroup()) // fails if the terminal has gone
	}
}

// A processTable has the system's processes by their ids.
type processTable map[int]processEntry

type processEntry struct {
	parent, group, session int
	state                  string
}

// Some states, as Linux writes them.
const (
	stopped = "T"
	zombie  = "Z"
)

// withDescendants adds to some process groups those that their members' children are in, and
// theirs, within the session. It starts from the children of adopter too, but for those
// in its own group or a foreign one.
func (all processTable) withDescendants(groups []int, adopter int, foreign []int) []int {
	groups = slices.Clone(groups)
	for grew := true; grew; {
		grew = false
		for _, p := range all {
			parent := all[p.parent]
			descends := p.parent == adopter || slices.Contains(groups, parent.group)
			// Group 0 stands for one that is outside this container.
			spared := p.group <= 1 || p.group == all[adopter].group || slices.Contains(foreign, p.group)
			if descends && p.session == parent.session && !spared && !slices.Contains(groups, p.group) {
				groups, grew = append(groups, p.group), true
			}
		}
	}
	return groups
}

// hasOnlyStrayZombies reports whether all that is left of a group are dead children of daemons,
// which may never reap them.
func (all processTable) hasOnlyStrayZombies(group int) (found bool) {
	for _, p := range all {
		if p.group != group {
			continue
		}
		if parent, seen := all[p.parent]; p.state != zombie || !seen || parent.session == p.session {
			return false
		}
		found = true
	}
	return found
}
