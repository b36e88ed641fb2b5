package rig

import (
	"context"
	"io"
	"net"
	"slices"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/internal/redistest"
)

// Fault is [redistest.Proxy.Set] for the Locker of a Site in fake time. The rule may give
// Pass, Reset or DropReply.
func (s *Site) Fault(rule redistest.Rule) {
	if s.network == nil {
		panic("a Site on sockets has no faults")
	}
	s.rule.Store(&rule)
}

// Outage is the rule by which nothing reaches Redis.
var Outage = redistest.Always(redistest.Reset)

// OutageOf is the rule by which only these operations do not reach Redis.
func OutageOf(ops ...string) redistest.Rule {
	return func(request []byte) redistest.Fault {
		if slices.ContainsFunc(ops, func(op string) bool { return redistest.Carries(request, op) }) {
			return redistest.Reset
		}
		return redistest.Pass
	}
}

func (s *Site) faultyClient() *redis.Client {
	direct := s.Redis.Options()
	return redis.NewClient(&redis.Options{Addr: direct.Addr, PoolSize: direct.PoolSize, Dialer: func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := direct.Dialer(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return &faulty{Conn: conn, rule: &s.rule}, nil
	}})
}

type faulty struct {
	net.Conn
	rule     *atomic.Pointer[redistest.Rule]
	dropping atomic.Bool
}

func (c *faulty) Write(request []byte) (int, error) {
	fault := redistest.Pass
	if rule := c.rule.Load(); rule != nil && *rule != nil {
		fault = (*rule)(request)
	}
	switch fault {
	case redistest.Pass:
	case redistest.Reset:
		return len(request), c.Close()
	case redistest.DropReply:
		c.dropping.Store(true)
	default:
		panic("no such fault in fake time")
	}
	return c.Conn.Write(request)
}

func (c *faulty) Read(reply []byte) (int, error) {
	n, err := c.Conn.Read(reply)
	if c.dropping.Load() {
		_ = c.Close()
		return 0, io.EOF
	}
	return n, err
}
