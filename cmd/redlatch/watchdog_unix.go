//go:build unix

package main

import (
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"syscall"
)

// watchdogName does not have "redlatch" in it, so that a pkill of that spares it.
const watchdogName = "lock-watchdog"

// A watchdog kills the job if this process dies, as by SIGKILL, and so stops renewing. It is this
// program run again. It reads lists of process groups from a pipe, and kills those of the last
// when the pipe closes.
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

func (w *watchdog) guard(groups []int) { _ = json.NewEncoder(w.pipe).Encode(groups) }

// dismiss keeps the watchdog from killing a later group that has the job's number.
func (w *watchdog) dismiss() {
	w.guard(nil)
	_ = w.pipe.Close()
}

func serveAsWatchdog() {
	var groups []int
	for lists := json.NewDecoder(os.Stdin); lists.Decode(&groups) == nil; {
		continue
	}
	for _, group := range listProcesses().withDescendants(groups, os.Getpid(), nil) {
		_ = syscall.Kill(-group, syscall.SIGKILL)
	}
}
