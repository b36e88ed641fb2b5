package conformance

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/core/embedded"
	"github.com/redlatch/redlatch/httplock"
	"github.com/redlatch/redlatch/internal/redistest"
)

var (
	bg       = context.Background()
	await    = redistest.Await
	prefixes atomic.Int64

	launched    *redistest.Server
	sharedRedis = sync.OnceValue(func() (err error) {
		launched, err = redistest.Launch()
		return err
	})
)

func TestMain(m *testing.M) {
	redistest.Main(m, roles, func() {
		if launched != nil {
			launched.Close()
		}
	})
}

// site is one test in one framework, with a Redis prefix of its own.
type site struct {
	*testing.T
	framework string
	rdb       redis.UniversalClient
	prefix    string
	locker    *core.Locker
	client    *http.Client
	runs      atomic.Int64 // of handlers given to serve
	logs      redistest.Transcript
}

func newSite(t *testing.T, framework string, rdb redis.UniversalClient, opts ...core.Option) *site {
	s := &site{T: t, framework: framework, rdb: rdb, prefix: fmt.Sprintf("t%d:", prefixes.Add(1))}
	s.client = &http.Client{Transport: &http.Transport{DisableCompression: true}, Timeout: redistest.Patience}
	var err error
	s.locker, err = core.New(rdb, append(opts, core.WithPrefix(s.prefix), core.WithLogger(slog.New(slog.NewTextHandler(&s.logs, nil))))...)
	s.ok(err)
	t.Cleanup(func() {
		s.client.CloseIdleConnections()
		_ = s.locker.Close()
		_ = rdb.Close()
	})
	return s
}

func embeddedSite(t *testing.T, framework string) *site {
	server, err := embedded.Start()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = server.Close() })
	return newSite(t, framework, server.Client())
}

func realRedis(t *testing.T) string {
	redistest.Require(t)
	if err := sharedRedis(); err != nil {
		t.Fatal(err)
	}
	return launched.Addr
}

// The shared server comes to no harm, so only a busy machine could time a call out.
func realSite(t *testing.T, framework string) *site {
	return newSite(t, framework, redis.NewClient(&redis.Options{Addr: realRedis(t)}), core.WithTimeout(redistest.Patience))
}

// eachReal runs a test in every framework, on a real Redis.
func eachReal(t *testing.T, test func(*site)) {
	eachFramework(t, func(t *testing.T, framework string) { test(realSite(t, framework)) })
}

var loners sync.Map // of *testing.T

// alone is for a test in which a short lease or timeout must be met. Its frameworks then run
// beside each other only: tests with large bodies can stall the process for that long. So can
// six embedded servers under -race, so such a test uses a real one.
func alone(t *testing.T) { loners.Store(t, true) }

func eachFramework(t *testing.T, test func(t *testing.T, framework string)) {
	if _, loner := loners.Load(t); !loner {
		t.Parallel()
	}
	for name := range frameworks {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			skipWhatFiberCannot(t, name)
			test(t, name)
		})
	}
}

// each runs a test in every framework, on the embedded Redis and on a real one.
func each(t *testing.T, test func(*site)) {
	eachFramework(t, func(t *testing.T, framework string) {
		t.Run("embedded", func(t *testing.T) { test(embeddedSite(t, framework)) })
		t.Run("real", func(t *testing.T) { test(realSite(t, framework)) })
	})
}

// eachProxied runs a test in every framework, with a proxy before a real Redis.
func eachProxied(t *testing.T, test func(*site, *redistest.Proxy), opts ...core.Option) {
	eachFramework(t, func(t *testing.T, framework string) {
		proxy := redistest.NewProxy(t, realRedis(t))
		s := newSite(t, framework, redis.NewClient(&redis.Options{Addr: proxy.Addr}), opts[:len(opts):len(opts)]...)
		s.rdb = launched.Admin
		test(s, proxy)
	})
}

func (s *site) router(route string, h http.HandlerFunc, layers ...layer) http.Handler {
	return frameworks[s.framework](s.locker, route, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.runs.Add(1)
		h(w, r)
	}), layers...)
}

// serve starts a server for one route and returns its URL.
func (s *site) serve(route string, h http.HandlerFunc, layers ...layer) string {
	return s.listen(s.router(route, h, layers...))
}

func (s *site) listen(h http.Handler) string {
	if app, ok := h.(fiberApp); ok {
		return s.listenFiber(app.App)
	}
	server := httptest.NewUnstartedServer(h)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.Start()
	s.Cleanup(server.Close)
	return server.URL
}

type reply struct {
	*http.Response
	body string
	err  error
}

// request builds a POST. Headers are "Name: value".
func (s *site) request(ctx context.Context, url, body string, headers ...string) *http.Request {
	r, err := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader(body))
	if err != nil {
		panic(err)
	}
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		r.Header.Add(name, value)
	}
	return r
}

func (s *site) do(r *http.Request) reply {
	response, err := s.client.Do(r)
	if err != nil {
		return reply{err: err}
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return reply{response, string(body), err}
}

func (s *site) post(url, body string, headers ...string) reply {
	return s.do(s.request(bg, url, body, headers...))
}

// postUntilRun is post for a route whose lock is so brief that it can be lost before the
// handler begins. Such a request must be refused as not run, and is sent again.
func (s *site) postUntilRun(url, body string, headers ...string) (got reply) {
	s.Helper()
	before := s.runs.Load()
	await(s, "the handler runs", func() bool {
		if got = s.post(url, body, headers...); s.runs.Load() > before {
			return true
		}
		s.refused(got, 503, "lock_unavailable")
		return false
	})
	return got
}

// start is post in the background.
func (s *site) start(ctx context.Context, url, body string, headers ...string) <-chan reply {
	done := make(chan reply, 1)
	go func() { done <- s.do(s.request(ctx, url, body, headers...)) }()
	return done
}

func (s *site) answered(got reply, status int, body string) {
	s.Helper()
	s.ok(got.err)
	if got.StatusCode != status || got.body != body {
		s.Fatalf("got %d %.200q, want %d %.200q", got.StatusCode, got.body, status, body)
	}
}

func (s *site) replayed(got reply, status int, body string) {
	s.Helper()
	s.answered(got, status, body)
	equal(s, got.Header.Get("Idempotent-Replayed"), "true")
}

func (s *site) refused(got reply, status int, code string) httplock.Problem {
	s.Helper()
	s.ok(got.err)
	var p httplock.Problem
	if err := json.Unmarshal([]byte(got.body), &p); err != nil || got.StatusCode != status || p.Status != status || p.Code != code {
		s.Fatalf("got %d %.200q, want %d %s", got.StatusCode, got.body, status, code)
	}
	equal(s, got.Header.Get("Content-Type"), "application/problem+json")
	equal(s, got.Header.Get("Retry-After") != "", status == 409 || status == 503)
	equal(s, p.Title != "" && p.Detail != "", true)
	equal(s, strings.Contains(got.body, s.prefix) || strings.Contains(got.body, "127.0.0.1"), false)
	return p
}

// held lists the names that are locked.
func (s *site) held() string {
	var names []string
	for info, err := range s.locker.List(bg, "") {
		if err != nil {
			s.Error(err)
		}
		names = append(names, info.Name)
	}
	return strings.Join(names, " ")
}

// tellName answers with the name of the one lock that is held.
func (s *site) tellName(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, s.held()) }

// keys returns the site's keys, less those of a keyspace probe that is under way.
func (s *site) keys() []string {
	return slices.DeleteFunc(s.rdb.Keys(bg, s.prefix+"*").Val(), func(key string) bool { return strings.HasSuffix(key, "\x1fp") || redistest.IsMarker(key) })
}

func (s *site) waiters(name string, n int) {
	s.Helper()
	await(s, "the requests wait", func() bool {
		info, _ := s.locker.Inspect(bg, name)
		return info.Waiters == n
	})
}

// logged waits for text, since a timer's log line can follow the answer.
func (s *site) logged(text string) {
	s.Helper()
	await(s, "the log has "+text, func() bool { return strings.Contains(s.logs.String(), text) })
}

func (s *site) ok(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

// door keeps handlers inside until it is opened.
type door struct {
	entered chan context.Context
	opened  chan struct{}
	open    func()
}

func (s *site) door() *door {
	d := &door{entered: make(chan context.Context, 100), opened: make(chan struct{})}
	d.open = sync.OnceFunc(func() { close(d.opened) })
	context.AfterFunc(s.Context(), d.open) // before the servers are closed
	return d
}

func (d *door) handle(w http.ResponseWriter, r *http.Request) {
	d.entered <- r.Context()
	<-d.opened
	done(w, r)
}

func done(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "done") }

func echoBody(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	_, _ = w.Write(body)
}

func equal[T comparable](tb testing.TB, got, want T) {
	tb.Helper()
	if got != want {
		tb.Fatalf("got %#v, want %#v", got, want)
	}
}
