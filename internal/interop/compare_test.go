package interop

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/core/embedded"
	"github.com/redlatch/redlatch/httplock"
	"github.com/redlatch/redlatch/internal/redistest"
)

// retry is what a second request with the same key gets under Idempotent. A
// refusal is its code.
type retry string

const (
	replayed retry = "a replay of the first answer"
	runs     retry = "the first answer, from a second run"
	gone     retry = "response_gone"
	unknown  retry = "outcome_unknown"
)

// A handler is a row of a framework's table.
type handler[H any] struct {
	name  string
	retry retry
	serve H
}

// guards says which of our middlewares a route has, outermost first.
type guards []string

var everyGuard = []guards{{"Lock"}, {"Idempotent"}, {"Idempotent", "Lock"}, {"Lock", "Idempotent"}}

// trial is one route on a server of its own.
type trial struct {
	locker *core.Locker
	guards guards
	name   string // of its lock and its scope
	runs   atomic.Int64

	mu    sync.Mutex
	notes []string
}

// note adds to what the middleware further out saw.
func (tr *trial) note(values ...any) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	tr.notes = append(tr.notes, fmt.Sprintln(values...))
}

func (tr *trial) takeNotes() string {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	notes := strings.Join(tr.notes, "")
	tr.notes = nil
	return notes
}

type constructor[M any] func(*core.Locker, string, ...httplock.Option) M

func mount[M any](tr *trial, lock, idempotent constructor[M]) (built []M) {
	for _, guard := range tr.guards {
		built = append(built, map[string]constructor[M]{"Lock": lock, "Idempotent": idempotent}[guard](tr.locker, tr.name))
	}
	return built
}

type syncLog struct{ redistest.Transcript }

func (l *syncLog) require(t *testing.T, text string) {
	t.Helper()
	if got := l.String(); !strings.Contains(got, text) {
		t.Errorf("the log lacks %q:\n%s", text, got)
	}
}

func newLocker(t *testing.T) (*core.Locker, *syncLog) { return lockerOn(t, redistest.Start(t).Admin) }

// inFakeTime runs a test in a bubble, where no limit is up until every goroutine waits.
func inFakeTime(t *testing.T, test func(*testing.T, *core.Locker, *syncLog)) {
	synctest.Test(t, func(t *testing.T) {
		server, err := embedded.StartInMemory()
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = server.Close() })
		locker, logs := lockerOn(t, server.Client())
		test(t, locker, logs)
	})
}

func lockerOn(t *testing.T, rdb redis.UniversalClient) (*core.Locker, *syncLog) {
	logs := &syncLog{}
	locker, err := core.New(rdb, core.WithTimeout(redistest.Patience), core.WithLogger(slog.New(slog.NewTextHandler(logs, nil))))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = locker.Close() })
	return locker, logs
}

// server answers one request at a time, and tells when the chain has returned.
type server struct {
	client   *http.Client
	returned chan struct{}
}

// pipes is a listener without a socket, so that a server can run in a bubble.
type pipes chan net.Conn

func (p pipes) dial(context.Context, string, string) (net.Conn, error) {
	client, server := net.Pipe()
	p <- server
	return client, nil
}

func (p pipes) Accept() (net.Conn, error) {
	if conn, open := <-p; open {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (p pipes) Close() error { close(p); return nil }
func (pipes) Addr() net.Addr { return new(net.TCPAddr) }

func listen(t *testing.T, h http.Handler) *server {
	listener := make(pipes)
	s := &server{client: &http.Client{Transport: &http.Transport{DialContext: listener.dial}}, returned: make(chan struct{}, 1)}
	s.client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	if app, ok := h.(fiberApp); ok {
		app.serve(t, listener, s.returned)
		return s
	}
	plain := &http.Server{ErrorLog: log.New(io.Discard, "", 0), Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer func() { s.returned <- struct{}{} }()
		h.ServeHTTP(w, r)
	})}
	go func() { _ = plain.Serve(listener) }()
	t.Cleanup(func() { _ = plain.Close() })
	return s
}

// answer is what a client got.
type answer struct {
	status          int // 0 if the connection was dropped
	header, trailer http.Header
	body            string // decompressed
	replayed        bool
}

func (a answer) String() string {
	return fmt.Sprintf("%d %v %q %v", a.status, a.header, a.body, a.trailer)
}

// code returns the code of a refusal.
func (a answer) code() retry {
	var p httplock.Problem
	_ = json.Unmarshal([]byte(a.body), &p) // other answers have none
	return retry(p.Code)
}

const form = "csrf=token&amount=5"

func newRequest(t *testing.T, url string, body io.Reader) *http.Request {
	r, err := http.NewRequestWithContext(t.Context(), http.MethodPost, url+"/orders/1", body)
	if err != nil {
		t.Fatal(err)
	}
	r.Header = http.Header{
		"Idempotency-Key": {"k"}, "Content-Type": {"application/x-www-form-urlencoded"},
		"Accept-Encoding": {"gzip"}, "Origin": {"https://shop.example"}, "Cookie": {"_csrf=token"},
	}
	return r
}

// post hangs up once the chain has returned: sooner would end the request's context, and on a
// connection that it has used before, Go's client repeats a request that is dropped.
func (s *server) post(t *testing.T, body io.Reader) answer {
	defer s.client.CloseIdleConnections()
	defer func() { redistest.Receive(t, s.returned) }()
	response, err := s.client.Do(newRequest(t, "http://shop.example", body))
	if err != nil {
		return answer{}
	}
	return read(response)
}

func read(response *http.Response) answer {
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		body = append(body, " (cut)"...)
	}
	h := response.Header
	if h.Get("Content-Encoding") == "gzip" && len(body) > 0 {
		// A stream that cannot be decompressed stays as it is, and is compared so.
		if unzipped, err := gzip.NewReader(bytes.NewReader(body)); err == nil {
			body, _ = io.ReadAll(unzipped)
		}
	}
	a := answer{response.StatusCode, h, response.Trailer, string(body), h.Get("Idempotent-Replayed") == "true"}
	h.Del("Idempotent-Replayed")
	h.Del("Date")
	for i, cookie := range h["Set-Cookie"] {
		h["Set-Cookie"][i], _, _ = strings.Cut(cookie, "; Expires=")
	}
	return a
}

// compare runs every handler under every neighbour, bare and behind each
// arrangement of guards, and requires that nobody can tell the difference.
func compare[H, M any](t *testing.T, handlers []handler[H], neighbours map[string]func(*trial) M, router func(*trial, M, H) http.Handler) {
	locker, _ := newLocker(t)
	for name, neighbour := range neighbours {
		for _, h := range handlers {
			t.Run(name+"/"+h.name, func(t *testing.T) {
				start := func(g guards) (*trial, *server) {
					tr := &trial{locker: locker, guards: g, name: fmt.Sprint(t.Name(), g)}
					return tr, listen(t, router(tr, neighbour(tr), h.serve))
				}
				compareRoutes(t, h.retry, start)
			})
		}
	}
}

func checkRetry(t *testing.T, tr *trial, expected retry, first, second answer) {
	t.Helper()
	wantRuns, agrees := int64(1), second.code() == expected
	switch expected {
	case runs:
		wantRuns, agrees = 2, !second.replayed && second.String() == first.String()
	case replayed:
		agrees = second.replayed && unframed(second) == unframed(first)
	case gone, unknown:
	}
	if !agrees || tr.runs.Load() != wantRuns {
		t.Errorf("%v: after %d runs the retry is not %s:\nfirst %v\nretry %v", tr.guards, tr.runs.Load(), expected, first, second)
	}
}

// unframed leaves out how the body travelled. A replay writes it in one piece, even
// if it is empty, and middleware further out compresses that as it sees fit.
func unframed(a answer) string {
	a.header = a.header.Clone()
	a.header.Del("Content-Length")
	a.header.Del("Content-Encoding")
	if a.header.Get("Vary") == "Accept-Encoding" { // which Fiber's adds to any answer but an error's
		a.header.Del("Vary")
	}
	if a.body == "" {
		a.header.Del("Content-Type")
		a.header.Del("Vary")
	}
	for name := range a.trailer { // which a buffering middleware also sends as a header
		a.header.Del(name)
	}
	return a.String()
}

func compareRoutes(t *testing.T, after retry, start func(guards) (*trial, *server)) {
	bare, s := start(nil)
	want, wantSeen := s.post(t, strings.NewReader(form)), bare.takeNotes()
	if bare.runs.Load() != 1 || wantSeen == "" {
		t.Fatalf("the bare route ran %d times, gave %v, and its middleware saw %q", bare.runs.Load(), want, wantSeen)
	}
	for _, g := range everyGuard {
		tr, s := start(g)
		if got := s.post(t, strings.NewReader(form)); got.String() != want.String() || got.replayed {
			t.Errorf("%v: the client\n got %v\nwant %v", g, got, want)
		}
		if seen := tr.takeNotes(); seen != wantSeen {
			t.Errorf("%v: middleware further out\n saw %q\nwant %q", g, seen, wantSeen)
		}
		expected := after
		if len(g) == 1 && g[0] == "Lock" {
			expected = runs
		}
		checkRetry(t, tr, expected, want, s.post(t, strings.NewReader(form)))
	}
}
