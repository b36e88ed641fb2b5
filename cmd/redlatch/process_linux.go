package main

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// adoptOrphans lets this process find and reap what the command leaves behind. A container's
// first process may not reap, and a zombie would keep its group from ever being empty.
func adoptOrphans() { _ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) }

// dropHandler leaves a signal to the kernel. signal.Reset would leave it to Go's own handler,
// which swallows some, answers SIGQUIT with a stack dump, and can lose any to an exec.
func dropHandler(sig syscall.Signal) {
	const maskSize = 8
	var byDefault [4]uint64 // a struct sigaction of zeros
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(sig), uintptr(unsafe.Pointer(&byDefault)), 0, maskSize, 0, 0)
}

// tieToOwnLife has the kernel kill a process group when this process ends, however that comes about.
// It holds both ends of a socket, each of which signals the group when the other is closed.
// PR_SET_PDEATHSIG would reach a script, and not its children.
func tieToOwnLife(group int) (untie func()) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err != nil {
		return func() {}
	}
	set := func(setting, value int) {
		for _, end := range ends {
			_, _ = unix.FcntlInt(uintptr(end), setting, value) // fails if the group has just ended
		}
	}
	set(unix.F_SETOWN, -group)
	set(unix.F_SETSIG, int(unix.SIGKILL))
	set(unix.F_SETFL, unix.O_ASYNC)
	return func() {
		set(unix.F_SETFL, 0)
		_, _ = unix.Close(ends[0]), unix.Close(ends[1])
	}
}

// ownExecutable still works after an upgrade has replaced the file.
func ownExecutable() (string, error) { return "/proc/self/exe", nil }

// newestPID is the id that the last process or thread was given. A sandbox may always give 0,
// so that none counts as new.
func newestPID() int {
	load, _ := os.ReadFile("/proc/loadavg") // the id is its last field
	pid, _ := strconv.Atoi(string(bytes.TrimSpace(load[bytes.LastIndexByte(load, ' ')+1:])))
	return pid
}

func listPIDs() (pids []int) {
	if self, _ := os.Readlink("/proc/self"); self != strconv.Itoa(os.Getpid()) {
		return nil // it has the ids of another namespace
	}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids
}

func listProcesses() processTable {
	all := processTable{}
	for _, pid := range listPIDs() {
		// "pid (name) state parent group session ...", or nothing if the process has just ended.
		stat, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
		var p processEntry
		if _, err := fmt.Sscan(string(stat[bytes.LastIndexByte(stat, ')')+1:]), &p.state, &p.parent, &p.group, &p.session); err == nil {
			all[pid] = p
		}
	}
	return all
}
