package jsonscan

import (
	"bytes"
	"encoding/json"
	"errors"
)

// Lookup's errors read as the end of a sentence about the member.
var (
	errInvalid   = errors.New("cannot be read: the body is not valid JSON, or is nested too deeply")
	errMissing   = errors.New("is missing")
	errKind      = errors.New("is neither a string nor a number")
	errAmbiguous = errors.New("is given more than once with different values")
)

// Lookup returns the string, or the number as written, at a path of member
// names. Names match in any letter case, as they do for encoding/json. Where
// repeated members let decoders disagree about the value, it is an error.
func Lookup(doc []byte, path []string) (string, error) {
	if !json.Valid(doc) {
		return "", errInvalid
	}
	s := scanner{doc: doc}
	value, err := s.find(path)
	return string(value), err
}

// find consumes one value.
func (s *scanner) find(path []string) ([]byte, error) {
	switch first := s.peek(); {
	case len(path) == 0 && first == '"':
		return unquote(s.token()), nil
	case len(path) == 0 && (first == '-' || '0' <= first && first <= '9'):
		return s.token(), nil
	case len(path) == 0:
		s.skip()
		return nil, errKind
	case first != '{':
		s.skip()
		return nil, errMissing
	}
	s.token()
	var value []byte
	err, seen, name := errMissing, false, []byte(path[0])
	for s.peek() != '}' {
		if !bytes.EqualFold(unquote(s.token()), name) {
			s.skip()
			continue
		}
		next, nextErr := s.find(path[1:])
		if seen && (!errors.Is(nextErr, err) || !bytes.Equal(next, value)) {
			next, nextErr = nil, errAmbiguous
		}
		value, err, seen = next, nextErr, true
	}
	s.token()
	return value, err
}
