package main

import (
	"os"
	"os/signal"
	"slices"
	"strconv"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/redlatch/redlatch/core"
)

// underTimeout is a script whose work is in another process group, which timeout(1) makes.
func underTimeout(work string) string {
	return `timeout 600 sh -c '` + work + `'; echo after`
}

func TestOtherGroupsOfTheCommandGetSignalsAndKeepTheLock(t *testing.T) {
	s := newSite(t)
	p := s.script(underTimeout(`trap "echo terminated" TERM; echo ready; until read x; do :; done`)).await("ready")
	p.signal(syscall.SIGTERM).await("terminated").await("left running")
	s.wantMode("job", core.ModeExclusive)
	p.send("\n").wantExit(exitSignal + 15)
}

// Each round is a race between timeout(1), which leaves the group, and the survey after the script's end.
// The sleep gives a redlatch that has lost it time to exit. A stall can hide that, but cannot fail a round.
func TestProcessThatChangesItsGroupAsTheCommandEndsKeepsTheLock(t *testing.T) {
	s := newSite(t)
	for range 25 {
		s.script(`timeout 600 sh -c "sleep 0.1; kill -0 $PPID && echo held" &`).wantExit(0).wantOutput("held")
	}
}

// The step exists before the signal, and leaves the script's group at about the time of it.
func TestSignalReachesAGroupThatIsJustBeingMade(t *testing.T) {
	s := newSite(t)
	for range 25 {
		p := s.script(`sh -c 'echo ready; read x; exec timeout 600 sleep 600'; echo next`)
		p.await("ready").send("\n").signal(syscall.SIGTERM).wantExit(exitSignal + 15)
	}
}

// The group has no leader, and each member starts its successor and exits.
func TestSignalReachesAGroupWhoseMembersKeepChanging(t *testing.T) {
	s := newSite(t)
	for range 15 {
		p := s.script(`step='sh -c "$0" "$0" &'; timeout 600 sh -c "$step" "$step"; echo ready; read x`)
		p.await("ready").signal(syscall.SIGTERM).wantExit(exitSignal + 15)
	}
}

// Nothing shows when the survey after a signal is over, so the clean-up sleeps through it. A stall can
// hide a fault in one round, but cannot fail it.
func TestSignalSparesTheCleanUpThatItStarts(t *testing.T) {
	s := newSite(t)
	for range 15 {
		for _, cleanUp := range []string{`sleep 0.05; echo cleaned`, `(sleep 0.05; echo cleaned) &`} { // the second outlives its leader
			p := s.script(`trap 'timeout 600 sh -c "` + cleanUp + `"; exit $?' TERM; echo ready; until read x; do :; done`)
			p.await("ready").signal(syscall.SIGTERM).wantExit(0).wantOutput("cleaned")
		}
	}
}

func TestNewProcessIsToldByItsIDAlsoAsIDsWrapAround(t *testing.T) {
	for _, c := range []struct {
		before, after int
		young, old    []int
	}{
		{before: 500, after: 510, young: []int{501, 510}, old: []int{499, 500, 511}},
		{before: 32760, after: 310, young: []int{32761, 300, 310}, old: []int{32760, 311}},
		{before: 0, after: 0, old: []int{2, 500}},
	} {
		for _, pid := range slices.Concat(c.young, c.old) {
			if got := givenBetween(pid, c.before, c.after); got != slices.Contains(c.young, pid) {
				t.Errorf("%d between %d and %d: %t", pid, c.before, c.after, got)
			}
		}
	}
}

const ignoresTerm = `trap "" TERM; echo pid $$; exec sleep 600`

func TestOtherGroupsOfTheCommandAreStoppedOnALoss(t *testing.T) {
	s := newSite(t)
	p := s.script(underTimeout(ignoresTerm), "-ttl", "10s")
	p.pid()
	must(t, s.locker.ForceUnlock(t.Context(), "job"))
	p.wantExit(exitLost)
}

func TestOtherGroupsOfTheCommandDieWithAKilledRedlatch(t *testing.T) {
	s := newSite(t)
	p := s.script(underTimeout(ignoresTerm))
	p.pid()
	p.signal(syscall.SIGKILL).wantExit(-1)
}

func TestReadyLauncherEndsByASignalAsACommandWould(t *testing.T) {
	for _, sig := range slices.DeleteFunc(slices.Clone(passedOn), signal.Ignored) {
		l := readyLauncher(t, "true")
		must(t, unix.Prlimit(l.process.Pid, unix.RLIMIT_CORE, new(unix.Rlimit), nil))
		must(t, l.process.Signal(sig))
		if status := endOf(t, l); status.Signal() != sig {
			t.Errorf("after %v its status is %#x", sig, status)
		}
	}
}

func TestDaemonIsNoPartOfTheCommand(t *testing.T) {
	s := newSite(t)
	pid := s.script(`setsid sleep 600 >/dev/null 2>&1 & echo pid $!`).wantExit(0).pid()
	must(t, syscall.Kill(pid, syscall.SIGKILL)) // so it was alive
	s.wantMode("job", core.ModeFree)
}

// The caller's other children become the command's own when a shell runs it with exec.
func TestInheritedChildIsNoPartOfTheCommand(t *testing.T) {
	s := newSite(t)
	for _, wrapper := range []string{"", "timeout 600"} {
		p := s.prepare("run", "job", "--", "true").calledBy(wrapper + ` sh -c 'echo pid $$; exec sleep 600 >&- 2>&-' & read x; exec "$@"`)
		pid := p.start().pid()
		p.send("\n")
		p.until("it has ended", func() bool { return isGone(p.cmd.Process.Pid) })
		must(t, syscall.Kill(pid, syscall.SIGKILL)) // so it was alive
		p.wantExit(0)
	}
}

// The daemon never reaps the child that it had before it left.
func TestZombieOfADaemonKeepsNoLock(t *testing.T) {
	s := newSite(t)
	p := s.script(`exec 3<&0; (read x <&3 & exec setsid sh -c 'echo pid $$; exec sleep 600 >&- 2>&-') & exit 0`)
	daemon := p.pid()
	p.until("it sleeps", func() bool {
		name, _ := os.ReadFile("/proc/" + strconv.Itoa(daemon) + "/comm")
		return string(name) == "sleep\n"
	})
	p.send("\n").wantExit(0)
	must(t, syscall.Kill(daemon, syscall.SIGKILL))
}

func TestProcessNameMayLookLikeTheRestOfItsStat(t *testing.T) {
	s := newSite(t)
	odd := t.TempDir() + "/a) T 1 1 1"
	must(t, os.Symlink("/bin/sh", odd))
	pid := s.start("run", "job", "--", odd, "-c", "echo pid $$; read x").pid()
	if got := listProcesses()[pid]; got.group != pid || got.state == stopped {
		t.Errorf("process %d is read as %+v", pid, got)
	}
}

// watchdog finds the process's child of that name.
func (p *process) watchdog() int {
	for pid, entry := range listProcesses() {
		if line, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/cmdline"); entry.parent == p.cmd.Process.Pid && string(line) == watchdogName+"\x00" {
			return pid
		}
	}
	p.Fatal("it has no watchdog")
	return 0
}

// Each is stopped first, so that neither can act on the other's death. The process has ended only
// when all of the job has closed its output.
func TestJobDiesWithARedlatchAndAWatchdogThatAreBothKilled(t *testing.T) {
	s := newSite(t)
	p := s.script(stubborn)
	p.pid()
	both := []int{p.watchdog(), p.cmd.Process.Pid}
	for _, sig := range []syscall.Signal{syscall.SIGSTOP, syscall.SIGKILL} {
		for _, pid := range both {
			must(t, syscall.Kill(pid, sig))
		}
	}
	p.wantExit(-1)
}

func TestWatchdogThatDiesAloneEndsTheJob(t *testing.T) {
	s := newSite(t)
	for script, begun := range map[string]string{underTimeout(ignoresTerm): "pid ", "sleep 600 &": "left running"} {
		p := s.script(script).await(begun)
		must(t, syscall.Kill(p.watchdog(), syscall.SIGKILL))
		p.wantExit(exitSignal + 9)
		s.wantMode("job", core.ModeFree)
	}
}

// systemd stops a service so.
func TestTermForEveryProcessLeavesTheJobTimeToStop(t *testing.T) {
	s := newSite(t)
	p := s.script(`trap "echo terminated" TERM; echo ready; until read x; do :; done; exit 3`).await("ready")
	must(t, syscall.Kill(p.watchdog(), syscall.SIGTERM))
	p.signal(syscall.SIGTERM).await("terminated").send("\n").wantExit(3)
}
