package httplock_test

import (
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/httplock"
	"github.com/redlatch/redlatch/internal/rig"
)

func TestKeys(t *testing.T) {
	s := rig.Real(t)
	url := s.Serve("/p", rig.TellAttempt, rig.Idempotent("s")) + "/p"
	s.Refused(s.Post(url, ""), 400, "missing_idempotency_key")
	for _, bad := range []string{"", `""`, `"  "`, "a b", `"open`, `"a"b`, `"a\b"`, "é", strings.Repeat("k", 256)} {
		s.Refused(s.Post(url, "", "Idempotency-Key: "+bad), 400, "bad_idempotency_key")
	}
	s.Refused(s.Post(url, "", rig.Key, "Idempotency-Key: k2"), 400, "bad_idempotency_key")
	rig.Equal(s, len(s.Keys()), 0)
	for _, good := range []string{"8e03978e-40d5-43e8-bc93-6894a57f9324", `a"{b}\`, strings.Repeat("%", 255)} {
		first := s.Post(url, "", "Idempotency-Key: "+strconv.Quote(good))
		s.Answered(first, 200, "1")
		rig.Equal(s, first.Header.Get("Idempotent-Replayed"), "")
		s.Replayed(s.Post(url, "", "Idempotency-Key: "+good), 200, "1")
	}
	for _, method := range []string{http.MethodGet, http.MethodHead, http.MethodOptions} {
		r := s.Request(bg, url, "")
		r.Method = method
		rig.Equal(s, s.Do(r).StatusCode, 200)
	}

	hook := s.Serve("/p", rig.TellAttempt, rig.Idempotent("s", httplock.WithKeyHeader("x-delivery"), httplock.WithOptionalKey())) + "/p"
	s.Answered(s.Post(hook, "", rig.Key), 200, "0")
	s.Answered(s.Post(hook, "", "X-Delivery: d1"), 200, "1")
	s.Replayed(s.Post(hook, "", "X-Delivery: d1"), 200, "1")
}

func TestScopesKeepKeysApart(t *testing.T) {
	s := rig.Real(t)
	long, short := s.Serve("/p", rig.Done, rig.Idempotent("a:b"))+"/p", s.Serve("/p", rig.Done, rig.Idempotent("{header:X-User}"))+"/p"
	s.Post(long, "", "Idempotency-Key: c")
	s.Post(short, "", "Idempotency-Key: b:c", "X-User: a")
	s.Post(short, "", "Idempotency-Key: b:c", "X-User: other")
	rig.Equal(s, s.Runs.Load(), 3)
}

func TestKeyIsOneHoweverItIsSpelt(t *testing.T) {
	s := rig.Real(t)
	url := s.Serve("/p", func(w http.ResponseWriter, r *http.Request) {
		w.WriteHeader(429)
		_, _ = io.WriteString(w, httplock.Key(r.Context()))
	}, rig.Idempotent("user:{header:X-User}", httplock.WithOptionalKey()), rig.Lock("l")) + "/p"
	for _, spelling := range []string{`q/1`, `"q/1"`} {
		s.Answered(s.Post(url, "", "Idempotency-Key: "+spelling, "X-User: ann"), 429, core.Name("user", "ann", "q/1"))
	}
	s.Answered(s.Post(url, ""), 429, "")
}
