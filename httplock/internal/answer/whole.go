package answer

import (
	"bytes"
	"encoding/json"
	"mime"
	"net/http"

	"github.com/redlatch/redlatch/httplock/internal/jsonscan"
)

// Record has the Tap record the response, with a body of up to limit bytes. header is as middleware
// further out has set it. stopped tells whether the handler has been told to stop.
func (t *Tap) Record(header http.Header, limit int64, stopped func() bool) {
	t.rec = &recorder{tap: t, stopped: stopped, outer: header.Clone(), limit: limit}
}

// Preview records what render writes in place of a response that has not begun. No client gets it.
// render, and so Preview, reports whether that is all of it. If it sets no status, that is 500.
func (t *Tap) Preview(render func(http.ResponseWriter) bool) (whole bool) {
	preview := &Tap{rec: t.rec}
	t.rec.tap = preview
	if whole = render(preview.Wrap(nowhere{t.w.Header().Clone()})); !whole || preview.status == 0 {
		preview.commit(http.StatusInternalServerError)
		t.rec.dropBody()
	}
	return whole
}

// nowhere is a ResponseWriter with no client.
type nowhere struct{ header http.Header }

func (w nowhere) Header() http.Header       { return w.header }
func (nowhere) WriteHeader(int)             {}
func (nowhere) Write(p []byte) (int, error) { return len(p), nil }
func (nowhere) Flush()                      {}

// Signs are what is known of a handler that has returned, beside what it wrote.
type Signs struct {
	FailedMidway bool // it left an error after its response had begun
	ErrorsUnseen bool // it may have
	Stopped      bool // it had been told to stop
	Kept         bool // it has said that its work is done
}

// End completes the recorded response, of which silence is a 200, and reports whether it is whole.
func (t *Tap) End(s Signs) (status int, whole bool) {
	rec, seen := t.rec, t.rec.tap
	seen.commit(http.StatusOK)
	rec.Status = seen.status
	rec.trailers(seen.w.Header())
	switch {
	case rec.Gone || rec.Status < http.StatusOK:
		return rec.Status, false
	case seen.bytesLeft != unsized:
		return rec.Status, seen.bytesLeft == 0
	}
	return rec.Status, rec.Status >= http.StatusBadRequest || !rec.mayBeCut(s)
}

// Recorded follows End. Without whole it leaves the body out.
func (t *Tap) Recorded(whole bool) *Stored {
	if !whole {
		t.rec.dropBody()
	}
	return &t.rec.Stored
}

// mayBeCut reports whether a success of no declared length may lack its end.
func (rec *recorder) mayBeCut(s Signs) bool {
	// A Content-Type promises a body, so with one an empty body is not whole.
	promised := len(rec.Body) > 0 || rec.tap.w.Header().Get("Content-Type") != ""
	switch {
	case s.FailedMidway:
		return true
	case s.Stopped && !s.Kept && rec.headerFlushed: // what was flushed may be the first of several documents
		return true
	case rec.recanted, s.ErrorsUnseen && promised, s.Stopped && !s.Kept:
		return !rec.completeJSON()
	}
	// A handler that calls Keep gives its answer in spite of a stop, unless that comes midway.
	return s.Stopped && !rec.beganLate && len(rec.Body) > 0 && !rec.completeJSON()
}

// completeJSON reports whether the body is one JSON document, which shows that nothing was
// cut off it. Parsing is not enough: so does a first line of NDJSON, or of a CSV file
// that holds a number.
func (rec *recorder) completeJSON() bool {
	media, _, _ := mime.ParseMediaType(rec.tap.w.Header().Get("Content-Type"))
	text := bytes.TrimSpace(rec.Body)
	bracketed := bytes.HasPrefix(text, []byte("{")) || bytes.HasPrefix(text, []byte("["))
	return (jsonscan.IsMediaType(media) || bracketed && (media == "" || media == "text/plain")) && json.Valid(text)
}
