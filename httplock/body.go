package httplock

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
)

// readBody reads the body and leaves a copy for the handler, or refuses the
// request and reports false.
func (q *request) readBody() bool {
	if q.r.Body == nil || q.r.Body == http.NoBody {
		return true
	}
	var err error = &http.MaxBytesError{Limit: q.maxBody}
	if q.r.ContentLength <= q.maxBody {
		q.body, err = readAll(http.MaxBytesReader(q.x.Writer(false), q.r.Body, q.maxBody), q.r.ContentLength)
	}
	if errors.Is(err, http.ErrBodyReadAfterClose) {
		q.misconfigured(fmt.Errorf("the request %w", errDrained))
	} else if tooLarge, ok := errors.AsType[*http.MaxBytesError](err); ok {
		q.refuse(problem(http.StatusRequestEntityTooLarge, "body_too_large", fmt.Sprintf("The body is over %d bytes.", tooLarge.Limit)))
	} else if err != nil {
		q.refuse(problem(http.StatusBadRequest, "bad_request", "The body could not be read."))
	}
	return err == nil
}

// readAll is io.ReadAll that spends less on a short body. Memory follows the bytes
// that arrive, not the length that is claimed.
func readAll(r io.Reader, claimed int64) ([]byte, error) {
	if claimed < 0 || claimed >= bytes.MinRead {
		return io.ReadAll(r)
	}
	body := make([]byte, claimed+1)
	n, err := r.Read(body)
	if err == io.EOF {
		return body[:n], nil
	} else if err != nil {
		return nil, err
	}
	return io.ReadAll(io.MultiReader(bytes.NewReader(body[:n]), r))
}

const errDrained = setupError("cannot be read because earlier middleware has consumed the body: mount this one before it")

// drained reports whether the request had a body of which nothing was left.
func (q *request) drained() bool {
	return len(q.body) == 0 && (q.r.ContentLength > 0 || len(q.r.PostForm) > 0 || q.r.MultipartForm != nil)
}
