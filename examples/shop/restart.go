package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

// ownRedis is a redis-server of the demonstration's own. It saves nothing.
type ownRedis struct {
	socket  string
	process *exec.Cmd
}

func startOwnRedis() (*ownRedis, error) {
	dir, err := os.MkdirTemp("", "shop")
	if err != nil {
		return nil, err
	}
	r := &ownRedis{socket: filepath.Join(dir, "redis.sock")}
	if err := r.start(); err != nil {
		r.close()
		return nil, fmt.Errorf("-restart needs redis-server: %w", err)
	}
	return r, nil
}

func (r *ownRedis) start() error {
	process := exec.Command("redis-server", "--port", "0", "--unixsocket", r.socket, "--save", "", "--dir", filepath.Dir(r.socket))
	if err := process.Start(); err != nil {
		return err
	}
	r.process = process
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	for ; ; time.Sleep(10 * time.Millisecond) {
		conn, err := new(net.Dialer).DialContext(ctx, "unix", r.socket)
		if err == nil {
			return conn.Close()
		} else if ctx.Err() != nil {
			return err
		}
	}
}

func (r *ownRedis) kill() {
	if r.process != nil {
		_ = r.process.Process.Kill()
		_ = r.process.Wait()
	}
}

func (r *ownRedis) close() {
	r.kill()
	_ = os.RemoveAll(filepath.Dir(r.socket))
}

// loseEverything pays at one server, and retries at another once Redis has come back empty.
func loseEverything(s *shop, urls []string, redis *ownRedis) error {
	fmt.Print("\nA payment is made, Redis restarts empty, and the payment is retried at another server:\n\n")
	key, before := rand.Text(), s.charge(0)
	if err := show("the payment", urls[0]+"/pay", key); err != nil {
		return err
	}
	redis.kill()
	if err := redis.start(); err != nil {
		return err
	}
	if err := errors.Join(show("a new sale", urls[1]+"/refusing/hat", ""), show("the retry", urls[1]+"/pay", key)); err != nil {
		return err
	}
	charged := s.charge(0) - before
	fmt.Printf("\nSent twice: charged %d.\n", charged)
	if charged != 1 {
		return errors.New("the payment was not charged exactly once")
	}
	return nil
}

func show(what, url, key string) error {
	response, err := post(url, key)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	text := strings.TrimSpace(string(body))
	if seconds := response.Header.Get("Retry-After"); seconds != "" {
		text = "try again in " + seconds + " s"
	} else if response.Header.Get("Idempotent-Replayed") != "" {
		text += " (replayed)"
	}
	fmt.Printf("%s: %d %s\n", what, response.StatusCode, text)
	return err
}
