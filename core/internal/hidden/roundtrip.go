package hidden

import (
	"bytes"
	"encoding"
	"encoding/json"
	"fmt"
	"math"
	"reflect"
	"time"
)

// InType fails if a T has a field that JSON does not carry there and back. What only a value
// shows is left to [MarshalReversibly].
func InType[T any]() error {
	return walk{madeUpShapes: map[shape]bool{}, andBack: true}.value(reflect.ValueOf(new(T)))
}

// MarshalReversibly is json.Marshal that fails unless json.Unmarshal would give *value back.
// Its own errors name a place and no contents, since they are logged.
func MarshalReversibly[T any](value *T) ([]byte, error) {
	text, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	back := new(T)
	if err := json.Unmarshal(text, back); err != nil {
		return nil, err
	}
	if err := (comparison{}).values(reflect.ValueOf(value).Elem(), reflect.ValueOf(back).Elem()); err != nil {
		return nil, err
	}
	return text, nil
}

// A comparison is reflect.DeepEqual, less the differences that change no meaning. It has the
// references that it has followed, since a type that decodes itself can make a cycle.
type comparison map[references]bool

type references struct {
	was, is uintptr
	length  int
	of      reflect.Type
}

func (c comparison) values(was, is reflect.Value) error {
	if same, known := byOwnRule(was, is); known {
		return unless(same, was)
	}
	switch was.Kind() {
	case reflect.Pointer, reflect.Interface:
		return c.targets(was, is)
	case reflect.Slice, reflect.Array, reflect.Map:
		return c.collections(was, is)
	case reflect.Struct:
		return c.structs(was, is)
	case reflect.Float32, reflect.Float64:
		return unless(was.Equal(is) || math.IsNaN(was.Float()) && math.IsNaN(is.Float()), was)
	}
	return unless(reflect.DeepEqual(was.Interface(), is.Interface()), was)
}

func unless(same bool, was reflect.Value) error {
	if same {
		return nil
	}
	return fmt.Errorf("JSON would change a value of type %v", was.Type())
}

// followed reports whether the two have been met before, and notes that they have now.
func (c comparison) followed(was, is reflect.Value, length int) bool {
	pair := references{was.Pointer(), is.Pointer(), length, was.Type()}
	before := c[pair]
	c[pair] = true
	return before
}

func (c comparison) targets(was, is reflect.Value) error {
	switch {
	case was.IsNil() || is.IsNil():
		return unless(was.IsNil() == is.IsNil(), was)
	case was.Elem().Type() != is.Elem().Type():
		return fmt.Errorf("JSON would turn the %v in an interface into a %v: use a concrete type", was.Elem().Type(), is.Elem().Type())
	case was.Kind() == reflect.Pointer && c.followed(was, is, 0):
		return nil
	}
	return c.values(was.Elem(), is.Elem())
}

// collections takes nil and empty for the same, as omitempty does.
func (c comparison) collections(was, is reflect.Value) error {
	switch {
	case isBytes(was.Type()):
		return unless(bytes.Equal(was.Bytes(), is.Bytes()) || encodesItself(was.Type(), true) && sameJSON(was.Bytes(), is.Bytes()), was)
	case was.Len() != is.Len():
		return unless(false, was)
	case was.Kind() != reflect.Array && c.followed(was, is, was.Len()):
		return nil
	case reflect.DeepEqual(was.Interface(), is.Interface()): // as most are, and this finds that far sooner
		return nil
	case was.Kind() == reflect.Map:
		return c.maps(was, is)
	}
	for i := range was.Len() {
		if err := c.values(was.Index(i), is.Index(i)); err != nil {
			return err
		}
	}
	return nil
}

func isBytes(t reflect.Type) bool {
	return t.Kind() == reflect.Slice && t.Elem().Kind() == reflect.Uint8
}

// sameJSON is for json.RawMessage and its like, which come back compacted, and nil as null.
func sameJSON(was, is json.RawMessage) bool {
	a, errA := json.Marshal(was)
	b, errB := json.Marshal(is)
	return errA == nil && errB == nil && bytes.Equal(a, b)
}

func (c comparison) maps(was, is reflect.Value) error {
	keys := make(map[any]reflect.Value, is.Len())
	for key := range is.Seq() {
		keys[spelling(key)] = key
	}
	for key, item := range was.Seq2() {
		twin, found := keys[spelling(key)]
		if !found || c.values(key, twin) != nil || !is.MapIndex(twin).IsValid() {
			return fmt.Errorf("JSON would change a key of a %v", was.Type())
		}
		if err := c.values(item, is.MapIndex(twin)); err != nil {
			return err
		}
	}
	return nil
}

// spelling identifies a map's key. == would tell a time from itself without its monotonic reading.
func spelling(key reflect.Value) any {
	if marshaler, ok := reflect.TypeAssert[encoding.TextMarshaler](key); ok && key.Kind() == reflect.Struct {
		if text, err := marshaler.MarshalText(); err == nil {
			return string(text)
		}
	}
	return key.Interface()
}

func (c comparison) structs(was, is reflect.Value) error {
	layout := layouts.of(was.Type(), func(t reflect.Type) layout { return layoutOf(t, nil) })
	for _, field := range layout.exported {
		if meantToBeLeftOut(field) {
			continue
		}
		if err := c.values(was.FieldByIndex(field.Index), is.FieldByIndex(field.Index)); err != nil {
			return fmt.Errorf("in %s: %w", field.Name, err)
		}
	}
	// Only the type could say which differences in its private fields are harmless.
	if layout.private && !reflect.DeepEqual(without(was, layout.exported).Interface(), without(is, layout.exported).Interface()) {
		return fmt.Errorf("JSON would change an unexported field of %v: if that is harmless, give the type an Equal method", was.Type())
	}
	return nil
}

// A layout is a struct's fields.
type layout struct {
	exported []reflect.StructField // with those of an embedded struct of an unexported type
	private  bool                  // there are others that count
}

var layouts memo[reflect.Type, layout]

func layoutOf(t reflect.Type, path []int) (l layout) {
	for field := range t.Fields() {
		field.Index = append(path[:len(path):len(path)], field.Index...)
		switch {
		case field.IsExported():
			l.exported = append(l.exported, field)
		case meantToBeLeftOut(field):
		case field.Anonymous && field.Type.Kind() == reflect.Struct:
			promoted := layoutOf(field.Type, field.Index)
			l = layout{append(l.exported, promoted.exported...), l.private || promoted.private}
		default:
			l.private = true
		}
	}
	return l
}

func without(v reflect.Value, fields []reflect.StructField) reflect.Value {
	rest := pointerToCopy(v).Elem()
	for _, field := range fields {
		rest.FieldByIndex(field.Index).SetZero()
	}
	return rest
}

func pointerToCopy(v reflect.Value) reflect.Value {
	p := reflect.New(v.Type())
	p.Elem().Set(v)
	return p
}

// byOwnRule asks a type that encodes itself, since it can have several forms of one value, as
// a time or a decimal has. Any other type's Equal may look at no more than an id.
func byOwnRule(was, is reflect.Value) (same, known bool) {
	t, instant := was.Type(), reflect.TypeFor[time.Time]()
	if t.Kind() == reflect.Pointer || t.Kind() == reflect.Interface || !encodesItself(t, true) {
		return false, false
	}
	if t.ConvertibleTo(instant) { // a type that is defined as a time lacks its methods
		a, _ := reflect.TypeAssert[time.Time](was.Convert(instant))
		b, _ := reflect.TypeAssert[time.Time](is.Convert(instant))
		return a.Equal(b), true
	}
	// With a name that is not a constant, the linker would keep every method in the program.
	receiver := pointerToCopy(was)
	if equal, ok := ask[bool](receiver.MethodByName("Equal"), is); ok {
		return equal, true
	}
	order, ok := ask[int](receiver.MethodByName("Cmp"), is)
	return order == 0, ok
}

// ask calls method, if there is one and it takes other or a pointer to it.
func ask[Answer bool | int](method, other reflect.Value) (answer Answer, ok bool) {
	if !method.IsValid() || method.Type().NumIn() != 1 || method.Type().NumOut() != 1 {
		return answer, false
	}
	if method.Type().In(0) != other.Type() {
		other = pointerToCopy(other)
	}
	if method.Type().In(0) != other.Type() {
		return answer, false
	}
	return reflect.TypeAssert[Answer](method.Call([]reflect.Value{other})[0])
}
