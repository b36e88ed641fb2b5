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
