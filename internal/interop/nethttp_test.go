package interop

import (
	"context"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/go-chi/chi/v5"
	"github.com/go-chi/chi/v5/middleware"
	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"

	"github.com/redlatch/redlatch/httplock"
)

type httpMiddleware = func(http.Handler) http.Handler

func text(w http.ResponseWriter, status int, body string) {
	w.Header().Set("Content-Type", "text/plain")
	w.WriteHeader(status)
	_, _ = io.WriteString(w, body)
}

var httpHandlers = []handler[http.HandlerFunc]{
	{"nothing", replayed, func(http.ResponseWriter, *http.Request) {}},
	{"Write", replayed, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "<html>") }},
	{"201", replayed, func(w http.ResponseWriter, _ *http.Request) { text(w, 201, "made") }},
	{"204", replayed, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(204) }},
	{"Error 402", replayed, func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "declined", http.StatusPaymentRequired) }},
	{"Error 500", unknown, func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "failed", 500) }},
	{"Redirect", replayed, func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, "/orders/1", http.StatusSeeOther) }},
	{"sized", replayed, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", "20000")
		text(w, 200, strings.Repeat("1,2\n", 5000))
	}},
	{"stream", replayed, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain")
		for range 3 {
			_, _ = io.WriteString(w, "row\n")
			_ = http.NewResponseController(w).Flush()
		}
	}},
	{"trailer", replayed, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Trailer", "X-Sum")
		text(w, 200, "rows")
		w.Header().Set("X-Sum", "1")
	}},
	{"form", replayed, func(w http.ResponseWriter, r *http.Request) { text(w, 200, r.FormValue("amount")+r.PathValue("id")) }},
	{"raw body", replayed, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		text(w, 200, string(body))
	}},
	{"abort", unknown, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }},
	{"panic", unknown, func(http.ResponseWriter, *http.Request) { panic("boom") }},
}

// httpChain returns the watcher and the guards, and the handler that counts its runs.
func httpChain(tr *trial, h http.HandlerFunc) (chi.Middlewares, http.HandlerFunc) {
	watch := func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			defer func() { tr.note(r.Pattern, r.PathValue("id"), r.PostForm, r.Context().Err()) }()
			next.ServeHTTP(w, r)
		})
	}
	return append(chi.Middlewares{watch}, mount(tr, httplock.Lock, httplock.Idempotent)...), func(w http.ResponseWriter, r *http.Request) {
		tr.runs.Add(1)
		h(w, r)
	}
}

var httpNeighbours = map[string]func(*trial) httpMiddleware{
	"Timeout":  func(*trial) httpMiddleware { return middleware.Timeout(time.Hour) },
	"Compress": func(*trial) httpMiddleware { return middleware.Compress(1) },
	"otelhttp": func(tr *trial) httpMiddleware {
		return otelhttp.NewMiddleware("shop", otelhttp.WithTracerProvider(notingProvider{tr: tr}))
	},
	"TimeoutHandler": func(*trial) httpMiddleware {
		return func(next http.Handler) http.Handler { return http.TimeoutHandler(next, time.Hour, "") }
	},
}

func TestChi(t *testing.T) {
	compare(t, httpHandlers, httpNeighbours, func(tr *trial, neighbour httpMiddleware, h http.HandlerFunc) http.Handler {
		chain, counted := httpChain(tr, h)
		r := chi.NewRouter()
		r.Use(neighbour)
		r.With(chain...).Post("/orders/{id}", counted)
		return r
	})
}

// Here the route is found inside the guards, and otelhttp names its span after it.
func TestAroundServeMux(t *testing.T) {
	compare(t, httpHandlers, httpNeighbours, func(tr *trial, neighbour httpMiddleware, h http.HandlerFunc) http.Handler {
		chain, counted := httpChain(tr, h)
		mux := http.NewServeMux()
		mux.Handle("POST /orders/{id}", counted)
		return neighbour(chain.Handler(mux))
	})
}

// notingProvider gives spans that note what they are told of the answer.
type notingProvider struct {
	noop.TracerProvider
	tr *trial
}

func (p notingProvider) Tracer(string, ...trace.TracerOption) trace.Tracer {
	return notingTracer{tr: p.tr}
}

type notingTracer struct {
	noop.Tracer
	tr *trial
}

func (t notingTracer) Start(ctx context.Context, _ string, _ ...trace.SpanStartOption) (context.Context, trace.Span) {
	return ctx, notingSpan{tr: t.tr}
}

type notingSpan struct {
	noop.Span
	tr *trial
}

func (s notingSpan) SetName(name string)                 { s.tr.note(name) }
func (s notingSpan) SetStatus(code codes.Code, _ string) { s.tr.note(code) }

func (s notingSpan) SetAttributes(attributes ...attribute.KeyValue) {
	for _, a := range attributes {
		// Idempotent reads the request's body even where the handler does not.
		if a.Key != "http.request.body.size" {
			s.tr.note(a.Key, a.Value.AsInterface())
		}
	}
}
