// Package jsonscan reads JSON as encoding/json would, but sees repeated members
// and builds no tree: it holds a small multiple of its input at most, whatever the shape.
package jsonscan

import "strings"

// IsMediaType reports whether a media type, without parameters, means JSON.
func IsMediaType(media string) bool {
	return media == "application/json" || strings.HasSuffix(media, "+json")
}

// scanner walks a document that is valid.
type scanner struct {
	doc []byte
	at  int
}

// peek moves to the next token and returns its first byte. Commas and colons
// carry no information in a valid document.
func (s *scanner) peek() byte {
	for {
		switch c := s.doc[s.at]; c {
		case ' ', '\t', '\r', '\n', ',', ':':
			s.at++
		default:
			return c
		}
	}
}

// token returns the next bracket, string or literal, as written.
func (s *scanner) token() []byte {
	first := s.peek()
	start := s.at
	s.at++
	switch first {
	case '{', '}', '[', ']':
	case '"':
		s.at = closingQuote(s.doc, start) + 1
	default:
		for s.at < len(s.doc) && s.doc[s.at] > ' ' && s.doc[s.at] != ',' && s.doc[s.at] != '}' && s.doc[s.at] != ']' {
			s.at++
		}
	}
	return s.doc[start:s.at]
}

// skip passes over the next value. Inside a nested one, only quotes and brackets matter.
func (s *scanner) skip() {
	if first := s.token()[0]; first != '{' && first != '[' {
		return
	}
	doc, at := s.doc, s.at
	for depth := 1; depth > 0; at++ {
		switch doc[at] {
		case '"':
			at = closingQuote(doc, at)
		case '{', '[':
			depth++
		case '}', ']':
			depth--
		}
	}
	s.at = at
}

// closingQuote returns the place of the quote that ends the string which begins at start.
func closingQuote(doc []byte, start int) int {
	at := start + 1
	for ; doc[at] != '"'; at++ {
		if doc[at] == '\\' {
			at++
		}
	}
	return at
}

// colonFollows reports whether the string that was just read is a member's name.
func (s *scanner) colonFollows() bool {
	for s.at < len(s.doc) && s.doc[s.at] <= ' ' {
		s.at++
	}
	return s.at < len(s.doc) && s.doc[s.at] == ':'
}
