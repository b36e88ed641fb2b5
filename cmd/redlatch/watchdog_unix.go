//go:build unix

package main

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"syscall"
)

// watchdogName does not have "redlatch" in it, so that a pkill of that spares it.
const watchdogName = "lock-watchdog"

var errWatchdogEnded = errors.New("its watchdog has ended")

// A watchdog kills the job if this process dies, as by SIGKILL, and so stops renewing. It is this
// program run again. It reads lists of process groups from a pipe, and kills those of the last
// when the pipe closes. It ties the groups to its own life too, so the job does not outlive it
// even if both are killed at once.
type watchdog struct {
	pipe  io.WriteCloser
	ready chan struct{} // closed when it guards its first list
	gone  chan struct{} // closed when it has ended
}

func startWatchdog() (*watchdog, error) {
	self, err := ownExecutable()
	if err != nil {
		return nil, err
	}
	cmd := &exec.Cmd{Path: self, Args: []string{watchdogName}, SysProcAttr: &syscall.SysProcAttr{Setsid: true}}
	pipe, errIn := cmd.StdinPipe()
	signs, errOut := cmd.StdoutPipe()
	if err := errors.Join(errIn, errOut); err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	w := &watchdog{pipe, make(chan struct{}), make(chan struct{})}
	go func() {
		defer close(w.gone)
		if _, err := signs.Read(make([]byte, 1)); err == nil {
			close(w.ready)
			_, _ = io.Copy(io.Discard, signs)
		}
	}()
	return w, nil
}

func (w *watchdog) guard(groups []int) { _ = json.NewEncoder(w.pipe).Encode(groups) }

// dismiss keeps the watchdog from killing a later group that has the job's number.
func (w *watchdog) dismiss() {
	w.guard(nil)
	_ = w.pipe.Close()
}

func serveAsWatchdog() {
	// A service manager sends its TERM to every process, and the job must have its time to stop.
	signal.Ignore(append(slices.Clone(passedOn), syscall.SIGPIPE)...)
	var groups []int
	ties := map[int]func(){}
	for lists := json.NewDecoder(os.Stdin); lists.Decode(&groups) == nil; {
		for group, untie := range ties {
			if !slices.Contains(groups, group) {
				untie()
				delete(ties, group)
			}
		}
		for _, group := range groups {
			if ties[group] == nil {
				ties[group] = tieToOwnLife(group)
			}
		}
		_, _ = os.Stdout.Write([]byte{0}) // fails if the reader has died
	}
	send(listProcesses().withDescendants(groups, os.Getpid(), nil), syscall.SIGKILL)
}
