// Package redistest starts real Redis servers on loopback, and puts faults
// between them and their clients. It is for tests and benchmarks.
package redistest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
)

// BinaryEnv names the environment variable that picks the server to run, in
// place of redis-server from PATH.
const BinaryEnv = "REDLATCH_REDIS_SERVER"

// Binary finds the server program.
func Binary() (string, error) {
	if path := os.Getenv(BinaryEnv); path != "" {
		return exec.LookPath(path)
	}
	return exec.LookPath("redis-server")
}

// Require skips the test if there is no server program, and fails it instead in
// CI or if one was asked for by name.
func Require(tb testing.TB) {
	tb.Helper()
	if _, err := Binary(); err != nil {
		if os.Getenv("CI") == "true" || os.Getenv(BinaryEnv) != "" {
			tb.Fatalf("this test needs a real Redis: %v", err)
		}
		tb.Skip("skipped: this test needs redis-server on PATH")
	}
}

// Server is one redis-server process.
type Server struct {
	Addr  string
	Admin *redis.Client // for the test's own commands

	dir    string
	args   []string
	cmd    *exec.Cmd
	exited chan struct{}
}

// Start starts a server that ends with the test. Each line is a line of its
// configuration file.
func Start(tb testing.TB, lines ...string) *Server {
	tb.Helper()
	Require(tb)
	s, err := Launch(lines...)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(s.Close)
	return s
}

// Launch is Start for callers that Close the server themselves.
func Launch(lines ...string) (*Server, error) {
	var err error
	for range 3 { // another process can take a port before the server binds it
		s := &Server{}
		if err = s.configure(lines); err == nil {
			err = s.Restart()
		}
		if err == nil {
			return s, nil
		}
		s.Close()
	}
	return nil, err
}

func (s *Server) configure(lines []string) (err error) {
	if s.dir, err = os.MkdirTemp("", "redistest"); err != nil {
		return err
	}
	port := FreePort()
	s.Addr = "127.0.0.1:" + port
	s.Admin = redis.NewClient(&redis.Options{Addr: s.Addr, DialerRetries: 1, PoolSize: 100})
	s.args = []string{filepath.Join(s.dir, "redis.conf")}
	conf := "bind 127.0.0.1\nport " + port + "\nlogfile log\n"
	if len(lines) > 0 && strings.HasPrefix(lines[0], "sentinel ") {
		s.args = append(s.args, "--sentinel")
	} else {
		conf += "save \"\"\nrepl-diskless-sync-delay 0\n"
	}
	return os.WriteFile(s.args[0], []byte(conf+strings.Join(lines, "\n")+"\n"), 0o600)
}

// Restart kills the server if it runs, and starts it at the same address.
func (s *Server) Restart() error {
	s.Kill()
	binary, err := Binary()
	if err != nil {
		return err
	}
	cmd, exited := exec.Command(binary, s.args...), make(chan struct{})
	cmd.Dir = s.dir
	EndWithParent(cmd)
	if err := cmd.Start(); err != nil {
		return err
	}
	s.cmd, s.exited = cmd, exited
	go func() {
		_ = cmd.Wait()
		close(exited)
	}()
	// The log, not the port, says that it is this process that listens.
	log, pid := filepath.Join(s.dir, "log"), strconv.Itoa(cmd.Process.Pid)+":"
	var text []byte
	up := false
	Poll(func() bool {
		text, _ = os.ReadFile(log)
		for line := range strings.Lines(string(text)) {
			up = up || strings.HasPrefix(line, pid) && (strings.Contains(line, "eady to accept") || strings.Contains(line, "+monitor"))
		}
		select {
		case <-exited:
			return true
		default:
			return up
		}
	})
	if !up {
		return fmt.Errorf("%s did not start:\n%s", binary, text)
	}
	return nil
}

// RestartEmpty is Restart without the snapshot that SAVE may have left.
func (s *Server) RestartEmpty() error {
	s.Kill()
	return errors.Join(os.RemoveAll(filepath.Join(s.dir, "dump.rdb")), s.Restart())
}

// Kill ends the process as a crash would.
func (s *Server) Kill() {
	if s.cmd != nil {
		_ = s.cmd.Process.Kill()
		<-s.exited
	}
}

// Process is the running process, for signals.
func (s *Server) Process() *os.Process { return s.cmd.Process }

// Close kills the server and removes its files.
func (s *Server) Close() {
	if s.Admin != nil {
		_ = s.Admin.Close()
	}
	s.Kill()
	_ = os.RemoveAll(s.dir)
}

// Info returns one field of INFO, or "" if the server does not answer.
func (s *Server) Info(field string) string {
	text := s.Admin.Info(context.Background()).Val()
	_, rest, _ := strings.Cut(text, "\n"+field+":")
	value, _, _ := strings.Cut(rest, "\r")
	return value
}

// CatchUp waits until this replica has all that its master has written so far.
func (s *Server) CatchUp(master *Server) error {
	written, err := strconv.ParseInt(master.Info("master_repl_offset"), 10, 64)
	if err != nil {
		return err
	}
	if !Poll(func() bool {
		applied, err := strconv.ParseInt(s.Info("slave_repl_offset"), 10, 64)
		return err == nil && applied >= written && s.Info("master_link_status") == "up" // offsets are 0 before a first sync
	}) {
		return errors.New("the replica did not catch up")
	}
	return nil
}

// CutReplication drops this replica's link, and has it log in to its master as a
// user that does not exist until AllowReplication. It stays a replica that can be
// promoted, and clients and other nodes still reach both servers.
func (s *Server) CutReplication() error {
	return errors.Join(s.logInAs("nobody"), s.Admin.ClientKillByFilter(context.Background(), "type", "master").Err())
}

// AllowReplication undoes CutReplication.
func (s *Server) AllowReplication() error { return s.logInAs("") }

func (s *Server) logInAs(user string) error {
	ctx := context.Background()
	return errors.Join(s.Admin.ConfigSet(ctx, "masteruser", user).Err(), s.Admin.ConfigSet(ctx, "masterauth", user).Err())
}

// Port is the port part of Addr.
func (s *Server) Port() string { return s.Addr[strings.IndexByte(s.Addr, ':')+1:] }

var ports struct {
	sync.Mutex
	next     int
	reserved []net.PacketConn
}

// busOffset is how far above its own port a Cluster node listens to the others.
const busOffset = 10000

// FreePort picks from below the range that systems hand to outgoing connections,
// so that a killed server finds its port free again. Each process starts
// elsewhere in it. The Cluster bus port that goes with it is free too.
func FreePort() string {
	ports.Lock()
	defer ports.Unlock()
	for range busOffset {
		ports.next++
		port := 10000 + (os.Getpid()*997+ports.next)%busOffset
		if reserve(port) && isFree(port) && isFree(port+busOffset) {
			return strconv.Itoa(port)
		}
	}
	panic("no free loopback port")
}

// reserve keeps other test processes from a port until this one ends, by holding the UDP port of
// that number. Else one could take it while its server is down, and get that server's clients.
// ports must be locked.
func reserve(port int) bool {
	conn, err := net.ListenPacket("udp", "127.0.0.1:"+strconv.Itoa(port))
	if err == nil {
		ports.reserved = append(ports.reserved, conn)
	}
	return err == nil
}

func isFree(port int) bool {
	listener, err := net.Listen("tcp", "127.0.0.1:"+strconv.Itoa(port))
	return err == nil && listener.Close() == nil
}

// Patience bounds every wait for something that must happen.
const Patience = 30 * time.Second

// Poll waits for a state that announces itself by no event.
func Poll(reached func() bool) bool {
	for start, pause := time.Now(), time.Millisecond; !reached(); pause = min(2*pause, 25*time.Millisecond) {
		if time.Since(start) > Patience {
			return false
		}
		time.Sleep(pause)
	}
	return true
}

// Await is Poll that fails the test.
func Await(tb testing.TB, what string, reached func() bool) {
	tb.Helper()
	if !Poll(reached) {
		tb.Fatalf("gave up waiting until %s", what)
	}
}

// Receive waits for a channel, and fails the test if nothing comes.
func Receive[T any](tb testing.TB, ch <-chan T) T {
	tb.Helper()
	select {
	case value := <-ch:
		return value
	case <-time.After(Patience):
		tb.Fatal("gave up waiting for an event")
		panic("unreachable")
	}
}
