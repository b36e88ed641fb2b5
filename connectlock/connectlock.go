// Package connectlock puts redlatch's locks and idempotency keys on the unary methods of a
// Connect v1 handler. Package [rpclock] has the options, the patterns and the refusals.
package connectlock

import (
	"cmp"
	"context"
	"errors"
	"net/http"

	"connectrpc.com/connect"
	"google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/rpclock"
)

// Lock returns an interceptor that holds the lock named by pattern while the handler of one of the
// methods runs; see [rpclock.Lock].
func Lock(l *core.Locker, methods []string, pattern string, opts ...rpclock.Option) connect.Interceptor {
	return adapt(rpclock.Lock(l, methods, pattern, opts...))
}

// LockAll is [Lock] for several names; see [rpclock.LockAll].
func LockAll(l *core.Locker, methods, patterns []string, opts ...rpclock.Option) connect.Interceptor {
	return adapt(rpclock.LockAll(l, methods, patterns, opts...))
}

// Idempotent returns an interceptor that runs the handler of one of the methods once for each key,
// and replays its answer; see [rpclock.Idempotent].
func Idempotent(l *core.Locker, methods []string, scope string, opts ...rpclock.Option) connect.Interceptor {
	return adapt(rpclock.Idempotent(l, methods, scope, opts...))
}

// Resolve is [core.Locker.Resolve] for the key of a method: retries get the response or the
// failure, of which one must be nil, in place of outcome_unknown.
func Resolve(ctx context.Context, l *core.Locker, key string, attempt int, response proto.Message, failure error) error {
	return rpclock.Resolve(ctx, l, key, attempt, rpclock.Outcome{Response: response, Failure: statusOf(failure)})
}

func adapt(g *rpclock.Guard) connect.UnaryInterceptorFunc {
	return func(next connect.UnaryFunc) connect.UnaryFunc {
		return func(ctx context.Context, request connect.AnyRequest) (connect.AnyResponse, error) {
			if spec := request.Spec(); spec.IsClient || !g.Covers(spec.Procedure) {
				return next(ctx, request)
			}
			return serve(ctx, g, request, next)
		}
	}
}

func serve(ctx context.Context, g *rpclock.Guard, request connect.AnyRequest, next connect.UnaryFunc) (response connect.AnyResponse, err error) {
	message, _ := request.Any().(proto.Message)
	reply := g.Serve(ctx, rpclock.Call{
		Method: request.Spec().Procedure, Request: message, Identity: request, Metadata: request.Header().Values,
		Details: func(err error) []*anypb.Any { return statusOf(err).GetDetails() },
		Handle: func(ctx context.Context) (rpclock.Outcome, error) {
			if response, err = next(ctx, request); err != nil {
				return rpclock.Outcome{Failure: statusOf(err)}, err
			}
			message, _ := response.Any().(proto.Message)
			return rpclock.Outcome{Response: message}, nil
		},
	})
	switch {
	case reply == nil:
		return response, err
	case reply.Failure != nil:
		failure := errorOf(reply.Failure)
		setAll(failure.Meta(), reply.Trailer)
		return nil, failure
	}
	response = replayed{connect.NewResponse(new(struct{})), reply.Response}
	setAll(response.Trailer(), reply.Trailer)
	return response, nil
}

// replayed is a response of a type that is known only at run time.
type replayed struct {
	connect.AnyResponse
	message proto.Message
}

func (r replayed) Any() any { return r.message }

func setAll(header http.Header, values map[string]string) {
	for name, value := range values {
		header.Set(name, value)
	}
}

// statusOf is what Connect makes of a handler's error.
func statusOf(err error) *status.Status {
	coded, isCoded := errors.AsType[*connect.Error](err)
	switch {
	case err == nil:
		return nil
	case isCoded:
	case errors.Is(err, context.Canceled):
		coded = connect.NewError(connect.CodeCanceled, err)
	case errors.Is(err, context.DeadlineExceeded):
		coded = connect.NewError(connect.CodeDeadlineExceeded, err)
	default:
		coded = connect.NewError(connect.CodeUnknown, err)
	}
	failure := &status.Status{Code: int32(cmp.Or(coded.Code(), connect.CodeUnknown)), Message: coded.Message()}
	for _, detail := range coded.Details() {
		failure.Details = append(failure.Details, &anypb.Any{TypeUrl: "type.googleapis.com/" + detail.Type(), Value: detail.Bytes()})
	}
	return failure
}

func errorOf(failure *status.Status) *connect.Error {
	coded := connect.NewError(connect.Code(failure.GetCode()), errors.New(failure.GetMessage()))
	for _, packed := range failure.GetDetails() {
		detail, _ := connect.NewErrorDetail(packed) // which takes an Any as it is
		coded.AddDetail(detail)
	}
	return coded
}
