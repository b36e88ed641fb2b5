package fiberlock

import (
	"bufio"
	"bytes"
	"cmp"
	"crypto/rand"
	"errors"
	"io"
	"mime"
	"net/http"
	"strconv"

	"github.com/gofiber/fiber/v3"
	"github.com/valyala/fasthttp"
)

// A body lets the guard read a request's body and leaves it whole for the handler. It does
// nothing until it is read. fasthttp has a body in one of three ways:
//
//   - as bytes, which can be read any number of times;
//   - as a multipart form that it has parsed, which must be written out again;
//   - with StreamRequestBody as a stream, of which what is taken must be put back.
type body struct {
	request  *fasthttp.Request // nil once the middleware has returned
	header   http.Header       // of the guard's request
	boundary string            // for a form to be written out with
	parsed   bool              // fasthttp has only the form
	reader   io.Reader         // nil until the first Read

	// While a stream is being read, taken returns what has been read of it, and end is its error.
	stream io.Reader
	taken  func() []byte
	end    error
}

// Share makes b an [httplock.SharedBody].
func (b *body) Share(kept func() []byte) { b.taken = kept }

// attach makes b the Body of r.
func (b *body) attach(c fiber.Ctx, r *http.Request) {
	b.request, b.header = c.Request(), r.Header
	r.Body, r.ContentLength = b, int64(b.request.Header.ContentLength())
	if r.ContentLength < -1 { // neither a length nor chunks
		r.ContentLength = 0
	}
	b.boundary = string(b.request.Header.MultipartFormBoundary())
	if b.boundary == "" {
		return
	}
	b.parsed = r.ContentLength > 0 && !b.request.IsBodyStream() && len(b.request.Header.ContentEncoding()) == 0 &&
		!c.App().Server().DisablePreParseMultipartForm
	if b.parsed {
		b.boundary = rand.Text() // a decoded value may contain the client's
	}
	// fasthttp and package mime can find different boundaries in one header.
	r.Header.Set("Content-Type", mime.FormatMediaType("multipart/form-data", map[string]string{"boundary": b.boundary}))
}

func (b *body) Close() error { return nil }

func (b *body) Read(p []byte) (int, error) {
	if b.request == nil {
		return 0, http.ErrBodyReadAfterClose
	}
	if b.reader == nil {
		var err error
		b.reader, err = b.open()
		if err != nil {
			return 0, err
		}
	}
	n, err := b.reader.Read(p)
	if err == nil || b.stream == nil {
		return n, err
	}
	if b.end, b.reader = err, (failing{err}); n > 0 { // these are not among those taken until the next Read
		return n, nil
	}
	b.putBack()
	return 0, err
}

func (b *body) open() (io.Reader, error) {
	if !b.request.IsBodyStream() {
		return b.openWhole(b.parsed)
	}
	stream := bufio.NewReader(b.request.BodyStream())
	switch _, err := stream.Peek(1); {
	case errors.Is(err, io.EOF) && b.boundary != "": // earlier middleware has parsed it
		return b.openWhole(true)
	case errors.Is(err, io.EOF):
		return http.NoBody, nil
	case err != nil:
		b.request.SetBodyStream(failing{err}, b.request.Header.ContentLength())
		return failing{err}, nil //nolint:nilerr // every read is to give it
	}
	b.stream = stream
	if b.taken != nil {
		return stream, nil
	}
	taken := &bytes.Buffer{} // for a hook, where the guard keeps nothing
	b.taken = taken.Bytes
	return io.TeeReader(stream, taken), nil
}

// openWhole is for a body of which no part can have been consumed. If its length is not the declared
// one, as when earlier middleware has replaced it, that must not be taken for a sign.
func (b *body) openWhole(isForm bool) (io.Reader, error) {
	if isForm || b.header.Get("Content-Length") != strconv.Itoa(len(b.request.Body())) {
		b.header.Del("Content-Length")
	}
	if isForm {
		return spellOut(b.request, b.boundary)
	}
	return bytes.NewReader(b.request.Body()), nil
}

// putBack is called before the application gets the context. It gives the request a stream that ends
// as the first did. fasthttp then discards that one, so the rest of it is read first.
func (b *body) putBack() {
	if b.stream == nil {
		return
	}
	var rest []byte
	if b.end == nil {
		rest, b.end = io.ReadAll(b.stream)
	}
	end := failing{cmp.Or(b.end, io.EOF)}
	b.request.SetBodyStream(io.MultiReader(bytes.NewReader(b.taken()), bytes.NewReader(rest), end), b.request.Header.ContentLength())
	b.stream, b.reader = nil, io.MultiReader(bytes.NewReader(rest), end)
}

// abandon is for a request that the guard has answered itself. fasthttp would take what is
// left of a stream for the next request.
func (b *body) abandon(response *fasthttp.Response) {
	unread := b.reader == nil && b.request.IsBodyStream() && b.request.Header.ContentLength() != 0
	if unread || b.stream != nil {
		response.SetConnectionClose()
	}
}

type failing struct{ err error }

func (f failing) Read([]byte) (int, error) { return 0, f.err }
