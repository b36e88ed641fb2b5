package rpclock

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"google.golang.org/genproto/googleapis/rpc/code"
	"google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/redlatch/redlatch/internal/bridge"
)

// An Outcome is how a call ends, in no transport's types. It has one of the two.
type Outcome struct {
	Response proto.Message
	Failure  *status.Status // as the client gets it
}

func (o Outcome) code() code.Code { return code.Code(o.Failure.GetCode()) }

// A record starts with one of these. docs/storage.md has the format.
const (
	wholeRecord = "rpc 1 whole\n"
	goneRecord  = "rpc 1 gone\n"
)

var errNoMessage = errors.New("there is no response that is a protobuf message")

func (o Outcome) encode() ([]byte, error) {
	stored := &status.Status{Code: int32(o.code()), Message: strings.ToValidUTF8(o.Failure.GetMessage(), "\uFFFD"), Details: o.Failure.GetDetails()}
	if o.Failure == nil {
		if o.Response == nil {
			return nil, errNoMessage
		}
		packed, err := anypb.New(o.Response)
		if err != nil {
			return nil, err
		}
		stored.Details = []*anypb.Any{packed}
	}
	return proto.MarshalOptions{}.MarshalAppend([]byte(wholeRecord), stored)
}

// encodeGone returns the record of an answer of which only the code is kept.
func (o Outcome) encodeGone() []byte {
	return strconv.AppendInt([]byte(goneRecord), int64(o.code()), 10)
}

var errForeignRecord = errors.New("it is not that of an RPC, or is of an unknown version")

// readStatus reads a record. If the answer is gone, the Status has only its code.
func readStatus(record []byte) (_ *status.Status, gone bool, _ error) {
	if digits, isGone := bytes.CutPrefix(record, []byte(goneRecord)); isGone {
		number, err := strconv.ParseInt(string(digits), 10, 32)
		return &status.Status{Code: int32(number)}, true, err
	}
	body, isWhole := bytes.CutPrefix(record, []byte(wholeRecord))
	stored := &status.Status{}
	if !isWhole || proto.Unmarshal(body, stored) != nil || stored.GetCode() == 0 && len(stored.GetDetails()) != 1 {
		return nil, false, errForeignRecord
	}
	return stored, false, nil
}

func init() {
	bridge.RPCAnswer = func(result []byte) (string, bool) {
		stored, _, err := readStatus(result)
		return Outcome{Failure: stored}.code().String(), err == nil
	}
}

// decode reads a record of a method with this output. If the answer is gone, the Outcome has only its code.
func decode(record []byte, output protoreflect.MessageType) (_ Outcome, gone bool, _ error) {
	stored, gone, err := readStatus(record)
	if err != nil || gone || stored.GetCode() != 0 {
		return Outcome{Failure: stored}, gone, err
	}
	response := output.New().Interface()
	if err := stored.GetDetails()[0].UnmarshalTo(response); err != nil {
		return Outcome{}, false, fmt.Errorf("its response is not the method's: %w", err)
	}
	return Outcome{Response: response}, false, nil
}
