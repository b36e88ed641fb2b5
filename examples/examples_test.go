package examples

import (
	"bufio"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/redlatch/redlatch/internal/redistest"
)

func build(t *testing.T, program string) string {
	t.Helper()
	binary := filepath.Join(t.TempDir(), program+".exe")
	if out, err := exec.Command("go", "build", "-ldflags=-s", "-o", binary, "./"+program).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return binary
}

func command(binary string, env ...string) *exec.Cmd {
	cmd := exec.Command(binary)
	cmd.Env = append(os.Environ(), env...)
	redistest.EndWithParent(cmd)
	return cmd
}

func start(t *testing.T, cmd *exec.Cmd) {
	t.Helper()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
}

func expectStatus(t *testing.T, url string, want int) {
	t.Helper()
	response, err := http.Post(url, "", nil)
	if err != nil {
		t.Fatal(err)
	}
	if response.Body.Close(); response.StatusCode != want {
		t.Errorf("%s answered %s", url, response.Status)
	}
}

func TestShop(t *testing.T) {
	shop := build(t, "shop")
	want := regexp.MustCompile(`(?s)\nunlocked .*\nrefusing +[1-5] +0 .*\nwaiting +5 +0 +0 +25\n.*charged 1, replayed 29` +
		`.*\n500 the mail server is down\n500 outcome_unknown\n500 outcome_unknown\n\nSent 3 times: charged 1\.`)
	check := func(t *testing.T, url string) {
		if out, err := command(shop, "REDIS_URL="+url).CombinedOutput(); err != nil || !want.Match(out) {
			t.Errorf("%v\n%s", err, out)
		}
	}
	t.Run("embedded", func(t *testing.T) { check(t, "") })
	t.Run("real", func(t *testing.T) {
		server := redistest.Start(t)
		check(t, "redis://"+server.Addr)
		if records := server.Admin.DBSize(t.Context()).Val(); records != 3 {
			t.Errorf("Redis has %d keys, want the payments' records and the marker", records)
		}
	})
	t.Run("restart", func(t *testing.T) {
		redistest.Require(t)
		cmd := command(shop)
		cmd.Args = append(cmd.Args, "-restart")
		replayed := regexp.MustCompile(`\nthe payment: 201 charge number 3\na new sale: 503 try again in \d+ s\nthe retry: 201 charge number 3 \(replayed\)\n\nSent twice: charged 1\.`)
		if out, err := cmd.CombinedOutput(); err != nil || !replayed.Match(out) {
			t.Errorf("%v\n%s", err, out)
		}
	})
	t.Run("serve", func(t *testing.T) {
		cmd := command(shop, "REDIS_URL=")
		cmd.Args = append(cmd.Args, "-serve")
		out, err := cmd.StdoutPipe()
		if err != nil {
			t.Fatal(err)
		}
		start(t, cmd)
		for lines := bufio.NewScanner(out); lines.Scan(); {
			if words := strings.Fields(lines.Text()); len(words) > 0 && words[0] == "curl" {
				expectStatus(t, words[len(words)-1], http.StatusOK)
				return
			}
		}
		t.Error("it printed no curl line")
	})
}

func TestMinimalPrograms(t *testing.T) {
	for _, program := range []string{"gin", "echo", "echo5", "fiber", "nethttp"} {
		t.Run(program, func(t *testing.T) {
			t.Parallel()
			server, addr := redistest.Start(t), "127.0.0.1:"+redistest.FreePort()
			start(t, command(build(t, program), "REDIS_ADDR="+server.Addr, "ADDR="+addr))
			redistest.Await(t, "it listens", func() bool {
				conn, err := net.Dial("tcp", addr)
				return err == nil && conn.Close() == nil
			})

			server.Admin.Set(t.Context(), "lock:order:7", "another instance", 0)
			expectStatus(t, "http://"+addr+"/orders/7/pay", http.StatusConflict)
			expectStatus(t, "http://"+addr+"/orders/42/pay", http.StatusOK)
		})
	}
}
