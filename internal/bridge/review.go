package bridge

import (
	"context"
	"time"
)

// A Review is an operator's decision on a record that was shown some time ago. Attempts are numbered
// anew after a Forget, so only its time tells that record from a later one.
type Review struct {
	Time    time.Time // that of the core.Record
	Correct bool      // it may be one that was resolved before
}

type reviewKey struct{}

// WithReview returns a child of ctx in which a Locker's Resolve, Forget and ForgetUnknown change
// no other record than the one reviewed.
func WithReview(ctx context.Context, r Review) context.Context {
	return context.WithValue(ctx, reviewKey{}, r)
}

// ReviewOf returns what [WithReview] has put in ctx.
func ReviewOf(ctx context.Context) (r Review, found bool) {
	r, found = ctx.Value(reviewKey{}).(Review)
	return r, found
}

// Result returns what a Once key replays, or core.ErrNotHeld if it is not done.
func Result(ctx context.Context, locker Host, key string) ([]byte, error) {
	return locker.link().result(ctx, key)
}

// These read a [Result], and report whether it is of their kind. httplock and rpclock, which own
// the formats, set them as they are initialised. The body is empty if it could not be kept.
var (
	HTTPAnswer func(result []byte) (status int, body []byte, ok bool)
	RPCAnswer  func(result []byte) (code string, ok bool)
)
