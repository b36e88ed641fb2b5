package rig

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/redlatch/redlatch/httplock"
	"github.com/redlatch/redlatch/internal/redistest"
)

// A Reply is a response that has been read, or the reason that there is none.
type Reply struct {
	*http.Response
	Text string
	Err  error
}

// Request builds a POST. Headers are "Name: value".
func (s *Site) Request(ctx context.Context, url, body string, headers ...string) *http.Request {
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

// Do sends a request.
func (s *Site) Do(r *http.Request) Reply {
	response, err := s.Client.Do(r)
	if err != nil {
		return Reply{Err: err}
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return Reply{response, string(body), err}
}

// Post sends a POST.
func (s *Site) Post(url, body string, headers ...string) Reply {
	return s.Do(s.Request(bg, url, body, headers...))
}

// Chunked is Post with no Content-Length.
func (s *Site) Chunked(url, body string, headers ...string) Reply {
	r := s.Request(bg, url, "", headers...)
	r.Body, r.ContentLength, r.GetBody = io.NopCloser(strings.NewReader(body)), -1, nil
	return s.Do(r)
}

// Start is Post in the background.
func (s *Site) Start(ctx context.Context, url, body string, headers ...string) <-chan Reply {
	done := make(chan Reply, 1)
	go func() { done <- s.Do(s.Request(ctx, url, body, headers...)) }()
	return done
}

// Retry repeats a request with Key for as long as it is told to.
func (s *Site) Retry(url string) (got Reply) {
	s.Helper()
	redistest.Await(s, "the request is answered", func() bool {
		got = s.Post(url, "", Key)
		return got.Err != nil || got.Header.Get("Retry-After") == ""
	})
	return got
}

// Call serves an empty POST to /p on this goroutine, so all of its middlewares have returned with it.
func (s *Site) Call(ctx context.Context, h http.Handler, headers ...string) Reply {
	return serve(h, s.Request(ctx, "/p", "", headers...))
}

// Send is Call with a JSON body that is declared to have this length.
func (s *Site) Send(h http.Handler, body io.Reader, length int, headers ...string) Reply {
	r := httptest.NewRequest(http.MethodPost, "/p", body)
	r.ContentLength, r.Header = int64(length), s.Request(bg, "/p", "", append(headers, IsJSON)...).Header
	return serve(h, r)
}

// SendText is Send for a string.
func (s *Site) SendText(h http.Handler, body string, headers ...string) Reply {
	return s.Send(h, strings.NewReader(body), len(body), headers...)
}

func serve(h http.Handler, r *http.Request) Reply {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	return Reply{Response: w.Result(), Text: w.Body.String()}
}

// BeyondDeadline sends one request whose handler runs into a deadline that the server has
// set, and then answers as h does. It returns the URL for retries. It needs fake time.
func (s *Site) BeyondDeadline(scope string, h http.HandlerFunc) string {
	router := s.Router("/p", func(w http.ResponseWriter, r *http.Request) {
		if _, timed := r.Context().Deadline(); timed {
			<-r.Context().Done()
		}
		h(w, r)
	}, Idempotent(scope))
	ctx, cancel := context.WithTimeout(bg, time.Second)
	defer cancel()
	s.Call(ctx, router, Key)
	return s.Listen(router) + "/p"
}

// Answered checks a reply's status and body.
func (s *Site) Answered(got Reply, status int, body string) {
	s.Helper()
	s.OK(got.Err)
	if got.StatusCode != status || got.Text != body {
		s.Fatalf("got %d %.200q, want %d %.200q", got.StatusCode, got.Text, status, body)
	}
}

// Replayed is Answered for a replay.
func (s *Site) Replayed(got Reply, status int, body string) {
	s.Helper()
	s.Answered(got, status, body)
	Equal(s, got.Header.Get("Idempotent-Replayed"), "true")
}

// Refused checks that a reply is a well-formed refusal that gives nothing away.
func (s *Site) Refused(got Reply, status int, code string) httplock.Problem {
	s.Helper()
	s.OK(got.Err)
	var p httplock.Problem
	if err := json.Unmarshal([]byte(got.Text), &p); err != nil || got.StatusCode != status || p.Status != status || p.Code != code {
		s.Fatalf("got %d %.200q, want %d %s", got.StatusCode, got.Text, status, code)
	}
	Equal(s, got.Header.Get("Content-Type"), "application/problem+json")
	Equal(s, got.Header.Get("Retry-After") != "", status == 409 || status == 503)
	Equal(s, p.Title != "" && p.Detail != "", true)
	Equal(s, strings.Contains(got.Text, s.Prefix) || strings.Contains(got.Text, "127.0.0.1"), false)
	return p
}

// StaysUnknown checks that two retries are refused, and run nothing.
func (s *Site) StaysUnknown(url string, headers ...string) {
	s.Helper()
	before := s.Runs.Load()
	for range 2 {
		s.Refused(s.Post(url, "", headers...), 500, "outcome_unknown")
	}
	Equal(s, s.Runs.Load(), before)
}

// Names checks the names that a request gets from a layer, and that the handler can read its
// body. If want starts with "!", the request must get a 400 whose detail has the rest.
func (s *Site) Names(y Layer, query, body string, headers []string, want string) {
	s.Helper()
	runs := s.Runs.Load()
	got := s.Post(s.Serve("/o", func(w http.ResponseWriter, r *http.Request) {
		EchoBody(w, r)
		s.TellName(w, r)
	}, y)+"/o?"+query, body, headers...)
	s.OK(got.Err)
	right := got.StatusCode == 200 && got.Text == body+want
	if detail, bad := strings.CutPrefix(want, "!"); bad {
		right = got.StatusCode == 400 && strings.Contains(s.Refused(got, 400, "bad_lock_key").Detail, detail) && s.Runs.Load() == runs
	}
	if !right {
		s.Errorf("%v of ?%.80s %.80q %.80q: got %d %.300q, want %q", y.patterns, query, body, headers, got.StatusCode, got.Text, want)
	}
}
