// Wallet is a payment service in which a transfer happens once, whatever crashes.
// README.md says how to run it.
package main

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"log"
	"net/http"
	"os"
	"os/signal"
	"strconv"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/core/embedded"
)

//go:embed schema.sql
var schema string

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	db, err := openDatabase(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		return err
	}
	defer db.Close()
	rdb, closeRedis, err := openRedis(os.Getenv("REDIS_URL"))
	if err != nil {
		return err
	}
	defer func() { _ = closeRedis() }()
	locker, err := core.New(rdb)
	if err != nil {
		return err
	}

	server := &http.Server{Addr: cmp.Or(os.Getenv("ADDR"), "127.0.0.1:8080"), Handler: routes(db, locker), ReadTimeout: 10 * time.Second}
	failed := make(chan error, 1)
	go func() { failed <- server.ListenAndServe() }()
	log.Print("serving on ", server.Addr)
	select {
	case err = <-failed:
	case <-ctx.Done():
	}

	// The order matters. First the requests end. Then the Locker waits until Redis has
	// every answer and release. Only then do the deferred calls close the clients.
	grace, cancel := context.WithTimeout(context.Background(), 25*time.Second)
	defer cancel()
	return errors.Join(err, server.Shutdown(grace), locker.Shutdown(grace))
}

func openDatabase(ctx context.Context, url string) (*pgxpool.Pool, error) {
	if url == "" {
		return nil, errors.New("set DATABASE_URL, as in postgres://localhost/wallet")
	}
	config, err := pgxpool.ParseConfig(url)
	if err != nil {
		return nil, err
	}
	// A paused process loses its lock in Redis. It must not keep its rows locked either.
	config.ConnConfig.RuntimeParams["idle_in_transaction_session_timeout"] = strconv.FormatInt(lease.Milliseconds(), 10)
	db, err := pgxpool.NewWithConfig(ctx, config)
	if err != nil {
		return nil, err
	}
	if _, err := db.Exec(ctx, schema); err != nil {
		db.Close()
		return nil, err
	}
	return db, nil
}

func openRedis(url string) (_ redis.UniversalClient, closeIt func() error, _ error) {
	if url == "" {
		log.Print("REDIS_URL is not set: using the embedded Redis, which serves one instance only")
		server, err := embedded.Start()
		if err != nil {
			return nil, nil, err
		}
		return server.Client(), server.Close, nil
	}
	options, err := redis.ParseURL(url)
	if err != nil {
		return nil, nil, errors.New("REDIS_URL is not a URL such as redis://localhost:6379") // err may show the password
	}
	rdb := redis.NewClient(options)
	return rdb, rdb.Close, nil
}
