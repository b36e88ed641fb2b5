package docs

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/test/bufconn"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/core/embedded"
	"github.com/redlatch/redlatch/examples/rpc/payv1"
	"github.com/redlatch/redlatch/grpclock"
	"github.com/redlatch/redlatch/rpclock"
)

// runBlock is a snippet that a test has too, and runs: here or, if it needs other modules, in interop.
var runBlock = regexp.MustCompile("(?s)```go run\n(.*?)```")

func TestSnippetsThatRunAreInATest(t *testing.T) {
	source := append(must(os.ReadFile("recipes_test.go")), must(os.ReadFile("../internal/interop/recipes/recipes_test.go"))...)
	words, found := func(text string) string { return strings.Join(strings.Fields(text), " ") }, 0
	for path, text := range pages(t) {
		for _, block := range runBlock.FindAllStringSubmatch(text, -1) {
			if found++; !strings.Contains(words(string(source)), words(block[1])) {
				t.Errorf("%s has a snippet that is not run:\n%s", path, block[1])
			}
		}
	}
	if found == 0 {
		t.Error("no snippet is marked as run")
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// recipe runs in fake time. It returns what has happened.
func recipe(t *testing.T, want string, run func(ctx context.Context, locker *core.Locker) string) {
	synctest.Test(t, func(t *testing.T) {
		defer time.Sleep(time.Minute)
		server := must(embedded.StartInMemory())
		defer server.Close()
		locker := must(core.New(server.Client(), core.WithLogger(slog.New(slog.DiscardHandler))))
		defer locker.Close()
		if got := run(t.Context(), locker); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	})
}

type numbering struct {
	payv1.UnimplementedPaymentsServer
	last int64
}

func (n *numbering) Charge(context.Context, *payv1.ChargeRequest) (*payv1.Receipt, error) {
	n.last++
	return &payv1.Receipt{Number: n.last}, nil
}

type userKey struct{}

func authenticate(ctx context.Context, request any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
	return next(context.WithValue(ctx, userKey{}, metadata.ValueFromIncomingContext(ctx, "user")[0]), request)
}

func userOf(ctx context.Context) (string, error) { return ctx.Value(userKey{}).(string), nil }

func TestAnRPCService(t *testing.T) {
	recipe(t, "[1 1 2]", func(ctx context.Context, locker *core.Locker) string {
		payments := &numbering{}
		methods := []string{payv1.Payments_Charge_FullMethodName} // "/pay.v1.Payments/Charge"
		user := rpclock.WithVar("user", userOf)                   // reads what authenticate has put in the context
		server := grpc.NewServer(grpc.ChainUnaryInterceptor(
			authenticate,
			grpclock.Idempotent(locker, methods, "user:{var:user}", user),
			grpclock.Lock(locker, methods, "account:{field:account}", rpclock.WithWait(time.Second)),
		))
		payv1.RegisterPaymentsServer(server, payments)

		listener := bufconn.Listen(1 << 16)
		go func() { _ = server.Serve(listener) }()
		defer server.Stop()
		conn := must(grpc.NewClient("passthrough:///shop", grpc.WithTransportCredentials(insecure.NewCredentials()),
			grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) })))
		defer conn.Close()
		var receipts []int64
		for _, user := range []string{"ann", "ann", "bob"} {
			ctx := metadata.AppendToOutgoingContext(ctx, "user", user, "idempotency-key", "k1")
			receipts = append(receipts, must(payv1.NewPaymentsClient(conn).Charge(ctx, &payv1.ChargeRequest{Account: "joint"})).GetNumber())
		}
		return fmt.Sprint(receipts)
	})
}

func TestAQueueConsumer(t *testing.T) {
	errNotSent, errTimeout := errors.New("not sent"), errors.New("timeout")
	recipe(t, "charged [a b b c], dead [c: a changed]", func(ctx context.Context, locker *core.Locker) string {
		var charged, dead []string
		failures := map[string]error{"b": errNotSent, "c": errTimeout}
		charge := func(_ context.Context, id string) error {
			defer delete(failures, id)
			charged = append(charged, id)
			return failures[id]
		}
		deadLetter := func(_ context.Context, message []byte, _ error) error {
			dead = append(dead, string(message))
			return nil
		}
		consume := func(ctx context.Context, id string, message []byte) error { // nil acknowledges the message
			_, _, err := locker.Once(ctx, core.Name("charge", id), message, func(ctx context.Context) ([]byte, error) {
				err := charge(ctx, id)
				if errors.Is(err, errNotSent) { // your provider's word that nothing has happened
					core.NothingDone(ctx)
				}
				return nil, err
			})
			if errors.Is(err, core.ErrOutcomeUnknown) || errors.Is(err, core.ErrMismatch) || errors.Is(err, core.ErrInvalid) {
				return deadLetter(ctx, message, err) // no redelivery can help
			}
			return err
		}

		for queue := []string{"a:", "a:", "b:", "c:", "a changed"}; len(queue) > 0; {
			if consume(ctx, queue[0][:1], []byte(queue[0])) == nil {
				queue = queue[1:]
			}
		}
		return fmt.Sprint("charged ", charged, ", dead ", dead)
	})
}

func TestAProviderCall(t *testing.T) {
	recipe(t, "2 calls under 1 key: timeout, <nil>, <nil>", func(ctx context.Context, locker *core.Locker) string {
		id, message, calls, keys := "42", []byte("1999"), 0, map[string]bool{}
		charge := func(_ context.Context, key string) error {
			calls, keys[key] = calls+1, true
			return map[int]error{1: errors.New("timeout")}[calls]
		}
		pay := func() error {
			_, _, err := locker.Once(ctx, core.Name("order", id), message, func(ctx context.Context) ([]byte, error) {
				key, err := core.DeriveKey(ctx, "charge") // another step, such as a refund, has another
				if err != nil {
					return nil, err
				}
				return nil, charge(ctx, key) // as the provider's idempotency key
			}, core.WithRerun())
			return err
		}
		answers := fmt.Sprint(pay(), ", ", pay(), ", ", pay())
		return fmt.Sprint(calls, " calls under ", len(keys), " key: ", answers)
	})
}

func TestAJobAndALeader(t *testing.T) {
	recipe(t, "3 runs, 1 leader", func(ctx context.Context, locker *core.Locker) string {
		ctx, cancel := context.WithTimeout(ctx, 150*time.Minute)
		defer cancel()
		var runs, leaders atomic.Int64
		sendInvoices := func(context.Context) error { runs.Add(1); return nil }
		lead := func(context.Context) error { leaders.Add(1); return nil }
		job := func() error {
			return locker.Every(ctx, "cron:invoices", time.Hour, func(ctx context.Context, _ time.Time) error {
				return sendInvoices(ctx)
			})
		}
		leader := func() error {
			return locker.Lead(ctx, "leader:mailer", lead, core.WithTTL(30*time.Second))
		}
		var instances sync.WaitGroup
		for _, instance := range []func() error{job, job, job, leader} {
			instances.Go(func() { _ = instance() })
		}
		instances.Wait()
		return fmt.Sprint(runs.Load(), " runs, ", leaders.Load(), " leader")
	})
}
