//go:build unix

package main

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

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

// stallAt names a step at which the launcher prints its pid, and waits for SIGUSR1.
const (
	stallAt     = "REDLATCH_TEST_STALL"
	beforeReady = "before ready"
	afterReady  = "after ready"
)

func stallIfAsked() {
	step := os.Getenv(stallAt)
	if os.Args[0] != launcherName || step == "" {
		return
	}
	goOn := make(chan os.Signal, 1)
	signal.Notify(goOn, syscall.SIGUSR1)
	if step == afterReady {
		line, _ := strconv.Atoi(os.Args[1])
		_, _ = syscall.Write(line, []byte{0})
		redistest.Poll(func() bool { // for the word to go, which stays unread
			n, _, _ := syscall.Recvfrom(line, make([]byte, 1), syscall.MSG_PEEK)
			return n > 0
		})
	}
	fmt.Println("pid", os.Getpid())
	select {
	case <-goOn:
	case <-time.After(3 * redistest.Patience): // the test has failed
		os.Exit(1)
	}
}

func (s *site) stalling(step, flag string) *process {
	p := s.prepare("run", flag, "job", "--", "echo", "ran")
	p.cmd.Env = append(p.cmd.Env, stallAt+"="+step)
	return p
}

// readyLauncher is not for parallel tests, whose children would inherit its socket.
func readyLauncher(t *testing.T, program ...string) *launcher {
	t.Setenv("GORACE", "atexit_sleep_ms=0")
	l, err := startLauncher(program, beTheCommand+"=1")
	must(t, err)
	t.Cleanup(func() { _ = l.process.Kill() })
	t.Cleanup(l.close)
	redistest.Receive(t, l.ready)
	return l
}

func endOf(t *testing.T, l *launcher) syscall.WaitStatus {
	ended := make(chan syscall.WaitStatus, 1)
	go func() { ended <- l.reap() }()
	return redistest.Receive(t, ended)
}

func TestLauncherRunsNothingUnlessItIsToldTo(t *testing.T) {
	for _, told := range []bool{true, false} {
		trace := t.TempDir() + "/ran"
		l := readyLauncher(t, "touch", trace)
		if told {
			must(t, l.launch())
		}
		l.close()
		endOf(t, l)
		if _, err := os.Stat(trace); (err == nil) != told {
			t.Errorf("told: %t, and the command's trace: %v", told, err)
		}
	}
}

func TestSignalThatEndsTheLauncherIsReportedAndLeavesNoMinimumHold(t *testing.T) {
	s := newSite(t)
	for _, step := range []string{beforeReady, afterReady} {
		p := s.stalling(step, "-min-hold=1h").start()
		must(t, syscall.Kill(p.pid(), syscall.SIGTERM))
		p.wantExit(exitSignal + 15)
		s.wantMode("job", core.ModeFree)
	}
}

func TestWatchdogKnowsOfTheLauncherBeforeThatIsToldToGo(t *testing.T) {
	p := newSite(t).stalling(afterReady, "-ttl=1h").start()
	p.pid()
	p.signal(syscall.SIGKILL).wantExit(-1)
}

func TestSignalEndsASlowStart(t *testing.T) {
	s := newSite(t)
	p := s.stalling(beforeReady, "-min-hold=1h").start()
	p.pid()
	p.signal(syscall.SIGTERM).wantExit(exitSignal + 15)
	s.wantMode("job", core.ModeFree)
}

func TestLostLockEndsASlowStart(t *testing.T) {
	s := newSite(t)
	p := s.stalling(beforeReady, "-ttl=10s").start()
	p.pid()
	must(t, s.locker.ForceUnlock(t.Context(), "job"))
	p.wantExit(exitUnavailable).wantError("was not run")
}

// On waking, redlatch finds the launcher ready, perhaps before any timer has fired.
func TestLeaseThatRanOutInAPauseStartsNothing(t *testing.T) {
	s := newSite(t)
	p := s.stalling(beforeReady, "-ttl=3s").start()
	launcher := p.pid()
	p.signal(syscall.SIGSTOP)
	_, err := syscall.Wait4(p.cmd.Process.Pid, nil, syscall.WUNTRACED, nil)
	must(t, errors.Join(err, syscall.Kill(launcher, syscall.SIGUSR1)))
	redistest.Await(t, "the lease has run out", func() bool { return s.inspect("job").Mode == core.ModeFree })
	if p.signal(syscall.SIGCONT).wantExit(exitUnavailable).wantError("was not run"); strings.Contains(p.stdout.String(), "ran") {
		t.Error("the command ran")
	}
}

func TestLostLockStartsNothingThoughNoAlarmHasGoneOff(t *testing.T) {
	s := siteInMemory(t)
	turn := &turn{lock: s.hold("job"), safe: t.Context()}
	must(t, s.locker.ForceUnlock(t.Context(), "job"))
	wantErr(t, turn.lock.Extend(t.Context(), time.Minute), core.ErrLost)
	dog := &watchdog{ready: make(chan struct{})}
	close(dog.ready)
	wantErr(t, (&job{watchdog: dog}).begin(readyLauncher(t, "true"), turn, nil), core.ErrLost)
}

func TestCommandGetsItsCallersDescriptorsAndNoOthers(t *testing.T) {
	s := newSite(t)
	const listOpen = `for n in $(seq 3 40); do [ -e /dev/fd/$n ] && printf '%s ' $n; done; echo end`
	p := s.prepare("run", "job", "--", "sh", "-c", listOpen).calledBy(`exec 3<&0 5<&0; sh -c "$7"; exec "$@"`).start().wantExit(0)
	if direct, underRun, _ := strings.Cut(p.stdout.String(), "\n"); !strings.HasPrefix(direct, "3 ") || underRun != direct+"\n" {
		t.Errorf("the command has %q open, and under run %q", direct, underRun)
	}
}
