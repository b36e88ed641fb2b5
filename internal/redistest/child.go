package redistest

import (
	"bufio"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"testing"

	"github.com/redis/go-redis/v9"
	"go.uber.org/goleak"
)

const (
	roleEnv  = "REDLATCH_TEST_ROLE"
	inputEnv = "REDLATCH_TEST_INPUT"
)

// Child is the test binary run again, as a separate process in one role.
type Child struct {
	Process *os.Process
	Stdin   io.WriteCloser
	Lines   <-chan string // what it prints; closed when it has ended
}

// Role makes a function runnable by Spawn with an input of its type.
func Role[In any](run func(In) error) func([]byte) error {
	return func(text []byte) error {
		var in In
		if err := json.Unmarshal(text, &in); err != nil {
			return err
		}
		return run(in)
	}
}

// Main is a TestMain. In a Child it plays the role. Otherwise it runs the tests,
// then cleanup, and fails if goroutines are left.
func Main(m *testing.M, roles map[string]func([]byte) error, cleanup func()) {
	redis.SetLogger(silent{})
	var err error
	if role := os.Getenv(roleEnv); role != "" {
		err = roles[role]([]byte(os.Getenv(inputEnv)))
	} else {
		_ = flag.Set("test.parallel", parallel)
		code := m.Run()
		if cleanup != nil {
			cleanup()
		}
		if code != 0 {
			os.Exit(code)
		}
		if flag.Lookup("test.fuzz").Value.String() == "" { // the fuzzer leaves its own
			err = Leaks()
		}
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// Leaks reports goroutines that do not end.
func Leaks() (err error) {
	// fasthttp keeps a clock for good, and its workers end only after seconds.
	const fasthttp = "github.com/valyala/fasthttp."
	notOurs := []goleak.Option{
		goleak.IgnoreAnyFunction(fasthttp + "updateServerDate.func1"),
		goleak.IgnoreAnyFunction(fasthttp + "(*workerPool).Start.func2"),
	}
	Poll(func() bool { err = goleak.Find(notOurs...); return err == nil })
	return err
}

type silent struct{}

func (silent) Printf(context.Context, string, ...any) {}

// Spawn starts a Child that is killed when the test ends.
func Spawn[In any](tb testing.TB, role string, in In) *Child {
	tb.Helper()
	text, err := json.Marshal(in)
	if err != nil {
		tb.Fatal(err)
	}
	cmd := exec.Command(os.Args[0])
	cmd.Env = append(os.Environ(), roleEnv+"="+role, inputEnv+"="+string(text))
	cmd.Stderr = os.Stderr
	EndWithParent(cmd)
	stdin, err := cmd.StdinPipe()
	if err != nil {
		tb.Fatal(err)
	}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		tb.Fatal(err)
	}
	if err := cmd.Start(); err != nil {
		tb.Fatal(err)
	}
	lines := make(chan string, 1024)
	go func() {
		defer close(lines)
		for scanner := bufio.NewScanner(stdout); scanner.Scan(); {
			lines <- scanner.Text()
		}
		_ = cmd.Wait()
	}()
	tb.Cleanup(func() {
		_ = cmd.Process.Kill()
		for range lines { // until it has ended
		}
	})
	return &Child{cmd.Process, stdin, lines}
}
