//go:build unix

package main

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"os/signal"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/internal/redistest"
)

// beTheCommand makes the test binary run main, so that -race covers the command too.
const beTheCommand = "REDLATCH_TEST_MAIN"

func TestMain(m *testing.M) {
	if os.Getenv(beTheCommand) != "" {
		stallIfAsked()
		main()
	}
	// A shell starts a background job with SIGINT ignored. Children inherit that, but not a handler.
	if signal.Ignored(syscall.SIGINT) {
		signal.Notify(make(chan os.Signal, 1), syscall.SIGINT)
	}
	redistest.Main(m, nil, nil)
}

// A site is a Redis, the URL by which the command finds it, and a service's Locker on it.
type site struct {
	*testing.T
	url    string
	server *redistest.Server
	client redis.UniversalClient
	locker *core.Locker
	logs   *redistest.Transcript // the Locker's
}

func newSite(t *testing.T, config ...string) *site {
	t.Parallel()
	server := redistest.Start(t, config...)
	s := siteAt(t, "redis://"+server.Addr, redis.NewClient(&redis.Options{Addr: server.Addr}))
	s.server = server
	return s
}

func siteAt(t *testing.T, url string, client redis.UniversalClient) *site {
	logs := new(redistest.Transcript)
	locker, err := core.New(client, core.WithLogger(slog.New(slog.NewTextHandler(logs, nil))), core.WithTimeout(redistest.Patience))
	must(t, err)
	t.Cleanup(func() { _, _ = locker.Close(), client.Close() })
	return &site{T: t, url: url, client: client, locker: locker, logs: logs}
}

// behindProxy leads the command, and not the site's Locker, through a proxy.
func (s *site) behindProxy() *redistest.Proxy {
	proxy := redistest.NewProxy(s.T, s.server.Addr)
	s.url = "redis://" + proxy.Addr
	return proxy
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

var anHour = core.WithTTL(time.Hour)

func (s *site) hold(name string, opts ...core.LockOption) *core.Lock {
	s.Helper()
	lock, err := s.locker.TryLock(s.Context(), name, append([]core.LockOption{anHour}, opts...)...)
	must(s, err)
	s.Cleanup(func() { _ = lock.Unlock(context.Background()) })
	return lock
}

func (s *site) inspect(name string) core.Info {
	s.Helper()
	info, err := s.locker.Inspect(s.Context(), name)
	must(s, err)
	return info
}

func (s *site) wantMode(name string, mode core.Mode) {
	s.Helper()
	if info := s.inspect(name); info.Mode != mode {
		s.Errorf("the lock is %+v, want it %s", info, mode)
	}
}

// once calls Once with a function that gives this result, or an unknown outcome for none.
func (s *site) once(key, result string) (string, error) {
	got, _, err := s.locker.Once(s.Context(), key, nil, func(context.Context) ([]byte, error) {
		if result == "" {
			return nil, core.ErrOutcomeUnknown
		}
		return []byte(result), nil
	}, anHour)
	return string(got), err
}

func (s *site) leaveUnknown(key string) {
	s.Helper()
	_, _ = s.once(key, "")
	s.wantState(key, core.RecordUnknown)
}

func (s *site) wantState(key string, state core.RecordState) {
	s.Helper()
	if record, err := s.locker.InspectOnce(s.Context(), key); record.State != state {
		s.Errorf("the record is %+v (%v), want it %s", record, err, state)
	}
}

// A process is one run of the command.
type process struct {
	*testing.T
	cmd            *exec.Cmd
	stdin          io.WriteCloser
	stdout, stderr redistest.Transcript
	ended          chan struct{} // closed when it has exited, and nothing else has its output open
	stall          atomic.Int64  // the longest time for which the test has stood still meanwhile
}

func (s *site) prepare(args ...string) *process {
	p := &process{T: s.T, cmd: exec.Command(os.Args[0], args...), ended: make(chan struct{})}
	p.cmd.Env = append(os.Environ(), beTheCommand+"=1", "REDIS_URL="+s.url, "GORACE=atexit_sleep_ms=0")
	p.cmd.Stdout, p.cmd.Stderr = &p.stdout, &p.stderr
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // away from the terminal of whoever runs the tests
	return p
}

// calledBy has a shell script run the command, as "$@".
func (p *process) calledBy(script string) *process {
	p.cmd.Path, p.cmd.Args = "/bin/sh", append([]string{"sh", "-c", script, "sh"}, p.cmd.Args...)
	return p
}

func (p *process) start() *process {
	p.Helper()
	if p.cmd.Stdin == nil {
		var err error
		p.stdin, err = p.cmd.StdinPipe()
		must(p, err)
	}
	must(p, p.cmd.Start())
	stopWatching := redistest.WatchForStalls(func(from, to time.Time) { p.stall.Store(max(p.stall.Load(), int64(to.Sub(from)))) })
	go func() {
		defer close(p.ended)
		defer stopWatching()
		_ = p.cmd.Wait()
	}()
	p.Cleanup(func() {
		_ = p.cmd.Process.Kill()
		redistest.Receive(p, p.ended)
	})
	return p
}

func (p *process) stalledFor(d time.Duration) bool { return time.Duration(p.stall.Load()) >= d }

func (p *process) output() string { return p.stdout.String() + p.stderr.String() }

var gaveUp = regexp.MustCompile(`redlatch: .*(Redis is unavailable|in time|the lease ran out)`)

// allowForAStall skips the test if the machine has stood still and the command has given up on Redis.
// It allows each exchange 2 s, and no flag makes that longer.
func (p *process) allowForAStall() {
	p.Helper()
	if p.stalledFor(time.Second) && gaveUp.MatchString(p.output()) {
		p.Skipf("skipped: a stall of %v timed out %q:\n%s", time.Duration(p.stall.Load()), p.cmd.Args[1:], p.output())
	}
}

func (s *site) start(args ...string) *process {
	s.Helper()
	return s.prepare(args...).start()
}

// run runs the command to its end.
func (s *site) run(status int, args ...string) *process {
	s.Helper()
	return s.start(args...).wantExit(status)
}

func (p *process) wantExit(status int) *process {
	p.Helper()
	redistest.Receive(p, p.ended)
	got := p.cmd.ProcessState.ExitCode()
	if got != status && got == exitUnavailable && p.stalledFor(time.Second) {
		redistest.Poll(func() bool { return strings.Contains(p.output(), "redlatch: ") }) // a terminal's screen can lag
	}
	if got != status || status != exitUnavailable && status != exitLost {
		p.allowForAStall()
	}
	if got != status {
		p.Fatalf("%q: exit status %d, want %d\n%s%s", p.cmd.Args[1:], got, status, &p.stdout, &p.stderr)
	}
	return p
}

// until waits for something that the process is to bring about.
func (p *process) until(what string, reached func() bool) *process {
	p.Helper()
	if !redistest.Poll(func() bool {
		if reached() {
			return true
		}
		p.allowForAStall()
		return false
	}) {
		p.Fatalf("%q: gave up waiting until %s:\n%s", p.cmd.Args[1:], what, p.output())
	}
	return p
}

func (p *process) await(output string) *process {
	p.Helper()
	return p.until("it prints "+strconv.Quote(output), func() bool { return strings.Contains(p.output(), output) })
}

func isClosed(ch <-chan struct{}) func() bool {
	return func() bool {
		select {
		case <-ch:
			return true
		default:
			return false
		}
	}
}

func (p *process) signal(sig syscall.Signal) *process {
	p.Helper()
	must(p, p.cmd.Process.Signal(sig))
	return p
}

func (p *process) send(input string) *process {
	p.Helper()
	_, err := io.WriteString(p.stdin, input)
	must(p, err)
	return p
}

func (p *process) wantOutput(parts ...string) *process {
	p.Helper()
	for _, part := range parts {
		if !strings.Contains(p.stdout.String(), part) {
			p.allowForAStall()
			p.Errorf("%q did not print %q:\n%s", p.cmd.Args[1:], part, &p.stdout)
		}
	}
	return p
}

// wantError requires exactly one line on standard error.
func (p *process) wantError(part string) *process {
	p.Helper()
	if got := p.stderr.String(); strings.Count(got, "\n") != 1 || !strings.HasPrefix(got, "redlatch: ") || !strings.Contains(got, part) {
		p.allowForAStall()
		p.Errorf("%q: want one line with %q, got %q", p.cmd.Args[1:], part, got)
	}
	return p
}

// column returns a table's first cells, without the heading.
func (p *process) column() (cells []string) {
	_, rows, _ := strings.Cut(p.stdout.String(), "\n")
	for line := range strings.Lines(rows) {
		cells = append(cells, strings.Fields(line)[0])
	}
	return cells
}

func wantErr(t testing.TB, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Errorf("got %v, want %v", err, want)
	}
}
