package fields

import (
	"fmt"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/redlatch/redlatch/examples/rpc/payv1"
)

func TestValues(t *testing.T) {
	file := &descriptorpb.FileDescriptorProto{
		Options:    &descriptorpb.FileOptions{OptimizeFor: descriptorpb.FileOptions_CODE_SIZE.Enum()},
		Dependency: []string{"a", "b"},
		MessageType: []*descriptorpb.DescriptorProto{
			{Field: []*descriptorpb.FieldDescriptorProto{{Number: new(int32(0))}, {Number: new(int32(-7))}}},
			{Field: []*descriptorpb.FieldDescriptorProto{{Number: new(int32(3)), Name: new("n")}}},
		},
	}
	for _, c := range []struct {
		message    proto.Message
		path, want string
	}{
		{wrapperspb.UInt64(1<<64 - 1), "value", "[{18446744073709551615 []}]"},
		{wrapperspb.Bytes([]byte{0xfb, 0xff}), "value", "[{+/8= []}]"},
		{wrapperspb.Int64(0), "value", "is missing"},
		{file, "options.optimize_for", "[{CODE_SIZE []}]"},
		{&descriptorpb.FileOptions{OptimizeFor: descriptorpb.FileOptions_OptimizeMode(99).Enum()}, "optimize_for", "does not know"},
		{file, "dependency.*", "[{a [0]} {b [1]}]"},
		{file, "message_type.*.field.*.number", "[{0 [0 0]} {-7 [0 1]} {3 [1 0]}]"},
		{file, "message_type.*.field.*.name", "is missing"},
		{file, "source_code_info.location.*.leading_comments", "is missing"},

		{file, "dependency", "is repeated"},
		{file, "dependency.0", "is repeated"},
		{file, "options", "is a message"},
		{file, "options.deprecated", "is a bool"},
		{file, "name.first", `has no field "first"`},
		{file, "name.*", `has no field "*"`},
		{file, "messageType.*.name", `has no field "messageType"`},
		{wrapperspb.Double(1), "value", "is a double"},
		{&payv1.ChargeRequest{}, "labels.a", "is a map"},
	} {
		path := strings.Split(c.path, ".")
		var got any
		err := Check(c.message.ProtoReflect().Descriptor(), path, true)
		if err == nil {
			got, err = Lookup(c.message.ProtoReflect(), path)
		}
		if err != nil {
			got = err
		}
		if !strings.Contains(fmt.Sprint(got), c.want) {
			t.Errorf("%s: got %v, want %s", c.path, got, c.want)
		}
	}
}
