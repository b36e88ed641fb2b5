//go:build unix && !linux

package main

import (
	"os"
	"syscall"
)

// adoptOrphans leaves them to init, which reaps them.
func adoptOrphans() {}

// dropHandler has no system call to do it by, so Go's handler stays until the exec.
func dropHandler(syscall.Signal) {}

// tieToOwnLife cannot: only Linux lets a socket choose its signal.
func tieToOwnLife(int) (untie func()) { return func() {} }

func ownExecutable() (string, error) { return os.Executable() }

// listProcesses finds none without Linux's /proc, so a job is only the command's own group.
func listProcesses() processTable { return nil }

func newestPID() int { return 0 }
