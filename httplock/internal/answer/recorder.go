package answer

import (
	"net/http"
	"slices"
	"strings"
)

// A recorder collects the answer that passes a Tap.
type recorder struct {
	Stored
	tap     *Tap // that it passes, which may be a preview's
	stopped func() bool
	outer   http.Header // as middleware further out had set it
	limit   int64       // Invariant: Body is no longer than this, and nil once Gone.

	beganLate     bool // the handler had been told to stop when the header was written
	recanted      bool // a status from 400 up came after the header
	headerFlushed bool
}

// unstored are the headers that belong to one client or one connection.
var unstored = []string{
	"Set-Cookie", "Connection", "Keep-Alive", "Proxy-Authenticate", "Proxy-Authorization", "Proxy-Connection",
	"Te", "Trailer", "Transfer-Encoding", "Upgrade",
}

// header records how the handler changed the header.
func (rec *recorder) header(h http.Header) {
	rec.beganLate = rec.stopped()
	rec.fields = changes(rec.outer, h)
}

// changes returns the fields to store for a header that was outer before. They are in
// the order of their names, so that one answer always gives the same bytes.
func changes(outer, h http.Header) (fields []field) {
	leftOut := append(listed(h, "Connection"), listed(h, "Trailer")...)
	for name, values := range h {
		canonical := http.CanonicalHeaderKey(name)
		if slices.Contains(unstored, canonical) || slices.Contains(leftOut, canonical) || strings.HasPrefix(name, http.TrailerPrefix) {
			continue
		}
		if before, had := outer[name]; !had || !slices.Equal(values, before) {
			fields = append(fields, change(name, before, values))
		}
	}
	for name := range outer {
		if _, kept := h[name]; !kept && !slices.Contains(unstored, name) {
			fields = append(fields, field{name: name})
		}
	}
	slices.SortFunc(fields, byName)
	return fields
}

// change returns the field that turns a header's values from before into after.
func change(name string, before, after []string) field {
	if len(before) > 0 && len(after) > len(before) && slices.Equal(after[:len(before)], before) {
		return field{name: name, added: true, values: slices.Clone(after[len(before):])}
	}
	return field{name: name, values: slices.Clone(after)}
}

func byName(a, b field) int { return strings.Compare(a.name, b.name) }

// flushed pins the Content-Type that net/http guesses from the body so far. A
// replay would guess from all of it.
func (rec *recorder) flushed(h http.Header) {
	if _, typed := h["Content-Type"]; !typed && !rec.headerFlushed && h.Get("Content-Encoding") == "" {
		f := field{name: "Content-Type"}
		if len(rec.Body) > 0 {
			f.values = []string{http.DetectContentType(rec.Body)}
		}
		rec.fields = append(rec.fields, f)
	}
	rec.headerFlushed = true
}

// trailers records the trailers, in the form that needs no announcement.
func (rec *recorder) trailers(h http.Header) {
	announced, first := listed(h, "Trailer"), len(rec.fields)
	for name, values := range h {
		bare, prefixed := strings.CutPrefix(name, http.TrailerPrefix)
		if (prefixed || slices.Contains(announced, name)) && !slices.Contains(unstored, http.CanonicalHeaderKey(bare)) && !slices.Equal(values, rec.outer[name]) {
			rec.fields = append(rec.fields, field{name: http.TrailerPrefix + bare, values: values})
		}
	}
	slices.SortFunc(rec.fields[first:], byName)
}

func (rec *recorder) write(p []byte) {
	if int64(len(rec.Body)+len(p)) > rec.limit {
		rec.dropBody()
	}
	if !rec.Gone {
		rec.Body = append(rec.Body, p...)
	}
}

// dropBody gives up on the body: the answer can be reported, but not replayed.
func (rec *recorder) dropBody() { rec.Gone, rec.Body = true, nil }

// listed returns the header names that a header lists.
func listed(h http.Header, name string) (names []string) {
	for _, line := range h[name] {
		for item := range strings.SplitSeq(line, ",") {
			names = append(names, http.CanonicalHeaderKey(strings.TrimSpace(item)))
		}
	}
	return names
}
