package rpcconformance

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"connectrpc.com/connect"
	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/connectlock"
	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/examples/rpc/payv1"
	"github.com/redlatch/redlatch/httplock"
	"github.com/redlatch/redlatch/internal/redistest"
	"github.com/redlatch/redlatch/rpclock"
)

func TestARouteAndAMethodOnOneAccountExcludeEachOther(t *testing.T) {
	const account = "Zoë: a/b {1}"
	request := payment(func(r *payv1.ChargeRequest) { r.Account = account })
	onEach(t, func(s *shop) {
		post := func(inside func()) int {
			w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/", strings.NewReader(`{"account":"`+account+`"}`))
			httplock.Lock(s.locker, "account:{json:account}", httplock.WithTTL(time.Hour))(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { inside() })).ServeHTTP(w, r)
			return w.Code
		}
		s.open(func(context.Context, int64) error {
			if status := post(func() {}); status != http.StatusConflict {
				return fmt.Errorf("the route answers %d", status)
			}
			return nil
		}, lock())
		if status := post(func() { s.gets(s.send(request), "Aborted lock_held") }); status != http.StatusOK {
			s.Fatal(status)
		}
		s.gets(s.send(request), "receipt 1")
	})
}

// hook sees each pipeline and command of a client before it is sent.
type hook func(cmds ...redis.Cmder)

func (hook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (h hook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error { h(cmd); return next(ctx, cmd) }
}

func (h hook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error { h(cmds...); return next(ctx, cmds) }
}

func (s *shop) hooked(h hook) {
	rdb := redis.NewClient(&redis.Options{Addr: redisServer.Addr})
	s.Cleanup(func() { _ = rdb.Close() })
	rdb.AddHook(h)
	s.locker = s.lockerOn(rdb)
}

func TestAFirstCallTakesTwoRoundTripsAndAReplayOne(t *testing.T) {
	onEach(t, func(s *shop) {
		var trips atomic.Int64
		s.hooked(func(cmds ...redis.Cmder) {
			if strings.Contains(fmt.Sprint(cmds[0].Args()), paymentKey) {
				trips.Add(1)
			}
		})
		s.open(pays, idempotent())
		s.gets(s.send(payment(), "idempotency-key", "warm-up"), "receipt 1")
		for _, want := range []int64{2, 1} {
			if s.pay(); trips.Swap(0) != want {
				s.Errorf("it did not take %d", want)
			}
		}
	})
}

// A large response would be on its way before the handler has returned, were it not held back.
func TestAClientHasNothingUntilTheAnswerIsStoredAndTheLockFree(t *testing.T) {
	onEach(t, func(s *shop) {
		var ends, early atomic.Int64
		s.hooked(func(cmds ...redis.Cmder) {
			if args := cmds[0].Args(); slices.Contains(args, "store") || slices.Contains(args, "release") {
				ends.Add(1)
				early.Add(s.written.Load())
			}
		})
		s.open(pays, idempotent(), lock())
		s.gets(s.send(payment(func(r *payv1.ChargeRequest) { r.Labels = map[string]string{"note": bulky} }), withKey...), "receipt 1")
		if ends.Load() < 2 || early.Load() > 1000 || s.written.Load() < 10_000 {
			s.Errorf("%d of %d bytes were sent before its %d ends", early.Load(), s.written.Load(), ends.Load())
		}
	})
}

// bulky does not compress away.
var bulky = func() (text string) {
	for range 2000 {
		text += rand.Text()
	}
	return text
}()

func TestABusyLockInsideIdempotentIsNoAttempt(t *testing.T) {
	onEach(t, func(s *shop) {
		s.open(func(ctx context.Context, _ int64) error {
			return map[bool]error{true: errors.New("a refusal was counted")}[rpclock.Attempt(ctx) != 1]
		}, idempotent(), lock())
		held := s.hold("account:ann")
		s.gets(s.pay(), "Aborted lock_held")
		s.ok(held.Unlock(bg))
		s.gets(s.pay(), "receipt 1")
	})
}

func TestAHangUpEndsAWaitForALock(t *testing.T) {
	onEach(t, func(s *shop) {
		s.open(pays, lock(rpclock.WithWait(time.Hour)))
		held := s.hold("account:ann")
		ctx, hangUp := context.WithCancel(bg)
		gone := s.payLater(ctx)
		s.awaitWaiters("account:ann", 1)
		hangUp()
		redistest.Receive(s, gone)
		s.awaitWaiters("account:ann", 0)
		patient := s.payLater(bg)
		s.awaitWaiters("account:ann", 1)
		s.ok(held.Unlock(bg))
		s.gets(redistest.Receive(s, patient), "receipt 1")
	})
}

func TestACartLocksEachItem(t *testing.T) {
	cart := payment(func(r *payv1.ChargeRequest) {
		r.Items = []*payv1.Item{{Sku: "a", Warehouse: 1}, {Sku: "b", Warehouse: -2}}
	})
	onEach(t, func(s *shop) {
		s.open(pays, guardOf("LockAll", "stock:{field:items.*.warehouse}:{field:items.*.sku},tenant:{header:X-Tenant}", nil))
		s.hold("stock:1:b")
		s.gets(s.send(cart, "x-tenant", "t"), "receipt 1")
		for _, name := range []string{"stock:1:a", "stock:-2:b", "tenant:t"} {
			held := s.hold(name)
			s.gets(s.send(cart, "x-tenant", "t"), "Aborted lock_held")
			s.ok(held.Unlock(bg))
		}
	})
}

func TestModesAndAGuardThatWouldWaitForItself(t *testing.T) {
	onEach(t, func(s *shop) {
		s.open(pays, lock(rpclock.WithShared()), lock(rpclock.WithShared()))
		s.gets(s.pay(), "receipt 1")
		s.open(pays, lock(rpclock.WithLimit(1)), lock(rpclock.WithLimit(1), rpclock.WithWait(time.Hour)))
		s.gets(s.pay(), "Internal misconfigured")
		s.mentions(s.logs.String(), "would wait for itself")
	})
}

func TestRedisIsDown(t *testing.T) {
	onEach(t, func(s *shop) {
		closed := redis.NewClient(&redis.Options{Addr: redisServer.Addr})
		s.ok(closed.Close())
		s.locker = s.lockerOn(closed)
		for _, g := range []guard{idempotent(), lock()} {
			s.open(pays, g)
			s.gets(s.pay(), "Unavailable lock_unavailable")
		}
		s.mentions(s.logs.String(), "answering Unavailable")
		s.open(pays, idempotent(rpclock.WithFailOpen()), lock(rpclock.WithFailOpen()))
		s.gets(s.pay(), "receipt 1")
	})
}

func TestInAPauseGRPCsRetriesAreToldToWait(t *testing.T) {
	t.Parallel()
	s := newShop(t, transports[0])
	paused := must(core.New(redisServer.Admin, core.WithPrefix(s.prefix), core.WithTimeout(time.Minute), core.WithFailoverGrace(time.Hour), core.WithLogger(slog.New(slog.DiscardHandler))))
	defer paused.Close()
	reply := rpclock.Lock(paused, []string{charge}, "account").Serve(bg, rpclock.Call{Method: charge, Request: payment()})
	if ms, _ := strconv.Atoi(reply.Trailer["grpc-retry-pushback-ms"]); ms < 3_000_000 || ms > 3_600_100 {
		t.Errorf("got %v", reply)
	}
}

// Connect v1 lets one list of interceptors serve handlers and clients.
func TestAnInterceptorDoesNothingInAClient(t *testing.T) {
	t.Parallel()
	s := newShop(t, transports[1])
	s.client = viaConnect(connect.WithInterceptors(connectlock.Lock(s.locker, []string{charge}, "account:{field:account}")))
	s.open(pays, lock())
	s.gets(s.pay(), "receipt 1")
}

type instanceInput struct {
	Transport     int
	Redis, Prefix string
}

// instance serves until it is killed. It prints its address.
func instance(in instanceInput) error {
	l := must(core.New(redis.NewClient(&redis.Options{Addr: in.Redis}), core.WithPrefix(in.Prefix), core.WithTimeout(time.Minute)))
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	transports[in.Transport].serve(listener, l, []guard{idempotent(), lock(rpclock.WithWait(time.Hour))}, func(context.Context, *payv1.ChargeRequest) (*payv1.Receipt, error) {
		panic("the lock is never free for this instance")
	})
	fmt.Println(listener.Addr())
	_, err := io.Copy(io.Discard, os.Stdin)
	return err
}

func TestAProcessThatIsKilledWhileACallIsQueuedLeavesItsKeyFree(t *testing.T) {
	onEach(t, func(s *shop) {
		held := s.hold("account:ann")
		child := redistest.Spawn(s, "instance", instanceInput{slices.IndexFunc(transports, func(t transport) bool { return t.name == s.name }), redisServer.Addr, s.prefix})
		s.addr = redistest.Receive(s, child.Lines)
		first := s.payLater(bg)
		s.awaitWaiters("account:ann", 1)
		redistest.Await(s, "its record says that it only waits", func() bool { return must(s.locker.InspectOnce(bg, paymentKey)).Attempt == 0 })
		s.ok(child.Process.Kill())
		redistest.Receive(s, child.Lines)
		redistest.Receive(s, first)

		// Its claim's lease ends, and the holder is done.
		s.ok(redisServer.Admin.Del(bg, s.prefix+"once\x1f"+paymentKey).Err())
		s.ok(held.Unlock(bg))
		s.open(pays, idempotent(), lock(rpclock.WithWait(time.Hour)))
		s.gets(s.pay(), "receipt 1")
	})
}
