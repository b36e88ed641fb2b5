// Package hidden finds what encoding/json leaves out of a value without being asked to.
// Two values that differ only there have one JSON, and so one fingerprint. An output
// that has such a part would be replayed without it.
package hidden

import (
	"bytes"
	"cmp"
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"strings"
	"unicode/utf8"
)

// Marshal is json.Marshal that fails if it would hide a part of *value. A field that is
// tagged "-", and a type's own MarshalJSON or MarshalText, hide only what they mean to.
func Marshal[T any](value *T) ([]byte, error) {
	text, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	// JSON has U+FFFD, escaped or not, wherever a text was not UTF-8.
	wellSpelt := !bytes.Contains(text, []byte(`\ufffd`)) && !bytes.Contains(text, []byte("\uFFFD"))
	if err := (walk{madeUpShapes: map[shape]bool{}, wellSpelt: wellSpelt}).value(reflect.ValueOf(value)); err != nil {
		return nil, err
	}
	return text, nil
}

// A walk visits a value as encoding/json does. Only a value shows what an interface
// holds. But a type should fail on its first use, not when some field is first set, so
// where there is no element the walk makes one up.
type walk struct {
	madeUpShapes map[shape]bool
	depth        int
	andBack      bool // the JSON is to be decoded too
	wellSpelt    bool // all text is known to be UTF-8
	forAll       bool // it speaks for all values of the shape, and so fails at an interface
}

var errDepends = errors.New("that depends on the value")

// maxDepth ends a cycle that encoding/json has not met, as it leaves that field out.
const maxDepth = 10_000

func (w walk) value(v reflect.Value) error {
	if w.depth++; w.depth > maxDepth {
		return fmt.Errorf("%v has a cycle, or is nested too deeply", v.Type())
	}
	if w.wellSpelt && shapeOf(v).hidesNothing() {
		return nil
	}
	if v.Kind() != reflect.Pointer && v.Kind() != reflect.Interface && encodesItself(v.Type(), v.CanAddr()) && !w.decodesByField(v.Type()) {
		return besideMarshaler(v.Type())
	}
	return w.parts(v)
}

func (w walk) parts(v reflect.Value) error {
	switch v.Kind() {
	case reflect.String:
		if !utf8.ValidString(v.String()) {
			return fmt.Errorf("JSON cannot tell %.40q from other text that is not UTF-8: use a []byte", v.String())
		}
	case reflect.Interface:
		if w.forAll {
			return errDepends
		} else if !v.IsNil() {
			return w.value(v.Elem())
		}
	case reflect.Pointer:
		if v.IsNil() {
			return w.madeUp(reflect.New(v.Type().Elem()).Elem())
		}
		return w.value(v.Elem())
	case reflect.Slice, reflect.Array:
		return w.list(v)
	case reflect.Map:
		return w.mapping(v)
	case reflect.Struct:
		return w.fields(v, map[string]bool{})
	}
	return nil
}

// decodesByField reports whether t's fields matter even if it encodes itself.
func (w walk) decodesByField(t reflect.Type) bool {
	p := reflect.PointerTo(t)
	return w.andBack && t.Kind() == reflect.Struct &&
		!p.Implements(reflect.TypeFor[json.Unmarshaler]()) && !p.Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
}

func (w walk) madeUp(v reflect.Value) error {
	if w.madeUpShapes[shapeOf(v)] {
		return nil
	}
	w.madeUpShapes[shapeOf(v)] = true
	return w.value(v)
}

func (w walk) list(v reflect.Value) error {
	if v.Len() == 0 || v.Type().Elem().Kind() == reflect.Uint8 {
		return w.madeUp(reflect.New(v.Type().Elem()).Elem())
	}
	for _, item := range v.Seq2() {
		if err := w.value(item); err != nil {
			return err
		}
	}
	return nil
}

func (w walk) mapping(v reflect.Value) error {
	for key, item := range v.Seq2() {
		if err := cmp.Or(w.value(key), w.value(item)); err != nil {
			return err
		}
	}
	if w.forAll {
		if err := w.madeUp(reflect.Zero(v.Type().Key())); err != nil {
			return err
		}
	}
	return w.madeUp(reflect.Zero(v.Type().Elem()))
}

// fields visits a struct whose members go into an object that has these names so far.
func (w walk) fields(v reflect.Value, names map[string]bool) error {
	for i := range v.NumField() {
		field, value := v.Type().Field(i), v.Field(i)
		if meantToBeLeftOut(field) {
			continue
		}
		name := taggedNames.of(field.Tag, taggedName)
		embedded := field.Anonymous && bare(field.Type).Kind() == reflect.Struct
		flattened := embedded && name == ""
		// Of two members with one name, JSON keeps one at most. A type that is flattened
		// twice is such a case, and its entry ends the walk of one that embeds itself.
		name = cmp.Or(name, field.Name)
		entry := name
		if flattened {
			entry = "," + bare(field.Type).PkgPath() + "." + name
		}
		var err error
		switch {
		case !field.IsExported() && !embedded:
			err = fmt.Errorf("JSON leaves out the field %s of %v: export it, or tag it `json:\"-\"`", field.Name, v.Type())
		case names[entry]:
			err = fmt.Errorf("JSON leaves out a field of %v, since two have the name %q", v.Type(), name)
		case flattened:
			names[entry] = true
			err = w.fields(pointee(value), names)
		default:
			names[entry] = true
			err = w.value(value)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// besideMarshaler fails for a struct that may encode itself only by way of an embedded
// field, as with time.Time. That leaves out all its other fields.
func besideMarshaler(t reflect.Type) error {
	if t.Kind() != reflect.Struct {
		return nil
	}
	var marshaler *reflect.StructField
	others := 0
	for i := range t.NumField() {
		switch field := t.Field(i); {
		case field.Anonymous && marshaler == nil && encodesItself(field.Type, true):
			marshaler = &field
		case !meantToBeLeftOut(field):
			others++
		}
	}
	switch {
	case marshaler == nil || bare(marshaler.Type) == t:
		return nil
	case others > 0:
		return fmt.Errorf("%v embeds %v, whose JSON leaves out the other fields: give that field a name", t, marshaler.Type)
	}
	return besideMarshaler(bare(marshaler.Type))
}

// unusable matches a character for which encoding/json ignores the name in a tag.
var unusable = regexp.MustCompile("[\"'`\\\\]|[^ -~\\pL\\p{Nd}]")

var taggedNames memo[reflect.StructTag, string]

func taggedName(tag reflect.StructTag) string {
	name, _, _ := strings.Cut(tag.Get("json"), ",")
	if unusable.MatchString(name) {
		return ""
	}
	return name
}

func meantToBeLeftOut(field reflect.StructField) bool {
	return field.Tag.Get("json") == "-" || field.Name == "_" || !field.IsExported() && field.Type.Size() == 0
}

func bare(t reflect.Type) reflect.Type {
	if t.Kind() == reflect.Pointer {
		return t.Elem()
	}
	return t
}

// pointee returns an embedded struct, made up if it is behind a nil pointer.
func pointee(v reflect.Value) reflect.Value {
	if v.Kind() == reflect.Pointer && v.IsNil() {
		return reflect.New(v.Type().Elem()).Elem()
	}
	return reflect.Indirect(v)
}
