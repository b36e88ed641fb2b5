package examples

import (
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/redlatch/redlatch/internal/redistest"
)

func command(t *testing.T, program string, env ...string) *exec.Cmd {
	t.Helper()
	binary := filepath.Join(t.TempDir(), program+".exe")
	if out, err := exec.Command("go", "build", "-o", binary, "./"+program).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	cmd := exec.Command(binary)
	cmd.Env = append(os.Environ(), env...)
	redistest.EndWithParent(cmd)
	return cmd
}

func TestShop(t *testing.T) {
	want := regexp.MustCompile(`(?s)\nunlocked .*\nrefusing +[1-5] +0 .*\nwaiting +5 +0 +0 +25\n.*charged 1, replayed 29`)
	check := func(t *testing.T, url string) {
		if out, err := command(t, "shop", "REDIS_URL="+url).CombinedOutput(); err != nil || !want.Match(out) {
			t.Errorf("%v\n%s", err, out)
		}
	}
	t.Run("embedded", func(t *testing.T) { check(t, "") })
	t.Run("real", func(t *testing.T) {
		server := redistest.Start(t)
		check(t, "redis://"+server.Addr)
		if records := server.Admin.DBSize(t.Context()).Val(); records != 1 {
			t.Errorf("Redis has %d keys, want the payment's record", records)
		}
	})
}

func TestMinimalPrograms(t *testing.T) {
	for _, program := range []string{"gin", "echo", "nethttp"} {
		t.Run(program, func(t *testing.T) {
			t.Parallel()
			server, addr := redistest.Start(t), "127.0.0.1:"+redistest.FreePort()
			cmd := command(t, program, "REDIS_ADDR="+server.Addr, "ADDR="+addr)
			if err := cmd.Start(); err != nil {
				t.Fatal(err)
			}
			defer func() { _, _ = cmd.Process.Kill(), cmd.Wait() }()
			redistest.Await(t, "it listens", func() bool {
				conn, err := net.Dial("tcp", addr)
				return err == nil && conn.Close() == nil
			})

			server.Admin.Set(t.Context(), "lock:order:7", "another instance", 0)
			for order, want := range map[string]int{"7": http.StatusConflict, "42": http.StatusOK} {
				response, err := http.Post("http://"+addr+"/orders/"+order+"/pay", "", nil)
				if err != nil {
					t.Fatal(err)
				}
				if response.Body.Close(); response.StatusCode != want {
					t.Errorf("order %s got %s", order, response.Status)
				}
			}
		})
	}
}
