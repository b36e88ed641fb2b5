package jsonscan

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"slices"
	"unicode"
	"unicode/utf8"
)

// An object's form is replaced by its hash once it is longer than this, so that
// no byte is copied once for each level above it.
const maxInline = 64

// Canonical returns bytes that are equal for two documents if they differ only
// in spacing, member order and string escapes. It reports false for invalid
// JSON, and for members repeated in any letter case, whose order matters.
//
// The form is part of a stored format: see docs/storage.md.
func Canonical(doc []byte) ([]byte, bool) {
	if !json.Valid(doc) {
		return nil, false
	}
	c := canonicalizer{scanner: scanner{doc: doc}, out: make([]byte, 0, len(doc)+len(doc)/8+8), members: make([]member, 0, 4)}
	ok := c.value()
	return c.out, ok
}

type canonicalizer struct {
	scanner
	out     []byte
	members []member // of the objects that are open, innermost last
	scratch []byte
}

type member struct {
	name       []byte
	lead       uint64 // the start of the folded name, which settles most comparisons
	start, end int    // its name and value in out
}

func (c *canonicalizer) value() bool {
	switch token := c.token(); token[0] {
	case '{':
		return c.object()
	case '[':
		c.out = append(c.out, '[')
		for c.peek() != ']' {
			if !c.value() {
				return false
			}
		}
		c.out = append(c.out, c.token()...)
	case '"':
		c.text(token)
	default:
		c.out = append(append(c.out, token...), ',')
	}
	return true
}

// text writes a string and returns it decoded. Decoding turns every malformed
// character into U+FFFD, so a string that has one is written as it came.
func (c *canonicalizer) text(token []byte) []byte {
	text := unquote(token)
	kind, form := byte('"'), text
	if bytes.Contains(text, []byte("\uFFFD")) {
		kind, form = '!', token
	}
	c.out = append(binary.AppendUvarint(append(c.out, kind), uint64(len(form))), form...)
	return text
}

func (c *canonicalizer) object() bool {
	start, outer := len(c.out), len(c.members)
	for c.peek() != '}' {
		m := member{start: len(c.out)}
		m.name = c.text(c.token())
		m.lead = lead(m.name)
		if !c.value() {
			return false
		}
		m.end = len(c.out)
		c.members = append(c.members, m)
	}
	c.token()

	members := c.members[outer:]
	slices.SortFunc(members, compareMembers)
	form := append(slices.Grow(c.scratch[:0], len(c.out)-start+2), '{')
	for i, m := range members {
		if i > 0 && compareMembers(m, members[i-1]) == 0 {
			return false
		}
		form = append(form, c.out[m.start:m.end]...)
	}
	form = append(form, '}')
	if len(form) > maxInline {
		sum := sha256.Sum256(form)
		form = append(append(form[:0], '#'), sum[:]...)
	}
	c.out, c.members, c.scratch = append(c.out[:start], form...), c.members[:outer], form
	return true
}

func lead(name []byte) uint64 {
	var buf [8 + utf8.UTFMax]byte
	for folded := buf[:0]; len(name) > 0 && len(folded) < 8; {
		r, size := utf8.DecodeRune(name)
		folded, name = utf8.AppendRune(folded, fold(r)), name[size:]
	}
	return binary.BigEndian.Uint64(buf[:])
}

// compareMembers orders names as if each letter were the smallest of its cases.
func compareMembers(first, second member) int {
	if first.lead != second.lead {
		return cmp.Compare(first.lead, second.lead)
	}
	a, b := first.name, second.name
	for len(a) > 0 && len(b) > 0 {
		x, xSize := utf8.DecodeRune(a)
		y, ySize := utf8.DecodeRune(b)
		if x != y && fold(x) != fold(y) {
			return int(fold(x) - fold(y))
		}
		a, b = a[xSize:], b[ySize:]
	}
	return len(a) - len(b)
}

func fold(r rune) rune {
	if r < utf8.RuneSelf {
		return unicode.ToUpper(r)
	}
	least := r
	for other := unicode.SimpleFold(r); other != r; other = unicode.SimpleFold(other) {
		least = min(least, other)
	}
	return least
}
