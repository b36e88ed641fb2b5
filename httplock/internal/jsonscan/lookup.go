package jsonscan

import "errors"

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
	if !valid(doc) {
		return "", errInvalid
	}
	s := scanner{doc: doc}
	value, err := s.find(path)
	return decodeText(value), err
}

// find consumes one value.
func (s *scanner) find(path []string) (text, error) {
	switch first := s.peek(); {
	case len(path) == 0 && first == '"':
		return textOf(s.token()), nil
	case len(path) == 0 && (first == '-' || '0' <= first && first <= '9'):
		return text{rest: s.token()}, nil
	case len(path) == 0:
		s.skip()
		return text{}, errKind
	case first != '{':
		s.skip()
		return text{}, errMissing
	}
	s.token()
	var value text
	err, seen, name := errMissing, false, text{rest: []byte(path[0])}
	for s.peek() != '}' {
		if compareFolded(textOf(s.token()), name) != 0 {
			s.skip()
			continue
		}
		next, nextErr := s.find(path[1:])
		if seen && (!errors.Is(nextErr, err) || !equalText(next, value)) {
			next, nextErr = text{}, errAmbiguous
		}
		value, err, seen = next, nextErr, true
	}
	s.token()
	return value, err
}
