//go:build unix

package main

import (
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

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
