package main

import (
	"io"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/internal/redistest"
)

// onTerminal starts the process on a pseudo-terminal, whose screen is its stdout.
func (p *process) onTerminal() *process {
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0)
	must(p, err)
	must(p, unix.IoctlSetPointerInt(int(master.Fd()), unix.TIOCSPTLCK, 0))
	n, err := unix.IoctlGetUint32(int(master.Fd()), unix.TIOCGPTN)
	must(p, err)
	tty, err := os.OpenFile("/dev/pts/"+strconv.Itoa(int(n)), os.O_RDWR|syscall.O_NOCTTY, 0)
	must(p, err)
	defer tty.Close()

	p.Cleanup(func() { _ = master.Close() })
	go func() { _, _ = io.Copy(&p.stdout, master) }()
	p.stdin, p.cmd.Stdin, p.cmd.Stdout, p.cmd.Stderr = master, tty, tty, tty
	p.cmd.SysProcAttr.Setctty = true
	return p.start()
}

// ask runs the command until it asks.
func (s *site) ask(args ...string) *process { return s.prepare(args...).onTerminal().await("[y/N]") }

func TestOnlyAYesChangesAnything(t *testing.T) {
	s := newSite(t)
	s.hold("a")
	s.leaveUnknown("a")
	s.leaveUnknown("b")
	changes := [][]string{{"free", "a"}, {"forget", "a"}, {"resolve", "-raw", "-body", os.DevNull, "b"}}
	for _, args := range changes {
		for _, answer := range []string{"\n", "no\n", "\x04"} {
			s.ask(args...).send(answer).wantExit(exitFailed)
		}
	}
	s.wantMode("a", core.ModeExclusive)
	s.wantState("a", core.RecordUnknown)
	s.wantState("b", core.RecordUnknown)

	for _, args := range changes {
		s.ask(args...).send("Y\n").wantExit(0)
	}
	s.wantMode("a", core.ModeFree)
	s.wantState("a", "")
	s.wantState("b", core.RecordDone)
}

func TestFreeSparesAHolderThatCameDuringTheQuestion(t *testing.T) {
	s := newSite(t)
	first := s.hold("a")
	p := s.ask("free", "a")
	must(t, first.Unlock(t.Context()))
	s.hold("a")
	p.send("y\n").wantExit(exitFailed).await("have gone meanwhile")
	s.wantMode("a", core.ModeExclusive)
}

func TestRecordThatChangedDuringTheQuestionIsSpared(t *testing.T) {
	s := newSite(t)
	s.leaveUnknown("resolved")
	p := s.ask("forget", "resolved")
	must(t, s.locker.Resolve(t.Context(), "resolved", 1, []byte("receipt")))
	p.send("y\n").wantExit(exitFailed).await("not the one that was shown")
	s.wantState("resolved", core.RecordDone)

	for _, args := range [][]string{{"forget", "rerun"}, {"resolve", "-raw", "-body", os.DevNull, "rerun"}} {
		s.leaveUnknown("rerun")
		p = s.ask(args...)
		must(t, s.locker.Forget(t.Context(), "rerun"))
		s.leaveUnknown("rerun") // attempt 1 again
		p.send("y\n").wantExit(exitFailed)
		s.wantState("rerun", core.RecordUnknown)
	}
}

func TestSlowScanShowsProgressOnATerminalOnly(t *testing.T) {
	s := newSite(t)
	s.fill(3000)
	if p := s.run(0, "list", "2999"); p.stderr.String() != "" {
		t.Errorf("without a terminal it printed %q", &p.stderr)
	}
	var pages atomic.Int64
	p := s.prepare("list", "-url", "", "2999")
	s.behindProxy().Set(func(request []byte) redistest.Fault {
		if redistest.Carries(request, "scan") && pages.Add(1) == 3 {
			redistest.Poll(func() bool { return strings.Contains(p.stdout.String(), "about 1000 of 3000 keys") })
		}
		return redistest.Pass
	})
	p.cmd.Args[3] = s.url
	p.onTerminal().wantExit(0).await("about 1000 of 3000 keys").await(eraseLine + "NAME")
}

func TestInterruptStopsTheCallingScriptToo(t *testing.T) {
	s := newSite(t)
	p := s.prepare("run", "job", "--", "sh", "-c", "echo ready; exec sleep 600").calledBy(`"$@"; echo next step`)
	p.onTerminal().await("ready").send("\x03").wantExit(-1)
	p.until("the lock is free", func() bool { return s.inspect("job").Mode == core.ModeFree })
}

func TestInterruptDuringTheStartStopsTheCallingScriptToo(t *testing.T) {
	s := newSite(t)
	for _, step := range []string{beforeReady, afterReady} {
		p := s.stalling(step, "-min-hold=1h").calledBy(`"$@"; echo next step`)
		p.onTerminal().await("pid ").send("\x03")
		p.until("the lock is free", func() bool { return s.inspect("job").Mode == core.ModeFree })
		p.wantExit(-1)
	}
}

func TestInterruptReachesWhatTheCommandLeftInAnotherGroup(t *testing.T) {
	s := newSite(t)
	s.prepare("run", "job", "--", "sh", "-c", "timeout 600 sleep 600 &").onTerminal().await("left running").send("\x03").wantExit(0)
}

// Programs such as less stop themselves on ^Z, and no shell knows of this one.
func TestCommandThatStopsItselfDoesNotHangTheTerminal(t *testing.T) {
	s := newSite(t)
	s.prepare("run", "job", "--", "sh", "-c", `sh -c 'kill -STOP $$'; exit 5`).onTerminal().wantExit(5)
}

func TestCommandThatCannotStartGivesTheTerminalBack(t *testing.T) {
	s := newSite(t)
	program := s.file("no interpreter is named")
	must(t, os.Chmod(program, 0o700))
	p := s.prepare("run", "job", "--", program).calledBy(`"$@"; read x; echo "caller read $x"`)
	p.onTerminal().await("exec format error").send("one\n").await("caller read one").wantExit(0)
}

func TestCommandHasTheTerminalAndGivesItBack(t *testing.T) {
	s := newSite(t)
	const job = `trap 'echo interrupted' INT; echo ready; until read x; do :; done; echo "job read $x"`
	p := s.prepare("run", "job", "--", "sh", "-c", job).calledBy(`"$@"; read x; echo "caller read $x"`)
	p.onTerminal().await("ready").send("\x1a").send("\x03").await("interrupted") // ^Z, ^C
	p.send("one\n").await("job read one").send("two\n").await("caller read two").wantExit(0)
	if n := strings.Count(p.stdout.String(), "interrupted"); n != 1 {
		t.Errorf("one ^C came %d times", n)
	}
}
