package connectlock

import (
	"io"

	"connectrpc.com/connect/v2"
	"google.golang.org/protobuf/proto"
)

// A heldStream gives the handler the request that the guard has received. It keeps the response
// back, or a client could be done before the lock is released or the answer stored.
type heldStream struct {
	connect.ServerStream
	request, response proto.Message
	received          bool
}

var errNotProtobuf = connect.NewError(connect.CodeInternal, "a guarded method takes one protobuf message of its own type, and gives one")

func (s *heldStream) Receive(into any) error {
	message, ok := into.(proto.Message)
	switch {
	case s.received:
		return io.EOF
	case !ok || message.ProtoReflect().Descriptor() != s.request.ProtoReflect().Descriptor():
		return errNotProtobuf
	}
	s.received = true
	proto.Reset(message)
	proto.Merge(message, s.request)
	return nil
}

func (s *heldStream) Send(response any) error {
	message, ok := response.(proto.Message)
	if !ok || s.response != nil {
		return errNotProtobuf
	}
	s.response = proto.Clone(message) // its sender may use it again
	return nil
}
