package rpclock

import (
	"context"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/internal/clientkey"
)

// An Option configures an interceptor. One that is invalid, or does not apply to it, panics at set-up.
type Option struct {
	name  string
	uses  use
	valid bool
	set   func(*Guard)
}

// use says which interceptors an Option is for. Package core refuses a lock's options for a key.
type use uint8

const (
	forAll use = iota
	forIdempotent
)

func (g *Guard) apply(o Option) {
	switch {
	case o.set == nil:
		g.misuse("an option is empty")
	case o.uses == forIdempotent && !g.flow.Keyed:
		g.misuse("%s does not apply", o.name)
	case !o.valid:
		g.misuse("%s has an invalid argument", o.name)
	}
	o.set(g)
}

func lockOption(opt core.LockOption) Option {
	return Option{valid: true, set: func(g *Guard) { g.flow.LockOptions = append(g.flow.LockOptions, opt) }}
}

func onceOption(name string, opt core.OnceOption) Option {
	return Option{name, forIdempotent, true, func(g *Guard) { g.flow.OnceOptions = append(g.flow.OnceOptions, opt) }}
}

// WithWait makes a call wait up to d for its turn, or for the first answer to its key, before it
// gets Aborted. The default is not to wait.
func WithWait(d time.Duration) Option {
	return Option{"WithWait", forAll, d >= 0, func(g *Guard) { g.flow.Wait = d }}
}

// WithMaxWaiters bounds how many calls wait for one name in this interceptor. Further ones get
// Aborted if it is held. The default is 1,000.
func WithMaxWaiters(n int) Option {
	return Option{"WithMaxWaiters", forAll, n >= 0, func(g *Guard) { g.flow.MaxWaiters = n }}
}

// WithTTL sets how long a crashed instance blocks others; see [core.WithTTL].
func WithTTL(d time.Duration) Option { return lockOption(core.WithTTL(d)) }

// WithMaxHold ends a stuck handler's context after d, and lets its lock or key go; see
// [core.WithMaxHold]. Under Idempotent that leaves the outcome unknown. There d includes the wait
// for a lock further in, which stays held unless it has the option too.
func WithMaxHold(d time.Duration) Option { return lockOption(core.WithMaxHold(d)) }

// WithMinHold keeps the name taken for d; see [core.WithMinHold]. It is for locks only.
func WithMinHold(d time.Duration) Option { return lockOption(core.WithMinHold(d)) }

// WithShared takes a read lock; see [core.WithShared]. It is for locks only.
func WithShared() Option {
	return Option{valid: true, set: func(g *Guard) {
		g.flow.LockOptions, g.flow.Mode.Shared = append(g.flow.LockOptions, core.WithShared()), true
	}}
}

// WithLimit admits n calls for a name at a time; see [core.WithLimit]. It is for locks only.
func WithLimit(n int) Option {
	return Option{valid: true, set: func(g *Guard) {
		g.flow.LockOptions, g.flow.Mode.Limit = append(g.flow.LockOptions, core.WithLimit(n)), n
	}}
}

// WithFailOpen runs the handler unguarded, in place of answering Unavailable, when Redis is
// unavailable. Calls may then overlap or run twice. One whose key is known to have run is still refused.
func WithFailOpen() Option {
	return Option{valid: true, set: func(g *Guard) { g.flow.FailOpen = true }}
}

// WithSkip lets the calls for which skip returns true through untouched, such as those that only validate.
func WithSkip(skip func(ctx context.Context, request proto.Message) bool) Option {
	return Option{"WithSkip", forAll, skip != nil, func(g *Guard) { g.skip = skip }}
}

// WithVar supplies the placeholder {var:name}, as from what authentication has put in the context. An
// error or an empty value is answered with InvalidArgument; the error is logged, and not shown to the client.
func WithVar(name string, value func(context.Context) (string, error)) Option {
	return Option{"WithVar", forAll, name != "" && value != nil, func(g *Guard) { g.vars[name] = value }}
}

// WithKeyHeader makes Idempotent read its key from other metadata than idempotency-key.
func WithKeyHeader(name string) Option {
	return Option{"WithKeyHeader", forIdempotent, clientkey.Visible(name), func(g *Guard) { g.keyHeader = strings.ToLower(name) }}
}

// WithOptionalKey makes Idempotent let a call without a key through, unguarded.
func WithOptionalKey() Option {
	return Option{"WithOptionalKey", forIdempotent, true, func(g *Guard) { g.optionalKey = true }}
}

// WithRetention sets how long an answer is kept. The default is 24 hours; see [core.WithRetention].
func WithRetention(d time.Duration) Option { return onceOption("WithRetention", core.WithRetention(d)) }

// WithRerun makes Idempotent run the handler again after an attempt whose outcome is unknown. The
// handler must check what was done before, or leave that to its provider by [core.DeriveKey].
func WithRerun() Option { return onceOption("WithRerun", core.WithRerun()) }

// WithStoreIf decides for every code, of which 0 is OK: an answer that store accepts is replayed, and
// after any other a retry runs the handler again. So reject only a code that never follows the work.
// Code is gRPC's or Connect's type.
func WithStoreIf[Code ~uint32](store func(Code) bool) Option {
	return Option{"WithStoreIf", forIdempotent, store != nil, func(g *Guard) {
		g.storeIf = func(code uint32) bool { return store(Code(code)) }
	}}
}

// WithMaxBody bounds the request that Idempotent compares, by its size in binary. A larger one is
// answered with InvalidArgument. The default is 8 MiB.
func WithMaxBody(bytes int) Option {
	return Option{"WithMaxBody", forIdempotent, bytes > 0, func(g *Guard) { g.maxBody = bytes }}
}

// WithMaxResponse bounds the response or the error that is stored. The first caller gets all of a
// larger one, and retries get response_gone. The default is 1 MiB.
func WithMaxResponse(bytes int) Option {
	return Option{"WithMaxResponse", forIdempotent, bytes > 0, func(g *Guard) { g.maxResponse = bytes }}
}

// WithFingerprint replaces Idempotent's comparison of the fields: calls of one method with one key
// are the same if the function returns the same bytes for them. It must not change the request.
// An error is answered with InvalidArgument.
func WithFingerprint(fingerprint func(ctx context.Context, request proto.Message) ([]byte, error)) Option {
	return Option{"WithFingerprint", forIdempotent, fingerprint != nil, func(g *Guard) { g.fingerprint = fingerprint }}
}
