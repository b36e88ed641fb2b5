package conformance

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/httplock"
	"github.com/redlatch/redlatch/internal/redistest"
)

// goldenFile holds what the first release wrote to Redis for these cases. Each line
// is a key and its value, both quoted as in Go. It is never made
// anew from later code: to add a case, run TestGoldenRecordsAreStillWritten with
// -golden.add in a checkout of the release. That wrote an answer's fields in any
// order; keep a run that has them sorted.
const goldenFile = "testdata/records-e031fdb.txt"

var addGolden = flag.Bool("golden.add", false, "add the records that "+goldenFile+" lacks")

type goldenCase struct {
	id, query, body, contentType string
	handler                      http.HandlerFunc
	retry                        func(*site, reply) // checks what the same request gets from the record
}

func replays(status int, body string, headers ...string) func(*site, reply) {
	return func(s *site, got reply) {
		s.replayed(got, status, body)
		for _, header := range headers {
			name, want, _ := strings.Cut(header, ": ")
			if s.framework == "fiber" && name == "X-Sum" { // it sends no trailers
				want = ""
			}
			equal(s, strings.Join(append(got.Header[name], got.Trailer[name]...), ","), want)
		}
	}
}

func goldenCases() []goldenCase {
	parts, isMultipart := multipartBody("b", "5")
	return []goldenCase{
		{"json", "", `{"b":[1.0,"\u00e9",null],"A":{"note":"` + strings.Repeat("n", 70) + `"}}`, isJSON, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			w.Header().Set("Location", "/orders/1")
			w.Header().Set("Set-Cookie", "sid=secret")
			w.WriteHeader(201)
			_, _ = io.WriteString(w, `{"id":1}`)
		}, replays(201, `{"id":1}`, "Content-Type: application/json", "Location: /orders/1", "Set-Cookie: ")},
		{"repeated-members", "", `{"a":1,"A":2}`, isJSON, done, replays(200, "done")},
		{"form", "?z=1&a=%20", "z=1&a=5+6", isForm, tellAmount, replays(200, "5 6")},
		{"multipart", "", parts, isMultipart, tellAmount, replays(200, "5")},
		{"bytes", "", "\x00\xff\n", "Content-Type: application/octet-stream", echoBody, replays(200, "\x00\xff\n")},
		{"a%20b:%C3%A9", "", "", isJSON, func(http.ResponseWriter, *http.Request) {}, replays(200, "")},
		{"declined", "", "{}", isJSON, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(402) }, replays(402, "")},
		{"trailer", "", "{}", isJSON, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Trailer", "X-Sum")
			done(w, r)
			w.Header().Set("X-Sum", "7")
		}, replays(200, "done", "X-Sum: 7")},
		{"flushed", "", "{}", isJSON, func(w http.ResponseWriter, r *http.Request) { done(w, r); flush(w) },
			replays(200, "done", "Content-Type: text/plain; charset=utf-8")},
		{"added-headers", "", "{}", isJSON, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Add("Vary", "Accept")
			w.Header().Del("X-Default")
		}, replays(200, "", "Vary: Origin,Accept", "X-Default: ")},
		{"gone", "", "{}", isJSON, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Location", "/orders/2")
			w.WriteHeader(201)
			_, _ = io.WriteString(w, strings.Repeat("x", 101))
		}, func(s *site, got reply) {
			equal(s, s.refused(got, 410, "response_gone").OriginalStatus, 201)
			equal(s, got.Header.Get("Location"), "/orders/2")
		}},
		{"failed", "", "{}", isJSON, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(429) },
			func(s *site, got reply) { s.answered(got, 200, "2") }},
		{"unknown", "", "{}", isJSON, func(http.ResponseWriter, *http.Request) { panic("boom") },
			func(s *site, got reply) { s.refused(got, 500, "outcome_unknown") }},
	}
}

// send makes the case's request, with more added to its body, to a route of h.
func (c goldenCase) send(s *site, h http.HandlerFunc, more string) reply {
	router := s.router("/o/{id}", h, idempotent("shop:{id}", httplock.WithMaxResponse(100)))
	url := s.listen(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Vary", "Origin")
		w.Header().Set("X-Default", "1")
		router.ServeHTTP(w, r)
	}))
	return s.post(url+"/o/"+c.id+c.query, strings.Replace(c.body, "5", "5"+more, 1)+more, c.contentType, `Idempotency-Key: "k {1}"`)
}

func (s *site) chargeOnce(fingerprint, result string) (string, bool, error) {
	got, replayed, err := s.locker.Once(bg, core.Name("charge", "a/b"), []byte(fingerprint), func(context.Context) ([]byte, error) { return []byte(result), nil })
	return string(got), replayed, err
}

func (s *site) goldenRecords() map[string]string {
	text, err := os.ReadFile(goldenFile)
	s.ok(err)
	records := map[string]string{}
	for line := range strings.Lines(string(text)) {
		var name, value string
		_, err := fmt.Sscanf(line, "%q %q\n", &name, &value)
		s.ok(err)
		records[name] = value
	}
	return records
}

// eachDefaultPrefix gives each framework a Redis of its own, since a key's hash tag
// depends on the prefix.
func eachDefaultPrefix(t *testing.T, test func(*site)) {
	eachFramework(t, func(t *testing.T, framework string) {
		s := newSite(t, framework, redis.NewClient(&redis.Options{Addr: redistest.Start(t).Addr}))
		s.ok(s.locker.Close())
		locker, err := core.New(s.rdb, core.WithLogger(slog.New(slog.DiscardHandler)))
		s.ok(err)
		s.locker, s.prefix = locker, "lock:"
		test(s)
	})
}

func TestGoldenRecordsAreStillRead(t *testing.T) {
	eachDefaultPrefix(t, func(s *site) {
		for name, value := range s.goldenRecords() {
			s.ok(s.rdb.Set(bg, name, value, time.Hour).Err())
		}
		for _, c := range goldenCases() {
			s.refused(c.send(s, tellAttempt, "0"), 422, "idempotency_key_reused")
			c.retry(s, c.send(s, tellAttempt, ""))
		}
		equal(s, s.runs.Load(), 1) // after the failed attempt

		equal(s, fmt.Sprintln(s.chargeOnce("input", "again")), "receipt\n\x00 true <nil>\n")
		_, _, err := s.chargeOnce("other", "again")
		equal(s, errors.Is(err, core.ErrMismatch), true)
	})
}

var claimID = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)

func TestGoldenRecordsAreStillWritten(t *testing.T) {
	eachDefaultPrefix(t, func(s *site) {
		for _, c := range goldenCases() {
			c.send(s, c.handler, "")
		}
		_, _, err := s.chargeOnce("input", "receipt\n\x00")
		s.ok(err)

		got := map[string]string{}
		for _, name := range s.keys() {
			got[name] = s.rdb.Get(bg, name).Val()
		}
		want := s.goldenRecords()
		if *addGolden {
			maps.Copy(got, want)
			s.writeGolden(got)
			return
		}
		equal(s, len(got), len(want))
		for name, value := range want {
			equal(s, name+claimID.ReplaceAllString(got[name], "UUID"), name+claimID.ReplaceAllString(value, "UUID"))
		}
	})
}

func (s *site) writeGolden(records map[string]string) {
	if s.framework != "mux" {
		return
	}
	var text []byte
	for _, name := range slices.Sorted(maps.Keys(records)) {
		text = fmt.Appendf(text, "%q %q\n", name, records[name])
	}
	s.ok(os.WriteFile(goldenFile, text, 0o644))
}
