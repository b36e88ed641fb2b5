package examples

import (
	"bufio"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/redlatch/redlatch/internal/redistest"
)

// build gives the programs' folder. One go command compiles what they share once.
func build(t *testing.T) string {
	dir := t.TempDir()
	if out, err := exec.Command("go", "build", "-ldflags=-s", "-o", dir, "./...").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return dir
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

// despiteStalls repeats an attempt that failed while the machine stood still. The programs have
// the default timeout of 2 s, as a reader's would.
func despiteStalls(t *testing.T, attempt func() error) {
	t.Helper()
	for tries := 1; ; tries++ {
		var stalled time.Duration
		err := func() error {
			defer redistest.WatchForStalls(func(from, to time.Time) { stalled += to.Sub(from) })()
			return attempt()
		}()
		if err == nil {
			return
		}
		if stalled < time.Second || tries == 5 {
			t.Fatal(err)
		}
	}
}

func expectStatus(url string, want int) error {
	response, err := http.Post(url, "", nil)
	if err != nil {
		return err
	}
	if response.Body.Close(); response.StatusCode != want {
		return fmt.Errorf("%s answered %s", url, response.Status)
	}
	return nil
}

func expectOutput(cmd *exec.Cmd, want string) error {
	if out, err := cmd.CombinedOutput(); err != nil || !regexp.MustCompile(want).Match(out) {
		return errors.Join(err, fmt.Errorf("it printed\n%s", out))
	}
	return nil
}

func TestMain(m *testing.M) { redistest.Main(m, nil, http.DefaultClient.CloseIdleConnections) }

func TestPrograms(t *testing.T) {
	dir := build(t)
	run := func(name, program string, test func(*testing.T, string) error) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			despiteStalls(t, func() error { return test(t, filepath.Join(dir, program)) })
		})
	}
	run("shop/embedded", "shop", shopOnEmbedded)
	run("shop/real", "shop", shopOnRedis)
	run("shop/restart", "shop", shopRestarts)
	run("shop/serve", "shop", shopServes)
	run("rpc", "rpc", rpcIsGuarded)
	for _, program := range []string{"gin", "echo", "echo5", "fiber", "nethttp"} {
		run(program, program, locksItsRoute)
	}
}

const demonstration = `(?s)\nunlocked .*\nrefusing +[1-5] +0 .*\nwaiting +5 +0 +0 +25\n.*charged 1, replayed 29` +
	`.*\n500 the mail server is down\n500 outcome_unknown\n500 outcome_unknown\n\nSent 3 times: charged 1\.`

func shopOnEmbedded(_ *testing.T, shop string) error {
	return expectOutput(command(shop, "REDIS_URL="), demonstration)
}

func shopOnRedis(t *testing.T, shop string) error {
	server := redistest.Start(t)
	err := expectOutput(command(shop, "REDIS_URL=redis://"+server.Addr), demonstration)
	if records := server.Admin.DBSize(t.Context()).Val(); err == nil && records != 3 {
		return fmt.Errorf("there are %d keys, want the payments' records and the marker", records)
	}
	return err
}

func shopRestarts(t *testing.T, shop string) error {
	redistest.Require(t)
	cmd := command(shop)
	cmd.Args = append(cmd.Args, "-restart")
	return expectOutput(cmd, `\nthe payment: 201 charge number 3\na new sale: 503 try again in \d+ s\nthe retry: 201 charge number 3 \(replayed\)\n\nSent twice: charged 1\.`)
}

func shopServes(t *testing.T, shop string) error {
	cmd := command(shop, "REDIS_URL=")
	cmd.Args = append(cmd.Args, "-serve")
	out, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	start(t, cmd)
	for lines := bufio.NewScanner(out); lines.Scan(); {
		if words := strings.Fields(lines.Text()); len(words) > 0 && words[0] == "curl" {
			return expectStatus(words[len(words)-1], http.StatusOK)
		}
	}
	return errors.New("it printed no curl line")
}

func rpcIsGuarded(_ *testing.T, rpc string) error {
	return expectOutput(command(rpc), `(?s)gives up +DeadlineExceeded.*retry +receipt 1.*retry +FailedPrecondition: over the card's limit \(replayed\)`+
		`.*retry +Internal: A request with this key began.*charged 2\.`)
}

func locksItsRoute(t *testing.T, program string) error {
	server, addr := redistest.Start(t), "127.0.0.1:"+redistest.FreePort()
	start(t, command(program, "REDIS_ADDR="+server.Addr, "ADDR="+addr))
	redistest.Await(t, "it listens", func() bool {
		conn, err := net.Dial("tcp", addr)
		return err == nil && conn.Close() == nil
	})
	server.Admin.Set(t.Context(), "lock:order:7", "another instance", 0)
	return errors.Join(expectStatus("http://"+addr+"/orders/7/pay", http.StatusConflict), expectStatus("http://"+addr+"/orders/42/pay", http.StatusOK))
}
