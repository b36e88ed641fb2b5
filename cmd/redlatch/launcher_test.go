//go:build unix

package main

import (
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/internal/redistest"
)

// Each round is a race between the command's first step and whatever redlatch does next.
func TestCommandDiesWithARedlatchThatIsKilledAsItStarts(t *testing.T) {
	s := newSite(t)
	for round := range 25 {
		s.run(-1, "run", "job"+strconv.Itoa(round), "--", "sh", "-c", "kill -KILL $PPID; read x")
	}
}

// startSlowly returns while the launcher is not yet ready, with its pid.
func (s *site) startSlowly(flag string) (*process, int) {
	s.Helper()
	p := s.prepare("run", flag, "job", "--", "echo", "ran")
	p.cmd.Env = append(p.cmd.Env, slowLauncher+"=1")
	return p, p.start().pid()
}

func (p *process) wantNotRun() *process {
	p.Helper()
	if strings.Contains(p.stdout.String(), "ran") {
		p.Error("the command ran")
	}
	return p
}

func TestLauncherOfAKilledRedlatchRunsNothing(t *testing.T) {
	p, _ := newSite(t).startSlowly("-ttl=1h")
	p.signal(syscall.SIGKILL)
	redistest.Await(t, "it has ended", func() bool { return isGone(p.cmd.Process.Pid) })
	p.send("\n").wantExit(-1).wantNotRun()
}

func TestKilledLauncherLeavesNoMinimumHold(t *testing.T) {
	s := newSite(t)
	p, launcher := s.startSlowly("-min-hold=1h")
	must(t, syscall.Kill(launcher, syscall.SIGKILL))
	p.wantExit(exitCannotRun).wantError("was not run").wantNotRun()
	s.wantMode("job", core.ModeFree)
}

func TestLeaseThatRunsOutDuringASlowStartStartsNothing(t *testing.T) {
	s := newSite(t)
	proxy := s.behindProxy()
	p, _ := s.startSlowly("-ttl=3s")
	proxy.Set(redistest.Always(redistest.Swallow))
	redistest.Await(t, "the lease has run out", func() bool { return s.inspect("job").Mode == core.ModeFree })
	p.send("\n").wantExit(exitUnavailable).wantError("was not run").wantNotRun()
}

func TestCommandGetsItsCallersDescriptorsAndNoOthers(t *testing.T) {
	s := newSite(t)
	const listOpen = `for n in $(seq 3 40); do [ -e /dev/fd/$n ] && printf '%s ' $n; done; echo end`
	p := s.prepare("run", "job", "--", "sh", "-c", listOpen).calledBy(`exec 3<&0 5<&0; sh -c "$7"; exec "$@"`).start().wantExit(0)
	if direct, underRun, _ := strings.Cut(p.stdout.String(), "\n"); !strings.HasPrefix(direct, "3 ") || underRun != direct+"\n" {
		t.Errorf("the command has %q open, and under run %q", direct, underRun)
	}
}
