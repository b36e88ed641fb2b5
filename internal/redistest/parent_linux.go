package redistest

import (
	"os/exec"
	"syscall"
)

// EndWithParent keeps a process from outliving a test that crashes.
func EndWithParent(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}
