// Package grpclock puts redlatch's locks and idempotency keys on the unary methods of a grpc-go
// server. Package [rpclock] has the options, the patterns and the refusals.
package grpclock

import (
	"context"
	"strings"

	rpcstatus "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/rpclock"
)

// Lock returns an interceptor that holds the lock named by pattern while the handler of one of the
// methods runs; see [rpclock.Lock].
func Lock(l *core.Locker, methods []string, pattern string, opts ...rpclock.Option) grpc.UnaryServerInterceptor {
	return adapt(rpclock.Lock(l, methods, pattern, opts...))
}

// LockAll is [Lock] for several names; see [rpclock.LockAll].
func LockAll(l *core.Locker, methods, patterns []string, opts ...rpclock.Option) grpc.UnaryServerInterceptor {
	return adapt(rpclock.LockAll(l, methods, patterns, opts...))
}

// Idempotent returns an interceptor that runs the handler of one of the methods once for each key,
// and replays its answer; see [rpclock.Idempotent].
func Idempotent(l *core.Locker, methods []string, scope string, opts ...rpclock.Option) grpc.UnaryServerInterceptor {
	return adapt(rpclock.Idempotent(l, methods, scope, opts...))
}

// Resolve is [core.Locker.Resolve] for the key of a method: retries get the response or the
// failure, of which one must be nil, in place of outcome_unknown.
func Resolve(ctx context.Context, l *core.Locker, key string, attempt int, response proto.Message, failure error) error {
	return rpclock.Resolve(ctx, l, key, attempt, rpclock.Outcome{Response: response, Failure: statusOf(failure)})
}

func adapt(g *rpclock.Guard) grpc.UnaryServerInterceptor {
	return func(ctx context.Context, request any, info *grpc.UnaryServerInfo, next grpc.UnaryHandler) (response any, err error) {
		if !g.Covers(info.FullMethod) {
			return next(ctx, request)
		}
		message, _ := request.(proto.Message)
		reply := g.Serve(ctx, rpclock.Call{
			Method: info.FullMethod, Request: message, Identity: info, // which generated code makes for each call
			Metadata: func(name string) []string { return metadata.ValueFromIncomingContext(ctx, strings.ToLower(name)) },
			Details:  func(err error) []*anypb.Any { return statusOf(err).GetDetails() },
			Handle: func(ctx context.Context) (rpclock.Outcome, error) {
				if response, err = next(ctx, request); err != nil {
					return rpclock.Outcome{Failure: statusOf(err)}, err
				}
				message, _ := response.(proto.Message)
				return rpclock.Outcome{Response: message}, nil
			},
		})
		if reply == nil {
			return response, err
		}
		_ = grpc.SetTrailer(ctx, metadata.New(reply.Trailer)) // fails only if the client has gone
		return reply.Response, status.ErrorProto(reply.Failure)
	}
}

// statusOf is what the server makes of a handler's error.
func statusOf(err error) *rpcstatus.Status {
	given, coded := status.FromError(err)
	if !coded {
		given = status.FromContextError(err)
	}
	return given.Proto()
}
