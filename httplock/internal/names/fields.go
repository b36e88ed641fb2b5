package names

import (
	"bytes"
	"errors"
	"fmt"
	"iter"
	"mime"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/redlatch/redlatch/httplock/internal/body"
	"github.com/redlatch/redlatch/httplock/internal/form"
	"github.com/redlatch/redlatch/httplock/internal/jsonscan"
	"github.com/redlatch/redlatch/internal/pattern"
)

// This file reads the placeholders that a client can spell in more than one way. The lock
// must name what the handler acts on, so wherever parsers may disagree it is an error.

var (
	errCompressed = errors.New("cannot be read: the body is still compressed")
	errElsewhere  = errors.New("is missing, though some parsers would find it in another spelling or place")
	errEncoding   = errors.New("is not UTF-8, or has a replacement character")
)

// agreed returns the one value of the fields, of which one must have just this name.
func agreed(name string, fields iter.Seq[form.Field]) (string, error) {
	var value string
	seen, named := false, false
	for f := range fields {
		switch {
		case f.Err != nil:
			return "", f.Err
		case seen && f.Value != value:
			return "", pattern.ErrAmbiguous
		}
		value, seen, named = f.Value, true, named || f.Name == name
	}
	switch {
	case !seen:
		return "", pattern.ErrMissing
	case !named:
		return "", errElsewhere
	}
	return value, nil
}

// namesLike returns a test for the query keys and cookies that a handler may get for this one.
func (q *Request) namesLike(name string) func(string) bool {
	if q.Framework.BindsLoosely() {
		return form.Like(name)
	}
	return form.Named(name)
}

// queryValue returns the value of {query:name}.
func (q *Request) queryValue(name string) (string, error) {
	return agreed(name, form.Encoded(q.HTTP.URL.RawQuery, q.namesLike(name)))
}

// cookie returns the value of {cookie:name}.
func (q *Request) cookie(name string) (string, error) {
	var values []string
	for _, cookie := range q.HTTP.CookiesNamed(name) {
		values = append(values, cookie.Value)
	}
	value, err := pattern.Only(values)
	if q.cookiesLike(name) > len(values) { // net/http has dropped one that Fiber would read
		err = pattern.ErrAmbiguous
		if len(values) == 0 {
			err = errElsewhere
		}
	}
	// Gin's handlers read %61 as "a" and "+" as a space. Every spelling of what
	// they read must give one name.
	if decoded, err := url.PathUnescape(value); err == nil {
		value = decoded
	}
	return strings.ReplaceAll(value, " ", "+"), err
}

func (q *Request) cookiesLike(name string) (count int) {
	like := q.namesLike(name)
	for _, line := range q.HTTP.Header["Cookie"] {
		for pair := range strings.SplitSeq(line, ";") {
			if other, _, _ := strings.Cut(pair, "="); like(strings.TrimSpace(other)) {
				count++
			}
		}
	}
	return count
}

// formValue returns the value of {form:name}.
func (q *Request) formValue(name string) (string, error) {
	like := form.Like(name)
	fields, err := q.formFields(like)
	if err != nil {
		return "", err
	}
	value, err := agreed(name, fields)
	if errors.Is(err, pattern.ErrMissing) && form.Has(q.HTTP.URL.RawQuery, like) {
		err = errElsewhere
	}
	if err != nil {
		return "", err
	}
	// Where both have it, net/http's FormValue prefers the body and Fiber's the query.
	for f := range form.Encoded(q.HTTP.URL.RawQuery, like) {
		if f.Err != nil {
			return "", fmt.Errorf("in the query %w", f.Err)
		}
		if f.Value != value {
			return "", errors.New("has another value in the query")
		}
	}
	return value, nil
}

// formFields yields the body's fields from where the handler will get them.
func (q *Request) formFields(wanted func(string) bool) (iter.Seq[form.Field], error) {
	sent := q.Content.Bytes
	switch media, params, _ := mime.ParseMediaType(q.HTTP.Header.Get("Content-Type")); {
	case len(sent) == 0 && q.Content.Origin == body.AsSent && q.Webhook:
	case media != form.URLEncoded && media != form.Multipart:
		return nil, errors.New("cannot be read: the Content-Type is not that of a form")
	case q.formIsParsed(media): // whatever the method, which a field may have overridden since
		return form.Parsed(q.HTTP.PostForm, wanted), nil
	case media == form.URLEncoded && !slices.Contains([]string{http.MethodPost, http.MethodPut, http.MethodPatch}, q.HTTP.Method):
		return nil, errors.New("cannot be read: a URL-encoded body counts only with POST, PUT or PATCH") // as for net/http
	case q.Content.Origin == body.Consumed:
		return nil, body.ErrConsumed
	case media == form.URLEncoded && q.saysCompressed() && !isText(sent),
		media == form.Multipart && q.saysCompressed() && !bytes.HasPrefix(bytes.TrimSpace(sent), []byte("--")):
		return nil, errCompressed
	case media == form.Multipart:
		return form.Parts(sent, params["boundary"], wanted), nil
	}
	return form.Encoded(string(sent), wanted), nil
}

// formIsParsed reports whether earlier middleware has left the handler the body's fields in
// PostForm. That is empty if all were bad, but also if ParseForm has met a multipart body.
func (q *Request) formIsParsed(media string) bool {
	r := q.HTTP
	return len(r.PostForm) > 0 || r.MultipartForm != nil && r.PostForm != nil ||
		media == form.URLEncoded && r.PostForm != nil && q.Content.Origin == body.Consumed
}

// saysCompressed is no proof: middleware that decompresses may leave the header.
func (q *Request) saysCompressed() bool {
	coding := q.HTTP.Header.Get("Content-Encoding")
	return coding != "" && !strings.EqualFold(coding, "identity")
}

func isText(sent []byte) bool {
	return utf8.Valid(sent) && !bytes.ContainsFunc(bytes.TrimSpace(sent), form.IsControl)
}

// members returns the values of {json:path}.
func (q *Request) members(path []string) ([]pattern.Value, error) {
	if q.Content.Origin != body.AsSent {
		return nil, body.ErrConsumed
	}
	// A handler that binds by Content-Type may find another value than JSON has: in the
	// query, or in the form {"id":1,"x":"&id=2&"}.
	sent := q.Content.Bytes
	switch media, _, _ := mime.ParseMediaType(q.HTTP.Header.Get("Content-Type")); {
	case jsonscan.IsMediaType(media) && !startsAsAnotherType(media):
	case q.HTTP.Header.Get("Content-Type") == "" || media == "text/plain" || media == form.URLEncoded:
		if field := bindsTo(path); form.Has(q.HTTP.URL.RawQuery, field) || media == form.URLEncoded && form.Has(string(sent), field) {
			return nil, errors.New("is also sent as a form field, and the Content-Type is not JSON")
		}
	default:
		return nil, errors.New("cannot be read: the Content-Type is not JSON")
	}
	if q.document == nil {
		q.document = jsonscan.Check(sent)
	}
	values, err := q.document.Lookup(path, jsonscan.Options{All: q.Each, ByValue: !q.Keyed})
	switch {
	case len(sent) == 0 && q.Webhook:
		err = pattern.ErrMissing
	case errors.Is(err, jsonscan.ErrInvalid) && q.saysCompressed() && !isText(sent):
		err = errCompressed
	case err == nil && q.Keyed && strings.ContainsRune(values[0].Value, utf8.RuneError):
		// Decoding gives many ids this one spelling. They can share a lock, but not a record.
		err = errEncoding
	}
	return values, err
}

// startsAsAnotherType is for Echo 4.12, which binds application/xml+json as XML.
func startsAsAnotherType(media string) bool {
	others := []string{"application/xml", "text/xml", form.URLEncoded, form.Multipart}
	return slices.ContainsFunc(others, func(other string) bool { return strings.HasPrefix(media, other) })
}

// bindsTo returns a test for the form fields that may be bound to the struct field of a JSON
// path: those with its last name, and those with all its names, whatever the indexes.
func bindsTo(path []string) func(string) bool {
	isItem := func(step string) bool { return step == pattern.Each || jsonscan.IsIndex(step) }
	names := slices.DeleteFunc(slices.Clone(path), isItem)
	return func(field string) bool {
		if strings.EqualFold(field, path[len(path)-1]) || len(names) > 0 && strings.EqualFold(field, names[len(names)-1]) {
			return true
		}
		left := names
		for step := range strings.SplitSeq(form.Dotted(field), ".") {
			switch {
			case isItem(step):
			case len(left) == 0 || !strings.EqualFold(step, left[0]):
				return false
			default:
				left = left[1:]
			}
		}
		return len(left) == 0
	}
}
