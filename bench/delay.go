package main

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"time"
)

// startDelay starts a proxy that adds 1 ms to each round trip. It is a process of
// its own, so that it does not queue behind the contestants' goroutines.
func startDelay(target string) (addr string, stop func(), err error) {
	self, err := os.Executable()
	if err != nil {
		return "", nil, err
	}
	cmd := exec.Command(self, "-delay-to", target)
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return "", nil, err
	}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return "", nil, err
	}
	if err := cmd.Start(); err != nil {
		return "", nil, err
	}
	addr, err = bufio.NewReader(stdout).ReadString('\n')
	return strings.TrimSpace(addr), func() { _, _ = stdin.Close(), cmd.Wait() }, err
}

// serveDelay is that process. It ends with its standard input.
func serveDelay(target string) error {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	fmt.Println(listener.Addr())
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go relay(client, target)
		}
	}()
	_, err = io.Copy(io.Discard, os.Stdin)
	return err
}

// relay delays each chunk without holding up the next, as a long wire does.
func relay(client net.Conn, target string) {
	defer client.Close()
	server, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	type chunk struct {
		data []byte
		due  time.Time
	}
	wire := make(chan chunk, 1024)
	defer close(wire)
	go func() { _, _ = io.Copy(client, server) }()
	go func() {
		defer server.Close()
		for c := range wire {
			time.Sleep(time.Until(c.due))
			_, _ = server.Write(c.data)
		}
	}()
	for buf := make([]byte, 64<<10); ; {
		n, err := client.Read(buf)
		if err != nil {
			return
		}
		wire <- chunk{append([]byte(nil), buf[:n]...), time.Now().Add(time.Millisecond)}
	}
}
