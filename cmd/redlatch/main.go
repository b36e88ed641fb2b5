package main

import (
	"context"
	"errors"
	"flag"
	"log/slog"
	"os"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/redlatch/redlatch/core"
)

func main() {
	serveAsHelper()
	logging.Disable() // what go-redis would log comes back as an error

	in, err := parse(os.Args[1:])
	if errors.Is(err, flag.ErrHelp) {
		err = printHelp()
	} else if err == nil {
		err = in.execute(context.Background())
	}
	os.Exit(report(err, in.url))
}

// A session is an invocation with its connection to Redis.
type session struct {
	*invocation
	client redis.UniversalClient
	locker *core.Locker
}

func (in *invocation) execute(ctx context.Context) error {
	target, err := parseTarget(in.url)
	if err != nil {
		return err
	}
	if target.tls, err = in.tls.load(target); err != nil {
		return err
	}
	if err := in.validate(target); err != nil {
		return err
	}
	if err := target.identify(ctx); err != nil {
		return err
	}
	return target.explain(ctx, in.withSession(ctx, target, in.command.do))
}

// validate has the library judge the flags and arguments, so that bad ones are reported whether or
// not Redis is up. Its calls check theirs first, and send nothing if their context has ended.
func (in *invocation) validate(target *target) error {
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	if err := in.withSession(ended, target, in.command.validate); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}

func (in *invocation) withSession(ctx context.Context, target *target, do action) error {
	client := target.newClient()
	defer client.Close()
	opts := []core.Option{core.WithPrefix(in.prefix), core.WithReplicas(in.replicas),
		core.WithFailoverGrace(in.grace), core.WithLogger(slog.New(slog.DiscardHandler))}
	if in.unguarded {
		opts = append(opts, core.WithoutLossGuard())
	}
	locker, err := core.New(client, opts...)
	if err != nil {
		return err
	}
	defer locker.Close()
	return do(&session{in, client, locker}, ctx)
}
