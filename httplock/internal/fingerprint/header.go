package fingerprint

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/binary"
	"hash"
	"slices"
	"sort"
	"strings"
)

// A part whose header is past mime/multipart's limits is malformed. These are those limits,
// and how it counts towards them.
const (
	maxFields      = 10000
	maxHeaderBytes = 10<<20 - 400
	costOfName     = 200 // besides its length, and once however often it is repeated
)

const blanks = " \t"

// A header reads the header of one part after another, into the same memory.
type header struct {
	in         *bufio.Reader
	bodyLength int

	text      []byte   // "Name:value\n" for each field
	fields    []uint32 // where each starts in text; ordered by name, then as they came
	bytesLeft int      // of maxHeaderBytes
	number    [binary.MaxVarintLen64]byte
}

// read consumes a header and the empty line after it. It returns io.EOF if the body ends first.
func (h *header) read() error {
	h.text, h.fields, h.bytesLeft = h.text[:0], h.fields[:0], maxHeaderBytes
	if h.skipBlanks() {
		return errMalformed
	}
	for {
		start := len(h.text)
		if err := h.readLine(h.bytesLeft); err != nil || len(h.text) == start {
			return err
		}
		if bytes.IndexByte(h.text[start:], ':') < 0 {
			return errMalformed
		}
		h.trim(start)
		if !h.unfold(start) || !h.addField(start) {
			return errMalformed
		}
	}
}

// readLine adds a line of at most limit bytes to text, or else nothing.
func (h *header) readLine(limit int) error {
	start := len(h.text)
	for {
		piece, more, err := h.in.ReadLine()
		if err == nil && len(h.text)-start+len(piece) > limit {
			err = errMalformed
		}
		if err != nil {
			h.text = h.text[:start]
			return err
		}
		h.text = append(reserve(h.text, len(piece), 256, h.bodyLength), piece...)
		if !more {
			return nil
		}
	}
}

// reserve makes room for n more items in three steps at most: what is usual, what is rare,
// and the most that there can be. Growing bit by bit would allocate several times that.
func reserve[T byte | uint32](items []T, n, usual, most int) []T {
	rare := 32 * usual
	switch need := len(items) + n; {
	case need <= cap(items):
		return items
	case need <= usual:
		return append(make([]T, 0, usual), items...)
	case need <= rare && 16*rare <= most:
		return append(make([]T, 0, rare), items...)
	}
	return append(make([]T, 0, most), items...)
}

// unfold joins the lines that continue the field at start. It reports false if they are too long.
func (h *header) unfold(start int) bool {
	limit := h.bytesLeft - (len(h.text) - start)
	for h.skipBlanks() {
		h.addByte(' ')
		line := len(h.text)
		if line-start >= limit {
			return false
		}
		if h.readLine(limit-(line-start)) != nil {
			break // the field ends here, and the next read meets what is left
		}
		h.trim(line)
	}
	return true
}

func (h *header) skipBlanks() (skipped bool) {
	for {
		next, err := h.in.Peek(1)
		if err != nil || next[0] != ' ' && next[0] != '\t' {
			return skipped
		}
		_, _ = h.in.Discard(1) // it is buffered
		skipped = true
	}
}

func (h *header) trim(start int) {
	h.text = append(h.text[:start], bytes.Trim(h.text[start:], blanks)...)
}

func (h *header) addByte(c byte) { h.text = append(reserve(h.text, 1, 256, h.bodyLength), c) }

// addField takes the text from start on as a field, and reports whether it is acceptable.
func (h *header) addField(start int) bool {
	name, value, _ := bytes.Cut(h.text[start:], []byte(":"))
	if !canonicalize(name) || slices.ContainsFunc(value, isControl) || len(h.fields) == maxFields {
		return false
	}
	h.bytesLeft -= len(bytes.TrimLeft(value, blanks))
	h.addByte('\n')

	field := uint32(start)
	place := sort.Search(len(h.fields), func(i int) bool { return h.compareNames(h.fields[i], field) > 0 })
	if place == 0 || h.compareNames(h.fields[place-1], field) != 0 {
		h.bytesLeft -= len(name) + costOfName
	}
	most := min(maxFields, h.bodyLength/len("a:\n"))
	h.fields = slices.Insert(reserve(h.fields, 1, 8, most), place, field)
	return h.bytesLeft >= 0
}

func isControl(c byte) bool { return c < ' ' && c != '\t' || c == 0x7f }

// canonicalize spells a name as in Content-Type, unless it has a space, and reports
// whether it is valid.
func canonicalize(name []byte) bool {
	if len(name) == 0 || slices.ContainsFunc(name, notInName) {
		return false
	}
	if bytes.IndexByte(name, ' ') >= 0 {
		return true
	}
	for i, c := range name {
		switch startsWord := i == 0 || name[i-1] == '-'; {
		case startsWord && 'a' <= c && c <= 'z':
			name[i] -= 'a' - 'A'
		case !startsWord && 'A' <= c && c <= 'Z':
			name[i] += 'a' - 'A'
		}
	}
	return true
}

func notInName(c byte) bool {
	return c < ' ' || c > '~' || strings.IndexByte(`"(),/:;<=>?@[\]{}`, c) >= 0
}

// compareNames reads no further than the first difference, so a long name costs little.
func (h *header) compareNames(a, b uint32) int {
	for h.text[a] == h.text[b] && h.text[a] != ':' {
		a, b = a+1, b+1
	}
	switch x, y := h.text[a], h.text[b]; {
	case x == y:
		return 0
	case x == ':':
		return -1
	case y == ':':
		return 1
	default:
		return cmp.Compare(x, y)
	}
}

// writeForm writes the list of the names, and then the list of values for each.
func (h *header) writeForm(to hash.Hash) {
	names := 0
	for range h.byName {
		names++
	}
	h.writeNumber(to, names)
	for fields := range h.byName {
		name, _ := h.split(fields[0])
		h.writeText(to, name)
	}
	for fields := range h.byName {
		h.writeNumber(to, len(fields))
		for _, field := range fields {
			_, value := h.split(field)
			h.writeText(to, value)
		}
	}
}

// get returns the first value of the field with this canonical name, or nil.
func (h *header) get(wanted string) []byte {
	for _, field := range h.fields {
		if name, value := h.split(field); string(name) == wanted {
			return value
		}
	}
	return nil
}

// byName yields the fields of one name after another.
func (h *header) byName(yield func([]uint32) bool) {
	for rest := h.fields; len(rest) > 0; {
		n := 1
		for n < len(rest) && h.compareNames(rest[0], rest[n]) == 0 {
			n++
		}
		if !yield(rest[:n]) {
			return
		}
		rest = rest[n:]
	}
}

func (h *header) split(field uint32) (name, value []byte) {
	line, _, _ := bytes.Cut(h.text[field:], []byte("\n"))
	name, value, _ = bytes.Cut(line, []byte(":"))
	return name, bytes.TrimLeft(value, blanks)
}

func (h *header) writeText(to hash.Hash, text []byte) {
	h.writeNumber(to, len(text))
	to.Write(text)
}

func (h *header) writeNumber(to hash.Hash, n int) {
	to.Write(binary.AppendUvarint(h.number[:0], uint64(n)))
}
