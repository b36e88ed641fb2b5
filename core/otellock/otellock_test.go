package otellock_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/core/embedded"
	"github.com/redlatch/redlatch/core/otellock"
	"github.com/redlatch/redlatch/httplock"
	"github.com/redlatch/redlatch/internal/redistest"
)

func Example() {
	observer, err := otellock.New() // on the global providers
	if err != nil {
		log.Fatal(err)
	}
	locker, err := core.New(redis.NewClient(&redis.Options{Addr: "localhost:6379"}), core.WithObserver(observer))
	if err != nil {
		log.Fatal(err)
	}
	defer locker.Close()
}

func TestMetricsAndSpans(t *testing.T) {
	ok := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	reader, spans := metric.NewManualReader(), tracetest.NewSpanRecorder()
	tracers := trace.NewTracerProvider(trace.WithSpanProcessor(spans))
	observer, err := otellock.New(otellock.WithMeterProvider(metric.NewMeterProvider(metric.WithReader(reader))), otellock.WithTracerProvider(tracers))
	ok(err)
	server, err := embedded.Start()
	ok(err)
	defer server.Close()
	l, err := core.New(server.Client(), core.WithObserver(observer), core.WithLogger(slog.New(slog.DiscardHandler)), core.WithTimeout(time.Minute))
	ok(err)
	defer l.Close()
	ctx, parent := tracers.Tracer("test").Start(context.Background(), "request")
	label := core.WithLabel("order:{id}")

	read := func() map[string]int64 {
		var data metricdata.ResourceMetrics
		ok(reader.Collect(ctx, &data))
		return flatten(data)
	}

	first, err := l.Lock(ctx, "order:1", label)
	ok(err)
	waiter := make(chan error)
	go func() { waiter <- l.Do(ctx, "order:1", func(context.Context) error { return nil }, label) }()
	redistest.Await(t, "one holds and one waits", func() bool {
		got := read()
		return got["redlatch.holders order:{id}"] == 1 && got["redlatch.waiters order:{id}"] == 1
	})
	if _, err := l.TryLock(ctx, "order:1", label); !errors.Is(err, core.ErrHeld) {
		t.Fatal(err)
	}
	ok(first.Unlock(ctx))
	ok(redistest.Receive(t, waiter))

	lost, err := l.Lock(ctx, "order:2", label, core.WithTTL(time.Hour))
	ok(err)
	ok(l.ForceUnlock(ctx, "order:2"))
	if err := lost.Unlock(ctx); !errors.Is(err, core.ErrLost) {
		t.Fatal(err)
	}
	for range 2 {
		_, _, err = l.Once(ctx, "key", nil, func(context.Context) ([]byte, error) { return nil, nil }, label)
		ok(err)
	}
	_, _, err = l.Once(ctx, "unknown", nil, func(context.Context) ([]byte, error) { return nil, core.ErrOutcomeUnknown }, label)
	if !errors.Is(err, core.ErrOutcomeUnknown) {
		t.Fatal(err)
	}
	ok(server.Close())
	mux := http.NewServeMux()
	mux.Handle("/{id}", httplock.Lock(l, "order:{id}", httplock.WithFailOpen())(http.NotFoundHandler()))
	mux.ServeHTTP(httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, http.MethodPost, "/3", nil))

	want := map[string]int64{"redlatch.holders order:{id}": 0, "redlatch.waiters order:{id}": 0, "redlatch.hold.duration order:{id}": 5}
	for outcome, n := range map[string]int64{"granted": 5, "held": 1, "replayed": 1, "unavailable": 1, "lost": 1, "failed_open": 1, "outcome_unknown": 1} {
		want[fmt.Sprint("redlatch.outcomes ", outcome, " order:{id}")] = n
		if outcome != "lost" && outcome != "failed_open" && outcome != "outcome_unknown" {
			want[fmt.Sprint("redlatch.wait.duration ", outcome, " order:{id}")] = n
		}
	}
	if got := read(); !maps.Equal(got, want) {
		t.Errorf("got  %v\nwant %v", got, want)
	}
	if n := len(spans.Ended()); n != 8 {
		t.Errorf("got %d spans, want 8", n)
	}
	for _, span := range spans.Ended() {
		if span.Name() != "redlatch.wait" || !span.Parent().Equal(parent.SpanContext()) || !span.EndTime().After(span.StartTime()) {
			t.Errorf("bad span %q from %v to %v", span.Name(), span.StartTime(), span.EndTime())
		}
	}
}

// flatten gives each point, or its count, by its name and attributes.
func flatten(data metricdata.ResourceMetrics) map[string]int64 {
	got := map[string]int64{}
	put := func(name string, set attribute.Set, n int64) {
		for _, kv := range set.ToSlice() {
			name += " " + kv.Value.AsString()
		}
		got[name] = n
	}
	for _, m := range data.ScopeMetrics[0].Metrics {
		switch data := m.Data.(type) {
		case metricdata.Sum[int64]:
			for _, point := range data.DataPoints {
				put(m.Name, point.Attributes, point.Value)
			}
		case metricdata.Histogram[float64]:
			for _, point := range data.DataPoints {
				put(m.Name, point.Attributes, int64(point.Count))
			}
		}
	}
	return got
}
