//go:build unix

package main

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
)

// watchdogName does not have "redlatch" in it, so that a pkill of that spares it.
const watchdogName = "lock-watchdog"

// A watchdog kills the job if this process dies, as by SIGKILL, and so stops renewing. It is this
// program run again. It reads process groups from a pipe, and kills the last when the pipe closes.
type watchdog struct{ pipe io.WriteCloser }

func startWatchdog() (*watchdog, error) {
	self, err := ownExecutable()
	if err != nil {
		return nil, err
	}
	cmd := &exec.Cmd{Path: self, Args: []string{watchdogName}, SysProcAttr: &syscall.SysProcAttr{Setsid: true}}
	pipe, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	return &watchdog{pipe}, cmd.Start()
}

func (w *watchdog) guard(group int) { _, _ = fmt.Fprintln(w.pipe, group) }

// dismiss keeps the watchdog from killing a later group that has the job's number.
func (w *watchdog) dismiss() {
	w.guard(0)
	_ = w.pipe.Close()
}

// serveAsWatchdog returns at once unless this process was started as a watchdog.
func serveAsWatchdog() {
	if os.Args[0] != watchdogName {
		return
	}
	var group int
	for err := error(nil); err == nil; {
		_, err = fmt.Scanln(&group)
	}
	if group > 1 {
		_ = syscall.Kill(-group, syscall.SIGKILL)
	}
	os.Exit(0)
}
