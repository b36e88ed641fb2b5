package form

import (
	"bufio"
	"bytes"
	"io"
	"mime/multipart"
	"net/textproto"
	"slices"
	"strings"
)

// longHeader is how much of a part's header mime/multipart may read before the rest is checked.
const longHeader = 64 << 10

// A PartReader accepts what a [multipart.Reader] does, but is safe with a long header that is
// malformed. That one quotes the bad field in its error, and holds ten times its size to do so.
type PartReader struct {
	parts  *multipart.Reader
	last   *multipart.Part
	source source
}

// NewPartReader returns a reader of the parts of a multipart body.
func NewPartReader(body []byte, boundary string) *PartReader {
	r := &PartReader{source: source{body: body}}
	r.parts = multipart.NewReader(&r.source, boundary)
	opening := []byte("--" + boundary)
	for line := range bytes.Lines(body) { // pass the preamble, which may hold anything
		r.source.firstHeader += len(line)
		rest, found := bytes.CutPrefix(line, opening)
		if rest = bytes.TrimLeft(rest, " \t"); found && (string(rest) == "\r\n" || string(rest) == "\n") {
			break
		}
	}
	return r
}

// NextPart is [multipart.Reader.NextPart].
func (r *PartReader) NextPart() (*multipart.Part, error) { return r.next(r.parts.NextPart) }

// NextRawPart is [multipart.Reader.NextRawPart].
func (r *PartReader) NextRawPart() (*multipart.Part, error) { return r.next(r.parts.NextRawPart) }

func (r *PartReader) next(readHeader func() (*multipart.Part, error)) (_ *multipart.Part, err error) {
	if r.last != nil {
		r.last.Close() // so that what is left of its content is not taken for a header
	}
	r.source.checkAt = max(r.source.at, r.source.firstHeader) + longHeader
	r.last, err = readHeader()
	r.source.checkAt = 0
	return r.last, err
}

// A source is the body as mime/multipart reads it.
type source struct {
	body            []byte
	at, firstHeader int
	checkAt         int // 0 outside a header, and in one that has been checked
}

func (s *source) Read(to []byte) (int, error) {
	if s.at == len(s.body) {
		return 0, io.EOF
	}
	if s.checkAt != 0 && s.at >= s.checkAt {
		s.checkAt = 0
		if hasBadField(s.body[s.fieldStart():]) {
			return 0, errMultipart
		}
	}
	n := copy(to, s.body[s.at:])
	s.at += n
	return n, nil
}

// fieldStart returns where the field that is being read begins. A blank continues the line before.
func (s *source) fieldStart() int {
	start := s.at
	for start > 0 && (s.body[start-1] != '\n' || s.body[start] == ' ' || s.body[start] == '\t') {
		start--
	}
	return start
}

// hasBadField reports whether net/textproto would refuse a field before the next empty line.
func hasBadField(header []byte) bool {
	fields := textproto.NewReader(bufio.NewReader(bytes.NewReader(header)))
	for {
		field, _ := fields.ReadContinuedLineBytes() // the only error is the body's end
		if len(field) == 0 {
			return false
		}
		name, value, found := bytes.Cut(field, []byte(":"))
		if !found || len(name) == 0 || slices.ContainsFunc(name, notInName) || bytes.ContainsFunc(value, IsControl) {
			return true
		}
	}
}

func notInName(c byte) bool {
	return c < ' ' || c > '~' || strings.IndexByte(`"(),/;<=>?@[\]{}`, c) >= 0
}

// IsControl reports whether a character is one that no header's value may have.
func IsControl(c rune) bool { return c < ' ' && c != '\t' || c == 0x7f }
