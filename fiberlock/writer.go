package fiberlock

import (
	"net/http"
	"slices"
	"strconv"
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

	typeBefore string // see hideContentType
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

// hideContentType has the guard take any Content-Type for the handler's, and store it. Fiber's
// default is there from the start, and another framework would replay with a guess.
func (w *writer) hideContentType() {
	w.typeBefore = w.header.Get("Content-Type")
	w.header.Del("Content-Type")
	w.loaded.Del("Content-Type")
}

// loadAnswer is loadHeader, less what fasthttp will not send as it stands.
func (w *writer) loadAnswer() {
	w.loadHeader()
	if w.streams() {
		return
	}
	length := len(w.body())
	if w.header.Get("Content-Length") != strconv.Itoa(length) {
		w.header.Del("Content-Length")
	}
	if length == 0 && w.header.Get("Content-Type") == w.typeBefore {
		w.header.Del("Content-Type")
	}
}

// storeHeader passes on only the changes, so that it undoes nothing that a hook has set in
// Fiber's way. It leaves out trailers, which fasthttp sends only after a stream.
func (w *writer) storeHeader() {
	var changed []string // as they are spelt, for DisableHeaderNormalizing
	for spelt := range w.response.Header.All() {
		if name := http.CanonicalHeaderKey(string(spelt)); !slices.Equal(w.loaded[name], w.header[name]) {
			changed = append(changed, string(spelt))
		}
	}
	for _, name := range changed { // first, since Del can reorder other headers' values
		w.response.Header.Del(name)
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

// bodiless reports whether fasthttp sends no body, whatever it was given.
func (w *writer) bodiless() bool {
	return w.response.StatusCode() == http.StatusNoContent || w.response.StatusCode() == http.StatusNotModified
}

func (w *writer) streams() bool { return w.response.IsBodyStream() && !w.bodiless() }

// body returns what fasthttp will send, unless it streams.
func (w *writer) body() []byte {
	if w.bodiless() || w.streams() {
		return nil
	}
	return w.response.Body()
}

// copyTo writes the status and the body. To read a stream would take it from the client, so
// that is written as an answer which ends short of its length.
func (w *writer) copyTo(to http.ResponseWriter) {
	if w.streams() {
		to.Header().Set("Content-Length", "1")
	}
	to.WriteHeader(w.response.StatusCode())
	if body := w.body(); len(body) > 0 {
		_, _ = to.Write(body) // it only records
	}
}

// headerOnly stands below the tap. What it is given is in Fiber's response already.
type headerOnly struct{ header http.Header }

func (w headerOnly) Header() http.Header       { return w.header }
func (headerOnly) WriteHeader(int)             {}
func (headerOnly) Write(p []byte) (int, error) { return len(p), nil }
