// Command rpc guards a gRPC method, and calls it as an impatient client would. It runs its own
// Redis in the process, so it needs nothing but Go.
package main

import (
	"context"
	"fmt"
	"log"
	"net"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/core/embedded"
	"github.com/redlatch/redlatch/examples/rpc/payv1"
	"github.com/redlatch/redlatch/grpclock"
	"github.com/redlatch/redlatch/rpclock"
)

type payments struct {
	payv1.UnimplementedPaymentsServer
	charges atomic.Int64
}

func (p *payments) Charge(_ context.Context, request *payv1.ChargeRequest) (*payv1.Receipt, error) {
	if request.GetCents() > 100_000 {
		return nil, status.Error(codes.FailedPrecondition, "over the card's limit")
	}
	time.Sleep(300 * time.Millisecond) // the provider
	receipt := &payv1.Receipt{Number: p.charges.Add(1)}
	if request.GetLabels()["mail"] == "down" {
		return nil, status.Error(codes.Unavailable, "the mail server is down")
	}
	return receipt, nil
}

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	redis, err := embedded.Start()
	if err != nil {
		return err
	}
	defer redis.Close()
	locker, err := core.New(redis.Client())
	if err != nil {
		return err
	}
	defer locker.Close()

	methods, wait := []string{payv1.Payments_Charge_FullMethodName}, rpclock.WithWait(10*time.Second)
	server := grpc.NewServer(grpc.ChainUnaryInterceptor(
		grpclock.Idempotent(locker, methods, "pay:{field:account}", wait), // a real scope has the authenticated user
		grpclock.Lock(locker, methods, "account:{field:account}", wait),
	))
	service := &payments{}
	payv1.RegisterPaymentsServer(server, service)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	go func() { _ = server.Serve(listener) }()
	defer server.GracefulStop()

	conn, err := grpc.NewClient("passthrough:///"+listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return err
	}
	defer conn.Close()
	shop(payv1.NewPaymentsClient(conn))
	fmt.Printf("\nThree payments, each sent twice: charged %d.\n", service.charges.Load())
	return nil
}

func shop(client payv1.PaymentsClient) {
	pay := func(what string, patience time.Duration, request *payv1.ChargeRequest) {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		var trailer metadata.MD
		receipt, err := client.Charge(ctx, request, grpc.Trailer(&trailer))
		answer := fmt.Sprint("receipt ", receipt.GetNumber())
		if failure := status.Convert(err); err != nil {
			answer = fmt.Sprint(failure.Code(), ": ", failure.Message())
		}
		if len(trailer.Get("idempotent-replayed")) > 0 {
			answer += " (replayed)"
		}
		fmt.Printf("%-28s %s\n", what, answer)
	}
	usual := &payv1.ChargeRequest{RequestId: "k1", Account: "ann", Cents: 1999}
	pay("a client gives up", 100*time.Millisecond, usual)
	pay("its retry", time.Minute, usual)

	large := &payv1.ChargeRequest{RequestId: "k2", Account: "ann", Cents: 500_000}
	pay("a decline", time.Minute, large)
	pay("its retry", time.Minute, large)

	unlucky := &payv1.ChargeRequest{RequestId: "k3", Account: "ann", Cents: 500, Labels: map[string]string{"mail": "down"}}
	pay("a failure after the charge", time.Minute, unlucky)
	pay("its retry", time.Minute, unlucky)
}
