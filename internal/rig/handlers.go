package rig

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"sync"

	"github.com/redlatch/redlatch/httplock"
)

// Done answers "done".
func Done(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "done") }

// Receipt is what Paid answers.
const Receipt = `{"paid":true}`

// Paid answers 201 with a complete JSON document.
func Paid(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(201)
	_, _ = io.WriteString(w, Receipt)
}

// EchoBody answers with the request's body.
func EchoBody(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	_, _ = w.Write(body)
}

// TellAmount answers with the form's field "a".
func TellAmount(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.FormValue("a")) }

// TellAttempt answers with the attempt's number, under the status in X-Status. X-Panic makes it panic.
func TellAttempt(w http.ResponseWriter, r *http.Request) {
	if status, err := strconv.Atoi(r.Header.Get("X-Status")); err == nil {
		w.WriteHeader(status)
	}
	if r.Header.Get("X-Panic") != "" {
		panic("boom")
	}
	_, _ = fmt.Fprint(w, httplock.Attempt(r.Context()))
}

// TellName answers with the names that are locked.
func (s *Site) TellName(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, s.Held()) }

// Flush flushes a response if its writer can.
func Flush(w http.ResponseWriter) { _ = http.NewResponseController(w).Flush() }

// Mute returns a writer that keeps a status and a body from the client.
func Mute(w http.ResponseWriter) http.ResponseWriter { return muted{w} }

type muted struct{ http.ResponseWriter }

func (muted) WriteHeader(int)             {}
func (muted) Write(p []byte) (int, error) { return len(p), nil }

// A Door keeps handlers inside until it is opened.
type Door struct {
	Entered chan context.Context
	Opened  chan struct{}
	Open    func()
}

// Door returns a Door that opens at the end of the test, if not before.
func (s *Site) Door() *Door {
	d := &Door{Entered: make(chan context.Context, 100), Opened: make(chan struct{})}
	d.Open = sync.OnceFunc(func() { close(d.Opened) })
	context.AfterFunc(s.Context(), d.Open) // before the servers are closed
	return d
}

// Handle enters, and is Done once the Door is open.
func (d *Door) Handle(w http.ResponseWriter, r *http.Request) {
	d.Entered <- r.Context()
	<-d.Opened
	Done(w, r)
}
