//go:build unix

package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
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
	for _, ready := range []<-chan struct{}{launcher.ready, j.watchdog.ready} {
		select {
		case sig := <-signals:
			return endedBy(sig.(syscall.Signal), os.Getpid())
		case <-j.watchdog.gone:
			return cannotRun(notRun(errWatchdogEnded))
		case <-turn.safe.Done():
		case <-ready:
		}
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

const launcherName = "lock-launcher"

// A launcher is the command's process before it runs the command, so that the watchdog can be told its
// id first. It is this program run again, and talks to its parent over a socket:
//
//	launcher: a byte, when it is ready
//	parent:   a byte, to have it become the command; or a hang-up, to have it exit
//	launcher: the number of an error, if it could not; or else a hang-up
type launcher struct {
	process *os.Process
	path    string // of the command
	line    *os.File
	ready   chan struct{} // closed when all that it has left to do is quick, or it has ended
}

var errLauncherEnded = errors.New("its process ended first")

func startLauncher(program []string, variable string) (*launcher, error) {
	path, err := exec.LookPath(program[0])
	if err != nil {
		return nil, err
	}
	self, err := ownExecutable()
	if err != nil {
		return nil, err
	}
	// The launcher inherits its end as it is. ExtraFiles would replace a descriptor 3 that is meant for the command.
	ends, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err != nil {
		return nil, err
	}
	syscall.CloseOnExec(ends[0])
	line := os.NewFile(uintptr(ends[0]), launcherName)
	cmd := &exec.Cmd{
		Path: self, Args: append([]string{launcherName, strconv.Itoa(ends[1]), path}, program...), Env: append(os.Environ(), variable),
		Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr, SysProcAttr: &syscall.SysProcAttr{Setpgid: true},
	}
	if err := errors.Join(cmd.Start(), syscall.Close(ends[1])); err != nil {
		return nil, errors.Join(err, line.Close())
	}
	l := &launcher{process: cmd.Process, path: path, line: line, ready: make(chan struct{})}
	go func() {
		defer close(l.ready)
		_, _ = line.Read(make([]byte, 1)) // if it fails, so does launch
	}()
	return l, nil
}

// launch returns nil if the command may have begun.
func (l *launcher) launch() error {
	_, unsent := l.line.Write([]byte{0})
	answer, unread := io.ReadAll(l.line) // a hang-up that leaves the byte unread is a reset
	if unsent != nil || unread != nil {
		return errLauncherEnded
	}
	if failure, err := strconv.Atoi(string(answer)); err == nil {
		return &fs.PathError{Op: "exec", Path: l.path, Err: syscall.Errno(failure)}
	}
	return nil
}

// reap waits for the process to end.
func (l *launcher) reap() (status syscall.WaitStatus) {
	if state, err := l.process.Wait(); err == nil {
		status = state.Sys().(syscall.WaitStatus)
	}
	return status
}

func (l *launcher) close() { _ = l.line.Close() }

func serveAsLauncher(descriptor, path string, program []string) {
	for _, sig := range passedOn {
		if !signal.Ignored(sig) {
			dropHandler(sig.(syscall.Signal))
		}
	}
	end, _ := strconv.Atoi(descriptor)
	syscall.CloseOnExec(end)
	line := os.NewFile(uintptr(end), launcherName)
	_, _ = line.Write([]byte{0}) // if it fails, so does the read
	if _, err := line.Read(make([]byte, 1)); err == nil {
		_, _ = fmt.Fprintf(line, "%d", syscall.Exec(path, program, os.Environ()))
	}
}
