package httplock_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/httplock"
	"github.com/redlatch/redlatch/internal/redistest"
	"github.com/redlatch/redlatch/internal/rig"
)

// These files hold what releases have written to Redis. Each line is a key and its value, both
// quoted as in Go. None is ever made anew from later code.
const (
	firstFile     = "testdata/records-e031fdb.txt"
	unorderedFile = "testdata/unordered-1d7aad2.txt" // with the unordered form of version 1's fingerprint
	version2File  = "testdata/fingerprints-2.txt"    // the first file's records whose fingerprint has changed
)

var addGolden = flag.Bool("golden.add", false, "add the records that differ from the golden ones to "+version2File)

type goldenCase struct {
	id, query, body, contentType string
	handler                      http.HandlerFunc
	retry                        func(*rig.Site, rig.Reply) // checks what the same request gets from the record
}

func replays(status int, body string, headers ...string) func(*rig.Site, rig.Reply) {
	return func(s *rig.Site, got rig.Reply) {
		s.Replayed(got, status, body)
		for _, header := range headers {
			name, want, _ := strings.Cut(header, ": ")
			rig.Equal(s, strings.Join(append(got.Header[name], got.Trailer[name]...), ","), want)
		}
	}
}

func goldenCases() []goldenCase {
	parts := rig.FormData("a=5")
	return []goldenCase{
		{"json", "", `{"b":[1.0,"\u00e9",null],"A":{"note":"` + strings.Repeat("n", 70) + `"}}`, rig.IsJSON, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			w.Header().Set("Location", "/orders/1")
			w.Header().Set("Set-Cookie", "sid=secret")
			w.WriteHeader(201)
			_, _ = io.WriteString(w, `{"id":1}`)
		}, replays(201, `{"id":1}`, "Content-Type: application/json", "Location: /orders/1", "Set-Cookie: ")},
		{"repeated-members", "", `{"a":1,"A":2}`, rig.IsJSON, rig.Done, replays(200, "done")},
		{"form", "?z=1&a=%20", "z=1&a=5+6", rig.IsForm, rig.TellAmount, replays(200, "5 6")},
		{"multipart", "", parts, rig.IsFormData, rig.TellAmount, replays(200, "5")},
		{"bytes", "", "\x00\xff\n", "Content-Type: application/octet-stream", rig.EchoBody, replays(200, "\x00\xff\n")},
		{"a%20b:%C3%A9", "", "", rig.IsJSON, func(http.ResponseWriter, *http.Request) {}, replays(200, "")},
		{"declined", "", "{}", rig.IsJSON, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(402) }, replays(402, "")},
		{"trailer", "", "{}", rig.IsJSON, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Trailer", "X-Sum")
			rig.Done(w, r)
			w.Header().Set("X-Sum", "7")
		}, replays(200, "done", "X-Sum: 7")},
		{"flushed", "", "{}", rig.IsJSON, func(w http.ResponseWriter, r *http.Request) { rig.Done(w, r); rig.Flush(w) },
			replays(200, "done", "Content-Type: text/plain; charset=utf-8")},
		{"added-headers", "", "{}", rig.IsJSON, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Add("Vary", "Accept")
			w.Header().Del("X-Default")
		}, replays(200, "", "Vary: Origin,Accept", "X-Default: ")},
		{"gone", "", "{}", rig.IsJSON, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Location", "/orders/2")
			w.WriteHeader(201)
			_, _ = io.WriteString(w, strings.Repeat("x", 101))
		}, func(s *rig.Site, got rig.Reply) {
			rig.Equal(s, s.Refused(got, 410, "response_gone").OriginalStatus, 201)
			rig.Equal(s, got.Header.Get("Location"), "/orders/2")
		}},
		{"failed", "", "{}", rig.IsJSON, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(429) },
			func(s *rig.Site, got rig.Reply) { s.Answered(got, 200, "2") }},
		{"unknown", "", "{}", rig.IsJSON, func(http.ResponseWriter, *http.Request) { panic("boom") },
			func(s *rig.Site, got rig.Reply) { s.Refused(got, 500, "outcome_unknown") }},
	}
}

// send makes the case's request, with more added to its body, to a route of h.
func (c goldenCase) send(s *rig.Site, h http.HandlerFunc, more string) rig.Reply {
	router := s.Router("/o/{id}", h, rig.Idempotent("shop:{id}", httplock.WithMaxResponse(100)))
	url := s.Listen(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Vary", "Origin")
		w.Header().Set("X-Default", "1")
		router.ServeHTTP(w, r)
	}))
	return s.Post(url+"/o/"+c.id+c.query, strings.Replace(c.body, "5", "5"+more, 1)+more, c.contentType, `Idempotency-Key: "k {1}"`)
}

func chargeOnce(s *rig.Site, fingerprint, result string) (string, bool, error) {
	got, replayed, err := s.Locker.Once(bg, core.Name("charge", "a/b"), []byte(fingerprint), func(context.Context) ([]byte, error) { return []byte(result), nil })
	return string(got), replayed, err
}

// goldenSite has a Redis of its own, since a key's hash tag depends on the prefix.
func goldenSite(t *testing.T) *rig.Site {
	s := rig.At(t, redistest.Start(t).Addr)
	s.UseDefaultPrefix()
	return s
}

// goldenSiteWith stores the records of some files, each over those before.
func goldenSiteWith(t *testing.T, files ...string) *rig.Site {
	s := goldenSite(t)
	for _, file := range files {
		for name, value := range s.ReadRecords(file) {
			s.OK(s.Redis.Set(bg, name, value, time.Hour).Err())
		}
	}
	return s
}

func TestGoldenRecordsAreStillRead(t *testing.T) {
	readGolden(goldenSiteWith(t, firstFile))
	readGolden(goldenSiteWith(t, firstFile, version2File))
}

func readGolden(s *rig.Site) {
	for _, c := range goldenCases() {
		s.Refused(c.send(s, rig.TellAttempt, "0"), 422, "idempotency_key_reused")
		c.retry(s, c.send(s, rig.TellAttempt, ""))
	}
	rig.Equal(s, s.Runs.Load(), 1) // after the failed attempt

	rig.Equal(s, fmt.Sprintln(chargeOnce(s, "input", "again")), "receipt\n\x00 true <nil>\n")
	_, _, err := chargeOnce(s, "other", "again")
	rig.Equal(s, errors.Is(err, core.ErrMismatch), true)
}

func TestUnorderedRecordsOfVersion1AreStillRead(t *testing.T) {
	s := goldenSiteWith(t, unorderedFile)
	url := s.Serve("/p", rig.TellAttempt, rig.Idempotent("unordered")) + "/p?x=2&y=1"
	own := s.Serve("/p", rig.TellAttempt, rig.Idempotent("unordered", httplock.WithFingerprint(func(*http.Request, []byte) ([]byte, error) { return nil, nil })))
	for kind, c := range map[string]struct{ header, body string }{
		"form": {rig.IsForm, "a=5&z=1"}, "parts": {rig.IsFormData, rig.FormData("a=5", "z=1")}, "json": {rig.IsJSON, `{"a": 5.0}`},
	} {
		key := "Idempotency-Key: " + kind
		s.Refused(s.Post(url, strings.Replace(c.body, "5", "6", 1), c.header, key+"-done"), 422, "idempotency_key_reused")
		s.Refused(s.Post(own+"/p?x=2&y=1", c.body, c.header, key+"-done"), 422, "idempotency_key_reused")
		s.Replayed(s.Post(url, c.body, c.header, key+"-done"), 201, "done")
		s.Refused(s.Post(url, c.body, c.header, key+"-unknown"), 500, "outcome_unknown")
		s.Answered(s.Post(url, c.body, c.header, key+"-failed"), 200, "2")
		s.Replayed(s.Post(url, c.body, c.header, key+"-failed"), 200, "2")
	}
}

var claimID = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)

func withoutID(record string) string { return claimID.ReplaceAllString(record, "UUID") }

func TestGoldenRecordsAreStillWritten(t *testing.T) {
	s := goldenSite(t)
	for _, c := range goldenCases() {
		c.send(s, c.handler, "")
	}
	_, _, err := chargeOnce(s, "input", "receipt\n\x00")
	s.OK(err)

	got := map[string]string{}
	for _, name := range s.Keys() {
		got[name] = s.Redis.Get(bg, name).Val()
	}
	want, version2 := s.ReadRecords(firstFile), s.ReadRecords(version2File)
	maps.Copy(want, version2)
	if *addGolden {
		maps.DeleteFunc(got, func(name, value string) bool { return withoutID(value) == withoutID(want[name]) })
		maps.Copy(got, version2)
		writeGolden(s, got)
		return
	}
	rig.Equal(s, len(got), len(want))
	for name, value := range want {
		rig.Equal(s, name+withoutID(got[name]), name+withoutID(value))
	}
}

func writeGolden(s *rig.Site, records map[string]string) {
	var text []byte
	for _, name := range slices.Sorted(maps.Keys(records)) {
		text = fmt.Appendf(text, "%q %q\n", name, records[name])
	}
	s.OK(os.WriteFile(version2File, text, 0o644))
}

// The fingerprint and the path were computed from the description in docs/storage.md.
func TestWebhookRecordKeepsItsFormat(t *testing.T) {
	s := rig.Real(t)
	s.Post(s.Serve("/hook", rig.Done, rig.Once("hook:{json:id}"))+"/hook", `{"id":1}`)
	rig.Equal(t, strings.Fields(s.Redis.Get(bg, s.Keys()[0]).Val())[3], "3b980cdf40e6b2f459ffcb15201f8d25fb1adcf98b5fe4e466e4872045059bbb")
	const path = "\x2eRedlatch-Path-6fc2d0517addd2957c1bdebfd1e8a769\x01\x00" // its length, and added with no values
	rig.Equal(t, strings.HasSuffix(s.Record("hook:1"), path+"\x04done"), true)
}
