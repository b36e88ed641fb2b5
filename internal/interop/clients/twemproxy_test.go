package clients

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/internal/redistest"
)

// startTwemproxy starts a twemproxy before these servers, each as address:weight,
// and returns a way to make its clients.
func startTwemproxy(t *testing.T, servers ...string) (connect func() redis.UniversalClient) {
	program, err := exec.LookPath("nutcracker")
	if err != nil && os.Getenv("CI") != "true" {
		t.Skip("skipped: this test needs twemproxy's nutcracker on PATH")
	} else if err != nil {
		t.Fatal(err)
	}
	addr, config := "127.0.0.1:"+redistest.FreePort(), filepath.Join(t.TempDir(), "twemproxy.yml")
	text := fmt.Sprintf("pool:\n  listen: %s\n  redis: true\n  distribution: modula\n  servers:\n    - %s\n", addr, strings.Join(servers, "\n    - "))
	if err := os.WriteFile(config, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	cmd := exec.Command(program, "--conf-file", config, "--stats-addr", "127.0.0.1", "--stats-port", redistest.FreePort())
	redistest.EndWithParent(cmd)
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	redistest.Await(t, "twemproxy listens", func() bool {
		conn, err := net.Dial("tcp", addr)
		return err == nil && conn.Close() == nil
	})
	return func() redis.UniversalClient {
		rdb := redis.NewClient(&redis.Options{Addr: addr, Protocol: 2, DisableIdentity: true, ReadTimeout: redistest.Patience})
		rdb.AddHook(noHello{})
		return rdb
	}
}

// noHello answers go-redis's greeting as a server would that does not know it.
// twemproxy closes the connection instead.
type noHello struct{}

type unknownCommand struct{}

func (unknownCommand) Error() string { return "ERR unknown command" }
func (unknownCommand) RedisError()   {}

func (noHello) DialHook(next redis.DialHook) redis.DialHook { return next }

func (noHello) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (noHello) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if cmd.Name() == "hello" {
			return unknownCommand{}
		}
		return next(ctx, cmd)
	}
}

func TestTwemproxyIsExact(t *testing.T) {
	t.Parallel()
	connect := startTwemproxy(t, redistest.Start(t).Addr+":1", redistest.Start(t).Addr+":1")
	for disguise := range disguises {
		t.Run(disguise, func(t *testing.T) {
			tr := newTrialBeside(t, connect(), disguise)
			l := tr.locker(connect(), patient)
			tr.isExact(l)
			tr.servesWaiters(l, 4) // by the re-check alone, since twemproxy has no pub/sub
		})
	}
}

// Each new Locker makes a probe, whose random keys often miss so small a shard.
func TestTwemproxyWithASmallShardIsExact(t *testing.T) {
	t.Parallel()
	connect := startTwemproxy(t, redistest.Start(t).Addr+":49", redistest.Start(t).Addr+":1")
	tr := newTrialBeside(t, connect(), "bare")
	for range 100 {
		l := tr.locker(connect(), patient)
		tr.takeAll(tr.truth)
		for range 3 {
			tr.tryAll(l, core.ErrHeld)
		}
		tr.prefix += "x" // for other shards
		tr.truth = tr.locker(connect(), patient)
	}
}

func TestTwemproxysErrorForALostClaimGivesTheTrueResult(t *testing.T) {
	t.Parallel()
	link := redistest.NewProxy(t, redistest.Start(t).Addr)
	tr := newTrialBeside(t, startTwemproxy(t, link.Addr+":1")(), "bare")
	_, err := tr.truth.Inspect(bg, "so that the script is loaded")
	tr.ok(err)
	link.Next("claim", redistest.DropReply)
	runs := 0
	for range 2 {
		_, _, err := tr.truth.Once(bg, "k", nil, func(context.Context) ([]byte, error) { runs++; return nil, nil })
		tr.ok(err)
	}
	if runs != 1 {
		t.Errorf("it ran %d times", runs)
	}
}

// Each shard has a marker of its own, to which a name's key leads.
func TestGraceCoversEachShardBehindTwemproxy(t *testing.T) {
	t.Parallel()
	kept, lost := redistest.Start(t), redistest.Start(t)
	connect := startTwemproxy(t, kept.Addr+":1", lost.Addr+":1")
	tr, grace := newTrialBeside(t, connect(), "bare"), core.WithFailoverGrace(time.Hour)
	l := tr.locker(connect(), patient, grace)
	tr.tryAll(l, core.ErrUnavailable)
	kept.AgeMarkers(t, tr.prefix, time.Hour)
	lost.AgeMarkers(t, tr.prefix, time.Hour)
	tr.takeAll(l)

	for _, shard := range []*redistest.Server{lost, kept} {
		tr.ok(shard.Restart())
		rival := tr.locker(connect(), patient, grace)
		tr.atOnce("a name that is held", nil, func(_ int, name string) error {
			want := core.ErrUnavailable
			if kept.Admin.Exists(bg, tr.prefix+name).Val() == 1 {
				want = core.ErrHeld
			}
			if _, err := rival.TryLock(bg, name); !errors.Is(err, want) {
				return fmt.Errorf("got %w, want %w", err, want)
			}
			return nil
		})
	}
}

func TestRecordsComeBackBehindTwemproxy(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	connect := startTwemproxy(t, server.Addr+":1")
	newTrialBeside(t, connect(), "bare").outlivesAFlush(connect(), server)
}
