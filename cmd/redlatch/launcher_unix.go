//go:build unix

package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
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
	pid  int
	path string
	line *os.File
}

// startLauncher returns when all that is left to do is quick.
func startLauncher(program []string, variable string, foreground bool) (*launcher, error) {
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
		Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr,
		SysProcAttr: &syscall.SysProcAttr{Setpgid: true, Foreground: foreground, Ctty: syscall.Stdin},
	}
	if err := errors.Join(cmd.Start(), syscall.Close(ends[1])); err != nil {
		return nil, errors.Join(err, line.Close())
	}
	if _, err := line.Read(make([]byte, 1)); err != nil {
		return nil, errors.Join(errLauncherEnded, line.Close())
	}
	return &launcher{pid: cmd.Process.Pid, path: path, line: line}, nil
}

var errLauncherEnded = errors.New("the command was not run: its process ended first")

// launch returns when the process has become the command.
func (l *launcher) launch() error {
	if _, err := l.line.Write([]byte{0}); err != nil {
		return errLauncherEnded
	}
	var failure syscall.Errno
	if _, _ = fmt.Fscan(l.line, &failure); failure != 0 {
		return &fs.PathError{Op: "exec", Path: l.path, Err: failure}
	}
	return nil
}

func (l *launcher) close() { _ = l.line.Close() }

func serveAsLauncher(descriptor, path string, program []string) {
	end, _ := strconv.Atoi(descriptor)
	syscall.CloseOnExec(end)
	line := os.NewFile(uintptr(end), launcherName)
	_, _ = line.Write([]byte{0}) // if it fails, so does the read
	if _, err := line.Read(make([]byte, 1)); err == nil {
		_, _ = fmt.Fprintf(line, "%d", syscall.Exec(path, program, os.Environ()))
	}
}
