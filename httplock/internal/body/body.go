// Package body keeps the start of a request's body, within a budget, so that it can give names and a
// fingerprint, and be read from its beginning by each hook and then by the handler.
package body

import (
	"io"
	"maps"
	"math"
	"net/http"
	"reflect"
)

// maxReadAhead is the longest declared body that is read before a wait. net/http
// notices a hang-up only once the body has been read, and its ReadTimeout runs
// until then.
const maxReadAhead = 64 << 10

// Terms are a middleware's settings for bodies.
type Terms struct {
	Limit   int64
	Budget  *Budget
	Needed  bool // for a name or a fingerprint
	MayWait bool // so a short one is read ahead
}

// A Body is a request's. A reader gets the kept bytes, and then whatever the source would have
// given: more bytes, or its error.
type Body struct {
	terms   *Terms
	request *http.Request
	outer   *Body // of the nearest middleware further out, or nil

	source io.ReadCloser // nil if the body is left to stream
	kept   []byte        // Invariant: all that source has given, until the handler starts.
	end    error         // io.EOF or the failure that followed kept; nil if source has more
	offset int           // of the current reader in kept

	// lent says that a hook is reading. A hook may not take bytes from the source
	// without their being kept, so it fails past the limit.
	lent bool

	charge    *charge // for kept; nil while that is too short to count
	starved   bool    // a hook was denied bytes, for want of budget
	abandoned bool    // the request was refused before source had ended
}

// Attach makes a new Body that of r. It reads nothing yet. It must be released.
func (b *Body) Attach(r *http.Request, terms *Terms, outer *Body) {
	b.terms, b.request, b.outer = terms, r, outer
	readAhead := terms.MayWait && r.ContentLength > 0 && r.ContentLength <= maxReadAhead
	if r.Body != http.NoBody && (terms.Needed || readAhead) {
		b.source = r.Body
	}
}

func (b *Body) Read(p []byte) (int, error) {
	if b.lent && !b.starved {
		b.starved = !b.fill(b.terms.Limit)
	}
	switch {
	case b.lent && b.starved:
		return 0, ErrNoBudget
	case b.offset < len(b.kept):
		n := copy(p, b.kept[b.offset:])
		b.offset += n
		return n, nil
	case b.end != nil:
		return 0, b.end
	case b.lent:
		return 0, &http.MaxBytesError{Limit: b.terms.Limit}
	}
	return b.source.Read(p)
}

// Close reaches the source only for a handler that is streaming from it.
func (b *Body) Close() error {
	if b.end == nil && !b.lent {
		return b.source.Close()
	}
	return nil
}

// Starved reports whether the budget had no room for what a hook wanted to read. Whatever the
// hook has made of that must not count.
func (b *Body) Starved() bool { return b.starved }

// Abandon is for a refusal. It gives up a body of which only a part has been read, and reports
// whether this is one.
func (b *Body) Abandon() bool {
	b.abandoned = b.kept != nil && b.end != io.EOF //nolint:errorlint // a wrapped EOF is a cut body
	return b.abandoned
}

// Rewind lets the next reader of the request start at the beginning. A body
// that nobody has touched stays the server's own.
func (b *Body) Rewind() {
	if b.kept == nil {
		return
	}
	b.offset = 0
	if reader := b.reader(); b.request.Body != reader {
		b.request.Body = reader
	}
}

// maxForm is the most that ParseForm reads, unless from a [http.MaxBytesReader].
const maxForm = 10 << 20

var maxBytesReader = reflect.TypeOf(http.MaxBytesReader(nil, nil, 0))

// reader returns b as a request's Body, for which ParseForm has the source's limit.
func (b *Body) reader() io.ReadCloser {
	if (b.end == nil || len(b.kept) > maxForm) && reflect.TypeOf(b.source) == maxBytesReader {
		return http.MaxBytesReader(nil, b, math.MaxInt64)
	}
	return b
}

// CallHook calls a function of the user's. Where the body is buffered the hook gets
// a copy of the request, so that neither the bytes that it reads nor the form that
// it parses are missed by whoever comes next.
func (b *Body) CallHook(hook func(*http.Request)) {
	if b.source == nil {
		hook(b.request)
		return
	}
	r := *b.request
	r.Body, r.Form, r.PostForm = b.reader(), maps.Clone(r.Form), maps.Clone(r.PostForm)
	defer func() {
		if r.MultipartForm != nil && r.MultipartForm != b.request.MultipartForm {
			_ = r.MultipartForm.RemoveAll() // as net/http does for the original
		}
	}()
	b.Lend(func() { hook(&r) })
}

// Lend lets code of the user's read the request's body from its start.
func (b *Body) Lend(read func()) {
	b.offset, b.lent = 0, true
	defer func() {
		b.lent = false
		b.Rewind()
	}()
	read()
}
