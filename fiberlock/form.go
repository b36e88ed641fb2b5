package fiberlock

import (
	"bytes"
	"io"
	"maps"
	"mime/multipart"
	"slices"
	"strings"

	"github.com/valyala/fasthttp"
)

// spellOut returns a multipart form that fasthttp has parsed as a body, without copying its contents.
// It sorts by name. fasthttp has not kept the order of the parts, and its own Body gives another each
// time, so that no retry would match.
func spellOut(request *fasthttp.Request, boundary string) (io.Reader, error) {
	form, err := request.MultipartForm()
	if err != nil {
		return nil, err
	}
	var pieces []io.Reader
	var between bytes.Buffer // what w has written since the last piece, which cannot fail
	w := multipart.NewWriter(&between)
	if err := w.SetBoundary(boundary); err != nil {
		return nil, err
	}
	add := func(content io.Reader) {
		pieces = append(pieces, strings.NewReader(between.String()), content)
		between.Reset()
	}
	for _, name := range slices.Sorted(maps.Keys(form.Value)) {
		for _, value := range form.Value[name] {
			_, _ = w.CreateFormField(name)
			add(strings.NewReader(value))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(form.File)) {
		for _, header := range form.File[name] {
			_, _ = w.CreatePart(header.Header)
			add(&file{header: header})
		}
	}
	_ = w.Close()
	return io.MultiReader(append(pieces, &between)...), nil
}

// A file is open only during a Read, since its reader may stop at any time.
type file struct {
	header *multipart.FileHeader
	offset int64
}

func (f *file) Read(p []byte) (int, error) {
	content, err := f.header.Open()
	if err != nil {
		return 0, err
	}
	defer content.Close()
	n, err := content.ReadAt(p, f.offset)
	f.offset += int64(n)
	return n, err
}
