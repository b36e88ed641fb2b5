package jsonscan

// This file states the stored form, and what a lookup finds, in the plainest way:
// on top of encoding/json, and with no regard for memory. It must not change.

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"slices"
	"unicode"
	"unicode/utf8"

	"github.com/redlatch/redlatch/internal/pattern"
)

type refScanner struct {
	doc []byte
	at  int
}

func (s *refScanner) peek() byte {
	for {
		switch c := s.doc[s.at]; c {
		case ' ', '\t', '\r', '\n', ',', ':':
			s.at++
		default:
			return c
		}
	}
}

func (s *refScanner) token() []byte {
	first := s.peek()
	start := s.at
	s.at++
	switch first {
	case '{', '}', '[', ']':
	case '"':
		for ; s.doc[s.at] != '"'; s.at++ {
			if s.doc[s.at] == '\\' {
				s.at++
			}
		}
		s.at++
	default:
		for s.at < len(s.doc) && s.doc[s.at] > ' ' && s.doc[s.at] != ',' && s.doc[s.at] != '}' && s.doc[s.at] != ']' {
			s.at++
		}
	}
	return s.doc[start:s.at]
}

func (s *refScanner) skip() {
	for depth := 0; ; {
		switch s.token()[0] {
		case '{', '[':
			depth++
		case '}', ']':
			depth--
		}
		if depth == 0 {
			return
		}
	}
}

func refUnquote(token []byte) []byte {
	if bytes.IndexByte(token, '\\') < 0 && utf8.Valid(token) {
		return token[1 : len(token)-1]
	}
	var text string
	_ = json.Unmarshal(token, &text) // the token is valid
	return []byte(text)
}

const refMaxInline = 64

func refCanonical(doc []byte) ([]byte, bool) {
	if !json.Valid(doc) {
		return nil, false
	}
	c := refCanonicalizer{refScanner: refScanner{doc: doc}, out: make([]byte, 0, len(doc)+len(doc)/8+8), members: make([]refMember, 0, 4)}
	ok := c.value()
	return c.out, ok
}

type refCanonicalizer struct {
	refScanner
	out     []byte
	members []refMember // of the objects that are open, innermost last
	scratch []byte
}

type refMember struct {
	name       []byte
	refLead    uint64 // the start of the folded name, which settles most comparisons
	start, end int    // its name and value in out
}

func (c *refCanonicalizer) value() bool {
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

func (c *refCanonicalizer) text(token []byte) []byte {
	text := refUnquote(token)
	kind, form := byte('"'), text
	if bytes.Contains(text, []byte("\uFFFD")) {
		kind, form = '!', token
	}
	c.out = append(binary.AppendUvarint(append(c.out, kind), uint64(len(form))), form...)
	return text
}

func (c *refCanonicalizer) object() bool {
	start, outer := len(c.out), len(c.members)
	for c.peek() != '}' {
		m := refMember{start: len(c.out)}
		m.name = c.text(c.token())
		m.refLead = refLead(m.name)
		if !c.value() {
			return false
		}
		m.end = len(c.out)
		c.members = append(c.members, m)
	}
	c.token()

	members := c.members[outer:]
	slices.SortFunc(members, refCompare)
	form := append(slices.Grow(c.scratch[:0], len(c.out)-start+2), '{')
	for i, m := range members {
		if i > 0 && refCompare(m, members[i-1]) == 0 {
			return false
		}
		form = append(form, c.out[m.start:m.end]...)
	}
	form = append(form, '}')
	if len(form) > refMaxInline {
		sum := sha256.Sum256(form)
		form = append(append(form[:0], '#'), sum[:]...)
	}
	c.out, c.members, c.scratch = append(c.out[:start], form...), c.members[:outer], form
	return true
}

func refLead(name []byte) uint64 {
	var buf [8 + utf8.UTFMax]byte
	for folded := buf[:0]; len(name) > 0 && len(folded) < 8; {
		r, size := utf8.DecodeRune(name)
		folded, name = utf8.AppendRune(folded, refFold(r)), name[size:]
	}
	return binary.BigEndian.Uint64(buf[:])
}

func refCompare(first, second refMember) int {
	if first.refLead != second.refLead {
		return cmp.Compare(first.refLead, second.refLead)
	}
	a, b := first.name, second.name
	for len(a) > 0 && len(b) > 0 {
		x, xSize := utf8.DecodeRune(a)
		y, ySize := utf8.DecodeRune(b)
		if x != y && refFold(x) != refFold(y) {
			return int(refFold(x) - refFold(y))
		}
		a, b = a[xSize:], b[ySize:]
	}
	return len(a) - len(b)
}

func refFold(r rune) rune {
	if r < utf8.RuneSelf {
		return unicode.ToUpper(r)
	}
	least := r
	for other := unicode.SimpleFold(r); other != r; other = unicode.SimpleFold(other) {
		least = min(least, other)
	}
	return least
}

func refLookup(doc []byte, path []string) (string, error) {
	if !json.Valid(doc) {
		return "", ErrInvalid
	}
	s := refScanner{doc: doc}
	value, err := s.find(path)
	return string(value), err
}

func (s *refScanner) find(path []string) ([]byte, error) {
	switch first := s.peek(); {
	case len(path) == 0 && first == '"':
		return refUnquote(s.token()), nil
	case len(path) == 0 && (first == '-' || '0' <= first && first <= '9'):
		return s.token(), nil
	case len(path) == 0:
		s.skip()
		return nil, errKind
	case first != '{':
		s.skip()
		return nil, pattern.ErrMissing
	}
	s.token()
	var value []byte
	err, seen, name := pattern.ErrMissing, false, []byte(path[0])
	for s.peek() != '}' {
		if !bytes.EqualFold(refUnquote(s.token()), name) {
			s.skip()
			continue
		}
		next, nextErr := s.find(path[1:])
		if seen && (!errors.Is(nextErr, err) || !bytes.Equal(next, value)) {
			next, nextErr = nil, pattern.ErrAmbiguous
		}
		value, err, seen = next, nextErr, true
	}
	s.token()
	return value, err
}
