package main

import "golang.org/x/sys/unix"

// adoptOrphans lets this process reap what the command leaves behind. A container's first
// process may not, and a zombie would keep the job's group from ever being empty.
func adoptOrphans() { _ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) }

// ownExecutable still works after an upgrade has replaced the file.
func ownExecutable() (string, error) { return "/proc/self/exe", nil }
