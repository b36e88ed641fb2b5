package main

import (
	"bytes"
	"context"
	"log/slog"
	"net"
	"slices"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core"
)

type closers []func()

func (c *closers) onClose(f func()) { *c = append(*c, f) }

func (c *closers) close() {
	for _, f := range slices.Backward(*c) {
		f()
	}
}

// endpoint is where clients connect. If sent is set, it counts their commands.
type endpoint struct {
	addr    string
	cluster bool // addr is one node of a Cluster
	sent    *atomic.Int64
}

// A session opens clients, and closes them all when its measurement is over.
type session struct {
	closers
	endpoint
	callers int
	weight  int // how many cycles one step stands for
}

// A way is how a rival uses go-redis.
type way struct {
	suffix   string
	pipeline *redis.AutoPipelineOptions
}

var (
	direct     = way{"", nil}
	pipelined  = way{", AutoPipeline", redis.DefaultBlockingAutoPipelineOptions()}
	fullDuplex = way{", AutoPipeline full duplex", &redis.AutoPipelineOptions{FullDuplex: true}}
	unordered  = way{", AutoPipeline unordered", &redis.AutoPipelineOptions{Unordered: true, MaxConcurrentBatches: 4}}
)

// redis returns a rival's client. It has a connection for each caller, since the default pool
// would hold a rival back as soon as the network is slow.
func (s *session) redis(w way) redis.UniversalClient {
	rdb := s.withPool(crowdOf)
	if w.pipeline == nil {
		return rdb
	}
	return must(rdb.AutoPipelineWithOptions(w.pipeline))
}

// locker returns a Locker on a default client.
func (s *session) locker(opts ...core.Option) *core.Locker {
	l := must(core.New(s.withPool(0), opts...))
	s.onClose(func() { _ = l.Close() })
	return l
}

// newLocker is for a scenario that needs no other client.
func newLocker(addr string, opts ...core.Option) (l *core.Locker, closeIt func()) {
	s := &session{endpoint: endpoint{addr: addr}}
	return s.locker(opts...), s.close
}

// unlogged is for a Locker whose failures are expected, and counted.
var unlogged = core.WithLogger(slog.New(slog.DiscardHandler))

// must is for a call whose arguments are fixed.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// withPool returns go-redis's client with its defaults, which a size of 0 is one of.
func (s *session) withPool(size int) redis.UniversalClient {
	options := &redis.UniversalOptions{Addrs: []string{s.addr}, IsClusterMode: s.cluster, PoolSize: size}
	if s.sent != nil {
		options.Dialer = s.dial
	}
	rdb := redis.NewUniversalClient(options)
	s.onClose(func() { _ = rdb.Close() })
	return rdb
}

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
