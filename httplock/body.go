package httplock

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

// A body is a request body whose start is kept, so that each hook and then the
// handler can read it from the beginning. A reader gets the kept bytes, and then
// whatever the source would have given: more bytes, or its error.
type body struct {
	source   io.ReadCloser
	declared int64  // the Content-Length, or -1
	kept     []byte // Invariant: all that source has given, until the handler starts.
	end      error  // io.EOF or the failure that followed kept; nil if source has more
	offset   int    // of the current reader in kept

	// hookLimit is zero unless a hook is reading. A hook may not take bytes from
	// the source without their being kept, so it fails past this many.
	hookLimit int64

	budget    *budget
	needed    bool    // for a name or a fingerprint; otherwise it is only read ahead
	enclosing *scope  // of the nearest guard further out, or nil
	charge    *charge // for kept; nil while that is too short to count
	starved   bool    // a hook was denied bytes, for want of budget
	abandoned bool    // the request was refused before source had ended
}

// bufferFor returns nil for a body that the guard leaves to stream.
func (g *guard) bufferFor(r *http.Request, enclosing *scope) *body {
	readAhead := g.wait > 0 && r.ContentLength > 0 && r.ContentLength <= maxReadAhead
	if r.Body == nil || r.Body == http.NoBody || !g.needsBody && !readAhead {
		return nil
	}
	return &body{source: r.Body, declared: r.ContentLength, budget: g.budget, needed: g.needsBody, enclosing: enclosing}
}

func (b *body) Read(p []byte) (int, error) {
	if b.hookLimit > 0 && !b.starved {
		b.starved = !b.fill(b.hookLimit)
	}
	switch {
	case b.hookLimit > 0 && b.starved:
		return 0, errNoBudget
	case b.offset < len(b.kept):
		n := copy(p, b.kept[b.offset:])
		b.offset += n
		return n, nil
	case b.end != nil:
		return 0, b.end
	case b.hookLimit > 0:
		return 0, &http.MaxBytesError{Limit: b.hookLimit}
	}
	return b.source.Read(p)
}

// Close reaches the source only for a handler that is streaming from it.
func (b *body) Close() error {
	if b.end == nil && b.hookLimit == 0 {
		return b.source.Close()
	}
	return nil
}

// abandonBody is for a refusal. It gives up a body of which only a part has been read.
func (q *request) abandonBody() {
	if q.body == nil || q.body.kept == nil || q.body.end == io.EOF { //nolint:errorlint // a wrapped EOF is a cut body
		return
	}
	q.body.abandoned = true
	if q.r.ProtoMajor == 1 {
		// To keep the connection, net/http would wait for the rest before it sent the refusal.
		q.w.Header().Set("Connection", "close")
	}
}

// rewindBody lets the next reader of the request start at the beginning. A body
// that nobody has touched stays the server's own.
func (q *request) rewindBody() {
	if q.body == nil || q.body.kept == nil {
		return
	}
	q.body.offset = 0
	if reader := q.body.reader(); !identical(q.r.Body, reader) {
		q.r.Body = reader
	}
}

// maxForm is the most that ParseForm reads, unless from a [http.MaxBytesReader].
const maxForm = 10 << 20

var maxBytesReader = reflect.TypeOf(http.MaxBytesReader(nil, nil, 0))

// reader returns b as a request's Body, for which ParseForm has the source's limit.
func (b *body) reader() io.ReadCloser {
	if (b.end == nil || len(b.kept) > maxForm) && reflect.TypeOf(b.source) == maxBytesReader {
		return http.MaxBytesReader(nil, b, math.MaxInt64)
	}
	return b
}

// callHook calls a function of the user's. Where the body is buffered the hook gets
// a copy of the request, so that neither the bytes that it reads nor the form that
// it parses are missed by whoever comes next.
func (q *request) callHook(hook func(*http.Request)) {
	if q.body == nil {
		hook(q.r)
		return
	}
	r := *q.r
	r.Body, r.Form, r.PostForm = q.body.reader(), maps.Clone(r.Form), maps.Clone(r.PostForm)
	q.lendBody()
	defer func() {
		q.takeBodyBack()
		if r.MultipartForm != nil && r.MultipartForm != q.r.MultipartForm {
			_ = r.MultipartForm.RemoveAll() // as net/http does for the original
		}
	}()
	hook(&r)
}

// lendBody lets code of the user's read the body from its start, until takeBodyBack.
func (q *request) lendBody() {
	if q.body != nil {
		q.body.offset, q.body.hookLimit = 0, q.maxBody
	}
}

func (q *request) takeBodyBack() {
	if q.body != nil {
		q.body.hookLimit = 0
		q.rewindBody()
	}
}
