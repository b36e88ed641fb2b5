package jsonscan

import (
	"bytes"
	"cmp"
	"encoding/hex"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// Each letter, after a backslash, stands for the character at its place.
const (
	escapeLetters = `"\/bfnrt`
	escapedChars  = "\"\\/\b\f\n\r\t"
)

// A text is a string that is decoded as it is read, so that it needs no copy. As for
// encoding/json, each malformed character reads as U+FFFD.
type text struct {
	rest    []byte
	escaped bool // a backslash starts a valid JSON escape
}

// textOf returns what a string token stands for.
func textOf(token []byte) text { return text{token[1 : len(token)-1], true} }

func (t *text) more() bool { return len(t.rest) > 0 }

// next consumes one character.
func (t *text) next() rune {
	if t.escaped && t.rest[0] == '\\' {
		return t.unescape()
	}
	r, size := utf8.DecodeRune(t.rest)
	t.rest = t.rest[size:]
	return r
}

func (t *text) unescape() rune {
	if letter := t.rest[1]; letter != 'u' {
		t.rest = t.rest[2:]
		return rune(escapedChars[strings.IndexByte(escapeLetters, letter)])
	}
	r := hex4(t.rest[2:])
	t.rest = t.rest[6:]
	if !utf16.IsSurrogate(r) {
		return r
	}
	if !bytes.HasPrefix(t.rest, []byte(`\u`)) {
		return utf8.RuneError
	}
	r = utf16.DecodeRune(r, hex4(t.rest[2:]))
	if r != utf8.RuneError { // or else the second escape is a character of its own
		t.rest = t.rest[6:]
	}
	return r
}

// hex4 returns the value of four hexadecimal digits.
func hex4(digits []byte) rune {
	var value [2]byte
	_, _ = hex.Decode(value[:], digits[:4]) // the document is valid
	return rune(value[0])<<8 | rune(value[1])
}

// verbatim reports whether decoding would change nothing, and find no U+FFFD.
func (t *text) verbatim() bool {
	for i, c := range t.rest {
		if c == '\\' || c >= utf8.RuneSelf { // most texts have neither
			rest := t.rest[i:]
			return bytes.IndexByte(rest, '\\') < 0 && utf8.Valid(rest) && !bytes.Contains(rest, []byte("\uFFFD"))
		}
	}
	return true
}

// measure returns the decoded length of t, and whether it has a U+FFFD.
func measure(t text) (length int, malformed bool) {
	for t.more() {
		r := t.next()
		length += utf8.RuneLen(r)
		malformed = malformed || r == utf8.RuneError
	}
	return length, malformed
}

func decodeText(t text) string {
	if t.verbatim() {
		return string(t.rest)
	}
	var decoded strings.Builder
	length, _ := measure(t)
	decoded.Grow(length)
	for t.more() {
		decoded.WriteRune(t.next())
	}
	return decoded.String()
}

func equalText(a, b text) bool {
	for a.more() && b.more() {
		if a.next() != b.next() {
			return false
		}
	}
	return !a.more() && !b.more()
}

// compareFolded orders texts as if each letter were the smallest of its cases.
func compareFolded(a, b text) int {
	for a.more() && b.more() {
		if x, y := a.next(), b.next(); x != y && fold(x) != fold(y) {
			return cmp.Compare(fold(x), fold(y))
		}
	}
	return cmp.Compare(len(a.rest), len(b.rest))
}

func fold(r rune) rune {
	switch {
	case r >= utf8.RuneSelf:
		return leastCase(r) // apart, so that the rest is inlined
	case 'a' <= r && r <= 'z':
		return r - 'a' + 'A'
	}
	return r
}

func leastCase(r rune) rune {
	least := r
	for other := unicode.SimpleFold(r); other != r; other = unicode.SimpleFold(other) {
		least = min(least, other)
	}
	return least
}
