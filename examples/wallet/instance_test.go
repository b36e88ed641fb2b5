//go:build linux

package main

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/redlatch/redlatch/internal/redistest"
)

// With this variable set, the test binary is the wallet.
const asWallet = "WALLET_TEST_INSTANCE"

func TestMain(m *testing.M) {
	if os.Getenv(asWallet) != "" {
		main()
		return
	}
	m.Run()
}

// An instance is the wallet as a process, which can be started again at its address.
type instance struct {
	url string
	env []string
	cmd *exec.Cmd
	log string // a file
}

func newInstance(t *testing.T, postgres, redisURL string) *instance {
	addr := "127.0.0.1:" + redistest.FreePort()
	in := &instance{
		url: "http://" + addr, log: filepath.Join(t.TempDir(), "log"),
		env: append(os.Environ(), asWallet+"=1", "ADDR="+addr, "DATABASE_URL="+databaseURL(postgres), "REDIS_URL="+redisURL),
	}
	t.Cleanup(func() {
		_ = in.end(syscall.SIGKILL)
		if text, _ := os.ReadFile(in.log); t.Failed() {
			t.Logf("the log of %s ends:\n%s", addr, text[max(0, len(text)-2000):])
		}
	})
	in.start(t)
	return in
}

func (in *instance) start(t *testing.T) {
	t.Helper()
	log, err := os.OpenFile(in.log, os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	ok(t, err)
	defer log.Close()
	in.cmd = exec.Command(os.Args[0])
	in.cmd.Env, in.cmd.Stderr = in.env, log
	redistest.EndWithParent(in.cmd)
	ok(t, in.cmd.Start())
	redistest.Await(t, "it is ready", func() bool { return in.readiness() == http.StatusOK })
}

// end signals the process, and returns how it exited.
func (in *instance) end(signal syscall.Signal) error {
	_ = in.cmd.Process.Signal(signal) // it may have ended before
	return in.cmd.Wait()
}

func (in *instance) readiness() int {
	response, err := http.Get(in.url + "/ready")
	if err != nil {
		return 0
	}
	defer response.Body.Close()
	return response.StatusCode
}

type answer struct {
	status int // 0 if there was none
	body   string
}

func (in *instance) post(ctx context.Context, account, key, body string) answer {
	r, _ := http.NewRequestWithContext(ctx, http.MethodPost, in.url+"/transfers", strings.NewReader(body))
	r.Header = http.Header{"Authorization": {"Bearer token-" + account}, "Idempotency-Key": {key}, "Content-Type": {"application/json"}}
	response, err := http.DefaultClient.Do(r)
	if err != nil {
		return answer{}
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		return answer{}
	}
	return answer{response.StatusCode, string(bytes.TrimSpace(text))}
}

// answerTo is the true answer for an entry.
func answerTo(e entry) answer {
	text, _ := json.Marshal(e)
	if e.Paid {
		return answer{http.StatusCreated, string(text)}
	}
	return answer{http.StatusPaymentRequired, string(text)}
}
