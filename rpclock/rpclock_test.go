package rpclock_test

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/dynamicpb"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/core/embedded"
	"github.com/redlatch/redlatch/examples/rpc/payv1"
	"github.com/redlatch/redlatch/httplock"
	"github.com/redlatch/redlatch/rpclock"
	"github.com/redlatch/redlatch/rpclock/internal/fingerprint"
)

// What a transport can affect is tested in internal/rpcconformance.

const charge = payv1.Payments_Charge_FullMethodName

var (
	methods = []string{charge}
	payment = &payv1.ChargeRequest{RequestId: "k1", Account: "ann", Cents: 1999}
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func withLocker(t *testing.T, test func(*testing.T, *core.Locker)) {
	synctest.Test(t, func(t *testing.T) {
		defer time.Sleep(time.Minute)
		server := must(embedded.StartInMemory())
		defer server.Close()
		l := must(core.New(server.Client(), core.WithLogger(slog.New(slog.DiscardHandler))))
		defer l.Close()
		test(t, l)
	})
}

func serve(ctx context.Context, g *rpclock.Guard, request proto.Message, handle func(context.Context) rpclock.Outcome) *rpclock.Reply {
	return g.Serve(ctx, rpclock.Call{
		Method: charge, Request: request, Identity: new(int), Metadata: func(string) []string { return nil },
		Handle: func(ctx context.Context) (rpclock.Outcome, error) { return handle(ctx), nil },
	})
}

func ends(with rpclock.Outcome) func(context.Context) rpclock.Outcome {
	return func(context.Context) rpclock.Outcome { return with }
}

var paid = rpclock.Outcome{Response: &payv1.Receipt{Number: 17}}

func wantRefusal(t *testing.T, reply *rpclock.Reply, words ...string) {
	t.Helper()
	for _, word := range words {
		if reply == nil || len(reply.Failure.GetDetails()) != 1 || !strings.Contains(string(reply.Failure.GetDetails()[0].GetValue()), word) {
			t.Errorf("got %v, want a refusal with %s", reply, word)
		}
	}
}

func TestMistakesPanicAtSetUp(t *testing.T) {
	withLocker(t, func(t *testing.T, l *core.Locker) {
		on := func(method string) func() { return func() { rpclock.Lock(l, []string{charge, method}, "a") } }
		named := func(pattern string) func() { return func() { rpclock.Lock(l, methods, pattern) } }
		keyed := func(opt rpclock.Option) func() { return func() { rpclock.Idempotent(l, methods, "a", opt) } }
		for _, c := range []struct {
			setUp func()
			want  string
		}{
			{func() { rpclock.Lock(nil, methods, "a") }, "needs a Locker"},
			{func() { rpclock.Lock(l, nil, "a") }, "and a method"},
			{func() { rpclock.LockAll(l, methods, nil) }, "1 to 1,000 names"},
			{on("/pay.v1.Payments/Pay"), "is unknown"},
			{on("pay.v1.Payments/Charge"), "is unknown"},
			{on("/pay.v1/Payments.Charge"), "is unknown"},
			{on("/pay.v1/Payments"), "is unknown"},
			{on(""), "is unknown"},
			{on(payv1.Payments_Watch_FullMethodName), "streams"},
			{named(""), "is empty"},
			{named("{id}"), "use field, header or var"},
			{named("{json:id}"), "use field, header or var"},
			{named("{field:iban}"), `pay.v1.ChargeRequest has no field "iban"`},
			{named("{field:items.*.sku}"), "needs LockAll"},
			{named("{header:Tenant-Bin}"), "is binary"},
			{named("{var:user}"), "add rpclock.WithVar"},
			{func() { rpclock.Lock(l, methods, "a", rpclock.WithRerun()) }, "WithRerun does not apply"},
			{keyed(rpclock.Option{}), "an option is empty"},
			{keyed(rpclock.WithShared()), "do not apply"},
			{keyed(rpclock.WithMinHold(time.Second)), "do not apply"},
			{keyed(rpclock.WithWait(-1)), "WithWait has an invalid argument"},
			{keyed(rpclock.WithRetention(0)), "WithRetention is under"},
		} {
			func() {
				defer func() {
					if got := fmt.Sprint(recover()); !strings.HasPrefix(got, "redlatch: ") || !strings.Contains(got, c.want) {
						t.Errorf("got %q, want %q", got, c.want)
					}
				}()
				c.setUp()
			}()
		}
	})
}

func TestARetryIsReplayedAfterTheMessageHasGainedAField(t *testing.T) {
	file := protodesc.ToFileDescriptorProto(payv1.File_pay_proto)
	file.MessageType[0].Field = slices.Insert(file.MessageType[0].Field, 0, &descriptorpb.FieldDescriptorProto{
		Name: new("currency"), Number: new(int32(9)), Type: descriptorpb.FieldDescriptorProto_TYPE_STRING.Enum(),
	})
	wider := dynamicpb.NewMessage(must(protodesc.NewFile(file, nil)).Messages().Get(0))
	if err := proto.Unmarshal(must(proto.Marshal(payment)), wider); err != nil {
		t.Fatal(err)
	}
	withLocker(t, func(t *testing.T, l *core.Locker) {
		g := rpclock.Idempotent(l, methods, "pay")
		serve(t.Context(), g, payment, ends(paid))
		if reply := serve(t.Context(), g, wider, nil); reply == nil || !proto.Equal(reply.Response, paid.Response) {
			t.Errorf("got %v", reply)
		}
		wider.Set(wider.Descriptor().Fields().ByName("currency"), protoreflect.ValueOf("EUR"))
		wantRefusal(t, serve(t.Context(), g, wider, nil), "idempotency_key_reused")
	})
}

// record stores the payment's record, unless it has one, and returns that.
func record(l *core.Locker, scope, text string) string {
	stored, _, _ := l.Once(context.Background(), scope+":k1", fingerprint.Of(charge, payment.ProtoReflect()), func(context.Context) ([]byte, error) { return []byte(text), nil })
	return string(stored)
}

func TestGoldenRecordsAreWrittenAndRead(t *testing.T) {
	declined := rpclock.Outcome{Failure: &status.Status{Code: 9, Message: "no", Details: []*anypb.Any{{TypeUrl: "a/b", Value: []byte{1}}}}}
	withLocker(t, func(t *testing.T, l *core.Locker) {
		for scope, c := range map[string]struct {
			outcome rpclock.Outcome
			record  string
		}{
			"paid":     {paid, "rpc 1 whole\n\x1a\x28\x0a\x22type.googleapis.com/pay.v1.Receipt\x12\x02\x08\x11"},
			"declined": {declined, "rpc 1 whole\n\x08\x09\x12\x02no\x1a\x08\x0a\x03a/b\x12\x01\x01"},
		} {
			serve(t.Context(), rpclock.Idempotent(l, methods, scope), payment, ends(c.outcome))
			if got := record(l, scope, ""); got != c.record {
				t.Errorf("%s is stored as %q", scope, got)
			}
			record(l, "old"+scope, c.record)
			if reply := serve(t.Context(), rpclock.Idempotent(l, methods, "old"+scope), payment, nil); !proto.Equal(reply.Response, c.outcome.Response) || !proto.Equal(reply.Failure, c.outcome.Failure) {
				t.Errorf("%s is replayed as %v", scope, reply)
			}
		}
		g := rpclock.Idempotent(l, methods, "gone", rpclock.WithMaxResponse(1))
		serve(t.Context(), g, payment, ends(declined))
		if got := record(l, "gone", ""); got != "rpc 1 gone\n9" {
			t.Errorf("what is gone is stored as %q", got)
		}
		wantRefusal(t, serve(t.Context(), g, payment, nil), "response_gone", "FAILED_PRECONDITION")
	})
}

func TestARecordThatIsNoRPCsIsNeitherReplayedNorRunAgain(t *testing.T) {
	withLocker(t, func(t *testing.T, l *core.Locker) {
		for i, text := range []string{"", "rpc 2 whole\n", "rpc 1 whole\n", "rpc 1 whole\n\xff", "rpc 1 gone\nx"} {
			record(l, fmt.Sprint(i), text)
			wantRefusal(t, serve(t.Context(), rpclock.Idempotent(l, methods, fmt.Sprint(i)), payment, nil), "record_unreadable")
		}
		g := rpclock.Idempotent(l, methods, "pay")
		serve(t.Context(), g, payment, ends(rpclock.Outcome{Failure: &status.Status{Code: 13}}))
		if err := httplock.Resolve(t.Context(), l, "pay:k1", 1, 200, nil, nil); err != nil {
			t.Fatal(err)
		}
		wantRefusal(t, serve(t.Context(), g, payment, nil), "record_unreadable")
	})
}

func TestWhatIsNoMessageOfTheMethods(t *testing.T) {
	withLocker(t, func(t *testing.T, l *core.Locker) {
		g := rpclock.Idempotent(l, methods, "pay")
		wantRefusal(t, serve(t.Context(), g, nil, nil), "misconfigured")
		wantRefusal(t, serve(t.Context(), g, &payv1.Item{}, nil), "misconfigured")
		serve(t.Context(), g, payment, ends(rpclock.Outcome{Response: &payv1.Receipt{Note: "\xff"}}))
		wantRefusal(t, serve(t.Context(), g, payment, nil), "response_gone")
	})
}

// The handler may have charged before it made that call.
func TestTheRefusalOfACallThatTheHandlerMakesInProcessIsNotItsOwn(t *testing.T) {
	withLocker(t, func(t *testing.T, l *core.Locker) {
		defer must(l.TryLock(t.Context(), "busy")).Unlock(t.Context()) //nolint:errcheck // it is only in the way
		g, inner := rpclock.Idempotent(l, methods, "pay"), rpclock.Lock(l, methods, "busy")
		serve(t.Context(), g, payment, func(ctx context.Context) rpclock.Outcome { return serve(ctx, inner, payment, nil).Outcome })
		wantRefusal(t, serve(t.Context(), g, payment, nil), "outcome_unknown")
	})
}

func TestARouteThatPassesOnAMethodsRefusalIsNotRunAgain(t *testing.T) {
	withLocker(t, func(t *testing.T, l *core.Locker) {
		defer must(l.TryLock(t.Context(), "busy")).Unlock(t.Context()) //nolint:errcheck // it is only in the way
		route := httplock.Idempotent(l, "pay")(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			wantRefusal(t, serve(r.Context(), rpclock.Lock(l, methods, "busy"), payment, nil), "lock_held")
			w.WriteHeader(http.StatusConflict)
		}))
		for _, want := range []int{http.StatusConflict, http.StatusInternalServerError} {
			w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/", nil)
			r.Header.Set("Idempotency-Key", "k1")
			if route.ServeHTTP(w, r); w.Code != want {
				t.Errorf("got %d, want %d", w.Code, want)
			}
		}
	})
}
