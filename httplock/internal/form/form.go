// Package form reads the fields of queries and of form bodies, and sees those that one
// framework's parser would drop and another's would keep.
//
// Its errors read as the end of a sentence about a field.
package form

import (
	"errors"
	"io"
	"iter"
	"mime/multipart"
	"net/url"
	"slices"
	"strings"
)

// The media types of forms.
const (
	URLEncoded = "application/x-www-form-urlencoded"
	Multipart  = "multipart/form-data"
)

const (
	// MaxParts is the most parts that net/http takes in a multipart form.
	MaxParts = 1000

	// MaxDisposition bounds a part's Content-Disposition, whose parser allocates many times that.
	MaxDisposition = 4096

	// maxFields is the most that net/url takes. Of a text with more it drops all.
	maxFields = 10_000
)

var (
	errEncoding  = errors.New(`has a bad percent escape or a bare ";", on which parsers disagree`)
	errMultipart = errors.New("cannot be read: the multipart body is malformed, or has over 1,000 parts")
	errFields    = errors.New("cannot be read: there are over 10,000 fields")
	errFile      = errors.New("is a file")
)

// A Field is one name and its value. With an Err, it has no one value.
type Field struct {
	Name, Value string
	Err         error
}

// Encoded yields the fields of a query or a URL-encoded body whose names are wanted.
// net/http drops a field that is badly encoded, and fasthttp keeps it as it is.
func Encoded(text string, wanted func(name string) bool) iter.Seq[Field] {
	if strings.Count(text, "&") >= maxFields {
		return slices.Values([]Field{{Err: errFields}})
	}
	return encoded(text, wanted)
}

// Has reports whether any parser could find a wanted name in a URL-encoded text.
func Has(text string, wanted func(name string) bool) bool {
	for range encoded(text, wanted) {
		return true
	}
	return false
}

func encoded(text string, wanted func(name string) bool) iter.Seq[Field] {
	return func(yield func(Field) bool) {
		for pair := range strings.SplitSeq(text, "&") {
			encodedName, encodedValue, _ := strings.Cut(pair, "=")
			name, err := url.QueryUnescape(encodedName)
			if err != nil || !wanted(name) {
				continue
			}
			f := Field{Name: name}
			f.Value, err = url.QueryUnescape(encodedValue)
			if err != nil || strings.Contains(pair, ";") {
				f.Err = errEncoding
			}
			if !yield(f) {
				return
			}
		}
	}
}

// Parts is Encoded for a multipart body. If that is malformed, the last Field says so.
func Parts(body []byte, boundary string, wanted func(name string) bool) iter.Seq[Field] {
	return func(yield func(Field) bool) {
		parts := NewPartReader(body, boundary)
		for count := 1; ; count++ {
			part, err := parts.NextPart()
			switch {
			case err == io.EOF: //nolint:errorlint // a wrapped EOF is a cut body
				return
			case err != nil || count > MaxParts || len(part.Header.Get("Content-Disposition")) > MaxDisposition:
				yield(Field{Err: errMultipart})
				return
			case wanted(part.FormName()) && !yield(readPart(part)):
				return
			}
		}
	}
}

func readPart(part *multipart.Part) Field {
	if part.FileName() != "" {
		return Field{Err: errFile}
	}
	value, err := io.ReadAll(part)
	if err != nil {
		return Field{Err: errMultipart}
	}
	return Field{Name: part.FormName(), Value: string(value)}
}

// Parsed is Encoded for a form that has been parsed already.
func Parsed(values url.Values, wanted func(name string) bool) iter.Seq[Field] {
	return func(yield func(Field) bool) {
		for name, list := range values {
			if !wanted(name) {
				continue
			}
			for _, value := range list {
				if !yield(Field{Name: name, Value: value}) {
					return
				}
			}
		}
	}
}

var brackets = strings.NewReplacer("[]", "", "[", ".", "]", "")

// Dotted spells the name a[b][] as a.b, which is what it means to a struct binder.
func Dotted(name string) string {
	if !strings.Contains(name, "[") {
		return name
	}
	return brackets.Replace(name)
}

// Named returns a test for the names that a lookup of this one finds. Gin's maps take
// a[b][c] for a[b].
func Named(name string) func(string) bool {
	inMap := strings.HasSuffix(name, "]")
	return func(other string) bool { return other == name || inMap && strings.HasPrefix(other, name) }
}

// Like is Named, with the names that a struct binder may take for this one: Fiber's
// and gorilla/schema ignore letter case, and Fiber's reads brackets.
func Like(name string) func(string) bool {
	named, dotted := Named(name), Dotted(name)
	return func(other string) bool { return named(other) || strings.EqualFold(Dotted(other), dotted) }
}
