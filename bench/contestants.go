package main

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"math"
	"net"
	"sync/atomic"
	"time"

	"github.com/bsm/redislock"
	"github.com/go-redsync/redsync/v4"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/google/uuid"
	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidislock"

	"github.com/redlatch/redlatch/core"
)

const (
	ours       = "redlatch"
	plain      = "plain recipe"
	redSync    = "redsync"
	autoPipe   = "redsync, AutoPipeline"
	fullDuplex = "redsync, AutoPipeline full duplex"
	unordered  = "redsync, AutoPipeline unordered"
	bsm        = "bsm/redislock"
	rueidisLib = "rueidislock"

	lease = 10 * time.Second
	poll  = time.Millisecond // far below the peers' defaults: shorter waits, more commands
)

// client is one process's lock client. lock waits until ctx ends.
type client struct {
	lock  func(ctx context.Context, name string) (unlock func() error, err error)
	close func()
}

// endpoint is where clients connect. If sent is set, it counts their commands.
type endpoint struct {
	addr    string
	cluster bool // addr is one node of a Cluster
	sent    *atomic.Int64
}

type contestant struct {
	name string
	open func(endpoint) (client, error)
}

var contestants = []contestant{
	{ours, openOurs},
	{plain, openPlain},
	{redSync, func(e endpoint) (client, error) {
		rdb := e.goRedis()
		return redsyncOn(rdb, rdb), nil
	}},
	{autoPipe, openPipelined(nil)},
	{fullDuplex, openPipelined(&redis.AutoPipelineOptions{FullDuplex: true})},
	{unordered, openPipelined(&redis.AutoPipelineOptions{Unordered: true, MaxConcurrentBatches: 4})},
	{bsm, openBSM},
	{rueidisLib, openRueidis},
}

func openPipelined(options *redis.AutoPipelineOptions) func(endpoint) (client, error) {
	return func(e endpoint) (client, error) {
		rdb := e.goRedis()
		pipelined, err := rdb.AutoPipelineWithOptions(options)
		return redsyncOn(pipelined, rdb), err
	}
}

func openOurs(e endpoint) (client, error) { return openOursWith(e) }

func openOursWith(e endpoint, opts ...core.Option) (client, error) {
	rdb := e.withPool(0)
	locker, err := core.New(rdb, opts...)
	return client{func(ctx context.Context, name string) (func() error, error) {
		k, err := locker.Lock(ctx, name)
		return func() error { return k.Unlock(ctx) }, err
	}, func() { _, _ = locker.Close(), rdb.Close() }}, err
}

// unlogged is for a Locker whose failures are expected, and counted.
var unlogged = core.WithLogger(slog.New(slog.DiscardHandler))

// newLocker returns a Locker on a default client.
func newLocker(addr string, opts ...core.Option) (l *core.Locker, closeIt func()) {
	rdb := endpoint{addr: addr}.withPool(0)
	l, err := core.New(rdb, opts...)
	if err != nil {
		panic(err) // the arguments are fixed
	}
	return l, func() { _, _ = l.Close(), rdb.Close() }
}

var compareAndDelete = redis.NewScript(`if redis.call("GET", KEYS[1]) == ARGV[1] then return redis.call("DEL", KEYS[1]) end return 0`)

// tryPlain is the recipe by hand. It returns a nil unlock if the name is taken.
func tryPlain(ctx context.Context, rdb redis.UniversalClient, name string) (unlock func() error, err error) {
	key, token := "lock:"+name, uuid.NewString()
	if ok, err := rdb.SetNX(ctx, key, token, lease).Result(); !ok {
		return nil, err
	}
	return func() error { return compareAndDelete.Run(context.WithoutCancel(ctx), rdb, []string{key}, token).Err() }, nil
}

func openPlain(e endpoint) (client, error) {
	rdb := e.goRedis()
	return client{func(ctx context.Context, name string) (func() error, error) {
		for {
			if unlock, err := tryPlain(ctx, rdb, name); unlock != nil || err != nil {
				return unlock, err
			}
			time.Sleep(poll)
		}
	}, func() { _ = rdb.Close() }}, nil
}

func redsyncOn(via, rdb redis.UniversalClient) client {
	rs := redsync.New(goredis.NewPool(via))
	opts := []redsync.Option{redsync.WithExpiry(lease), redsync.WithTries(math.MaxInt), redsync.WithRetryDelay(poll)}
	return client{func(ctx context.Context, name string) (func() error, error) {
		mutex := rs.NewMutex("lock:"+name, opts...)
		return func() error {
			_, err := mutex.Unlock()
			return err
		}, mutex.LockContext(ctx)
	}, func() { _ = rdb.Close() }}
}

func openBSM(e endpoint) (client, error) {
	rdb := e.goRedis()
	locks, opts := redislock.New(rdb), &redislock.Options{RetryStrategy: redislock.LinearBackoff(poll)}
	return client{func(ctx context.Context, name string) (func() error, error) {
		k, err := locks.Obtain(ctx, "lock:"+name, lease, opts)
		return func() error { return k.Release(context.Background()) }, err
	}, func() { _ = rdb.Close() }}, nil
}

func openRueidis(e endpoint) (client, error) {
	option := rueidis.ClientOption{InitAddress: []string{e.addr}, ForceSingleClient: !e.cluster}
	if e.sent != nil {
		option.DialCtxFn = func(ctx context.Context, addr string, _ *net.Dialer, _ *tls.Config) (net.Conn, error) {
			return e.dial(ctx, "tcp", addr)
		}
	}
	locker, err := rueidislock.NewLocker(rueidislock.LockerOption{
		ClientOption: option, KeyMajority: 1, NoLoopTracking: true, KeyValidity: lease, TryNextAfter: time.Second,
	})
	if err != nil {
		return client{}, err
	}
	return client{func(ctx context.Context, name string) (func() error, error) {
		_, release, err := locker.WithContext(ctx, name)
		return func() error { release(); return nil }, err
	}, locker.Close}, nil
}

// withPool returns go-redis's client with its defaults, which a size of 0 is one of.
func (e endpoint) withPool(size int) redis.UniversalClient {
	options := &redis.UniversalOptions{Addrs: []string{e.addr}, IsClusterMode: e.cluster, PoolSize: size}
	if e.sent != nil {
		options.Dialer = e.dial
	}
	return redis.NewUniversalClient(options)
}

// goRedis is a peer's client: it has a connection for each goroutine, since the
// default pool would hold a peer back as soon as the network is slow.
func (e endpoint) goRedis() redis.UniversalClient { return e.withPool(256) }

func (e endpoint) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	conn, err := (&net.Dialer{}).DialContext(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	return countingConn{conn, e.sent}, nil
}

// countingConn counts the RESP arrays that are written: one for each command.
type countingConn struct {
	net.Conn
	sent *atomic.Int64
}

func (c countingConn) Write(p []byte) (int, error) {
	n := bytes.Count(p, []byte("\r\n*"))
	if bytes.HasPrefix(p, []byte("*")) {
		n++
	}
	c.sent.Add(int64(n))
	return c.Conn.Write(p)
}

// openAll opens n clients, as n processes would.
func openAll(open func(endpoint) (client, error), e endpoint, n int) (clients []client, closeAll func(), err error) {
	closeAll = func() {
		for _, c := range clients {
			c.close()
		}
	}
	for range n {
		c, err := open(e)
		if err != nil {
			closeAll()
			return nil, nil, errors.Join(errors.New("open a client"), err)
		}
		clients = append(clients, c)
	}
	return clients, closeAll, nil
}
