package rpcconformance

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"

	"connectrpc.com/connect"
	connect2 "connectrpc.com/connect/v2"
	"connectrpc.com/connect/v2/connecthttp"
	"connectrpc.com/connect/v2/connectproto"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/protoadapt"

	"github.com/redlatch/redlatch/connectlock"
	connectlock2 "github.com/redlatch/redlatch/connectlock/v2"
	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/examples/rpc/payv1"
	"github.com/redlatch/redlatch/grpclock"
	"github.com/redlatch/redlatch/rpclock"
)

const (
	charge = payv1.Payments_Charge_FullMethodName
	refund = payv1.Payments_Refund_FullMethodName
)

// A transport is a server and a client of one library.
type transport struct {
	name string
	server
	client
}

type server struct {
	serve   func(net.Listener, *core.Locker, []guard, handler) (stop func())
	fail    func(code codes.Code, message string, detail proto.Message) error
	resolve func(context.Context, *core.Locker, string, int, proto.Message, error) error
}

// A client calls the server at addr. Its metadata is names and values.
type client func(ctx context.Context, addr, method string, request *payv1.ChargeRequest, metadata []string) answer

// An answer is what a client gets.
type answer struct {
	receipt  *payv1.Receipt
	code     codes.Code
	message  string
	details  []proto.Message
	replayed string // the trailer
}

var (
	onGRPC     = server{serveGRPC, failGRPC, grpclock.Resolve}
	onConnect  = server{serveConnect, failConnect, connectlock.Resolve}
	onConnect2 = server{serveConnect2, failConnect2, connectlock2.Resolve}

	transports = []transport{
		{"grpc", onGRPC, viaGRPC()},
		{"connect", onConnect, viaConnect()},
		{"connect json", onConnect, viaConnect(connect.WithProtoJSON())},
		{"connect2", onConnect2, viaConnect2()},
		{"connect2 json", onConnect2, viaConnect2(connecthttp.WithProtoJSON())},
	}
)

type handler func(context.Context, *payv1.ChargeRequest) (*payv1.Receipt, error)

// A guard is an interceptor's arguments.
type guard struct {
	constructor, pattern string
	opts                 []rpclock.Option
	methods              []string
}

type constructor[Pattern, I any] func(*core.Locker, []string, Pattern, ...rpclock.Option) I

func chain[I any](l *core.Locker, guards []guard, recovery I, idempotent, lock constructor[string, I], lockAll constructor[[]string, I]) []I {
	all := []I{recovery}
	for _, g := range guards {
		switch g.constructor {
		case "Idempotent":
			all = append(all, idempotent(l, g.methods, g.pattern, g.opts...))
		case "Lock":
			all = append(all, lock(l, g.methods, g.pattern, g.opts...))
		default:
			all = append(all, lockAll(l, g.methods, strings.Split(g.pattern, ","), g.opts...))
		}
	}
	return all
}

// outermost is deferred by the first interceptor. Like an application's, it turns a panic into an
// error, and takes a response for its generated type.
func outermost(response func() any, err *error, fail func(codes.Code, string, proto.Message) error) {
	if value := recover(); value != nil {
		*err = fail(codes.Internal, fmt.Sprint(value), nil)
	} else if *err == nil {
		_ = response().(*payv1.Receipt)
	}
}

type grpcService struct {
	payv1.UnimplementedPaymentsServer
	handler
}

func (s grpcService) Charge(ctx context.Context, r *payv1.ChargeRequest) (*payv1.Receipt, error) {
	return s.handler(ctx, r)
}

func (s grpcService) Refund(ctx context.Context, r *payv1.ChargeRequest) (*payv1.Receipt, error) {
	return s.handler(ctx, r)
}

func serveGRPC(on net.Listener, l *core.Locker, guards []guard, h handler) func() {
	recovery := grpc.UnaryServerInterceptor(func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (response any, err error) {
		defer outermost(func() any { return response }, &err, failGRPC)
		return next(ctx, request)
	})
	s := grpc.NewServer(grpc.ChainUnaryInterceptor(chain(l, guards, recovery, grpclock.Idempotent, grpclock.Lock, grpclock.LockAll)...))
	payv1.RegisterPaymentsServer(s, grpcService{handler: h})
	go func() { _ = s.Serve(on) }()
	return s.Stop
}

func failGRPC(code codes.Code, message string, detail proto.Message) error {
	failure := status.New(code, message)
	if detail != nil {
		failure = must(failure.WithDetails(protoadapt.MessageV1Of(detail)))
	}
	return failure.Err()
}

func viaGRPC(opts ...grpc.DialOption) client {
	return func(ctx context.Context, addr, method string, request *payv1.ChargeRequest, pairs []string) answer {
		conn := must(grpc.NewClient("passthrough:///"+addr, append(slices.Clip(opts), grpc.WithNoProxy(), grpc.WithTransportCredentials(insecure.NewCredentials()))...))
		defer conn.Close()
		var trailer metadata.MD
		receipt := &payv1.Receipt{}
		failure := status.Convert(conn.Invoke(metadata.AppendToOutgoingContext(ctx, pairs...), method, request, receipt, grpc.Trailer(&trailer)))
		got := answer{receipt: receipt, code: failure.Code(), message: failure.Message(), replayed: strings.Join(trailer["idempotent-replayed"], ",")}
		for _, detail := range failure.Proto().GetDetails() {
			got.details = append(got.details, must(detail.UnmarshalNew()))
		}
		return got
	}
}

// serveHTTP speaks HTTP/2 too, for gRPC's client.
func serveHTTP(on net.Listener, mux *http.ServeMux) func() {
	s := &http.Server{Handler: mux, Protocols: new(http.Protocols)}
	s.Protocols.SetHTTP1(true)
	s.Protocols.SetUnencryptedHTTP2(true)
	go func() { _ = s.Serve(on) }()
	return func() { _ = s.Close() }
}

var httpClient = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}

func serveConnect(on net.Listener, l *core.Locker, guards []guard, h handler) func() {
	recovery := connect.Interceptor(connect.UnaryInterceptorFunc(func(next connect.UnaryFunc) connect.UnaryFunc {
		return func(ctx context.Context, request connect.AnyRequest) (response connect.AnyResponse, err error) {
			defer outermost(func() any { return response.Any() }, &err, failConnect)
			return next(ctx, request)
		}
	}))
	mux, interceptors := http.NewServeMux(), connect.WithInterceptors(chain(l, guards, recovery, connectlock.Idempotent, connectlock.Lock, connectlock.LockAll)...)
	for _, method := range []string{charge, refund} {
		mux.Handle(method, connect.NewUnaryHandler(method, func(ctx context.Context, r *connect.Request[payv1.ChargeRequest]) (*connect.Response[payv1.Receipt], error) {
			receipt, err := h(ctx, r.Msg)
			if err != nil {
				return nil, err
			}
			return connect.NewResponse(receipt), nil
		}, interceptors))
	}
	return serveHTTP(on, mux)
}

func failConnect(code codes.Code, message string, detail proto.Message) error {
	failure := connect.NewError(connect.Code(code), errors.New(message))
	if detail != nil {
		failure.AddDetail(must(connect.NewErrorDetail(detail)))
	}
	return failure
}

func viaConnect(opts ...connect.ClientOption) client {
	return func(ctx context.Context, addr, method string, message *payv1.ChargeRequest, pairs []string) answer {
		request := connect.NewRequest(message)
		for pair := range slices.Chunk(pairs, 2) {
			request.Header().Add(pair[0], pair[1])
		}
		response, err := connect.NewClient[payv1.ChargeRequest, payv1.Receipt](httpClient, "http://"+addr+method, opts...).CallUnary(ctx, request)
		failure, failed := errors.AsType[*connect.Error](err)
		if !failed {
			return answer{receipt: response.Msg, replayed: response.Trailer().Get("idempotent-replayed")}
		}
		got := answer{code: codes.Code(failure.Code()), message: failure.Message(), replayed: failure.Meta().Get("idempotent-replayed")}
		for _, detail := range failure.Details() {
			got.details = append(got.details, must(detail.Value()))
		}
		return got
	}
}

func serveConnect2(on net.Listener, l *core.Locker, guards []guard, h handler) func() {
	recovery := connect2.ServerInterceptor(func(next connect2.ServerFunc) connect2.ServerFunc {
		return func(ctx context.Context, spec connect2.Spec, stream connect2.ServerStream) (err error) {
			watched := &sent{ServerStream: stream}
			defer outermost(func() any { return watched.response }, &err, failConnect2)
			return next(ctx, spec, watched)
		}
	})
	mux, s := http.NewServeMux(), connect2.NewServer(chain(l, guards, recovery, connectlock2.Idempotent, connectlock2.Lock, connectlock2.LockAll)...)
	for _, method := range []string{charge, refund} {
		s.Register(connect2.Method{Spec: connect2.Spec{Procedure: method}, Handler: func(ctx context.Context, _ connect2.Spec, stream connect2.ServerStream) error {
			var request payv1.ChargeRequest
			if err := stream.Receive(&request); err != nil {
				return err
			}
			receipt, err := h(ctx, &request)
			if err != nil {
				return err
			}
			return stream.Send(receipt)
		}})
	}
	connecthttp.Mount(mux, s)
	return serveHTTP(on, mux)
}

type sent struct {
	connect2.ServerStream
	response any
}

func (s *sent) Send(response any) error {
	s.response = response
	return s.ServerStream.Send(response)
}

func failConnect2(code codes.Code, message string, detail proto.Message) error {
	failure := connect2.NewError(connect2.Code(code), message)
	if detail != nil {
		failure = failure.WithDetail(must(connectproto.NewErrorDetail(detail)))
	}
	return failure
}

func viaConnect2(opts ...connecthttp.Option) client {
	return func(ctx context.Context, addr, method string, request *payv1.ChargeRequest, pairs []string) answer {
		ctx, info := connect2.NewClientContext(ctx)
		for pair := range slices.Chunk(pairs, 2) {
			info.RequestHeader().Add(pair[0], pair[1])
		}
		got := answer{receipt: &payv1.Receipt{}}
		err := connect2.NewClient(connecthttp.NewTransport(httpClient, "http://"+addr, opts...)).CallUnary(ctx, connect2.Spec{Procedure: method}, request, got.receipt)
		got.replayed = info.ResponseTrailer().Get("idempotent-replayed")
		if err != nil {
			got.code = codes.Code(connect2.CodeOf(err))
		}
		if failure, failed := errors.AsType[*connect2.Error](err); failed {
			got.message = failure.Message()
			for _, detail := range failure.Details() {
				got.details = append(got.details, must(connectproto.UnmarshalErrorDetail(detail)))
			}
		}
		return got
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
