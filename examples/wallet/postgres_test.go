//go:build linux

package main

import (
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/redlatch/redlatch/internal/redistest"
)

// startPostgres starts an empty server on loopback, which ends with the test. It returns its
// address, and a pool in which the schema is ready.
func startPostgres(t *testing.T) (addr string, db *pgxpool.Pool) {
	t.Helper()
	found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb")
	switch {
	case len(found) == 0 && os.Getenv("CI") == "true":
		t.Fatal("Debian's postgresql is not installed")
	case len(found) == 0:
		t.Skip("Debian's postgresql is not installed")
	}
	dir, err := os.MkdirTemp("", "wallet") // another user cannot reach t.TempDir
	ok(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	command := func(program string, args ...string) *exec.Cmd {
		cmd := exec.Command(filepath.Join(filepath.Dir(found[0]), program), append(args, "-D", dir)...)
		cmd.Dir = dir
		redistest.EndWithParent(cmd)
		if os.Geteuid() == 0 { // which PostgreSQL refuses
			owner, err := user.Lookup("postgres")
			ok(t, err)
			uid, _ := strconv.Atoi(owner.Uid)
			gid, _ := strconv.Atoi(owner.Gid)
			ok(t, os.Chown(dir, uid, gid))
			cmd.SysProcAttr.Credential = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
		}
		return cmd
	}
	if out, err := command("initdb", "--auth=trust", "--username=wallet", "--no-sync", "--encoding=UTF8", "--locale=C").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	port := redistest.FreePort()
	server := command("postgres", "-h", "127.0.0.1", "-p", port, "-k", "", "-F")
	ok(t, server.Start())
	t.Cleanup(func() { _, _ = server.Process.Signal(syscall.SIGQUIT), server.Wait() })

	addr = "127.0.0.1:" + port
	redistest.Await(t, "PostgreSQL is up", func() bool {
		db, err = openDatabase(t.Context(), databaseURL(addr))
		return err == nil
	})
	t.Cleanup(db.Close)
	_, err = db.Exec(t.Context(), `INSERT INTO accounts (id, token_sha256, cents)
		SELECT 'a' || n, sha256(('token-a' || n)::bytea), $2 FROM generate_series(0, $1 - 1) n`, accounts, opening)
	ok(t, err)
	return addr, db
}

// The accounts are a0 and up. That of a0 has the token "token-a0".
const (
	accounts = 12
	opening  = 1000 // cents in each
)

func databaseURL(addr string) string {
	return fmt.Sprintf("postgres://wallet@%s/postgres?sslmode=disable", addr)
}

func ok(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}
