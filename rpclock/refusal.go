package rpclock

import (
	"strconv"

	"google.golang.org/genproto/googleapis/rpc/code"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/redlatch/redlatch/internal/flow"
)

// Domain is that of the google.rpc.ErrorInfo in each refusal.
const Domain = "redlatch"

// An answer that is gone must not look like a decline, after which a client would try a new key.
var codes = map[flow.Reason]code.Code{
	flow.BadName: code.Code_INVALID_ARGUMENT, flow.BadRequest: code.Code_INVALID_ARGUMENT, flow.TooLarge: code.Code_INVALID_ARGUMENT,
	flow.MissingKey: code.Code_INVALID_ARGUMENT, flow.BadKey: code.Code_INVALID_ARGUMENT, flow.Reused: code.Code_INVALID_ARGUMENT,
	flow.Held: code.Code_ABORTED, flow.InProgress: code.Code_ABORTED,
	flow.Unavailable: code.Code_UNAVAILABLE,
	flow.Unknown:     code.Code_INTERNAL, flow.Unreadable: code.Code_INTERNAL, flow.Misconfigured: code.Code_INTERNAL,
	flow.Gone: code.Code_DATA_LOSS,
}

// pushback is the trailer by which a server times a gRPC client's next retry, or with -1 stops it.
// A header would stop it always.
const pushback = "grpc-retry-pushback-ms"

// refuse answers in place of the handler. facts go into the ErrorInfo.
func (c *call) refuse(refusal *flow.Refusal, facts map[string]string) {
	given := codes[refusal.Reason]
	c.visit.Refuse(int(given), func() int {
		info, _ := anypb.New(&errdetails.ErrorInfo{Reason: string(refusal.Reason), Domain: Domain, Metadata: facts}) // all of it is ASCII
		c.reply = &Reply{Outcome: Outcome{Failure: &status.Status{Code: int32(given), Message: refusal.Text(), Details: []*anypb.Any{info}}}}
		if given == code.Code_INTERNAL || given == code.Code_DATA_LOSS {
			c.reply.Trailer = map[string]string{pushback: "-1"}
		} else if refusal.PauseLeft > 0 {
			c.reply.Trailer = map[string]string{pushback: strconv.FormatInt(refusal.PauseLeft.Milliseconds()+1, 10)}
		}
		return int(given)
	})
}

// refusalsIn returns the reasons of the refusals, by whichever process, that an error is or wraps.
func (c *call) refusalsIn(err error) (reasons []flow.Reason) {
	switch wrapper := err.(type) { //nolint:errorlint // each error of the tree is asked in turn
	case nil:
		return nil
	case interface{ Unwrap() error }:
		reasons = c.refusalsIn(wrapper.Unwrap())
	case interface{ Unwrap() []error }:
		for _, wrapped := range wrapper.Unwrap() {
			reasons = append(reasons, c.refusalsIn(wrapped)...)
		}
	}
	for _, detail := range c.given.Details(err) {
		if info := (&errdetails.ErrorInfo{}); detail.UnmarshalTo(info) == nil && info.GetDomain() == Domain {
			reasons = append(reasons, flow.Reason(info.GetReason()))
		}
	}
	return reasons
}
