package clients

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/extra/redisotel/v9"
	"github.com/redis/go-redis/v9"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/core/embedded"
	"github.com/redlatch/redlatch/httplock"
	"github.com/redlatch/redlatch/internal/redistest"
)

const card = "card-4242" // every input and every result here

var secrets = map[string]*regexp.Regexp{
	"a token":       regexp.MustCompile(`[0-9a-f]{8}-[0-9a-f]{4}-7[0-9a-f]{3}-`), // the start of a UUIDv7
	"a fingerprint": regexp.MustCompile(fmt.Sprintf("%x", sha256.Sum256([]byte(card)))),
	"a result":      regexp.MustCompile(card),
}

// traced is a Locker whose client has redisotel with its default options.
type traced struct {
	*trial
	l     *core.Locker
	spans *tracetest.SpanRecorder
}

func (tr *trial) traced(rdb redis.UniversalClient) traced {
	spans := tracetest.NewSpanRecorder()
	provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))
	tr.ok(redisotel.InstrumentTracing(rdb, redisotel.WithTracerProvider(provider)))
	return traced{tr, tr.locker(rdb, patient), spans}
}

// words returns what the spans' attributes say. redisotel spells an argument in hex
// unless it is printable.
func (tr traced) words() (words []string) {
	for _, span := range tr.spans.Ended() {
		for _, attribute := range span.Attributes() {
			for word := range strings.FieldsSeq(attribute.Value.AsString()) {
				decoded, _ := hex.DecodeString(word)
				words = append(words, word, string(decoded))
			}
		}
	}
	return words
}

func (tr traced) awaitSpan(operations ...string) {
	tr.Helper()
	for _, operation := range operations {
		redistest.Await(tr, "a span shows "+operation, func() bool { return slices.Contains(tr.words(), operation) })
	}
}

func (tr traced) hasNoSecret() {
	tr.Helper()
	words := tr.words()
	for what, secret := range secrets {
		if i := slices.IndexFunc(words, secret.MatchString); i >= 0 {
			tr.Errorf("a span has %s: %q", what, words[i])
		}
	}
}

func (tr traced) once(ctx context.Context, key string, work func() error, opts ...core.OnceOption) error {
	_, _, err := tr.l.Once(ctx, key, []byte(card), func(context.Context) ([]byte, error) { return []byte(card), work() }, opts...)
	return err
}

func TestSpansOfAnyClientHaveNoSecret(t *testing.T) {
	eachClient(t, func(plain *trial) {
		if plain.disguise == "full duplex" {
			plain.Skip("redisotel reads a command's error while go-redis writes it, which the race detector reports")
		}
		tr := plain.traced(plain.target.Client())
		tr.isExact(tr.l)
		tr.ok(tr.once(bg, "key", func() error { return nil }, anHour))
		tr.awaitSpan("store")
		tr.hasNoSecret()
	})
}

func TestSpansOfARestoreHaveNoSecret(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	target := redistest.Target{Addrs: []string{server.Addr}}
	tr := newTrial(t, target, "bare").traced(target.Client())
	tr.ok(tr.once(bg, "wiped", func() error { return server.Admin.FlushAll(bg).Err() }, anHour))
	tr.awaitSpan("restore")
	tr.hasNoSecret()
}

func TestSpansNameEachOperationAndHaveNoSecret(t *testing.T) {
	synctest.Test(t, spansNameEachOperation)
}

func spansNameEachOperation(t *testing.T) {
	server, err := embedded.StartInMemory()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = server.Close() })
	options := server.Client().(*redis.Client).Options()
	tr := newTrialBeside(t, server.Client(), "bare").traced(redis.NewClient(&redis.Options{Addr: options.Addr, Dialer: options.Dialer}))
	l := tr.l

	k, err := l.TryLock(bg, "exclusive", anHour)
	tr.ok(err)
	_, err = k.Fence(bg)
	tr.ok(errors.Join(err, k.Extend(bg, time.Hour), l.Extend(bg, "exclusive", k.Token(), time.Hour), k.Unlock(bg)))
	k, err = l.TryLock(bg, "shared", anHour, core.WithShared())
	tr.ok(err)
	tr.ok(errors.Join(k.Extend(bg, time.Hour), l.ForceUnlock(bg, "shared")))
	tr.awaitSpan("set", "fence", "renew", "extend", "release", "acquire", "renewShared", "leave", tr.prefix+"exclusive")

	tr.ok(tr.once(bg, "slow", func() error { tr.awaitSpan("keep"); return nil }, core.WithTTL(3*time.Second)))
	_ = tr.once(bg, "failed", func() error {
		_ = tr.once(bg, "failed", func() error { return nil }, core.WithWait(100*time.Millisecond))
		return io.EOF
	}, anHour)
	tr.ok(errors.Join(l.Resolve(bg, "failed", 1, []byte(card)), l.Forget(bg, "failed")))
	tr.awaitSpan("claim", "store", "unclaim", "resolve", "forget")

	k, err = tr.truth.TryLock(bg, "busy", anHour)
	tr.ok(err)
	post := func(wait time.Duration) {
		answer := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, card) })
		r := httptest.NewRequest(http.MethodPost, "/", strings.NewReader(card))
		r.Header.Set("Idempotency-Key", "key")
		httplock.Idempotent(l, "scope")(httplock.Lock(l, "busy", httplock.WithWait(wait))(answer)).ServeHTTP(httptest.NewRecorder(), r)
	}
	post(0)
	answered := make(chan struct{})
	go func() { post(redistest.Patience); close(answered) }()
	tr.awaitSpan("disclaim", "suspend")
	tr.ok(k.Unlock(bg))
	redistest.Receive(tr, answered)
	tr.awaitSpan("resume")

	tr.hasNoSecret()
}
