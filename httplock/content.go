package httplock

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"reflect"
	"strings"
)

// content is what the client sent as the body, for names and fingerprints. It
// differs from what the handler can still read if earlier middleware has read first.
type content struct {
	bytes  []byte
	origin origin
}

type origin int

const (
	asSent   origin = iota // read here, or kept by the framework
	fromForm               // encoded anew from the fields that earlier middleware parsed
	consumed               // only what earlier middleware left over
)

const errConsumed = setupError("cannot be read because earlier middleware has consumed the body: mount this one before it. " +
	"Middleware that replaces the body should correct ContentLength")

// readContent sets q.content, or returns the refusal.
func (q *request) readContent() *Problem {
	var read []byte
	end := io.EOF
	if q.body != nil {
		if q.r.ContentLength > q.maxBody {
			return tooLarge(q.maxBody)
		}
		if !q.body.fill(q.maxBody) {
			return q.serverBusy()
		}
		q.rewindBody()
		read, end = q.body.kept, q.body.end
	}
	closed := errors.Is(end, http.ErrBodyReadAfterClose)
	if end != nil && end != io.EOF && !closed { //nolint:errorlint // a wrapped EOF is a cut body
		return q.unreadableBody(end)
	}

	q.content = content{read, asSent}
	if closed || q.readBefore(read) {
		q.content = q.recoverContent(read)
	}
	switch {
	case int64(len(q.content.bytes)) > q.maxBody:
		return tooLarge(q.maxBody)
	case closed && q.content.origin == consumed:
		return q.misconfigured(fmt.Errorf("the request %w", errConsumed))
	}
	return nil
}

// readBefore reports whether there are signs that earlier middleware took some of
// the body, given what was left of it.
func (q *request) readBefore(left []byte) bool {
	r := q.r
	blank := len(bytes.TrimSpace(left)) == 0
	switch {
	case blank && r.ContentLength < 0 && r.Header.Get("Content-Type") != "":
		return true // nothing tells it from a chunked body that was sent empty
	case len(left) == 0:
		return r.ContentLength > 0 || len(r.PostForm) > 0 || r.MultipartForm != nil || len(q.x.CachedBody()) > 0
	case r.MultipartForm != nil && blank:
		return true // the parser stops at the last boundary
	}
	// A decompressed body may well be shorter than was declared. That shows in the
	// headers, or else in the reader.
	if int64(len(left)) >= r.ContentLength || r.Header.Get("Content-Encoding") != "" || r.Header.Get("Content-Length") == "" {
		return false
	}
	return !replacement(reflect.ValueOf(q.body.source), len(left), maxWrappers)
}

// maxWrappers bounds the search through readers, which may refer to each other.
const maxWrappers = 8

// replacement reports whether a reader that gave so many bytes is known to stand in
// for the body that was sent: it is, or wraps, a decompressor or a buffer of just
// that size. Readers have no Unwrap, so only their fields can tell.
func replacement(reader reflect.Value, gave, depth int) bool {
	reader = concrete(reader)
	if reader.Kind() != reflect.Struct || depth == 0 {
		return false
	}
	t := reader.Type()
	switch {
	case strings.Contains(t.PkgPath(), "compress/") || strings.HasSuffix(t.PkgPath(), "/brotli"):
		return true
	case t == reflect.TypeFor[bytes.Reader]() || t == reflect.TypeFor[strings.Reader]():
		held := reader.FieldByName("s")
		return held.IsValid() && held.Len() == gave
	case t == reflect.TypeFor[bytes.Buffer]():
		// One that was read to its end is empty. A logger's copy is not, or has no room.
		held := reader.FieldByName("buf")
		return held.IsValid() && held.Len() == 0 && held.Cap() >= gave
	}
	for i := range reader.NumField() {
		if field := reader.Field(i); field.Type().Implements(reflect.TypeFor[io.Reader]()) && replacement(field, gave, depth-1) {
			return true
		}
	}
	return false
}

// recoverContent finds a consumed body where the handler will find it too.
func (q *request) recoverContent(left []byte) content {
	if cached := q.x.CachedBody(); len(cached) > 0 && len(left) == 0 {
		return content{cached, asSent}
	}
	media, _, _ := mime.ParseMediaType(q.r.Header.Get("Content-Type"))
	if media == "application/x-www-form-urlencoded" && len(q.r.PostForm) > 0 && len(left) == 0 {
		return content{[]byte(q.r.PostForm.Encode()), fromForm}
	}
	return content{left, consumed}
}

func (q *request) unreadableBody(err error) *Problem {
	var over *http.MaxBytesError
	if errors.As(err, &over) {
		return tooLarge(over.Limit)
	}
	if q.x.TooLarge(err) {
		return problem(http.StatusRequestEntityTooLarge, "body_too_large", "The body is over the server's limit.")
	}
	return problem(http.StatusBadRequest, "bad_request", "The body could not be read.")
}

func tooLarge(limit int64) *Problem {
	return problem(http.StatusRequestEntityTooLarge, "body_too_large", fmt.Sprintf("The body is over %d bytes.", limit))
}
