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
	return digest(appendFields(head(method), request, idField(request), 0))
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

// appendFields takes a message that is within so many Anys.
func appendFields(form []byte, message protoreflect.Message, without protoreflect.FieldDescriptor, unpacked int) []byte {
	var members []member
	message.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		if field != without {
			members = append(members, member{field, value})
		}
		return true
	})
	slices.SortFunc(members, func(a, b member) int { return cmp.Compare(a.field.Number(), b.field.Number()) })
	form = append(form, '{')
	for _, m := range members {
		form = binary.AppendUvarint(append(form, '.'), uint64(m.field.Number()))
		form = appendValue(form, m.value, unpacked)
	}
	return append(form, '}')
}

func appendValue(form []byte, value protoreflect.Value, unpacked int) []byte {
	switch v := value.Interface().(type) {
	case string:
		return appendText(append(form, 's'), v)
	case []byte:
		return appendText(append(form, 's'), v)
	case float32, float64:
		return appendText(append(form, 'f'), strconv.FormatFloat(value.Float(), 'e', -1, 64))
	case protoreflect.Message:
		return appendMessage(form, v, unpacked)
	case protoreflect.Map:
		return appendMap(form, v, unpacked)
	case protoreflect.List:
		form = append(form, '[')
		for i := range v.Len() {
			form = appendValue(form, v.Get(i), unpacked)
		}
		return append(form, ']')
	}
	return appendText(append(form, 'i'), value.String()) // an integer, an enum's number or a bool
}

func appendMap(form []byte, m protoreflect.Map, unpacked int) []byte {
	type entry struct {
		key   []byte
		value protoreflect.Value
	}
	entries := make([]entry, 0, m.Len())
	m.Range(func(key protoreflect.MapKey, value protoreflect.Value) bool {
		entries = append(entries, entry{appendValue(nil, key.Value(), unpacked), value})
		return true
	})
	slices.SortFunc(entries, func(a, b entry) int { return bytes.Compare(a.key, b.key) })
	form = append(form, '<')
	for _, e := range entries {
		form = appendValue(append(form, e.key...), e.value, unpacked)
	}
	return append(form, '>')
}

// appendMessage unpacks an Any, whose bytes depend on who packed it.
func appendMessage(form []byte, message protoreflect.Message, unpacked int) []byte {
	described := message.Descriptor()
	if described.FullName() != "google.protobuf.Any" {
		return appendFields(form, message, nil, unpacked)
	}
	url, packed := message.Get(described.Fields().ByName("type_url")).String(), message.Get(described.Fields().ByName("value")).Bytes()
	form = appendText(append(form, '@'), url[strings.LastIndexByte(url, '/')+1:])
	if known, err := protoregistry.GlobalTypes.FindMessageByURL(url); err == nil && unpacked < maxUnpacked {
		if content := known.New(); proto.Unmarshal(packed, content.Interface()) == nil {
			return appendMessage(form, content, unpacked+1)
		}
	}
	return appendText(append(form, 's'), packed)
}
