package clients

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/internal/redistest"
)

// startTwemproxy returns the address of a twemproxy before two servers.
func startTwemproxy(t *testing.T) string {
	program, err := exec.LookPath("nutcracker")
	if err != nil && os.Getenv("CI") != "true" {
		t.Skip("skipped: this test needs twemproxy's nutcracker on PATH")
	} else if err != nil {
		t.Fatal(err)
	}
	addr, config := "127.0.0.1:"+redistest.FreePort(), filepath.Join(t.TempDir(), "twemproxy.yml")
	text := fmt.Sprintf("pool:\n  listen: %s\n  redis: true\n  servers:\n    - %s:1 a\n    - %s:1 b\n", addr, redistest.Start(t).Addr, redistest.Start(t).Addr)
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
	return addr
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
	addr := startTwemproxy(t)
	connect := func() redis.UniversalClient {
		rdb := redis.NewClient(&redis.Options{Addr: addr, Protocol: 2, DisableIdentity: true})
		rdb.AddHook(noHello{})
		return rdb
	}
	for disguise := range disguises {
		t.Run(disguise, func(t *testing.T) {
			tr := newTrialBeside(t, connect(), disguise)
			l := tr.locker(connect(), patient)
			tr.isExact(l)
			tr.servesWaiters(l, 4) // by the re-check alone, since twemproxy has no pub/sub
		})
	}
}
