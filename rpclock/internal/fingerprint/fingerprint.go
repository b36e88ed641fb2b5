// Package fingerprint tells a retry from another call with the same key. What it computes is a
// stored format: see docs/storage.md. Protobuf's own encodings will not do, since none is canonical.
package fingerprint

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
)

// maxUnpacked is how many Anys deep they are unpacked. Each copies all that is in it.
const maxUnpacked = 8

// Of returns the fingerprint of a method, and of the values of its request's fields.
func Of(method string, request protoreflect.Message) []byte {
	return digest(newWriter().appendFields(head(method), request, idField(request)))
}

// OfOwn returns that of a method, and of what the application makes of its request.
func OfOwn(method string, own []byte) []byte {
	return digest(append(append(head(method), '='), own...))
}

func head(method string) []byte { return appendText(append(make([]byte, 0, 256), "rpc 1 "...), method) }

func digest(form []byte) []byte {
	sum := sha256.Sum256(form)
	return sum[:]
}

// RequestID returns the key that a request has by AIP-155, or "". It is never in the fingerprint.
func RequestID(request protoreflect.Message) string {
	if field := idField(request); field != nil && request.Has(field) {
		return request.Get(field).String()
	}
	return ""
}

func idField(request protoreflect.Message) protoreflect.FieldDescriptor {
	if field := request.Descriptor().Fields().ByName("request_id"); field != nil && field.Kind() == protoreflect.StringKind && !field.IsList() {
		return field
	}
	return nil
}

func appendText[Text string | []byte](form []byte, text Text) []byte {
	return append(binary.AppendUvarint(form, uint64(len(text))), text...)
}

type member struct {
	field protoreflect.FieldDescriptor
	value protoreflect.Value
}

// A writer walks one request.
type writer struct {
	unpacked int      // how many Anys it is within
	members  []member // of the messages that it is within, outermost first
	collect  func(protoreflect.FieldDescriptor, protoreflect.Value) bool
}

func newWriter() *writer {
	w := &writer{members: make([]member, 0, 8)}
	w.collect = func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		w.members = append(w.members, member{field, value})
		return true
	}
	return w
}

func (w *writer) appendFields(form []byte, message protoreflect.Message, without protoreflect.FieldDescriptor) []byte {
	outer := len(w.members)
	message.Range(w.collect)
	own := w.members[outer:]
	slices.SortFunc(own, func(a, b member) int { return cmp.Compare(a.field.Number(), b.field.Number()) })
	form = append(form, '{')
	for _, m := range own {
		if m.field != without {
			form = w.appendMember(binary.AppendUvarint(append(form, '.'), uint64(m.field.Number())), m)
		}
	}
	w.members = w.members[:outer]
	return append(form, '}')
}

func (w *writer) appendMember(form []byte, m member) []byte {
	switch {
	case m.field.IsMap():
		return w.appendMap(form, m.field, m.value.Map())
	case m.field.IsList():
		form = append(form, '[')
		list, kind := m.value.List(), m.field.Kind()
		for i := range list.Len() {
			form = w.appendValue(form, kind, list.Get(i))
		}
		return append(form, ']')
	}
	return w.appendValue(form, m.field.Kind(), m.value)
}

func (w *writer) appendValue(form []byte, kind protoreflect.Kind, value protoreflect.Value) []byte {
	var room [32]byte
	switch kind {
	case protoreflect.StringKind:
		return appendText(append(form, 's'), value.String())
	case protoreflect.BytesKind:
		return appendText(append(form, 's'), value.Bytes())
	case protoreflect.FloatKind, protoreflect.DoubleKind:
		return appendText(append(form, 'f'), strconv.AppendFloat(room[:0], value.Float(), 'e', -1, 64))
	case protoreflect.MessageKind, protoreflect.GroupKind:
		return w.appendMessage(form, value.Message())
	case protoreflect.BoolKind:
		return appendText(append(form, 'i'), strconv.FormatBool(value.Bool()))
	case protoreflect.EnumKind:
		return appendText(append(form, 'i'), strconv.AppendInt(room[:0], int64(value.Enum()), 10))
	case protoreflect.Uint32Kind, protoreflect.Uint64Kind, protoreflect.Fixed32Kind, protoreflect.Fixed64Kind:
		return appendText(append(form, 'i'), strconv.AppendUint(room[:0], value.Uint(), 10))
	}
	return appendText(append(form, 'i'), strconv.AppendInt(room[:0], value.Int(), 10))
}

func (w *writer) appendMap(form []byte, field protoreflect.FieldDescriptor, m protoreflect.Map) []byte {
	type entry struct {
		key   []byte
		value protoreflect.Value
	}
	entries, keyKind, valueKind := make([]entry, 0, m.Len()), field.MapKey().Kind(), field.MapValue().Kind()
	m.Range(func(key protoreflect.MapKey, value protoreflect.Value) bool {
		entries = append(entries, entry{w.appendValue(nil, keyKind, key.Value()), value})
		return true
	})
	slices.SortFunc(entries, func(a, b entry) int { return bytes.Compare(a.key, b.key) })
	form = append(form, '<')
	for _, e := range entries {
		form = w.appendValue(append(form, e.key...), valueKind, e.value)
	}
	return append(form, '>')
}

// appendMessage unpacks an Any, whose bytes depend on who packed it.
func (w *writer) appendMessage(form []byte, message protoreflect.Message) []byte {
	described := message.Descriptor()
	if described.FullName() != "google.protobuf.Any" {
		return w.appendFields(form, message, nil)
	}
	url, packed := message.Get(described.Fields().ByName("type_url")).String(), message.Get(described.Fields().ByName("value")).Bytes()
	form = appendText(append(form, '@'), url[strings.LastIndexByte(url, '/')+1:])
	if known, err := protoregistry.GlobalTypes.FindMessageByURL(url); err == nil && w.unpacked < maxUnpacked {
		if content := known.New(); proto.Unmarshal(packed, content.Interface()) == nil {
			w.unpacked++
			form = w.appendMessage(form, content)
			w.unpacked--
			return form
		}
	}
	return appendText(append(form, 's'), packed)
}
