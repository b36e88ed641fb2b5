package jsonscan

import (
	"bytes"
	"encoding/json"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/redlatch/redlatch/internal/pattern"
)

// Lookup's errors read as the end of a sentence about the member.
var (
	ErrInvalid = errors.New("cannot be read: the body is not valid JSON, or is nested too deeply")
	errKind    = errors.New("is neither a string nor a number")
	errEmpty   = errors.New("is in an empty array")
	errTooLong = errors.New("is a number that takes over 40 digits to write out")
	errNotAll  = errors.New("stands for every item of an array, which only LockAll can take")
)

// Options say how [Document.Lookup] reads a document.
type Options struct {
	// All lets the step [pattern.Each] stand for every item of an array.
	All bool

	// ByValue gives a number by its exact value, in plain decimal notation, and not as written:
	// 1042.0 and 1.042e3 are 1042, and -0 is 0. Over 40 digits are an error, but for a number
	// that has neither a fraction nor an exponent.
	ByValue bool
}

// A Document is a text that has been checked, once for all lookups.
type Document struct {
	text  []byte
	valid bool
}

// Check returns text as a Document. If that is not valid, each lookup says so.
func Check(text []byte) *Document {
	text = bytes.TrimPrefix(text, []byte("\uFEFF"))
	return &Document{text, json.Valid(text)}
}

// Lookup returns what is at a path. A step is a member's name, which matches in any letter
// case, as for encoding/json. In an array it is an index or, with All, [pattern.Each]. So there
// is one value without All, and at least one with it. Where repeated members let decoders
// disagree about the values, it is an error.
func (d *Document) Lookup(path []string, options Options) ([]pattern.Value, error) {
	if !d.valid {
		return nil, ErrInvalid
	}
	f := finder{scanner: scanner{doc: d.text}, Options: options}
	if err := f.find(path); err != nil {
		return nil, err
	}
	matches := make([]pattern.Value, len(f.found))
	stars := len(f.places) / len(f.found)
	for i, value := range f.found {
		matches[i] = pattern.Value{Value: decodeText(value), Items: f.places[i*stars : (i+1)*stars]}
	}
	return matches, nil
}

// A finder collects the values at a path. What it drops makes room for what comes next, so
// its memory is bounded however often a member is repeated.
type finder struct {
	scanner
	Options
	items  []int // the Items of the value that is being read
	found  []text
	places []int // the Items of each that was found, one after another
}

// A mark is how much a finder had found at some time.
type mark struct{ found, places int }

func (f *finder) mark() mark { return mark{len(f.found), len(f.places)} }

func (f *finder) dropSince(m mark) { f.found, f.places = f.found[:m.found], f.places[:m.places] }

// find consumes one value. It adds at least one match, or fails and adds none.
func (f *finder) find(path []string) error {
	switch first := f.peek(); {
	case len(path) == 0 && first == '"':
		return f.add(textOf(f.token()))
	case len(path) == 0 && startsNumber(first):
		return f.addNumber(f.token())
	case len(path) == 0:
		f.skip()
		return errKind
	case first == '{':
		return f.findInObject(path)
	case first == '[' && path[0] == pattern.Each && f.All:
		return f.findInEach(path)
	case first == '[' && path[0] == pattern.Each:
		f.skip()
		return errNotAll
	case first == '[' && IsIndex(path[0]):
		return f.findInItem(path)
	}
	f.skip()
	return pattern.ErrMissing
}

func (f *finder) add(value text) error {
	f.found, f.places = append(f.found, value), append(f.places, f.items...)
	return nil
}

func (f *finder) addNumber(token []byte) error {
	if !f.ByValue {
		return f.add(text{rest: token})
	}
	value, ok := decimal(token)
	if !ok {
		return errTooLong
	}
	return f.add(text{rest: value})
}

// descend finds the rest of the path in the next value, which is the item with this index.
func (f *finder) descend(path []string, index int) error {
	if path[0] != pattern.Each {
		return f.find(path[1:])
	}
	f.items = append(f.items, index)
	defer func() { f.items = f.items[:len(f.items)-1] }()
	return f.find(path[1:])
}

func (f *finder) findInObject(path []string) error {
	f.token()
	start := f.mark()
	err, seen, name := pattern.ErrMissing, false, text{rest: []byte(path[0])}
	for f.peek() != '}' {
		if compareFolded(textOf(f.token()), name) != 0 {
			f.skip()
			continue
		}
		again := f.mark()
		nextErr := f.descend(path, 0)
		switch {
		case !seen:
			err, seen = nextErr, true
		case errors.Is(nextErr, err) && f.repeats(start, again):
			f.dropSince(again)
		default:
			err = pattern.ErrAmbiguous
			f.dropSince(start)
		}
	}
	f.token()
	return err
}

// repeats reports whether what was found since again is what was found from start until then.
func (f *finder) repeats(start, again mark) bool {
	return slices.EqualFunc(f.found[start.found:again.found], f.found[again.found:], equalText) &&
		slices.Equal(f.places[start.places:again.places], f.places[again.places:])
}

func (f *finder) findInItem(path []string) error {
	f.token()
	wanted, _ := strconv.Atoi(path[0]) // one that is too great is clamped
	err := pattern.ErrMissing
	for index := 0; f.peek() != ']'; index++ {
		if index == wanted {
			err = f.find(path[1:])
		} else {
			f.skip()
		}
	}
	f.token()
	return err
}

func (f *finder) findInEach(path []string) (err error) {
	f.token()
	start := f.mark()
	if f.peek() == ']' {
		err = errEmpty
	}
	for index := 0; f.peek() != ']'; index++ {
		if err != nil {
			f.skip()
			continue
		}
		err = f.descend(path, index)
		if len(f.found)-start.found > pattern.MaxNames {
			err = pattern.ErrTooManyItems
		}
	}
	f.token()
	if err != nil {
		f.dropSince(start)
	}
	return err
}

// IsIndex reports whether a step can index an array.
func IsIndex(step string) bool { return step != "" && strings.Trim(step, "0123456789") == "" }
