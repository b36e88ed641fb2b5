package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"

	"connectrpc.com/connect"
	connect2 "connectrpc.com/connect/v2"
	"connectrpc.com/connect/v2/connecthttp"
	"github.com/redis/go-redis/v9"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/proto"

	"github.com/redlatch/redlatch/connectlock"
	connectlock2 "github.com/redlatch/redlatch/connectlock/v2"
	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/examples/rpc/payv1"
	"github.com/redlatch/redlatch/grpclock"
	"github.com/redlatch/redlatch/rpclock"
)

// This file has the races for interceptors. Each library is called through its own client.

const charge = payv1.Payments_Charge_FullMethodName

// A method is a handler, with any guard by hand inside it, or a client's call of that.
type method func(context.Context, *payv1.ChargeRequest) (*payv1.Receipt, error)

// A library serves a method, behind redlatch's interceptor if there is a Locker.
type library struct {
	key, name string
	open      func(s *session, on net.Listener, g interceptor, m method) method
}

var libraries = []library{{"grpc", "gRPC", openGRPC}, {"connect", "Connect", openConnect}, {"connect2", "Connect v2", openConnect2}}

type interceptor struct {
	locker *core.Locker
	keyed  bool
}

func interceptors[I any](g interceptor, idempotent, lock func(*core.Locker, []string, string, ...rpclock.Option) I) []I {
	switch {
	case g.locker == nil:
		return nil
	case g.keyed:
		return []I{idempotent(g.locker, []string{charge}, "shop")}
	}
	return []I{lock(g.locker, []string{charge}, "account:{field:account}")}
}

func charged(context.Context, *payv1.ChargeRequest) (*payv1.Receipt, error) {
	return &payv1.Receipt{Number: 17, Note: "paid"}, nil
}

func chargedUnderLock(rdb redis.UniversalClient) method {
	return func(ctx context.Context, request *payv1.ChargeRequest) (*payv1.Receipt, error) {
		unlock, err := tryPlain(ctx, rdb, "account:"+request.GetAccount())
		if err != nil {
			return nil, err
		}
		receipt, err := charged(ctx, request)
		return receipt, errors.Join(err, unlock())
	}
}

func chargedOnce(rdb redis.UniversalClient) method {
	return func(ctx context.Context, request *payv1.ChargeRequest) (receipt *payv1.Receipt, _ error) {
		digest := hashed(must(proto.MarshalOptions{Deterministic: true}.Marshal(request)))
		stored, err := onceByHand(ctx, rdb, request.GetRequestId(), digest, func() ([]byte, error) {
			receipt = must(charged(ctx, request))
			return proto.Marshal(receipt)
		})
		if receipt == nil && err == nil {
			receipt = &payv1.Receipt{}
			err = proto.Unmarshal(stored, receipt)
		}
		return receipt, err
	}
}

// called is a method's race in each of these libraries. Its requests have so many items.
func called(name, title string, keyed bool, keys keying, items int, in ...library) (all []race) {
	guarded, n := chargedUnderLock, callers
	if keyed {
		guarded = chargedOnce
	}
	if items > 100 {
		n = few
	}
	for _, lib := range in {
		rivals := []rival{lib.rival(ours, aside, keys, items, func(s *session) (interceptor, method) { return interceptor{s.locker(), keyed}, charged })}
		for _, w := range []way{direct, pipelined, unordered} {
			rivals = append(rivals, lib.rival(byHand+w.suffix, handWritten, keys, items, func(s *session) (interceptor, method) { return interceptor{}, guarded(s.redis(w)) }))
		}
		all = append(all, race{fmt.Sprintf("rpc/%s/%s", name, lib.key), title + ", " + lib.name, loopback, n, rivals})
	}
	return all
}

func (lib library) rival(name string, of kind, keys keying, items int, build func(*session) (interceptor, method)) rival {
	return rival{name, of, func(s *session) (step, error) {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		g, m := build(s)
		call, key, cart := lib.open(s, listener, g, m), keys(), make([]*payv1.Item, items)
		for i := range cart {
			cart[i] = &payv1.Item{Sku: fmt.Sprint("sku-", i), Warehouse: 3}
		}
		return func(ctx context.Context, worker int) error {
			id := key(worker)
			receipt, err := call(ctx, &payv1.ChargeRequest{RequestId: id, Account: id, Cents: 1999, Items: cart})
			return granted(receipt.GetNumber() == 17, err)
		}, nil
	}}
}

type payments struct {
	payv1.UnimplementedPaymentsServer
	method
}

func (p payments) Charge(ctx context.Context, request *payv1.ChargeRequest) (*payv1.Receipt, error) {
	return p.method(ctx, request)
}

func openGRPC(s *session, on net.Listener, g interceptor, m method) method {
	server := grpc.NewServer(grpc.ChainUnaryInterceptor(interceptors(g, grpclock.Idempotent, grpclock.Lock)...))
	payv1.RegisterPaymentsServer(server, payments{method: m})
	go func() { _ = server.Serve(on) }()
	conn := must(grpc.NewClient("passthrough:///"+on.Addr().String(), grpc.WithNoProxy(), grpc.WithTransportCredentials(insecure.NewCredentials())))
	s.onClose(func() { _ = conn.Close(); server.Stop() })
	client := payv1.NewPaymentsClient(conn)
	return func(ctx context.Context, request *payv1.ChargeRequest) (*payv1.Receipt, error) {
		return client.Charge(ctx, request)
	}
}

func (s *session) httpClient() *http.Client {
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: s.callers}}
	s.onClose(client.CloseIdleConnections)
	return client
}

// Responses are not compressed, which would take longer than all else.
const uncompressed = megabyte

func openConnect(s *session, on net.Listener, g interceptor, m method) method {
	s.onClose(serveHTTP(on, connect.NewUnaryHandler(charge, func(ctx context.Context, request *connect.Request[payv1.ChargeRequest]) (*connect.Response[payv1.Receipt], error) {
		receipt, err := m(ctx, request.Msg)
		return connect.NewResponse(receipt), err
	}, connect.WithCompressMinBytes(uncompressed), connect.WithInterceptors(interceptors(g, connectlock.Idempotent, connectlock.Lock)...))))
	client := connect.NewClient[payv1.ChargeRequest, payv1.Receipt](s.httpClient(), "http://"+on.Addr().String()+charge)
	return func(ctx context.Context, request *payv1.ChargeRequest) (*payv1.Receipt, error) {
		response, err := client.CallUnary(ctx, connect.NewRequest(request))
		if err != nil {
			return nil, err
		}
		return response.Msg, nil
	}
}

func openConnect2(s *session, on net.Listener, g interceptor, m method) method {
	spec, server, mux := connect2.Spec{Procedure: charge}, connect2.NewServer(interceptors(g, connectlock2.Idempotent, connectlock2.Lock)...), http.NewServeMux()
	server.Register(connect2.Method{Spec: spec, Handler: func(ctx context.Context, _ connect2.Spec, stream connect2.ServerStream) error {
		var request payv1.ChargeRequest
		if err := stream.Receive(&request); err != nil {
			return err
		}
		receipt, err := m(ctx, &request)
		if err != nil {
			return err
		}
		return stream.Send(receipt)
	}})
	connecthttp.Mount(mux, server, connecthttp.WithCompressMinBytes(uncompressed))
	s.onClose(serveHTTP(on, mux))
	client := connect2.NewClient(connecthttp.NewTransport(s.httpClient(), "http://"+on.Addr().String()))
	return func(ctx context.Context, request *payv1.ChargeRequest) (*payv1.Receipt, error) {
		receipt := &payv1.Receipt{}
		return receipt, client.CallUnary(ctx, spec, request, receipt)
	}
}
