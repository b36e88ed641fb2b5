//go:build unix

package main

import (
	"context"
	"errors"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/core/embedded"
	"github.com/redlatch/redlatch/internal/redistest"
)

func (s *site) script(text string, flags ...string) *process {
	s.Helper()
	return s.start(append(append([]string{"run", "-ttl", "1h"}, flags...), "job", "--", "sh", "-c", text)...)
}

// pid waits for the line "pid N".
func (p *process) pid() int {
	p.Helper()
	pid, err := strconv.Atoi(regexp.MustCompile(`pid (\d+)`).FindStringSubmatch(p.await("pid ").stdout.String())[1])
	must(p, err)
	return pid
}

func isGone(pid int) bool { return errors.Is(syscall.Kill(pid, 0), syscall.ESRCH) }

// stubborn is a script whose child does the work, and ignores SIGTERM.
const stubborn = `sh -c 'trap "" TERM; echo pid $$; exec sleep 600' & trap 'echo terminated; exit 0' TERM; echo ready; wait`

// wantStopped is for stubborn with a lease of 10 s, which leaves its trap 2 s before the KILL.
func (p *process) wantStopped() *process {
	p.Helper()
	if p.wantExit(exitLost); !p.stalledFor(time.Second) {
		p.wantOutput("terminated")
	}
	return p
}

func TestRunPassesOnArgumentsStreamsAndStatus(t *testing.T) {
	s := newSite(t)
	p := s.start("run", "job", "--", "sh", "-c", `read line; printf '%s|' "$line" "$@"; echo oops >&2; exit 7`, "sh", "$HOME *", "--", "-wait", "")
	if p.send("input\n").wantExit(7); p.stdout.String() != "input|$HOME *|--|-wait||" || p.stderr.String() != "oops\n" {
		t.Errorf("it printed %q and %q", &p.stdout, &p.stderr)
	}
	s.wantMode("job", core.ModeFree)
	s.script("kill -KILL $$").wantExit(exitSignal + 9)
	s.wantMode("job", core.ModeFree)
}

func TestRunAndAServiceExcludeEachOtherWithRisingFences(t *testing.T) {
	s := newSite(t)
	lock := s.hold("job")
	before, err := lock.Fence(t.Context())
	must(t, err)
	if p := s.script("echo ran").wantExit(exitHeld).wantError("lock is held"); p.stdout.String() != "" {
		t.Error("the command ran")
	}
	s.script("echo ran", "-wait", "50ms").wantExit(exitHeld)

	p := s.script("echo $REDLATCH_FENCE; read x", "-wait", "1h")
	p.until("it waits", func() bool { return s.inspect("job").Waiters == 1 })
	must(t, lock.Unlock(t.Context()))
	during, _ := strconv.ParseInt(strings.TrimSpace(p.await("\n").stdout.String()), 10, 64)
	_, err = s.locker.TryLock(t.Context(), "job")
	wantErr(t, err, core.ErrHeld)
	p.send("\n").wantExit(0)

	if after, err := s.hold("job").Fence(t.Context()); before >= during || during >= after {
		t.Errorf("the fences are %d, %d and %d (%v)", before, during, after, err)
	}
}

func TestRunRenewsItsLease(t *testing.T) {
	s := newSite(t)
	p := s.script("echo ready; read x", "-ttl", "10s").await("ready")
	expiry := func() int64 {
		at, err := s.client.Eval(t.Context(), `local now = redis.call('TIME') return now[1] * 1000 + now[2] / 1000 + redis.call('PTTL', KEYS[1])`, []string{"lock:job"}).Int64()
		must(t, err)
		return at
	}
	first := expiry()
	p.until("the lease is longer", func() bool { return expiry() > first+500 }).send("\n").wantExit(0)
}

func siteInMemory(t *testing.T) *site {
	server, err := embedded.StartInMemory()
	must(t, err)
	t.Cleanup(func() { _ = server.Close() })
	return siteAt(t, "", server.Client())
}

// An outage is a redis.Limiter that lets no command through while it is on.
type outage struct{ atomic.Bool }

func (*outage) ReportResult(error) {}

func (o *outage) Allow() error {
	if o.Load() {
		return syscall.ENETDOWN
	}
	return nil
}

func TestCommandMayOutlastItsLeaseAndHasTimeToStopOnceRenewalsFail(t *testing.T) {
	for _, ttl := range []time.Duration{minTTL, 10 * time.Second, 5 * time.Minute} {
		synctest.Test(t, func(t *testing.T) {
			s, link := siteInMemory(t), new(outage)
			options := s.client.(*redis.Client).Options()
			host := siteAt(t, "", redis.NewClient(&redis.Options{Addr: options.Addr, Dialer: options.Dialer, Limiter: link}))
			safe, err := watchLease(host.hold("job", core.WithTTL(ttl)), ttl)
			must(t, err)
			time.Sleep(3*ttl + ttl/20)
			must(t, context.Cause(safe))

			link.Store(true)
			<-safe.Done()
			wantErr(t, context.Cause(safe), errNotRenewed)
			if left, want := s.client.PTTL(t.Context(), "lock:job").Val(), timeToStop(ttl)+ttl/10; left < want {
				t.Errorf("%v of a lease of %v is left to stop in, want %v", left, ttl, want)
			}
			link.Store(false)
			time.Sleep(redistest.Patience) // for the calls that are under way
		})
	}
}

func TestMinimumHoldBeginsOnlyWithACommandToRun(t *testing.T) {
	s := newSite(t)
	s.run(exitNotFound, "run", "-min-hold", "1h", "job", "--", "no-such-program").wantError("no-such-program")
	s.run(exitNotFound, "run", "-min-hold", "1h", "job", "--", "/no/such/program")
	s.run(exitCannotRun, "run", "-min-hold", "1h", "job", "--", s.file("not executable"))
	s.script("true", "-min-hold", "1h").wantExit(0)
	s.script("true").wantExit(exitHeld)
}

func TestProgramThatCannotStartLeavesNoMinimumHold(t *testing.T) {
	s := newSite(t)
	program := s.file("echo no interpreter is named, and no shell is assumed")
	must(t, os.Chmod(program, 0o700))
	s.run(exitCannotRun, "run", "-min-hold", "1h", "job", "--", program)
	s.wantMode("job", core.ModeFree)
}

func TestSignalsArePassedOnAndTheLockIsKeptUntilTheEnd(t *testing.T) {
	s := newSite(t)
	p := s.script(`for s in QUIT TERM USR1 USR2; do trap "echo got $s" $s; done; echo ready; until read x; do :; done; exit 3`).await("ready")
	for name, sig := range map[string]syscall.Signal{"QUIT": syscall.SIGQUIT, "TERM": syscall.SIGTERM, "USR1": syscall.SIGUSR1, "USR2": syscall.SIGUSR2} {
		p.signal(syscall.SIGTSTP).signal(sig).await("got " + name)
	}
	s.wantMode("job", core.ModeExclusive)
	p.send("\n").wantExit(3)

	s.script("echo ready; read x").await("ready").signal(syscall.SIGTERM).wantExit(exitSignal + 15)
	s.wantMode("job", core.ModeFree)
}

func TestSignalReachesAStoppedCommand(t *testing.T) {
	s := newSite(t)
	p := s.script("echo pid $$; read x")
	must(t, syscall.Kill(p.pid(), syscall.SIGSTOP))
	p.signal(syscall.SIGTERM).wantExit(exitSignal + 15)
}

func TestBrokenStandardErrorChangesNoStatus(t *testing.T) {
	s := newSite(t)
	s.hold("job")
	read, write, err := os.Pipe()
	must(t, errors.Join(err, read.Close()))
	defer write.Close()
	p := s.prepare("run", "job", "--", "true")
	p.cmd.Stderr = write
	p.start().wantExit(exitHeld)
}

func TestHangUpStaysIgnoredAsUnderNohup(t *testing.T) {
	s := newSite(t)
	p := s.prepare("run", "job", "--", "sh", "-c", "kill -HUP $$ $PPID; echo survived")
	p.calledBy(`trap "" HUP; exec "$@"`).start().wantExit(0).wantOutput("survived")
}

func TestSignalEndsTheWaitAndLeavesTheQueue(t *testing.T) {
	s := newSite(t)
	s.hold("job")
	p := s.script("echo ran", "-wait", "1h")
	p.until("it waits", func() bool { return s.inspect("job").Waiters == 1 })
	p.signal(syscall.SIGTERM).wantExit(exitSignal + 15)
	if info := s.inspect("job"); info.Waiters != 0 || p.stdout.String() != "" {
		t.Errorf("it printed %q, and left %+v", &p.stdout, info)
	}
}

func TestSignalBetweenTheGrantAndTheStartStartsNothing(t *testing.T) {
	s := newSite(t)
	asked := make(chan struct{})
	holding, letGo := context.WithCancel(t.Context())
	defer letGo()
	hold := sync.OnceFunc(func() { close(asked); <-holding.Done() })
	s.behindProxy().Set(func(request []byte) redistest.Fault {
		if redistest.Carries(request, "fence") {
			hold()
		}
		return redistest.Pass
	})
	p := s.script("echo ran", "-min-hold", "1h")
	p.until("it asks for its fence", isClosed(asked)).signal(syscall.SIGTERM)
	redistest.Poll(func() bool { return s.inspect("job").Mode == core.ModeFree })
	letGo()
	if p.wantExit(exitSignal + 15); p.stdout.String() != "" {
		t.Error("the command ran")
	}
	s.wantMode("job", core.ModeFree)
}

func TestLockIsHeldForProcessesThatTheCommandLeaves(t *testing.T) {
	s := newSite(t)
	p := s.script(`exec 3<&0; (read x <&3; echo finished) & exit 4`).await("left running")
	s.wantMode("job", core.ModeExclusive)
	p.send("\n").wantExit(4).wantOutput("finished")
	s.wantMode("job", core.ModeFree)
}

func TestLostLockStopsAllOfTheCommand(t *testing.T) {
	s := newSite(t)
	p := s.script(stubborn, "-ttl", "10s").await("ready")
	worker := p.pid()
	must(t, s.locker.ForceUnlock(t.Context(), "job"))
	s.hold("job")
	p.wantStopped().await("the command was stopped: lock was lost")
	if !isGone(worker) {
		t.Error("the script's child still runs")
	}
	s.wantMode("job", core.ModeExclusive)
}

func TestCommandThatIsCutOffFromRedisIsDeadBeforeARivalGetsTheLock(t *testing.T) {
	s := newSite(t)
	proxy := s.behindProxy()
	p := s.script(stubborn, "-ttl", "10s").await("ready")
	worker := p.pid()
	proxy.Set(redistest.Always(redistest.Swallow))
	must(t, s.locker.Do(t.Context(), "job", func(context.Context) error {
		if !isGone(worker) && !p.stalledFor(500*time.Millisecond) { // of the second that the KILL has to spare
			t.Error("the script's child runs beside the next holder")
		}
		return nil
	}))
	p.wantStopped()
}

func TestLossThatIsFoundAtTheEndIsReported(t *testing.T) {
	s := newSite(t)
	p := s.script("echo ready; read x").await("ready")
	must(t, s.locker.ForceUnlock(t.Context(), "job"))
	p.send("\n").wantExit(exitLost).wantError("ended with status 0, but not under the lock")
}

func TestFailedReleaseKeepsTheCommandsStatus(t *testing.T) {
	s := newSite(t)
	p := s.script("echo ready; read x").await("ready")
	s.server.Kill()
	p.send("\n").wantExit(0).wantError("left to run out")
}

func TestCommandDoesNotRunWithoutItsFence(t *testing.T) {
	s := newSite(t)
	s.behindProxy().Set(func(request []byte) redistest.Fault {
		if redistest.Carries(request, "fence") {
			return redistest.Reset
		}
		return redistest.Pass
	})
	if p := s.script("echo ran", "-min-hold", "1h").wantExit(exitUnavailable).wantError("was not run"); p.stdout.String() != "" {
		t.Error("the command ran")
	}
	s.wantMode("job", core.ModeFree)
}

// The process ends only when all that share its output have.
func TestCommandDiesWithAKilledRedlatch(t *testing.T) {
	s := newSite(t)
	p := s.script(stubborn)
	p.await("ready").pid()
	must(t, syscall.Kill(-p.cmd.Process.Pid, syscall.SIGKILL))
	p.wantExit(-1)
}
