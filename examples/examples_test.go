package examples

import (
	"bufio"
	"errors"
	"fmt"
	"io"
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
		run(program, program, guardsItsPayment)
	}
	run("readme", "", readmeGuardsItsPayment)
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

func guardsItsPayment(t *testing.T, program string) error {
	server, addr := redistest.Start(t), "127.0.0.1:"+redistest.FreePort()
	start(t, command(program, "REDIS_ADDR="+server.Addr, "ADDR="+addr))
	return expectPayments(t, server, addr)
}

func readmeGuardsItsPayment(t *testing.T, _ string) error {
	readme, err := os.ReadFile("../README.md")
	if err != nil {
		return err
	}
	server, addr, dir := redistest.Start(t), "127.0.0.1:"+redistest.FreePort(), t.TempDir()
	source := regexp.MustCompile("(?s)```go\n(package main.*?)```").FindStringSubmatch(string(readme))[1]
	source = strings.NewReplacer("localhost:6379", server.Addr, "localhost:8080", addr).Replace(source)
	if strings.Count(source, "127.0.0.1:") != 2 {
		return errors.New("the program has other addresses than the test replaces")
	}
	file, program := filepath.Join(dir, "main.go"), filepath.Join(dir, "main")
	if err := errors.Join(os.WriteFile(file, []byte(source), 0o600), expectOutput(exec.Command("go", "build", "-ldflags=-s", "-o", program, file), "")); err != nil {
		return err
	}
	start(t, command(program))
	return expectPayments(t, server, addr)
}

// expectPayments wants a retry to get its receipt, a stranger nothing, and a busy account 409.
func expectPayments(t *testing.T, server *redistest.Server, addr string) error {
	redistest.Await(t, "it listens", func() bool {
		conn, err := net.Dial("tcp", addr)
		return err == nil && conn.Close() == nil
	})
	pay := func(password, key string) string {
		request, _ := http.NewRequest(http.MethodPost, "http://ann:"+password+"@"+addr+"/payments", strings.NewReader(`{"cents":1999}`))
		request.Header = http.Header{"Idempotency-Key": {key}, "Content-Type": {"application/json"}}
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			return err.Error()
		}
		defer response.Body.Close()
		body, _ := io.ReadAll(response.Body)
		return fmt.Sprint(response.StatusCode, " ", string(body))
	}
	first, retry, stranger, next := pay("secret", "k1"), pay("secret", "k1"), pay("guess", "k1"), pay("secret", "k2")
	server.Admin.Set(t.Context(), "lock:account:ann", "another instance", 0)
	busy := pay("secret", "k3")
	if !strings.HasPrefix(first, "201") || retry != first || next == first || !strings.HasPrefix(stranger, "401") || !strings.Contains(busy, "lock_held") {
		return fmt.Errorf("it answered %q", []string{first, retry, stranger, next, busy})
	}
	return nil
}
