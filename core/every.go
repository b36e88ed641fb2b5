package core

import (
	"cmp"
	"context"
	"time"

	"github.com/redlatch/redlatch/core/internal/store"
)

// Every runs fn once for each tick, in one of all the processes that call it with this name, until
// ctx ends. Ticks are the multiples of the interval in Unix time, on Redis's clock, so a day's is at
// midnight UTC. The interval is a whole number of milliseconds.
//
// fn runs under the lock of that name, so runs do not overlap. A tick that nobody has begun is run
// late, as at a first start, until the next is due. One that has begun is never run again, even
// if fn fails or its process dies, and so one that was due before Redis may have lost data is skipped.
// That takes a Locker that knew the server before: see [WithoutLossGuard].
// An error or an outage is logged and observed, and the next tick goes on.
//
// So that a crash costs no further tick, the lease is half the interval, but at least half a second
// and at most ten. Besides WithTTL, the options WithMaxHold, WithOwner and WithLabel apply.
//
// Every returns ctx's error, [ErrClosed] or [ErrInvalid].
func (l *Locker) Every(ctx context.Context, name string, interval time.Duration, fn func(ctx context.Context, tick time.Time) error, opts ...LockOption) error {
	opts = append([]LockOption{WithTTL(min(max(interval/2, time.Second/2), defaultTTL))}, opts...)
	s, err := checkCampaign(opts)
	switch {
	case err != nil:
		return err
	case fn == nil:
		return errNilFunc
	case interval <= 0 || interval%time.Millisecond != 0 || interval > store.Forever:
		return because(ErrInvalid, "the interval is not a whole number of milliseconds, from one up to 250 years")
	}
	// A loss that was noticed only at the next tick would have that skipped.
	l.watch.jobs.Add(1)
	defer l.watch.jobs.Add(-1)

	j := &job{campaign: campaign{locker: l, name: name, opts: opts}, interval: interval, label: s.label, fn: fn}
	for err == nil {
		var next time.Time
		var unanswered error
		failure := j.round(ctx, func(held context.Context) { next, unanswered = j.tick(held) })
		if next.IsZero() {
			next = time.Now().Add(min(retryAfter, interval/4))
		}
		err = j.rest(ctx, cmp.Or(unanswered, failure), time.Until(next))
	}
	if len(j.idle) > 0 {
		l.log().ErrorContext(ctx, "redlatch: a job has stopped when it may have begun a tick, which is then not run", "name", name)
	}
	return err
}

// maxIdle bounds a job's memory in an outage that lets locks through, and no tick.
const maxIdle = 16

// A job is one call of Every.
type job struct {
	campaign
	interval time.Duration
	label    string
	fn       func(context.Context, time.Time) error

	// idle are the tokens that may have begun a tick, and did not run it. Only this job knows that,
	// so nobody else would.
	idle []string
}

// tick runs the tick that is due, unless that has begun. ctx carries the lock. It returns when the
// next is due, or zero if it is to be called again soon.
func (j *job) tick(ctx context.Context) (next time.Time, _ error) {
	l := j.locker
	k, _ := FromContext(ctx)
	reply := l.store.BeginTick(k.hold.names[0], k.hold.token, j.interval, j.idle).Do(ctx)
	if reply.Tick == nil || ctx.Err() != nil { // the reply may have been slower than the lease
		if reply.Doubt || reply.Outcome == store.Granted {
			j.idle = append(j.idle[max(0, len(j.idle)+1-maxIdle):], k.hold.token)
		}
		if reply.Outcome != store.Unanswered {
			return next, nil
		}
		l.observe(ctx, Event{Kind: EventJobFailed, Label: j.label})
		return next, unavailable(ctx, reply.Err)
	}
	j.idle, next = nil, time.Now().Add(reply.Tick.Next)
	switch due := reply.Tick.Due; {
	case reply.Outcome == store.Done:
	case reply.Tick.Doubtful:
		l.log().WarnContext(ctx, "redlatch: a tick is skipped, since it may have run before Redis lost data", "name", j.name, "tick", due)
	default:
		if err := j.fn(ctx, due); err != nil {
			l.log().ErrorContext(ctx, "redlatch: a job has failed, and its tick is not run again", "name", j.name, "tick", due, "error", err)
			l.observe(ctx, Event{Kind: EventJobFailed, Label: j.label})
		}
	}
	return next, nil
}
