package rpclock

import (
	"context"
	"fmt"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/internal/flow"
	"github.com/redlatch/redlatch/internal/pattern"
	"github.com/redlatch/redlatch/rpclock/internal/fields"
)

// A Guard is an interceptor, less its transport. Applications use those of grpclock and
// connectlock, which pass it each call of a method that it covers. It is safe for concurrent use.
type Guard struct {
	flow     flow.Guard
	methods  map[string]method
	patterns pattern.List
	skip     func(context.Context, proto.Message) bool
	vars     map[string]func(context.Context) (string, error)

	// These are Idempotent's.
	keyHeader            string
	optionalKey          bool
	maxBody, maxResponse int
	storeIf              func(code uint32) bool // nil for the table in says
	fingerprint          func(context.Context, proto.Message) ([]byte, error)
}

type method struct{ input, output protoreflect.MessageType }

// Lock returns a Guard that holds the lock named by pattern while the handler runs. A call that
// finds it held gets Aborted, or waits with [WithWait]. The handler's context carries the lock, for
// [core.FromContext], and ends if that is lost.
func Lock(l *core.Locker, methods []string, pattern string, opts ...Option) *Guard {
	return newGuard("Lock", l, methods, []string{pattern}, opts)
}

// LockAll is [Lock] for several names, taken as by [core.Locker.LockAll].
func LockAll(l *core.Locker, methods, patterns []string, opts ...Option) *Guard {
	return newGuard("LockAll", l, methods, patterns, opts)
}

// Idempotent returns a Guard that runs the handler once for each key, and replays its response or
// its error to retries, with the trailer "idempotent-replayed: true". The key is the metadata
// idempotency-key, or else the request's request_id. The scope is a pattern that says whose keys
// these are, such as "user:{var:user}". A replay skips all that is further in, so put it after
// authentication.
//
// The client's deadline or hang-up does not end the handler's context. Nor does any other deadline
// from further out, since that looks the same. By the handler's code, a retry gets:
//
//	OK, InvalidArgument, NotFound, AlreadyExists,
//	FailedPrecondition, OutOfRange, Unimplemented    the replay
//	Unauthenticated, PermissionDenied, Aborted       a new attempt
//	any other, as after a panic or a crash           outcome_unknown
//
// [NothingDone], [Keep], [WithStoreIf] and [WithRerun] change that.
func Idempotent(l *core.Locker, methods []string, scope string, opts ...Option) *Guard {
	return newGuard("Idempotent", l, methods, []string{scope}, opts)
}

func newGuard(constructor string, l *core.Locker, methods, patterns []string, opts []Option) *Guard {
	g := &Guard{
		flow: flow.Guard{
			Locker: l, Constructor: constructor, Label: strings.Join(patterns, ","), RPC: true,
			Keyed: constructor == "Idempotent", MaxWaiters: 1000,
		},
		methods: map[string]method{}, vars: map[string]func(context.Context) (string, error){},
		keyHeader: "idempotency-key", maxBody: 8 << 20, maxResponse: 1 << 20,
	}
	if l == nil || len(methods) == 0 {
		g.misuse("it needs a Locker and a method")
	}
	for _, text := range patterns {
		p, err := pattern.Parse(text, pattern.RPC)
		if err != nil {
			g.misuse("bad pattern %q: %v", text, err)
		}
		g.patterns = append(g.patterns, p)
	}
	for _, opt := range opts {
		g.apply(opt)
	}
	g.checkSources()
	for _, name := range methods {
		g.addMethod(name)
	}
	shortest := g.patterns.Shortest()
	if g.flow.Keyed {
		shortest[0] += ":k"
	}
	if err := g.flow.Prepare(shortest); err != nil {
		g.misuse("%v", err)
	}
	return g
}

func (g *Guard) checkSources() {
	for p := range g.patterns.Placeholders {
		switch {
		case p.Source == pattern.Var && g.vars[p.Key] == nil:
			g.misuse("the %v is supplied by nothing: add rpclock.WithVar", p)
		case p.Source == pattern.Header && strings.HasSuffix(strings.ToLower(p.Key), "-bin"):
			g.misuse("the %v is binary, which each transport spells its own way: read it in a WithVar", p)
		}
	}
}

func (g *Guard) addMethod(name string) {
	service, short, _ := strings.Cut(strings.TrimPrefix(name, "/"), "/")
	found, _ := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(service + "." + short))
	described, known := found.(protoreflect.MethodDescriptor)
	switch {
	case !known || name != fmt.Sprintf("/%s/%s", described.Parent().FullName(), described.Name()):
		g.misuse(`the method %q is unknown: give its full name, such as "/pay.v1.Payments/Charge", and import its generated package`, name)
	case described.IsStreamingClient() || described.IsStreamingServer():
		g.misuse("the method %q streams: lock in its handler, with package core", name)
	}
	for p := range g.patterns.Placeholders {
		if p.Source != pattern.Field {
			continue
		}
		if err := fields.Check(described.Input(), p.Path, g.flow.Constructor == "LockAll"); err != nil {
			g.misuse("for the %v of %s: %v", p, name, err)
		}
	}
	g.methods[name] = method{typeOf(described.Input()), typeOf(described.Output())}
}

// typeOf prefers the generated type, which is what other interceptors expect.
func typeOf(message protoreflect.MessageDescriptor) protoreflect.MessageType {
	if generated, err := protoregistry.GlobalTypes.FindMessageByName(message.FullName()); err == nil {
		return generated
	}
	return dynamicpb.NewMessageType(message)
}

func (g *Guard) misuse(format string, args ...any) {
	panic(fmt.Sprintf("redlatch: %s(%q): ", g.flow.Constructor, g.flow.Label) + fmt.Sprintf(format, args...))
}

// Covers reports whether the Guard was given a method.
func (g *Guard) Covers(method string) bool {
	_, covered := g.methods[method]
	return covered
}

// NewRequest returns an empty request of a method that the Guard covers.
func (g *Guard) NewRequest(method string) proto.Message {
	return g.methods[method].input.New().Interface()
}
