package builds

import (
	"bufio"
	"fmt"
	"io"
	"os/exec"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/internal/redistest"
)

type instance struct {
	*testing.T
	name    string
	input   io.Writer
	answers *bufio.Scanner
}

func startInstance(t *testing.T, name, binary, addr, grace string) instance {
	cmd := exec.CommandContext(t.Context(), binary, addr, grace)
	input, _ := cmd.StdinPipe()
	output, _ := cmd.StdoutPipe()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cmd.Wait() })
	return instance{t, name, input, bufio.NewScanner(output)}
}

func (in instance) send(line string) { fmt.Fprintln(in.input, line) }

func (in instance) answer() string {
	in.answers.Scan()
	return in.answers.Text()
}

func (in instance) says(line, want string) {
	in.Helper()
	in.send(line)
	if got := in.answer(); got != want {
		in.Fatalf("%s answers %q with %q, want %q", in.name, line, got, want)
	}
}

func (in instance) comesToSay(line, want string) {
	in.Helper()
	redistest.Await(in, in.name+" says "+want, func() bool { in.send(line); return in.answer() == want })
}

func TestThisCodeRunsBesideTheRelease(t *testing.T) {
	releasedBinary, currentBinary := buildReleased(t, "instance"), build(t, "instance")
	for _, grace := range []string{"0s", "1h"} {
		t.Run("grace="+grace, func(t *testing.T) {
			server := redistest.Start(t)
			released, current := startInstance(t, "the release", releasedBinary, server.Addr, grace), startInstance(t, "this code", currentBinary, server.Addr, grace)
			endGraces := func() {
				server.Admin.ZAdd(t.Context(), "lock:masters\x1fg", redis.Z{Member: server.Info("master_replid")[:16], Score: 1})
				server.AgeMarkers(t, "lock:", 2*time.Hour)
			}
			current.says("crash warm-up", map[string]string{"0s": "unknown", "1h": "unavailable"}[grace])
			endGraces()

			for _, pair := range [][2]instance{{released, current}, {current, released}} {
				one, other := pair[0], pair[1]
				one.says("try n", "ok")
				other.says("try n", "held")
				other.send("wait n")
				one.comesToSay("list", "n+1")
				one.says("unlock n", "ok")
				if got := other.answer(); got != "ok" {
					t.Fatalf("%s was handed %q", other.name, got)
				}
				one.says("try n", "held")
				other.says("unlock n", "ok")

				one.says("pay paid by "+one.name, "ran")
				other.says("pay paid by "+one.name, "replayed")
				one.says("crash left by "+one.name, "unknown")
				other.says("pay left by "+one.name, "unknown")
			}

			released.says("try n", "ok")
			if err := server.RestartEmpty(); err != nil {
				t.Fatal(err)
			}
			current.says("try n", "unavailable")
			if grace != "0s" {
				released.says("try other", "unavailable")
			}
			redistest.Await(t, "the records are back", func() bool { return len(server.Admin.Keys(t.Context(), "*by *\x1fr").Val()) == 4 })
			endGraces()
			fresh := startInstance(t, "a new instance of the release", releasedBinary, server.Addr, grace)
			for _, writer := range []string{released.name, current.name} {
				fresh.says("pay paid by "+writer, "replayed")
				fresh.says("pay left by "+writer, "unknown")
			}
		})
	}
}
