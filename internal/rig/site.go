// Package rig puts the middlewares behind an HTTP server and a client, for the tests of
// httplock and the conformance suite. It uses only the public API.
//
// A test runs in one of two ways. With [Real] it has sockets and a redis-server, and may only
// wait for events. With [InFakeTime] it has neither, and may sleep, let leases and timeouts
// run out, and break the connections to Redis. A test in which a waiter is handed a lock needs
// fake time too, since that first lease is short whatever the TTL.
package rig

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/core/embedded"
	"github.com/redlatch/redlatch/internal/redistest"
)

var (
	bg       = context.Background()
	prefixes atomic.Int64

	shared       *redistest.Server
	launchShared = sync.OnceValue(func() (err error) {
		shared, err = redistest.Launch()
		return err
	})
)

// Main is [redistest.Main] for a package whose tests use [Real].
func Main(m *testing.M, roles map[string]func([]byte) error) {
	redistest.Main(m, roles, func() {
		if shared != nil {
			shared.Close()
		}
	})
}

// A Site is one test's Locker, under a Redis prefix of its own, with its servers and its client.
type Site struct {
	*testing.T
	Framework Framework // of Router and Serve; ServeMux unless the test sets another
	Locker    *core.Locker
	Redis     *redis.Client // for the test's own commands
	Prefix    string
	Client    *http.Client
	Runs      atomic.Int64 // of the handlers given to Router and Serve
	Logs      redistest.Transcript

	network *network // nil on sockets
	rule    atomic.Pointer[redistest.Rule]
}

// Real returns a Site on the redis-server that the process's tests share.
func Real(t *testing.T, opts ...core.Option) *Site {
	redistest.Require(t)
	if err := launchShared(); err != nil {
		t.Fatal(err)
	}
	return At(t, shared.Addr, opts...)
}

// At returns a Site on the redis-server at addr. Its timeouts outlast a busy machine's stalls.
func At(t *testing.T, addr string, opts ...core.Option) *Site {
	s := &Site{T: t, Redis: Connect(addr)}
	s.open(s.Redis, &http.Transport{}, append([]core.Option{core.WithTimeout(redistest.Patience)}, opts...))
	s.Client.Timeout = 2 * redistest.Patience
	return s
}

// Connect returns a client whose timeouts outlast a busy machine's stalls.
func Connect(addr string) *redis.Client {
	return redis.NewClient(&redis.Options{Addr: addr, DialTimeout: redistest.Patience, ReadTimeout: redistest.Patience})
}

// InFakeTime runs a test in a [synctest] bubble, on an embedded Redis of its own.
func InFakeTime(t *testing.T, test func(*Site), opts ...core.Option) {
	synctest.Test(t, func(t *testing.T) {
		server, err := embedded.StartInMemory()
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = server.Close() })
		test(InMemory(t, server.Client().(*redis.Client), opts...))
	})
}

// InMemory returns a Site that opens no socket, for a test in a bubble. Its Locker has
// connections of its own to the server of rdb, which [Site.Fault] can break.
func InMemory(t *testing.T, rdb *redis.Client, opts ...core.Option) *Site {
	s := &Site{T: t, Redis: rdb, network: &network{}}
	t.Cleanup(func() { time.Sleep(time.Minute) }) // a bubble's clock stops with its test, and net/http sleeps before some closes
	s.open(s.faultyClient(), &http.Transport{DialContext: s.network.dial}, opts)
	s.Client.Timeout = 10 * time.Minute
	return s
}

func (s *Site) open(rdb *redis.Client, transport *http.Transport, opts []core.Option) {
	transport.DisableCompression = true
	s.Framework, s.Prefix, s.Client = ServeMux, fmt.Sprintf("t%d:", prefixes.Add(1)), &http.Client{Transport: transport}
	logger := slog.New(slog.NewTextHandler(&s.Logs, nil))
	var err error
	s.Locker, err = core.New(rdb, append([]core.Option{core.WithPrefix(s.Prefix), core.WithLogger(logger)}, opts...)...)
	s.OK(err)
	s.Cleanup(func() {
		s.Client.CloseIdleConnections()
		_ = s.Locker.Close()
		_ = rdb.Close()
	})
}

// OK fails the test at an error.
func (s *Site) OK(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

// Equal fails the test unless got is want.
func Equal[T comparable](tb testing.TB, got, want T) {
	tb.Helper()
	if got != want {
		tb.Fatalf("got %#v, want %#v", got, want)
	}
}
