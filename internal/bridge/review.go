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
