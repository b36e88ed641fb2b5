// Command shop serves one shop from Gin, Echo and net/http, sends concurrent
// buyers at it with and without the lock, and prints what happened. It uses the
// Redis at REDIS_URL, or else an embedded one. With -serve it stays up. With
// -restart it runs a redis-server of its own, and restarts that empty.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/core/embedded"
)

func main() {
	serve := flag.Bool("serve", false, "stay up, and print curl lines to try")
	restart := flag.Bool("restart", false, "run redis-server, and show a retry after it has lost everything")
	flag.Parse()
	if err := run(*serve, *restart); err != nil {
		fmt.Fprintln(os.Stderr, "shop:", err)
		os.Exit(1)
	}
}

func run(serve, restart bool) error {
	if !restart {
		return runOn(os.Getenv("REDIS_URL"), serve, demonstrate)
	}
	own, err := startOwnRedis()
	if err != nil {
		return err
	}
	defer own.close()
	return runOn("unix://"+own.socket, serve, func(s *shop, urls []string) error {
		return errors.Join(demonstrate(s, urls), loseEverything(s, urls, own))
	})
}

func runOn(redisURL string, serve bool, demonstrate func(*shop, []string) error) error {
	rdb, disconnect, err := connect(redisURL)
	if err != nil {
		return err
	}
	defer disconnect()

	logger := slog.New(slog.DiscardHandler) // the demonstration prints what happened
	if serve {
		logger = slog.Default()
	}
	s := &shop{sold: map[string]int{}}
	var urls []string
	for _, router := range []func(*core.Locker) http.Handler{s.gin, s.echo, s.mux} {
		// A Locker each, as three instances would have.
		locker, err := core.New(rdb, core.WithPrefix("shop-example:"), core.WithLogger(logger))
		if err != nil {
			return err
		}
		defer locker.Close()
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return err
		}
		server := &http.Server{Handler: router(locker)}
		defer server.Close()
		go func() { _ = server.Serve(listener) }() // until Close
		urls = append(urls, "http://"+listener.Addr().String())
	}
	if err := demonstrate(s, urls); err != nil || !serve {
		return err
	}

	interrupted, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	fmt.Printf(`
Gin is at %[1]s, Echo at %[2]s and net/http at %[3]s. Try these, then press Ctrl-C:

curl -s --parallel --parallel-immediate -X POST %[1]s/refusing/hat %[2]s/refusing/hat %[3]s/refusing/hat
curl -s --parallel --parallel-immediate -X POST %[1]s/waiting/cap %[2]s/waiting/cap %[3]s/waiting/cap
curl -si -X POST -H 'Idempotency-Key: order-1' %[1]s/pay %[2]s/pay
`, urls[0], urls[1], urls[2])
	<-interrupted.Done()
	return nil
}

func connect(url string) (rdb redis.UniversalClient, disconnect func(), err error) {
	if url == "" {
		server, err := embedded.Start()
		if err != nil {
			return nil, nil, err
		}
		return server.Client(), func() { _ = server.Close() }, nil
	}
	options, err := redis.ParseURL(url)
	if err != nil {
		return nil, nil, fmt.Errorf("REDIS_URL: %w", err)
	}
	rdb = redis.NewClient(options)
	if err := rdb.Ping(context.Background()).Err(); err != nil {
		_ = rdb.Close()
		return nil, nil, fmt.Errorf("REDIS_URL: %w", err)
	}
	return rdb, func() { _ = rdb.Close() }, nil
}
