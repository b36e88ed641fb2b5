package fingerprint

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"errors"
	"hash"
	"io"
)

// window is how much of a multipart body is looked at in one step. It belongs to the stored
// format: a longer line between parts is malformed.
const window = 4096

var errMalformed = errors.New("malformed multipart body")

// parts returns a hash of the headers and content of each part, in order.
func parts(body []byte, boundary string) ([]byte, bool) {
	all := sha256.New()
	ok := eachPart(body, boundary, func(h *header, contentSum []byte) bool {
		h.writeForm(all)
		all.Write(contentSum)
		return true
	})
	return all.Sum(nil), ok
}

// eachPart reports whether the body is well formed, and use has accepted every part.
//
// It accepts and splits a body exactly as mime/multipart's NextRawPart does. That one
// allocates hundreds of bytes for a part, which may be five bytes long.
func eachPart(body []byte, boundary string, use func(h *header, contentSum []byte) bool) bool {
	closing := []byte("\r\n--" + boundary + "--")
	if boundary == "" || !bytes.Contains(body, closing[2:]) {
		return false
	}
	r := partReader{
		in:      bufio.NewReaderSize(bytes.NewReader(body), window),
		newline: closing[:2], delimiter: closing[:len(closing)-2],
	}
	h := header{in: r.in, bodyLength: len(body)}
	content, sum := sha256.New(), make([]byte, 0, sha256.Size)
	for {
		err := r.nextPart()
		if err == nil {
			err = h.read()
		}
		if err != nil {
			return errors.Is(err, io.EOF)
		}
		content.Reset()
		if !r.readContent(content) || !use(&h, content.Sum(sum)) {
			return false
		}
	}
}

// A partReader finds the boundaries of a multipart body.
type partReader struct {
	in        *bufio.Reader
	newline   []byte // CRLF, or LF if the first boundary ends so
	delimiter []byte // newline, two hyphens and the boundary
	begun     bool   // the preamble is over
}

func (r *partReader) dashBoundary() []byte { return r.delimiter[len(r.newline):] }

// nextPart consumes the line that opens a part. It returns io.EOF for the one that
// closes the body.
func (r *partReader) nextPart() error {
	for afterNewline := false; ; {
		line, err := r.in.ReadSlice('\n')
		switch {
		case !errors.Is(err, bufio.ErrBufferFull) && r.closesBody(line):
			return io.EOF
		case err != nil:
			return errMalformed
		case r.opensPart(line):
			r.begun = true
			return nil
		case r.begun && (afterNewline || !bytes.Equal(line, r.newline)):
			return errMalformed
		}
		afterNewline = r.begun
	}
}

func (r *partReader) closesBody(line []byte) bool {
	rest, isBoundary := bytes.CutPrefix(line, r.dashBoundary())
	rest, isLast := bytes.CutPrefix(rest, []byte("--"))
	rest = bytes.TrimLeft(rest, blanks)
	return isBoundary && isLast && (len(rest) == 0 || bytes.Equal(rest, r.newline))
}

// opensPart also learns from the first boundary how lines end.
func (r *partReader) opensPart(line []byte) bool {
	rest, isBoundary := bytes.CutPrefix(line, r.dashBoundary())
	rest = bytes.TrimLeft(rest, blanks)
	if isBoundary && !r.begun && string(rest) == "\n" {
		r.newline, r.delimiter = r.newline[1:], r.delimiter[1:]
	}
	return isBoundary && bytes.Equal(rest, r.newline)
}

// readContent consumes a part's content, and reports whether a boundary follows it.
func (r *partReader) readContent(to hash.Hash) bool {
	atStart, last := true, false
	for {
		seen, _ := r.in.Peek(r.in.Buffered())
		length, ends := r.contentIn(seen, atStart, last)
		to.Write(seen[:length])
		_, _ = r.in.Discard(length) // it is buffered
		switch {
		case ends:
			return true
		case length > 0:
			atStart = false
		case last:
			return false
		default:
			_, err := r.in.Peek(len(seen) + 1)
			last = err != nil
		}
	}
}

// contentIn returns how much of seen is surely content, and whether that is the end of it.
// last says that there is no seeing further.
func (r *partReader) contentIn(seen []byte, atStart, last bool) (length int, ends bool) {
	if dashBoundary := r.dashBoundary(); atStart { // empty content needs no newline after it
		if bytes.HasPrefix(seen, dashBoundary) {
			return judgeMatch(seen, 0, len(dashBoundary), last)
		}
		if bytes.HasPrefix(dashBoundary, seen) {
			return 0, false
		}
	}
	if at := bytes.Index(seen, r.delimiter); at >= 0 {
		return judgeMatch(seen, at, at+len(r.delimiter), last)
	}
	if bytes.HasPrefix(r.delimiter, seen) {
		return 0, false
	}
	if at := bytes.LastIndexByte(seen, r.delimiter[0]); at >= 0 && bytes.HasPrefix(r.delimiter, seen[at:]) {
		return at, false
	}
	return len(seen), false
}

// judgeMatch is contentIn where seen[start:end] looks like a boundary. What follows decides.
func judgeMatch(seen []byte, start, end int, last bool) (length int, ends bool) {
	switch after := seen[end:]; {
	case len(after) == 0:
		return start, last
	case string(after) == "-" && !last:
		return start, false
	case bytes.ContainsAny(after[:1], blanks+"\r\n") || bytes.HasPrefix(after, []byte("--")):
		return start, true
	}
	return end, false
}
