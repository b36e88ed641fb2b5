package rpcconformance

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	connect2 "connectrpc.com/connect/v2"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/examples/rpc/payv1"
	"github.com/redlatch/redlatch/internal/redistest"
	"github.com/redlatch/redlatch/rpclock"
)

// failsOnce is a work whose first run calls before, and then fails with this code.
func (s *shop) failsOnce(code codes.Code, before ...func(context.Context)) work {
	return func(ctx context.Context, run int64) error {
		if run > 1 {
			return nil
		}
		for _, call := range before {
			call(ctx)
		}
		return s.fail(code, "no", nil)
	}
}

func TestWhatARetryGetsAfterEachCode(t *testing.T) {
	onEach(t, func(on *shop) {
		for code := codes.Canceled; code <= codes.Unauthenticated; code++ {
			s, want := newShop(on.T, on.transport), unknown
			switch code {
			case codes.InvalidArgument, codes.NotFound, codes.AlreadyExists, codes.FailedPrecondition, codes.OutOfRange, codes.Unimplemented:
				want = code.String() + " replayed"
			case codes.Unauthenticated, codes.PermissionDenied, codes.Aborted:
				want = "receipt 2"
			}
			s.open(s.failsOnce(code), idempotent())
			s.gets(s.pay(), code.String())
			s.gets(s.pay(), want)
		}
	})
}

func TestWhatElseDecidesARetry(t *testing.T) {
	refusal := func(reason string) proto.Message {
		return &errdetails.ErrorInfo{Domain: rpclock.Domain, Reason: reason}
	}
	onEach(t, func(on *shop) {
		fails := func(err error, before ...func(context.Context)) work {
			return func(ctx context.Context, run int64) error {
				for _, call := range before {
					call(ctx)
				}
				return map[bool]error{true: err}[run == 1]
			}
		}
		for name, c := range map[string]struct {
			do           work
			option       rpclock.Option
			first, retry string
		}{
			"a success":      {pays, noOption, "receipt 1", "receipt 1 replayed"},
			"a plain error":  {fails(errors.New("oops")), noOption, "Unknown", unknown},
			"a panic":        {fails(nil, rpclock.NothingDone, func(context.Context) { panic("oops") }), noOption, "Internal", unknown},
			"NothingDone":    {on.failsOnce(codes.Unavailable, rpclock.NothingDone), noOption, "Unavailable", "receipt 2"},
			"Keep":           {on.failsOnce(codes.Internal, rpclock.Keep), noOption, "Internal", "Internal replayed"},
			"WithRerun":      {on.failsOnce(codes.Internal), rpclock.WithRerun(), "Internal", "receipt 2"},
			"stored by rule": {on.failsOnce(codes.Internal), rpclock.WithStoreIf(func(c codes.Code) bool { return c == codes.Internal }), "Internal", "Internal replayed"},
			"not by rule":    {on.failsOnce(codes.NotFound), rpclock.WithStoreIf(func(c codes.Code) bool { return c == codes.OK }), "NotFound", "receipt 2"},
			"too large":      {pays, rpclock.WithMaxResponse(10), "receipt 1", "DataLoss response_gone"},

			"another service's refusal": {fails(on.fail(codes.Aborted, "", refusal("lock_held"))), noOption, "Aborted lock_held", unknown},
			"that, and NothingDone":     {fails(on.fail(codes.Aborted, "", refusal("lock_held")), rpclock.NothingDone), noOption, "Aborted lock_held", "receipt 2"},
			"its unknown outcome":       {fails(on.fail(codes.Internal, "", refusal("outcome_unknown")), rpclock.NothingDone), noOption, unknown, unknown},
		} {
			on.Run(name, func(t *testing.T) {
				s := newShop(t, on.transport)
				s.open(c.do, idempotent(c.option), lock())
				s.gets(s.pay(), c.first)
				s.gets(s.pay(), c.retry)
				s.hold("account:ann")
			})
		}
	})
}

// A handler wraps the error of its own call, to give it a code or a message.
func TestARefusalDeepInAnErrorIsStillPassedOn(t *testing.T) {
	onEach(t, func(on *shop) {
		refusal := func(code codes.Code, reason string) error {
			err := on.fail(code, "", &errdetails.ErrorInfo{Domain: rpclock.Domain, Reason: reason})
			if coded, ok := errors.AsType[*connect2.Error](err); ok {
				return coded.WithRemote()
			}
			return err
		}
		for _, c := range []struct {
			failure error
			before  func(context.Context)
		}{
			{errors.Join(on.fail(codes.Aborted, "busy", nil), fmt.Errorf("stock: %w", refusal(codes.Aborted, "lock_held"))), func(context.Context) {}},
			{refusal(codes.Internal, "outcome_unknown"), rpclock.NothingDone},
			{errors.Join(refusal(codes.Aborted, "lock_held"), refusal(codes.Internal, "outcome_unknown")), rpclock.NothingDone},
		} {
			s := newShop(on.T, on.transport)
			s.open(func(ctx context.Context, _ int64) error { c.before(ctx); return c.failure }, idempotent())
			s.pay()
			s.gets(s.pay(), unknown)
			s.ran(1)
		}
	})
}

var noOption = rpclock.WithMaxWaiters(1000)

var noFunds = &errdetails.PreconditionFailure{Violations: []*errdetails.PreconditionFailure_Violation{{Type: "funds", Description: "12,50 € short"}}}

func (s *shop) getsDecline(got answer, want string) {
	s.Helper()
	if s.gets(got, want); got.message != "declined: 100 % sûr" || len(got.details) != 1 || !proto.Equal(got.details[0], noFunds) {
		s.Fatalf("got %q with %v", got.message, got.details)
	}
}

func TestARetryIsReplayedOnEveryOtherTransport(t *testing.T) {
	onEach(t, func(s *shop) {
		other := payment(func(r *payv1.ChargeRequest) { r.Account = "bob" })
		s.open(func(_ context.Context, run int64) error {
			return map[bool]error{true: s.fail(codes.FailedPrecondition, "declined: 100 % sûr", noFunds)}[run == 2]
		}, idempotent())
		s.gets(s.pay(), "receipt 1")
		s.getsDecline(s.send(other, withKey...), "FailedPrecondition")
		for _, s.transport = range transports {
			s.open(pays, idempotent())
			s.gets(s.pay(), "receipt 1 replayed")
			s.getsDecline(s.send(other, withKey...), "FailedPrecondition replayed")
		}
	})
}

// Connect v2 hides an error that has no code, and so must its replay.
func TestAStoredErrorShowsWhatTheFirstDid(t *testing.T) {
	onEach(t, func(on *shop) {
		for _, failure := range []error{errors.New("the password is x"), fmt.Errorf("in secret: %w", context.DeadlineExceeded), context.Canceled,
			fmt.Errorf("wrapped: %w", on.fail(codes.NotFound, "no such card", nil)), connect2.NewError(connect2.CodeNotFound, "theirs").WithRemote()} {
			s := newShop(on.T, on.transport)
			s.open(func(ctx context.Context, _ int64) error { rpclock.Keep(ctx); return failure }, idempotent())
			first := s.pay()
			if again := s.gets(s.pay(), first.String()+" replayed"); again.message != first.message {
				s.Errorf("%v is shown as %q, and then as %q", failure, first.message, again.message)
			}
		}
	})
}

func TestWhichRequestsAreTheSame(t *testing.T) {
	labelled := func(r *payv1.ChargeRequest) {
		r.Labels = map[string]string{}
		for i := range 30 {
			r.Labels[fmt.Sprint("label", i)] = fmt.Sprint(i)
		}
	}
	withID := func(id string) func(*payv1.ChargeRequest) { return func(r *payv1.ChargeRequest) { r.RequestId = id } }
	onEach(t, func(s *shop) {
		both := idempotent()
		both.methods = []string{charge, refund}
		s.open(pays, both)
		s.gets(s.send(payment(labelled), withKey...), "receipt 1")
		for range 5 {
			s.gets(s.send(payment(labelled), withKey...), "receipt 1 replayed")
		}
		s.gets(s.send(payment(labelled, withID("k1"))), "receipt 1 replayed")
		s.gets(s.send(payment(labelled, withID("another")), "Idempotency-Key", `"k1"`), "receipt 1 replayed")
		s.gets(s.send(payment(labelled, func(r *payv1.ChargeRequest) { r.ProtoReflect().SetUnknown([]byte{9 << 3, 1}) }), withKey...), "receipt 1 replayed")

		const reused = "InvalidArgument idempotency_key_reused"
		s.gets(s.send(payment(labelled, func(r *payv1.ChargeRequest) { r.Labels["label7"] = "" }), withKey...), reused)
		s.gets(s.send(payment(labelled, func(r *payv1.ChargeRequest) { r.Cents++ }), withKey...), reused)
		s.gets(s.client(bg, s.addr, refund, payment(labelled), withKey), reused)
		s.gets(s.send(payment(labelled, withID("k2"))), "receipt 2")
	})
}

func TestAClientThatGoesDoesNotCancelTheHandler(t *testing.T) {
	onEach(t, func(on *shop) {
		for _, timed := range []bool{false, true} {
			s, arrived := newShop(on.T, on.transport), make(chan context.Context, 1)
			g := s.gate()
			s.open(g.work, idempotent(rpclock.WithWait(time.Minute), rpclock.WithSkip(func(ctx context.Context, _ proto.Message) bool {
				select {
				case arrived <- ctx:
				default:
				}
				return false
			})), lock())
			ctx, hangUp := context.WithCancel(bg)
			if timed {
				ctx = &deadline{ctx, time.Now().Add(time.Hour)}
			}
			first := s.payLater(ctx)
			given, working := redistest.Receive(s, arrived), redistest.Receive(s, g.begun)
			_, sent := given.Deadline()
			if _, kept := working.Deadline(); sent != timed || kept {
				s.Fatalf("the call has a deadline: %t, and the handler: %t", sent, kept)
			}
			hangUp()
			redistest.Receive(s, given.Done())
			redistest.Receive(s, first)
			retry := s.payLater(bg)
			g.let()
			s.gets(redistest.Receive(s, retry), "receipt 1 replayed")
		}
	})
}

type deadline struct {
	context.Context
	at time.Time
}

func (d *deadline) Deadline() (time.Time, bool) { return d.at, true }

func TestAClientsDeadlinePassesWhileTheHandlerGoesOn(t *testing.T) {
	onEach(t, func(s *shop) {
		g := s.gate()
		s.open(g.work, idempotent())
		for patience := 100 * time.Millisecond; s.runs.Load() == 0; patience *= 2 { // a stall can use one up on the way
			ctx, cancel := context.WithTimeout(bg, patience)
			<-s.payLater(ctx)
			<-ctx.Done()
			cancel()
		}
		s.gets(s.pay(), "Aborted request_in_progress")
		g.let()
		redistest.Await(s, "it is stored", func() bool { return must(s.locker.InspectOnce(bg, paymentKey)).State != core.RecordRunning })
		s.gets(s.pay(), "receipt 1 replayed")
	})
}

func TestGRPCsOwnRetries(t *testing.T) {
	retrying := viaGRPC(grpc.WithDefaultServiceConfig(`{"methodConfig": [{"name": [{"service": "pay.v1.Payments"}], "retryPolicy": {
		"maxAttempts": 5, "initialBackoff": "0.001s", "maxBackoff": "0.001s", "backoffMultiplier": 1,
		"retryableStatusCodes": ["UNAVAILABLE", "ABORTED", "INTERNAL"]}}]}`))
	t.Parallel()
	s := newShop(t, transport{"", onGRPC, retrying})
	var calls atomic.Int64
	counted := rpclock.WithSkip(func(context.Context, proto.Message) bool { calls.Add(1); return false })
	s.open(s.failsOnce(codes.Unavailable), idempotent(counted))
	if s.gets(s.pay(), unknown); calls.Load() != 2 {
		t.Errorf("the client made %d calls", calls.Load())
	}
	s.ran(1)

	s = newShop(t, s.transport)
	s.open(s.failsOnce(codes.Unavailable, rpclock.NothingDone), idempotent())
	s.gets(s.pay(), "receipt 2")

	s = newShop(t, s.transport)
	held := s.hold("account:ann")
	calls.Store(0)
	s.open(pays, idempotent(), lock(rpclock.WithSkip(func(context.Context, proto.Message) bool {
		return calls.Add(1) == 3 && held.Unlock(bg) != nil
	})))
	s.gets(s.pay(), "receipt 1")
}

func TestALostLockLeavesTheOutcomeUnknown(t *testing.T) {
	onEach(t, func(s *shop) {
		s.open(func(ctx context.Context, _ int64) error {
			k, _ := core.FromContext(ctx)
			_, _ = s.locker.ForceUnlock(bg, "account:ann"), k.Extend(bg, time.Second)
			<-ctx.Done()
			return s.fail(codes.Aborted, context.Cause(ctx).Error(), nil) // which would let a retry run
		}, idempotent(), lock())
		s.mentions(s.gets(s.pay(), "Aborted").message, "lost")
		s.gets(s.pay(), unknown)
	})
}

func TestResolve(t *testing.T) {
	onEach(t, func(on *shop) {
		settled := func(response proto.Message, failure error) *shop {
			s := newShop(on.T, on.transport)
			s.open(s.failsOnce(codes.Internal), idempotent())
			s.pay()
			for record, err := range s.locker.Unresolved(bg, "pay:") {
				s.ok(err)
				s.ok(s.resolve(bg, s.locker, record.Key, record.Attempt, response, failure))
			}
			return s
		}
		s := settled(&payv1.Receipt{Number: 17}, nil)
		s.gets(s.pay(), "receipt 17 replayed")
		s = settled((*payv1.Receipt)(nil), s.fail(codes.FailedPrecondition, "declined: 100 % sûr", noFunds))
		s.getsDecline(s.pay(), "FailedPrecondition replayed")
		s = settled(&payv1.Item{Warehouse: 1}, nil)
		s.gets(s.pay(), "Internal record_unreadable")

		for _, err := range []error{
			s.resolve(bg, s.locker, paymentKey, 1, nil, nil),
			s.resolve(bg, s.locker, paymentKey, 1, (*payv1.Receipt)(nil), nil),
			s.resolve(bg, s.locker, paymentKey, 1, &payv1.Receipt{}, errors.New("both")),
			s.resolve(bg, s.locker, paymentKey, 1, &payv1.Receipt{Note: "\xff"}, nil),
			s.resolve(bg, nil, paymentKey, 1, &payv1.Receipt{}, nil),
		} {
			if !errors.Is(err, core.ErrInvalid) {
				s.Errorf("got %v", err)
			}
		}
	})
}

func TestBadInputRunsNothing(t *testing.T) {
	onEach(t, func(s *shop) {
		user := rpclock.WithVar("user", func(context.Context) (string, error) { return "", errors.New("a secret") })
		for _, c := range []struct {
			guard          guard
			change         func(*payv1.ChargeRequest)
			metadata       []string
			reason, detail string
		}{
			{idempotent(), nil, nil, "missing_idempotency_key", "idempotency-key is missing"},
			{idempotent(), nil, []string{"idempotency-key", ""}, "bad_idempotency_key", "The metadata"},
			{idempotent(), nil, []string{"idempotency-key", "a", "idempotency-key", "b"}, "bad_idempotency_key", "one value"},
			{idempotent(), func(r *payv1.ChargeRequest) { r.RequestId = strings.Repeat("k", 256) }, nil, "bad_idempotency_key", "The request_id"},
			{idempotent(), func(r *payv1.ChargeRequest) { r.RequestId = "a\nb" }, nil, "bad_idempotency_key", "The request_id"},
			{idempotent(), func(r *payv1.ChargeRequest) { r.Account = "" }, withKey, "bad_lock_key", `field "account" is missing`},
			{idempotent(rpclock.WithMaxBody(100)), func(r *payv1.ChargeRequest) { r.Account = strings.Repeat("a", 100) }, withKey, "body_too_large", "over 100 bytes"},
			{idempotent(rpclock.WithFingerprint(func(context.Context, proto.Message) ([]byte, error) { return nil, errors.New("a secret") })), nil, withKey, "bad_request", "compared"},
			{lock(), func(r *payv1.ChargeRequest) { r.Account = strings.Repeat("é", 500) }, nil, "bad_lock_key", "too long"},
			{guardOf("Lock", "{field:account|int}", nil), nil, nil, "bad_lock_key", "not an integer"},
			{guardOf("Lock", "{header:X-Tenant}", nil), nil, []string{"x-tenant", "a", "x-tenant", "b"}, "bad_lock_key", "more than once"},
			{guardOf("Lock", "{var:user}", []rpclock.Option{user}), nil, nil, "bad_lock_key", "missing or invalid"},
			{guardOf("LockAll", "{field:items.*.sku}", nil), nil, nil, "bad_lock_key", "is missing"},
			{guardOf("LockAll", "{field:items.*.sku}", nil), func(r *payv1.ChargeRequest) { r.Items = slices.Repeat([]*payv1.Item{{Sku: "a"}}, 1001) }, nil, "bad_lock_key", "1,000"},
		} {
			s.open(pays, c.guard)
			request := payment()
			if c.change != nil {
				c.change(request)
			}
			s.mentions(s.gets(s.send(request, c.metadata...), "InvalidArgument "+c.reason).message, c.detail)
		}
		s.ran(0)
	})
}

func TestWhatPassesThrough(t *testing.T) {
	onEach(t, func(s *shop) {
		s.hold("account:ann")
		s.open(pays, idempotent(), lock())
		s.gets(s.client(bg, s.addr, refund, payment(), nil), "receipt 1")
		s.open(pays, idempotent(rpclock.WithOptionalKey()), lock(rpclock.WithSkip(func(_ context.Context, r proto.Message) bool {
			return r.(*payv1.ChargeRequest).GetCents() == 1999
		})))
		s.gets(s.send(payment()), "receipt 2")
		s.gets(s.send(payment()), "receipt 3")
	})
}

func TestOwnKeyHeaderAndFingerprint(t *testing.T) {
	onEach(t, func(s *shop) {
		s.open(func(ctx context.Context, _ int64) error {
			if rpclock.Key(ctx) != paymentKey || rpclock.Attempt(ctx) != 1 {
				return errors.New(rpclock.Key(ctx))
			}
			return nil
		}, idempotent(rpclock.WithKeyHeader("X-Key"), rpclock.WithFingerprint(func(_ context.Context, r proto.Message) ([]byte, error) {
			return fmt.Append(nil, r.(*payv1.ChargeRequest).GetCents()), nil
		})))
		s.gets(s.send(payment(), "x-key", "k1"), "receipt 1")
		s.gets(s.send(payment(func(r *payv1.ChargeRequest) { r.Labels = map[string]string{"try": "2"} }), "x-key", "k1"), "receipt 1 replayed")
		s.gets(s.send(payment(func(r *payv1.ChargeRequest) { r.Cents++ }), "x-key", "k1"), "InvalidArgument idempotency_key_reused")
	})
}
