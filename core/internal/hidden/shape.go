package hidden

import (
	"encoding"
	"encoding/json"
	"reflect"
	"sync"
)

// A memo keeps what is known of a program's types, which are few, and slow to ask.
type memo[Key comparable, Fact any] struct{ facts sync.Map }

func (m *memo[Key, Fact]) of(key Key, find func(Key) Fact) Fact {
	fact, known := m.facts.Load(key)
	if !known {
		fact, _ = m.facts.LoadOrStore(key, find(key))
	}
	return fact.(Fact)
}

// A shape is all that decides how encoding/json treats a value, which uses a pointer's methods
// only where it can take the address.
type shape struct {
	reflect.Type
	addressable bool
}

func shapeOf(v reflect.Value) shape { return shape{v.Type(), v.CanAddr()} }

var selfEncoding, whole memo[shape, bool]

func encodesItself(t reflect.Type, addressable bool) bool {
	return selfEncoding.of(shape{t, addressable}, func(s shape) bool {
		return s.Implements(reflect.TypeFor[json.Marshaler]()) || s.Implements(reflect.TypeFor[encoding.TextMarshaler]()) ||
			s.addressable && encodesItself(reflect.PointerTo(s.Type), false)
	})
}

// hidesNothing reports whether that is so of every value whose text is UTF-8. Then none needs a walk.
func (s shape) hidesNothing() bool {
	return whole.of(s, func(s shape) bool {
		zero := reflect.Zero(s.Type)
		if s.addressable {
			zero = reflect.New(s.Type).Elem()
		}
		return walk{madeUpShapes: map[shape]bool{}, forAll: true}.value(zero) == nil
	})
}
