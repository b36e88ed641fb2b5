package fingerprint

import (
	"encoding/hex"
	"math"
	"slices"
	"testing"

	"google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/redlatch/redlatch/examples/rpc/payv1"
)

const charge = "/pay.v1.Payments/Charge"

func of(request proto.Message) string { return hex.EncodeToString(Of(charge, request.ProtoReflect())) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

var payment = &payv1.ChargeRequest{RequestId: "k1", Account: "ann", Cents: 1999, Labels: map[string]string{"aa": "1", "b": "2"}, Items: []*payv1.Item{{Sku: "x", Warehouse: -2}}}

// These were worked out from docs/storage.md, without this package.
func TestGoldenFingerprints(t *testing.T) {
	packed := &status.Status{Code: 3, Details: []*anypb.Any{
		must(anypb.New(must(structpb.NewList([]any{1.5, true, nil})))), {TypeUrl: "example.com/un.Known", Value: []byte{8, 1}},
	}}
	for got, want := range map[string]string{
		of(payment): "feae7634a28e140c1ebd3f25cb46fcc0b72c714e1d85c7d5abb0370b47a96b6a",
		of(packed):  "d379c3f5fcb1df9e3751f21bf952ec070caeb0999c57a59a3056b63e3f6f8f73",

		hex.EncodeToString(OfOwn(charge, []byte("own"))): "dee4a4115c9202cbe5069b1d7c225d1346339aa0035b3e607cbd301d4554affa",
	} {
		if got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestItIsTheSameInJSONAndForADynamicMessage(t *testing.T) {
	dynamic := dynamicpb.NewMessage(payment.ProtoReflect().Descriptor())
	err := protojson.Unmarshal([]byte(`{"items":[{"warehouse":"-2","sku":"x"}],"labels":{"b":"2","aa":"1"},"cents":1.999e3,"account":"ann","requestId":"other"}`), dynamic)
	if err != nil || of(dynamic) != of(payment) || RequestID(dynamic) != "other" {
		t.Errorf("they differ: %v", err)
	}
}

func TestAnAnyCountsByItsContent(t *testing.T) {
	sku, warehouse := must(proto.Marshal(&payv1.Item{Sku: "x"})), must(proto.Marshal(&payv1.Item{Warehouse: 1}))
	one := &anypb.Any{TypeUrl: "type.googleapis.com/pay.v1.Item", Value: slices.Concat(sku, warehouse)}
	other := &anypb.Any{TypeUrl: "example.com/pay.v1.Item", Value: slices.Concat(warehouse, sku)}
	for depth := 1; depth <= maxUnpacked+1; depth++ {
		same := of(&status.Status{Details: []*anypb.Any{one}}) == of(&status.Status{Details: []*anypb.Any{other}})
		if same != (depth <= maxUnpacked) {
			t.Errorf("at a depth of %d, they are the same: %t", depth, same)
		}
		wrap := func(inner *anypb.Any) *anypb.Any {
			return &anypb.Any{TypeUrl: "type.googleapis.com/google.protobuf.Any", Value: must(proto.Marshal(inner))}
		}
		one, other = wrap(one), wrap(other)
	}
}

func TestRequestsThatDifferHaveDifferentFingerprints(t *testing.T) {
	seen := map[string]proto.Message{}
	for _, request := range []proto.Message{
		&payv1.ChargeRequest{}, &payv1.ChargeRequest{Account: "1"}, &payv1.ChargeRequest{Cents: 1}, &payv1.ChargeRequest{Cents: -1},
		&payv1.ChargeRequest{Labels: map[string]string{"": ""}}, &payv1.ChargeRequest{Labels: map[string]string{"a": ""}},
		&payv1.ChargeRequest{Labels: map[string]string{"": "a"}}, &payv1.ChargeRequest{Labels: map[string]string{"a": "b", "c": "d"}},
		&payv1.ChargeRequest{Labels: map[string]string{"a": "d", "c": "b"}},
		&payv1.ChargeRequest{Items: []*payv1.Item{{}}}, &payv1.ChargeRequest{Items: []*payv1.Item{{}, {}}},
		&payv1.ChargeRequest{Items: []*payv1.Item{{Sku: "a"}, {Sku: "b"}}}, &payv1.ChargeRequest{Items: []*payv1.Item{{Sku: "b"}, {Sku: "a"}}},
		&payv1.ChargeRequest{Items: []*payv1.Item{{Sku: "a"}, {Warehouse: 1}}}, &payv1.ChargeRequest{Items: []*payv1.Item{{Sku: "a", Warehouse: 1}}},
		structpb.NewNumberValue(0), structpb.NewBoolValue(false), structpb.NewNullValue(), structpb.NewStringValue(""),
		wrapperspb.Double(0.1), wrapperspb.Double(math.Nextafter(0.1, 1)), wrapperspb.UInt64(math.MaxUint64), wrapperspb.UInt64(math.MaxUint64 - 1),
		&status.Status{Details: []*anypb.Any{must(anypb.New(&payv1.ChargeRequest{RequestId: "only the request's own is left out"}))}},
		&status.Status{Details: []*anypb.Any{must(anypb.New(&payv1.ChargeRequest{}))}},
		&status.Status{Details: []*anypb.Any{must(anypb.New(&payv1.Item{}))}},
		&status.Status{Details: []*anypb.Any{{TypeUrl: "/pay.v1.Item", Value: []byte{0xff}}}},
	} {
		if other, found := seen[of(request)]; found {
			t.Errorf("%T %v is taken for %T %v", request, request, other, other)
		}
		seen[of(request)] = request
	}
}

// Every kind of field is spelled as docs/storage.md says.
func TestEveryKindOfValue(t *testing.T) {
	for want, kinds := range map[string]map[protoreflect.Kind]protoreflect.Value{
		"i\x02-7": {
			protoreflect.Int32Kind: protoreflect.ValueOfInt32(-7), protoreflect.Sint32Kind: protoreflect.ValueOfInt32(-7), protoreflect.Sfixed32Kind: protoreflect.ValueOfInt32(-7),
			protoreflect.Int64Kind: protoreflect.ValueOfInt64(-7), protoreflect.Sint64Kind: protoreflect.ValueOfInt64(-7), protoreflect.Sfixed64Kind: protoreflect.ValueOfInt64(-7),
			protoreflect.EnumKind: protoreflect.ValueOfEnum(-7),
		},
		"i\x017": {
			protoreflect.Uint32Kind: protoreflect.ValueOfUint32(7), protoreflect.Fixed32Kind: protoreflect.ValueOfUint32(7),
			protoreflect.Uint64Kind: protoreflect.ValueOfUint64(7), protoreflect.Fixed64Kind: protoreflect.ValueOfUint64(7),
		},
		"i\x04true":    {protoreflect.BoolKind: protoreflect.ValueOfBool(true)},
		"f\x071.5e+00": {protoreflect.FloatKind: protoreflect.ValueOfFloat32(1.5), protoreflect.DoubleKind: protoreflect.ValueOfFloat64(1.5)},
		"s\x01a":       {protoreflect.StringKind: protoreflect.ValueOfString("a"), protoreflect.BytesKind: protoreflect.ValueOfBytes([]byte("a"))},
		"{}": {
			protoreflect.MessageKind: protoreflect.ValueOfMessage(new(payv1.Item).ProtoReflect()), protoreflect.GroupKind: protoreflect.ValueOfMessage(new(payv1.Item).ProtoReflect()),
		},
	} {
		for kind, value := range kinds {
			if got := string(newWriter().appendValue(nil, kind, value)); got != want {
				t.Errorf("%v: got %q, want %q", kind, got, want)
			}
		}
	}
}

func TestAnysSideBySideAreAllUnpacked(t *testing.T) {
	sku, warehouse := must(proto.Marshal(&payv1.Item{Sku: "x"})), must(proto.Marshal(&payv1.Item{Warehouse: 1}))
	many := func(packed []byte) *status.Status {
		return &status.Status{Details: slices.Repeat([]*anypb.Any{{TypeUrl: "/pay.v1.Item", Value: packed}}, maxUnpacked+1)}
	}
	if of(many(slices.Concat(sku, warehouse))) != of(many(slices.Concat(warehouse, sku))) {
		t.Error("they differ")
	}
}
