package jsonscan

import (
	"bytes"
	"strings"
)

// maxDepth is the deepest nesting that encoding/json accepts.
const maxDepth = 10000

// valid is json.Valid at one bit for each level of nesting. That one allocates
// dozens of bytes for each "[".
func valid(doc []byte) bool {
	v := validator{rest: doc}
	for {
		depth := v.depth
		if !v.startValue() {
			return false
		}
		if v.depth == depth { // the value is complete
			v.closeLevels()
			if v.depth == 0 {
				return len(v.rest) == 0
			}
			if !v.accept(',') {
				return false
			}
		}
		if v.inObject() && !v.name() {
			return false
		}
	}
}

type validator struct {
	rest    []byte
	depth   int
	objects [maxDepth/8 + 1]byte // bit n is set if level n is an object, not an array
}

func (v *validator) inObject() bool { return v.objects[v.depth/8]&(1<<(v.depth%8)) != 0 }

// startValue consumes a value, or only the opening bracket of one that has contents.
func (v *validator) startValue() bool {
	v.skipSpace()
	if len(v.rest) == 0 {
		return false
	}
	switch v.rest[0] {
	case '{', '[':
		return v.openLevel()
	case '"':
		return v.text()
	case 't':
		return v.word("true")
	case 'f':
		return v.word("false")
	case 'n':
		return v.word("null")
	}
	return v.number()
}

func (v *validator) openLevel() bool {
	if v.depth == maxDepth {
		return false
	}
	v.depth++
	v.objects[v.depth/8] &^= 1 << (v.depth % 8)
	if v.rest[0] == '{' {
		v.objects[v.depth/8] |= 1 << (v.depth % 8)
	}
	v.rest = v.rest[1:]
	if v.accept(v.closer()) {
		v.depth--
	}
	return true
}

// closeLevels consumes the brackets and the space that follow a value.
func (v *validator) closeLevels() {
	for v.depth > 0 && v.accept(v.closer()) {
		v.depth--
	}
	v.skipSpace()
}

func (v *validator) closer() byte {
	if v.inObject() {
		return '}'
	}
	return ']'
}

func (v *validator) name() bool {
	v.skipSpace()
	return v.text() && v.accept(':')
}

func (v *validator) text() bool {
	if !v.next('"') {
		return false
	}
	for rest, i := v.rest, 0; i < len(rest); i++ {
		switch c := rest[i]; {
		case c == '"':
			v.rest = rest[i+1:]
			return true
		case c < ' ', c == '\\' && !validEscape(rest[i+1:]):
			return false
		case c == '\\':
			i++
		}
	}
	return false
}

// validEscape judges what follows a backslash.
func validEscape(rest []byte) bool {
	if len(rest) >= 5 && rest[0] == 'u' {
		return hex4(rest[1:]) >= 0
	}
	return len(rest) > 0 && strings.IndexByte(escapeLetters, rest[0]) >= 0
}

func (v *validator) number() bool {
	v.next('-')
	if !v.next('0') && !v.digits() {
		return false
	}
	if v.next('.') && !v.digits() {
		return false
	}
	if v.next('e') || v.next('E') {
		_ = v.next('+') || v.next('-')
		return v.digits()
	}
	return true
}

func (v *validator) digits() bool {
	n := 0
	for n < len(v.rest) && '0' <= v.rest[n] && v.rest[n] <= '9' {
		n++
	}
	v.rest = v.rest[n:]
	return n > 0
}

func (v *validator) word(word string) (found bool) {
	v.rest, found = bytes.CutPrefix(v.rest, []byte(word))
	return found
}

// accept is next after any space.
func (v *validator) accept(c byte) bool {
	v.skipSpace()
	return v.next(c)
}

// next consumes c if it comes next.
func (v *validator) next(c byte) bool {
	if len(v.rest) == 0 || v.rest[0] != c {
		return false
	}
	v.rest = v.rest[1:]
	return true
}

func (v *validator) skipSpace() {
	for len(v.rest) > 0 && isSpace(v.rest[0]) {
		v.rest = v.rest[1:]
	}
}

func isSpace(c byte) bool { return c == ' ' || c == '\t' || c == '\r' || c == '\n' }
