// Package fields gives the values of a {field:...} placeholder, as protobuf's JSON spells them. So
// they are those that a {json:...} has in the same message.
package fields

import (
	"encoding/base64"
	"errors"
	"fmt"
	"slices"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/redlatch/redlatch/internal/pattern"
)

// Check returns why a path can give no name in such a message, if it cannot. It may go through a
// repeated field only with all.
func Check(message protoreflect.MessageDescriptor, path []string, all bool) error {
	field, rest := message.Fields().ByName(protoreflect.Name(path[0])), path[1:]
	switch {
	case field == nil:
		return fmt.Errorf("%s has no field %q", message.FullName(), path[0])
	case field.IsMap():
		return fmt.Errorf("%s is a map", field.FullName())
	case field.IsList() && (!all || len(rest) == 0 || rest[0] != pattern.Each):
		return fmt.Errorf(`%s is repeated, so it needs LockAll and a ".*" after it`, field.FullName())
	case field.IsList():
		rest = rest[1:]
	}
	switch kind := field.Kind(); {
	case len(rest) > 0 && field.Message() != nil:
		return Check(field.Message(), rest, all)
	case len(rest) > 0:
		return fmt.Errorf("%s has no field %q", field.FullName(), rest[0])
	case field.Message() != nil, kind == protoreflect.BoolKind, kind == protoreflect.FloatKind, kind == protoreflect.DoubleKind:
		return fmt.Errorf("%s is a %v, and not a string, bytes, an integer or an enum", field.FullName(), kind)
	}
	return nil
}

// Lookup returns the values, which are at least one, at a path that has passed Check. An error ends
// a sentence that starts with the placeholder.
func Lookup(message protoreflect.Message, path []string) ([]pattern.Value, error) {
	var f finder
	err := f.inMessage(message, path, nil)
	return f.found, err
}

type finder struct{ found []pattern.Value }

func (f *finder) inMessage(message protoreflect.Message, path []string, items []int) error {
	field := message.Descriptor().Fields().ByName(protoreflect.Name(path[0]))
	if field == nil || !message.Has(field) {
		return pattern.ErrMissing
	}
	if !field.IsList() {
		return f.inValue(field, message.Get(field), path[1:], items)
	}
	list := message.Get(field).List()
	for i := range list.Len() {
		if err := f.inValue(field, list.Get(i), path[2:], append(slices.Clip(items), i)); err != nil {
			return err
		}
	}
	return nil
}

func (f *finder) inValue(field protoreflect.FieldDescriptor, value protoreflect.Value, path []string, items []int) error {
	switch {
	case len(path) > 0:
		return f.inMessage(value.Message(), path, items)
	case len(f.found) == pattern.MaxNames:
		return pattern.ErrTooManyItems
	}
	text, err := spell(field, value)
	f.found = append(f.found, pattern.Value{Value: text, Items: items})
	return err
}

func spell(field protoreflect.FieldDescriptor, value protoreflect.Value) (string, error) {
	switch field.Kind() {
	case protoreflect.BytesKind:
		return base64.StdEncoding.EncodeToString(value.Bytes()), nil
	case protoreflect.EnumKind:
		known := field.Enum().Values().ByNumber(value.Enum())
		if known == nil { // a later instance would give it another name
			return "", errors.New("has a value that the server does not know")
		}
		return string(known.Name()), nil
	}
	return value.String(), nil
}
