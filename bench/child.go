package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"os"
	"os/exec"
	"strings"
)

const (
	roleEnv   = "REDLATCH_BENCH_ROLE"
	targetEnv = "REDLATCH_BENCH_TARGET"

	delayRole   = "delay"
	gigabitRole = "gigabit"
	shopRole    = "shop"
)

// roles are the servers that this program can be, in front of the Redis at target.
var roles = map[string]func(listener net.Listener, target string) error{
	delayRole:   serveDelay,
	gigabitRole: serveGigabit,
	shopRole:    serveShop,
}

// child is this program run again, as a server on loopback.
type child struct {
	addr string
	cmd  *exec.Cmd
}

func spawn(role, target string, env ...string) (*child, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(self)
	cmd.Env = append(append(os.Environ(), roleEnv+"="+role, targetEnv+"="+target), env...)
	cmd.Stderr = os.Stderr
	if _, err := cmd.StdinPipe(); err != nil { // it closes when this process ends
		return nil, err
	}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	addr, err := bufio.NewReader(stdout).ReadString('\n')
	if err != nil {
		return nil, errors.Join(err, cmd.Wait())
	}
	return &child{strings.TrimSpace(addr), cmd}, nil
}

func (c *child) kill() { _ = c.cmd.Process.Kill() }

func (c *child) stop() {
	c.kill()
	_ = c.cmd.Wait()
}

// peakMemory is the most bytes that the child has had resident. It is NaN once the
// child has ended, and on systems other than Linux.
func (c *child) peakMemory() float64 {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", c.cmd.Process.Pid))
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	var kibibytes float64
	if _, err := fmt.Sscan(rest, &kibibytes); err != nil {
		return math.NaN()
	}
	return kibibytes * 1024
}

// play is the child's side. It ends with its standard input.
func play(role string) error {
	serve, ok := roles[role]
	if !ok {
		return fmt.Errorf("there is no role %q", role)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	fmt.Println(listener.Addr())
	ended := make(chan error, 2)
	go func() { ended <- serve(listener, os.Getenv(targetEnv)) }()
	go func() {
		_, err := io.Copy(io.Discard, os.Stdin)
		ended <- err
	}()
	return <-ended
}
