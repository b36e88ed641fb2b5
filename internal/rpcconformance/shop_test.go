package rpcconformance

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"google.golang.org/genproto/googleapis/rpc/errdetails"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/examples/rpc/payv1"
	"github.com/redlatch/redlatch/internal/redistest"
	"github.com/redlatch/redlatch/rpclock"
)

var (
	bg = context.Background()

	redisServer *redistest.Server
	launch      = sync.OnceFunc(func() { redisServer = must(redistest.Launch()) })
	prefixes    atomic.Int64
)

func TestMain(m *testing.M) {
	redistest.Main(m, map[string]func([]byte) error{"instance": redistest.Role(instance)}, func() {
		if redisServer != nil {
			redisServer.Close()
		}
	})
}

// A shop is one test's service. Its leases and timeouts outlast any stall.
type shop struct {
	*testing.T
	transport
	prefix string
	locker *core.Locker
	logs   redistest.Transcript
	addr   string

	runs, written atomic.Int64 // of the handler; bytes to clients
}

func newShop(t *testing.T, on transport) *shop {
	redistest.Require(t)
	launch()
	s := &shop{T: t, transport: on, prefix: fmt.Sprint("t", prefixes.Add(1), ":")}
	s.locker = s.lockerOn(redisServer.Admin)
	return s
}

func (s *shop) lockerOn(rdb redis.UniversalClient) *core.Locker {
	l := must(core.New(rdb, core.WithPrefix(s.prefix), core.WithTimeout(time.Minute), core.WithLogger(slog.New(slog.NewTextHandler(&s.logs, nil)))))
	s.Cleanup(func() { _ = l.Close() })
	return l
}

// onEach runs a test on each transport.
func onEach(t *testing.T, test func(*shop)) {
	t.Parallel()
	for _, on := range transports {
		t.Run(on.name, func(t *testing.T) {
			t.Parallel()
			test(newShop(t, on))
		})
	}
}

func guardOf(constructor, pattern string, opts []rpclock.Option) guard {
	return guard{constructor, pattern, append([]rpclock.Option{rpclock.WithTTL(time.Hour)}, opts...), []string{charge}}
}

func idempotent(opts ...rpclock.Option) guard {
	return guardOf("Idempotent", "pay:{field:account}", opts)
}
func lock(opts ...rpclock.Option) guard { return guardOf("Lock", "account:{field:account}", opts) }

// A work is a handler, less its receipt. It is told which run it is.
type work func(ctx context.Context, run int64) error

func pays(context.Context, int64) error { return nil }

// open serves the shop. Calls go to the last server that it has opened.
func (s *shop) open(do work, guards ...guard) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	s.addr = listener.Addr().String()
	s.Cleanup(s.serve(counting{listener, &s.written}, s.locker, guards, func(ctx context.Context, request *payv1.ChargeRequest) (*payv1.Receipt, error) {
		run := s.runs.Add(1)
		return &payv1.Receipt{Number: run, Note: request.GetLabels()["note"]}, do(ctx, run)
	}))
}

type counting struct {
	net.Listener
	written *atomic.Int64
}

func (l counting) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return countingConn{conn, l.written}, err
}

type countingConn struct {
	net.Conn
	written *atomic.Int64
}

func (c countingConn) Write(data []byte) (int, error) {
	c.written.Add(int64(len(data)))
	return c.Conn.Write(data)
}

func payment(changes ...func(*payv1.ChargeRequest)) *payv1.ChargeRequest {
	request := &payv1.ChargeRequest{Account: "ann", Cents: 1999}
	for _, change := range changes {
		change(request)
	}
	return request
}

const paymentKey = "pay:ann:k1"

var withKey = []string{"idempotency-key", "k1"}

func (s *shop) send(request *payv1.ChargeRequest, metadata ...string) answer {
	return s.client(s.Context(), s.addr, charge, request, metadata)
}

// pay sends the usual payment, with the usual key.
func (s *shop) pay() answer { return s.send(payment(), withKey...) }

func (s *shop) payLater(ctx context.Context) <-chan answer {
	done, addr := make(chan answer, 1), s.addr
	go func() { done <- s.client(ctx, addr, charge, payment(), withKey) }()
	return done
}

// String is "receipt 1", a code, or a code and a refusal's reason; and "replayed" if it is.
func (a answer) String() string {
	text := a.code.String()
	if a.code == 0 {
		text = fmt.Sprint("receipt ", a.receipt.GetNumber())
	}
	for _, detail := range a.details {
		if info, ok := detail.(*errdetails.ErrorInfo); ok && info.GetDomain() == rpclock.Domain {
			text += " " + info.GetReason()
		}
	}
	if a.replayed == "true" {
		text += " replayed"
	}
	return text
}

const unknown = "Internal outcome_unknown"

func (s *shop) gets(got answer, want string) answer {
	s.Helper()
	if got.String() != want {
		s.Fatalf("got %s (%q), want %s\n%s", got, got.message, want, s.logs.String())
	}
	return got
}

func (s *shop) ran(want int64) {
	s.Helper()
	if got := s.runs.Load(); got != want {
		s.Fatalf("the handler ran %d times, want %d", got, want)
	}
}

func (s *shop) mentions(text, want string) {
	s.Helper()
	if !strings.Contains(text, want) {
		s.Fatalf("%q lacks %q", text, want)
	}
}

func (s *shop) ok(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *shop) hold(name string) *core.Lock {
	s.Helper()
	k, err := s.locker.TryLock(bg, name, core.WithTTL(time.Hour))
	s.ok(err)
	return k
}

func (s *shop) awaitWaiters(name string, n int) {
	s.Helper()
	redistest.Await(s, "calls wait", func() bool { return must(s.locker.Inspect(bg, name)).Waiters == n })
}

// A gate is a work that says when it has begun, and ends when it is let. It fails if its context has ended by then.
type gate struct {
	begun chan context.Context
	let   func()
	open  chan struct{}
}

func (s *shop) gate() *gate {
	g := &gate{begun: make(chan context.Context, 8), open: make(chan struct{})}
	g.let = sync.OnceFunc(func() { close(g.open) })
	s.Cleanup(g.let)
	return g
}

func (g *gate) work(ctx context.Context, _ int64) error {
	g.begun <- ctx
	<-g.open
	return ctx.Err()
}
