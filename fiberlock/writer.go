package fiberlock

import (
	"net/http"
	"slices"
	"strings"

	"github.com/valyala/fasthttp"
)

// A writer is Fiber's response as an http.ResponseWriter, for refusals and replays. Its
// header is a copy, which loadHeader and storeHeader keep in step with Fiber's.
type writer struct {
	response *fasthttp.Response // nil once the middleware has returned
	header   http.Header        // shared with the other guards of this response
	loaded   http.Header        // header, as it was when the two were last in step
	begun    bool
}

func (w *writer) Header() http.Header { return w.header }

func (w *writer) WriteHeader(status int) {
	if w.begun || w.response == nil || status < http.StatusOK {
		return
	}
	w.begun = true
	w.storeHeader()
	w.response.SetStatusCode(status)
	w.response.ResetBody()
}

func (w *writer) Write(p []byte) (int, error) {
	if w.response == nil {
		return 0, http.ErrHandlerTimeout
	}
	w.WriteHeader(http.StatusOK)
	w.response.AppendBody(p)
	return len(p), nil
}

func (w *writer) loadHeader() {
	clear(w.header)
	for name, value := range w.response.Header.All() {
		w.header.Add(string(name), string(value))
	}
	w.loaded = w.header.Clone()
}

// storeHeader passes on only the changes, so that it undoes nothing that a hook has set in
// Fiber's way. It leaves out trailers, which fasthttp sends only after a stream.
func (w *writer) storeHeader() {
	for name, values := range w.loaded { // first, since Del can reorder other headers' values
		if !slices.Equal(values, w.header[name]) {
			w.response.Header.Del(name)
		}
	}
	for name, values := range w.header {
		if slices.Equal(values, w.loaded[name]) || strings.HasPrefix(name, http.TrailerPrefix) {
			continue
		}
		for _, value := range values {
			w.response.Header.Add(name, oneLine.Replace(value))
		}
	}
	w.loaded = w.header.Clone()
}

// oneLine does what net/http does to a header's value, and fasthttp's Add may not.
var oneLine = strings.NewReplacer("\r", " ", "\n", " ")

// silent reports whether the response is still the empty 200 that it began as.
func (w *writer) silent() bool {
	return w.response.StatusCode() == http.StatusOK && !w.response.IsBodyStream() && len(w.response.Body()) == 0
}

// copyTo writes the status and the body, which must not be a stream.
func (w *writer) copyTo(to http.ResponseWriter) {
	status := w.response.StatusCode()
	to.WriteHeader(status)
	if status != http.StatusNoContent && status != http.StatusNotModified { // fasthttp sends none
		_, _ = to.Write(w.response.Body()) // it goes to no client
	}
}

// headerOnly stands below the tap. What it is given is in Fiber's response already.
type headerOnly struct{ header http.Header }

func (w headerOnly) Header() http.Header       { return w.header }
func (headerOnly) WriteHeader(int)             {}
func (headerOnly) Write(p []byte) (int, error) { return len(p), nil }
