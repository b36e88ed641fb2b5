package httplock

import (
	"context"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
)

type recorderKey struct{}

// recorder collects the answer that passes a tap.
type recorder struct {
	answer
	outer     http.Header // as middleware further out had set it
	limit     int64
	wentEarly bool // the header was flushed

	ctx         context.Context // the handler's
	beganInTime bool            // ctx had not ended when the answer began
	lockLost    atomic.Bool     // by a Lock further in

	live    http.Header  // the response's own map
	refusal atomic.Int64 // the status of a refusal further in; -1 if it went to this response
}

// noteRefusal tells of a refusal by a middleware further in, which is not to be
// stored. It may answer this request, or one that the handler made in-process.
func (rec *recorder) noteRefusal(to http.Header, status int) {
	if reflect.ValueOf(to).Pointer() == reflect.ValueOf(rec.live).Pointer() {
		status = -1
	}
	rec.refusal.Store(int64(status))
}

func (rec *recorder) isRefusal() bool {
	status := rec.refusal.Load()
	return status == -1 || status == int64(rec.status)
}

// unstored are the headers that belong to one client or one connection.
var unstored = []string{
	"Set-Cookie", "Connection", "Keep-Alive", "Proxy-Authenticate", "Proxy-Authorization", "Proxy-Connection",
	"Te", "Trailer", "Transfer-Encoding", "Upgrade",
}

// header records how the handler changed the header.
func (rec *recorder) header(h http.Header) {
	rec.beganInTime = rec.ctx.Err() == nil
	skip := append(listed(h, "Connection"), listed(h, "Trailer")...)
	for name, values := range h {
		before, canonical := rec.outer[name], http.CanonicalHeaderKey(name)
		if _, had := rec.outer[name]; had && slices.Equal(values, before) ||
			slices.Contains(unstored, canonical) || slices.Contains(skip, canonical) || strings.HasPrefix(name, http.TrailerPrefix) {
			continue
		}
		f := field{name: name, values: slices.Clone(values)}
		if len(before) > 0 && len(values) > len(before) && slices.Equal(values[:len(before)], before) {
			f.added, f.values = true, f.values[len(before):]
		}
		rec.fields = append(rec.fields, f)
	}
	for name := range rec.outer {
		if _, kept := h[name]; !kept && !slices.Contains(unstored, name) {
			rec.fields = append(rec.fields, field{name: name})
		}
	}
}

// flushed pins the Content-Type that net/http guesses from the body so far. A
// replay would guess from all of it.
func (rec *recorder) flushed(h http.Header) {
	if _, typed := h["Content-Type"]; !typed && !rec.wentEarly && h.Get("Content-Encoding") == "" {
		f := field{name: "Content-Type"}
		if len(rec.body) > 0 {
			f.values = []string{http.DetectContentType(rec.body)}
		}
		rec.fields = append(rec.fields, f)
	}
	rec.wentEarly = true
}

// trailers records the trailers, in the form that needs no announcement.
func (rec *recorder) trailers(h http.Header) {
	announced := listed(h, "Trailer")
	for name, values := range h {
		bare, prefixed := strings.CutPrefix(name, http.TrailerPrefix)
		if (prefixed || slices.Contains(announced, name)) && !slices.Contains(unstored, http.CanonicalHeaderKey(bare)) && !slices.Equal(values, rec.outer[name]) {
			rec.fields = append(rec.fields, field{name: http.TrailerPrefix + bare, values: values})
		}
	}
}

func (rec *recorder) write(p []byte) {
	if int64(len(rec.body)+len(p)) > rec.limit {
		rec.lose()
	}
	if !rec.gone {
		rec.body = append(rec.body, p...)
	}
}

// lose gives up on the body: the answer can be reported, but not replayed.
func (rec *recorder) lose() { rec.gone, rec.body = true, nil }

// listed returns the header names that a header lists.
func listed(h http.Header, name string) (names []string) {
	for _, line := range h[name] {
		for item := range strings.SplitSeq(line, ",") {
			names = append(names, http.CanonicalHeaderKey(strings.TrimSpace(item)))
		}
	}
	return names
}
