// Package otellock reports a Locker's work to OpenTelemetry.
//
//	redlatch.wait.duration  histogram, s  time to an acquisition's outcome
//	redlatch.hold.duration  histogram, s  time from a grant to its release or loss
//	redlatch.outcomes       counter       by redlatch.outcome
//	redlatch.holders        up-down       locks held by this process
//	redlatch.waiters        up-down       its calls that are in a queue
//
// All carry redlatch.pattern: a middleware's pattern, or [core.WithLabel]. None
// carries a lock's name. redlatch.outcome is a [core.EventKind] other than queued
// and released. Each acquisition also gets a span, "redlatch.wait".
package otellock

import (
	"context"
	"errors"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/redlatch/redlatch/core"
)

const scope = "github.com/redlatch/redlatch/core/otellock"

// An Option configures [New].
type Option func(*observer)

// WithMeterProvider replaces the global MeterProvider.
func WithMeterProvider(p metric.MeterProvider) Option {
	return func(o *observer) { o.meter = p.Meter(scope) }
}

// WithTracerProvider replaces the global TracerProvider.
func WithTracerProvider(p trace.TracerProvider) Option {
	return func(o *observer) { o.tracer = p.Tracer(scope) }
}

type observer struct {
	meter            metric.Meter
	tracer           trace.Tracer
	wait, hold       metric.Float64Histogram
	outcomes         metric.Int64Counter
	holders, waiters metric.Int64UpDownCounter
}

// New returns an Observer for [core.WithObserver].
func New(opts ...Option) (core.Observer, error) {
	o := &observer{meter: otel.Meter(scope), tracer: otel.Tracer(scope)}
	for _, opt := range opts {
		opt(o)
	}
	seconds := metric.WithUnit("s")
	buckets := metric.WithExplicitBucketBoundaries(.0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60)
	var errs [5]error
	o.wait, errs[0] = o.meter.Float64Histogram("redlatch.wait.duration", seconds, buckets, metric.WithDescription("Time to the outcome of an acquisition."))
	o.hold, errs[1] = o.meter.Float64Histogram("redlatch.hold.duration", seconds, buckets, metric.WithDescription("Time from a grant to its release or loss."))
	o.outcomes, errs[2] = o.meter.Int64Counter("redlatch.outcomes", metric.WithDescription("Outcomes of acquisitions, lost locks, unguarded requests and pauses."))
	o.holders, errs[3] = o.meter.Int64UpDownCounter("redlatch.holders", metric.WithDescription("Locks held by this process."))
	o.waiters, errs[4] = o.meter.Int64UpDownCounter("redlatch.waiters", metric.WithDescription("Calls of this process that are in a queue."))
	if err := errors.Join(errs[:]...); err != nil {
		return nil, err
	}
	return o.observe, nil
}

func (o *observer) observe(ctx context.Context, e core.Event) {
	pattern, outcome := attribute.String("redlatch.pattern", e.Label), attribute.String("redlatch.outcome", string(e.Kind))
	byPattern, byOutcome := metric.WithAttributes(pattern), metric.WithAttributes(pattern, outcome)
	if e.Kind != core.EventQueued && e.Kind != core.EventReleased {
		o.outcomes.Add(ctx, 1, byOutcome)
	}
	switch e.Kind {
	case core.EventQueued:
		o.waiters.Add(ctx, 1, byPattern)
	case core.EventReleased, core.EventLost:
		o.holders.Add(ctx, -1, byPattern)
		o.hold.Record(ctx, e.Duration.Seconds(), byPattern)
	case core.EventFailedOpen, core.EventOutcomeUnknown, core.EventJobFailed, core.EventPaused:
	default:
		if e.Queued {
			o.waiters.Add(ctx, -1, byPattern)
		}
		if e.Kind == core.EventGranted {
			o.holders.Add(ctx, 1, byPattern)
		}
		o.wait.Record(ctx, e.Duration.Seconds(), byOutcome)

		end := time.Now()
		_, span := o.tracer.Start(ctx, "redlatch.wait", trace.WithTimestamp(end.Add(-e.Duration)), trace.WithAttributes(pattern, outcome))
		if e.Kind == core.EventUnavailable {
			span.SetStatus(codes.Error, "Redis is unavailable")
		}
		span.End(trace.WithTimestamp(end))
	}
}
