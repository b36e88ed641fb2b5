package core

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/redlatch/redlatch/internal/throttle"
)

// retryAfter is the longest pause of a campaign after a failure.
const retryAfter = time.Second

// A campaign asks for one lock again and again, for Lead or Every.
type campaign struct {
	locker *Locker
	name   string
	opts   []LockOption
	lines  throttle.Throttle
}

// checkCampaign refuses options that would let two run at once, or end the campaign.
func checkCampaign(opts []LockOption) (*settings, error) {
	s, err := configure(opts)
	if err == nil && (s.mode() != "" || s.fixed || s.minHold > 0 || s.wait != forever) {
		err = because(ErrInvalid, "WithShared, WithLimit, WithoutRenewal, WithMinHold and WithWait do not apply to Lead or Every")
	}
	return s, err
}

// round waits for the lock, and runs fn under it. It returns nil if fn has run, and the lock was whole.
func (c *campaign) round(ctx context.Context, fn func(context.Context)) error {
	return c.locker.Do(ctx, c.name, func(held context.Context) error {
		fn(held)
		return nil
	}, c.opts...)
}

// rest follows a round, which may have failed. It returns nil after d, or else what ends the campaign.
func (c *campaign) rest(ctx context.Context, failure error, d time.Duration) error {
	if errors.Is(failure, ErrInvalid) || ctx.Err() != nil {
		return cmp.Or(ctx.Err(), failure)
	}
	if errors.Is(failure, ErrUnavailable) { // a loss has been logged
		if dropped, ok := c.lines.Allow(1); ok {
			c.locker.log().ErrorContext(ctx, "redlatch: a job cannot reach Redis; trying again", "name", c.name, "error", failure, "not_logged", dropped)
		}
	}
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-c.locker.closed:
		return ErrClosed
	}
}

// Lead waits for the lock and runs fn under it, as [Locker.Do] does, and begins again after a
// loss or an outage. fn should work until its context ends.
//
// Lead returns fn's error when fn returns while it is still the leader. Otherwise it returns ctx's
// error, [ErrClosed] or [ErrInvalid]. Of the options, WithTTL, WithMaxHold, WithOwner and WithLabel apply.
func (l *Locker) Lead(ctx context.Context, name string, fn func(context.Context) error, opts ...LockOption) error {
	if fn == nil {
		return errNilFunc
	}
	if _, err := checkCampaign(opts); err != nil {
		return err
	}
	for c := (&campaign{locker: l, name: name, opts: opts}); ; {
		var result error
		failure := c.round(ctx, func(held context.Context) { result = fn(held) })
		if failure == nil {
			return cmp.Or(result, ctx.Err())
		}
		if err := c.rest(ctx, failure, retryAfter); err != nil {
			return err
		}
	}
}
