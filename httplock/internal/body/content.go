package body

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
)

// Content is what the client sent as the body, for names and fingerprints. It
// differs from what the handler can still read if earlier middleware has read first.
type Content struct {
	Bytes  []byte
	Origin Origin
}

// An Origin is where Content comes from.
type Origin int

// The origins.
const (
	AsSent   Origin = iota // read here, or kept by the framework
	FromForm               // encoded anew from the fields that earlier middleware parsed
	Consumed               // only what earlier middleware left over
)

// Read's errors. A body over the limit gives an [*http.MaxBytesError].
var (
	ErrNoBudget   = errors.New("redlatch: the budget for request bodies is used up")
	ErrUnreadable = errors.New("the body could not be read") // it wraps the source's error too

	// ErrConsumed ends a sentence about what is needed of the body.
	ErrConsumed = errors.New("cannot be read because earlier middleware has consumed the body: mount this one before it. " +
		"Middleware that replaces the body should correct ContentLength")
)

// Content reads as much of the body as the terms ask for, and returns it if it is needed. cached
// gives the framework's copy of one that earlier middleware has consumed.
func (b *Body) Content(cached func() []byte) (Content, error) {
	if !b.terms.Needed {
		if b.source != nil {
			b.fill(maxReadAhead) // a failure is the handler's to meet, and what finds no budget streams
			b.Rewind()
		}
		return Content{}, nil
	}
	closed, err := b.readAll()
	if err != nil {
		return Content{}, err
	}
	content := Content{b.kept, AsSent}
	if closed || readBefore(b.request, b.kept, cached) {
		content = recovered(b.request, b.kept, cached())
	}
	switch {
	case int64(len(content.Bytes)) > b.terms.Limit:
		return Content{}, &http.MaxBytesError{Limit: b.terms.Limit}
	case closed && content.Origin == Consumed:
		return Content{}, fmt.Errorf("request %w", ErrConsumed)
	}
	return content, nil
}

// readAll reports whether earlier middleware had closed the body.
func (b *Body) readAll() (closed bool, _ error) {
	switch {
	case b.source == nil:
		return false, nil
	case b.request.ContentLength > b.terms.Limit:
		return false, &http.MaxBytesError{Limit: b.terms.Limit}
	case !b.fill(b.terms.Limit):
		return false, ErrNoBudget
	}
	b.Rewind()
	closed = errors.Is(b.end, http.ErrBodyReadAfterClose)
	if b.end != nil && b.end != io.EOF && !closed { //nolint:errorlint // a wrapped EOF is a cut body
		return false, fmt.Errorf("%w: %w", ErrUnreadable, b.end)
	}
	return closed, nil
}

// readBefore reports whether there are signs that earlier middleware took some of
// the body, given what was left of it.
func readBefore(r *http.Request, left []byte, cached func() []byte) bool {
	blank := len(bytes.TrimSpace(left)) == 0
	switch {
	case blank && r.ContentLength < 0 && r.Header.Get("Content-Type") != "":
		return true // nothing tells it from a chunked body that was sent empty
	case len(left) == 0:
		return r.ContentLength > 0 || len(r.PostForm) > 0 || r.MultipartForm != nil || len(cached()) > 0
	case r.MultipartForm != nil && blank:
		return true // the parser stops at the last boundary
	}
	// A decompressed body may well be shorter than was declared, but that shows in the headers.
	return int64(len(left)) < r.ContentLength && r.Header.Get("Content-Encoding") == "" && r.Header.Get("Content-Length") != ""
}

// recovered finds a consumed body where the handler will find it too.
func recovered(r *http.Request, left, cached []byte) Content {
	if len(cached) > 0 && len(left) == 0 {
		return Content{cached, AsSent}
	}
	media, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	if media == "application/x-www-form-urlencoded" && len(r.PostForm) > 0 && len(left) == 0 {
		return Content{[]byte(r.PostForm.Encode()), FromForm}
	}
	return Content{left, Consumed}
}
