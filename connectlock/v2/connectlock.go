// Package connectlock puts redlatch's locks and idempotency keys on the unary methods of a
// Connect v2 server. Package [rpclock] has the options, the patterns and the refusals.
package connectlock

import (
	"cmp"
	"context"
	"errors"

	"connectrpc.com/connect/v2"
	"connectrpc.com/connect/v2/connectproto"
	"google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/rpclock"
)

// Lock returns an interceptor that holds the lock named by pattern while the handler of one of the
// methods runs; see [rpclock.Lock].
func Lock(l *core.Locker, methods []string, pattern string, opts ...rpclock.Option) connect.ServerInterceptor {
	return adapt(rpclock.Lock(l, methods, pattern, opts...))
}

// LockAll is [Lock] for several names; see [rpclock.LockAll].
func LockAll(l *core.Locker, methods, patterns []string, opts ...rpclock.Option) connect.ServerInterceptor {
	return adapt(rpclock.LockAll(l, methods, patterns, opts...))
}

// Idempotent returns an interceptor that runs the handler of one of the methods once for each key,
// and replays its answer; see [rpclock.Idempotent].
func Idempotent(l *core.Locker, methods []string, scope string, opts ...rpclock.Option) connect.ServerInterceptor {
	return adapt(rpclock.Idempotent(l, methods, scope, opts...))
}

// Resolve is [core.Locker.Resolve] for the key of a method: retries get the response or the
// failure, of which one must be nil, in place of outcome_unknown.
func Resolve(ctx context.Context, l *core.Locker, key string, attempt int, response proto.Message, failure error) error {
	return rpclock.Resolve(ctx, l, key, attempt, rpclock.Outcome{Response: response, Failure: statusOf(failure)})
}

func adapt(g *rpclock.Guard) connect.ServerInterceptor {
	return func(next connect.ServerFunc) connect.ServerFunc {
		return func(ctx context.Context, spec connect.Spec, stream connect.ServerStream) error {
			if !g.Covers(spec.Procedure) {
				return next(ctx, spec, stream)
			}
			return serve(ctx, g, spec, stream, next)
		}
	}
}

func serve(ctx context.Context, g *rpclock.Guard, spec connect.Spec, stream connect.ServerStream, next connect.ServerFunc) (err error) {
	held := &heldStream{ServerStream: stream, request: g.NewRequest(spec.Procedure)}
	if err := stream.Receive(held.request); err != nil {
		return err
	}
	info, _ := connect.CallInfoForServerContext(ctx) // which a Server always sets
	reply := g.Serve(ctx, rpclock.Call{
		Method: spec.Procedure, Request: held.request, Identity: info, Metadata: info.RequestHeader().Values, Details: detailsOf,
		Handle: func(ctx context.Context) (rpclock.Outcome, error) {
			err = next(ctx, spec, held)
			return rpclock.Outcome{Response: held.response, Failure: statusOf(err)}, err
		},
	})
	if reply != nil {
		for name, value := range reply.Trailer {
			info.ResponseTrailer().Set(name, value)
		}
		held.response, err = reply.Response, errorOf(reply.Failure)
	}
	if held.response != nil {
		return cmp.Or(err, stream.Send(held.response))
	}
	return err
}

// statusOf is what Connect makes of a handler's error. It shows a client nothing of one that has
// no code, or is another server's.
func statusOf(err error) *status.Status {
	coded, isCoded := errors.AsType[*connect.Error](err)
	switch {
	case err == nil:
		return nil
	case coded.IsRemote():
		return &status.Status{Code: int32(connect.CodeInternal)}
	case isCoded:
	case errors.Is(err, context.Canceled):
		return &status.Status{Code: int32(connect.CodeCanceled)}
	case errors.Is(err, context.DeadlineExceeded):
		return &status.Status{Code: int32(connect.CodeDeadlineExceeded)}
	default:
		return &status.Status{Code: int32(connect.CodeUnknown)}
	}
	return &status.Status{Code: int32(coded.Code()), Message: coded.Message(), Details: detailsOf(coded)}
}

func detailsOf(err error) (details []*anypb.Any) {
	if coded, isCoded := errors.AsType[*connect.Error](err); isCoded {
		for _, detail := range coded.Details() {
			details = append(details, connectproto.ErrorDetailToAny(detail))
		}
	}
	return details
}

func errorOf(failure *status.Status) error {
	if failure == nil {
		return nil
	}
	coded := connect.NewError(connect.Code(failure.GetCode()), failure.GetMessage())
	for _, packed := range failure.GetDetails() {
		detail, _ := connectproto.NewErrorDetail(packed) // which takes an Any as it is
		coded = coded.WithDetail(detail)
	}
	return coded
}
