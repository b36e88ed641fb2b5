package main

import (
	"context"
	"crypto/tls"
	"errors"
	"math"
	"net"
	"slices"
	"time"

	"github.com/bsm/redislock"
	"github.com/go-redsync/redsync/v4"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/google/uuid"
	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidislock"
)

const (
	ours       = "redlatch"
	plain      = "plain recipe"
	redSync    = "redsync"
	bsm        = "bsm/redislock"
	rueidisLib = "rueidislock"

	lease = 10 * time.Second
	poll  = time.Millisecond // far below the peers' defaults: shorter waits, more commands
)

// A client is one process's way to lock a name. It waits until ctx ends.
type client func(ctx context.Context, name string) (unlock func() error, err error)

// A contestant is an implementation of the plain lock.
type contestant struct {
	name string
	kind kind
	open func(*session) (client, error)
}

var contestants = slices.Concat(
	[]contestant{{ours, aside, openOurs}},
	onGoRedis(plain, handWritten, recipeOn, direct, pipelined, fullDuplex, unordered),
	onGoRedis(redSync, peer, redsyncOn, direct, pipelined, unordered),
	onGoRedis(bsm, peer, bsmOn, direct, pipelined, unordered),
	[]contestant{{rueidisLib, peer, openRueidis}},
)

func onGoRedis(name string, of kind, on func(redis.UniversalClient) client, ways ...way) (all []contestant) {
	for _, w := range ways {
		all = append(all, contestant{name + w.suffix, of, func(s *session) (client, error) { return on(s.redis(w)), nil }})
	}
	return all
}

func openOurs(s *session) (client, error) {
	locker := s.locker()
	return func(ctx context.Context, name string) (func() error, error) {
		k, err := locker.Lock(ctx, name)
		return func() error { return k.Unlock(ctx) }, err
	}, nil
}

var (
	compareAndDelete = redis.NewScript(`if redis.call("GET", KEYS[1]) == ARGV[1] then return redis.call("DEL", KEYS[1]) end return 0`)

	errTaken = errors.New("the name or key is taken")
)

// tryPlain is the recipe by hand.
func tryPlain(ctx context.Context, rdb redis.UniversalClient, name string) (unlock func() error, err error) {
	key, token := "lock:"+name, uuid.NewString()
	if err := granted(rdb.SetNX(ctx, key, token, lease).Result()); err != nil {
		return nil, err
	}
	return func() error { return compareAndDelete.Run(context.WithoutCancel(ctx), rdb, []string{key}, token).Err() }, nil
}

func granted(ok bool, err error) error {
	if err == nil && !ok {
		return errTaken
	}
	return err
}

func recipeOn(rdb redis.UniversalClient) client {
	return func(ctx context.Context, name string) (func() error, error) {
		for {
			if unlock, err := tryPlain(ctx, rdb, name); !errors.Is(err, errTaken) {
				return unlock, err
			}
			time.Sleep(poll)
		}
	}
}

func redsyncOn(rdb redis.UniversalClient) client {
	rs := redsync.New(goredis.NewPool(rdb))
	opts := []redsync.Option{redsync.WithExpiry(lease), redsync.WithTries(math.MaxInt), redsync.WithRetryDelay(poll)}
	return func(ctx context.Context, name string) (func() error, error) {
		mutex := rs.NewMutex("lock:"+name, opts...)
		return func() error {
			_, err := mutex.Unlock()
			return err
		}, mutex.LockContext(ctx)
	}
}

func bsmOn(rdb redis.UniversalClient) client {
	locks, opts := redislock.New(rdb), &redislock.Options{RetryStrategy: redislock.LinearBackoff(poll)}
	return func(ctx context.Context, name string) (func() error, error) {
		k, err := locks.Obtain(ctx, "lock:"+name, lease, opts)
		return func() error { return k.Release(context.Background()) }, err
	}
}

func openRueidis(s *session) (client, error) {
	option := rueidis.ClientOption{InitAddress: []string{s.addr}, ForceSingleClient: !s.cluster}
	if s.sent != nil {
		option.DialCtxFn = func(ctx context.Context, addr string, _ *net.Dialer, _ *tls.Config) (net.Conn, error) {
			return s.dial(ctx, "tcp", addr)
		}
	}
	locker, err := rueidislock.NewLocker(rueidislock.LockerOption{
		ClientOption: option, KeyMajority: 1, NoLoopTracking: true, KeyValidity: lease, TryNextAfter: time.Second,
	})
	if err != nil {
		return nil, err
	}
	s.onClose(locker.Close)
	return func(ctx context.Context, name string) (func() error, error) {
		_, release, err := locker.WithContext(ctx, name)
		return func() error { release(); return nil }, err
	}, nil
}

// openAll opens n clients, as n processes would.
func (s *session) openAll(open func(*session) (client, error), n int) (clients []client, _ error) {
	for range n {
		c, err := open(s)
		if err != nil {
			return nil, err
		}
		clients = append(clients, c)
	}
	return clients, nil
}
