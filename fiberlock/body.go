package fiberlock

import (
	"bufio"
	"bytes"
	"cmp"
	"crypto/rand"
	"errors"
	"io"
	"maps"
	"mime"
	"mime/multipart"
	"net/http"
	"slices"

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
	boundary string            // for a form to be written out with
	parsed   bool              // fasthttp has only the form
	reader   io.Reader         // nil until the first Read

	stream io.Reader // the request's, while some of it is in taken
	taken  bytes.Buffer
}

// attach makes b the Body of r.
func (b *body) attach(c fiber.Ctx, r *http.Request) {
	b.request = c.Request()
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
		r.Header.Del("Content-Length")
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
	if err != nil && b.stream != nil {
		b.restore(err)
	}
	return n, err
}

func (b *body) open() (io.Reader, error) {
	if b.parsed {
		return b.writeForm()
	}
	if !b.request.IsBodyStream() {
		return bytes.NewReader(b.request.Body()), nil
	}
	stream := bufio.NewReader(b.request.BodyStream())
	switch _, err := stream.Peek(1); {
	case errors.Is(err, io.EOF) && b.boundary != "": // earlier middleware has parsed it
		return b.writeForm()
	case errors.Is(err, io.EOF):
		return http.NoBody, nil
	case err != nil:
		b.restore(err)
		return nil, err
	}
	b.stream = stream
	return io.TeeReader(stream, &b.taken), nil
}

// putBack is called before the application gets the context. fasthttp discards a stream when
// it is given another, so the rest of one that has been begun is read first.
func (b *body) putBack() {
	if b.stream == nil {
		return
	}
	read := b.taken.Len()
	_, err := b.taken.ReadFrom(b.stream)
	end := cmp.Or(err, io.EOF)
	b.restore(end)
	b.reader = io.MultiReader(bytes.NewReader(b.taken.Bytes()[read:]), failing{end})
}

// restore gives the request a stream of what was taken, which ends as the first did.
func (b *body) restore(end error) {
	b.request.SetBodyStream(io.MultiReader(bytes.NewReader(b.taken.Bytes()), failing{end}), b.request.Header.ContentLength())
	b.stream, b.reader = nil, failing{end}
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

// writeForm sorts by name. fasthttp has not kept the order of the parts, and its own Body
// gives another each time, so that no retry would match.
func (b *body) writeForm() (io.Reader, error) {
	form, err := b.request.MultipartForm()
	if err != nil {
		return nil, err
	}
	text := &bytes.Buffer{}
	w := multipart.NewWriter(text)
	err = w.SetBoundary(b.boundary)
	for _, name := range slices.Sorted(maps.Keys(form.Value)) {
		for _, value := range form.Value[name] {
			err = cmp.Or(err, w.WriteField(name, value))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(form.File)) {
		for _, file := range form.File[name] {
			err = cmp.Or(err, writeFile(w, file))
		}
	}
	return text, cmp.Or(err, w.Close())
}

func writeFile(w *multipart.Writer, file *multipart.FileHeader) error {
	content, err := file.Open()
	if err != nil {
		return err
	}
	defer content.Close()
	part, err := w.CreatePart(file.Header)
	if err != nil {
		return err
	}
	_, err = io.Copy(part, content)
	return err
}
