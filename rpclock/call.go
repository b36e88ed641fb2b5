package rpclock

import (
	"context"
	"fmt"
	"slices"

	"google.golang.org/genproto/googleapis/rpc/code"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/redlatch/redlatch/internal/flow"
	"github.com/redlatch/redlatch/internal/retry"
)

// A Call is one unary call, as a transport shows it to a [Guard].
type Call struct {
	Method  string
	Request proto.Message // nil if it is none

	// Identity is a pointer that is the same for each Guard on the call's way to its handler, and
	// another for a call that the handler makes.
	Identity any

	// Metadata returns the request's values for a name, in any case.
	Metadata func(name string) []string

	// Handle runs the rest of the chain. The transport must send nothing until Serve has returned.
	// The error is the handler's own, for the log.
	Handle func(context.Context) (Outcome, error)

	// Details returns those of an error, whether or not the client is shown them. It is also
	// asked about each error that the handler's wraps.
	Details func(error) []*anypb.Any
}

// A Reply is what a Guard answers in place of the handler: a replay, or a refusal.
type Reply struct {
	Outcome
	Trailer map[string]string
}

// Serve takes a call of a method that the Guard covers. It returns nil if the client is to get
// what the handler has answered.
func (g *Guard) Serve(ctx context.Context, given Call) *Reply {
	c := &call{guard: g, given: given}
	c.visit.Enter(ctx, &g.flow, c)
	if refusal := c.proceed(ctx); refusal != nil {
		c.refuse(refusal, nil)
	}
	return c.reply
}

// A call is one Call at one Guard. This file makes it a [flow.Call].
type call struct {
	guard *Guard
	given Call
	visit flow.Visit
	reply *Reply

	outcome Outcome // the handler's
	err     error
	record  []byte // of the outcome, if it can be stored whole
}

func (c *call) Pass(ctx context.Context) { c.outcome, c.err = c.given.Handle(ctx) }

func (c *call) Run(ctx context.Context) (unrouted bool) {
	c.Pass(ctx)
	return false
}

// A unary handler answers only by returning.
func (c *call) Answering() bool { return false }

func (c *call) SameResponse(other flow.Call) bool {
	o, ok := other.(*call)
	return ok && o.given.Identity == c.given.Identity && o.given.Method == c.given.Method
}

// says is the table of what a code says of the work.
func (g *Guard) says(given code.Code) retry.Answer {
	if g.storeIf != nil {
		if g.storeIf(uint32(given)) {
			return retry.Final
		}
		return retry.NotApplied
	}
	switch given {
	case code.Code_OK, code.Code_INVALID_ARGUMENT, code.Code_NOT_FOUND, code.Code_ALREADY_EXISTS,
		code.Code_FAILED_PRECONDITION, code.Code_OUT_OF_RANGE, code.Code_UNIMPLEMENTED:
		return retry.Final
	case code.Code_UNAUTHENTICATED, code.Code_PERMISSION_DENIED, code.Code_ABORTED:
		return retry.NotApplied
	}
	return retry.Doubtful // ResourceExhausted too, which a message that is too large gets after the work
}

func (c *call) Answer(_, _ bool) flow.Answer {
	o := c.outcome
	a := flow.Answer{Code: int(o.code()), Says: c.guard.says(o.code()), Err: c.err, Failed: o.Failure != nil}
	// Handlers pass on the errors of their own calls, and an Aborted would then run them again.
	switch reasons := c.refusalsIn(c.err); {
	case slices.Contains(reasons, flow.Unknown), o.Failure != nil && o.Response != nil:
		a.Says = retry.Unseen
	case len(reasons) > 0:
		a.Says, a.Err = retry.Doubtful, fmt.Errorf("it passed on a refusal: %w", c.err)
	}
	record, err := o.encode()
	if err != nil {
		c.visit.Log("redlatch: a response cannot be stored", err)
	}
	c.record, a.Whole = record, err == nil && len(record) <= c.guard.maxResponse
	return a
}

func (c *call) Record(whole bool) []byte {
	if whole {
		return c.record
	}
	return c.outcome.encodeGone()
}
