// Package names gives a request the names of its locks, or its key, from a middleware's patterns.
package names

import (
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"strings"

	"github.com/redlatch/redlatch/httplock/internal/body"
	"github.com/redlatch/redlatch/httplock/internal/jsonscan"
	"github.com/redlatch/redlatch/httplock/internal/pattern"
)

// The errors here end a sentence that starts with the placeholder.
var (
	ErrMissing   = jsonscan.ErrMissing // and no parser would find it
	errAmbiguous = errors.New("is given more than once with different values")
)

// A SetupError is the developer's fault, not the client's. So is [body.ErrConsumed].
type SetupError string

func (e SetupError) Error() string { return string(e) }

// Patterns are those of one middleware. They do not change once it is set up.
type Patterns struct {
	list []pattern.Pattern

	Each     bool // one may give a name for each item of an array
	Keyed    bool // the name is a record's
	Webhook  bool // so an empty body merely lacks a value
	Optional bool // a webhook that lacks a value has no name
}

// Add parses a pattern.
func (ps *Patterns) Add(text string) error {
	p, err := pattern.Parse(text)
	ps.list = append(ps.list, p)
	return err
}

// NeedBody reports whether a name comes from the body.
func (ps *Patterns) NeedBody() bool {
	for p := range ps.placeholders {
		if p.Source == pattern.JSON || p.Source == pattern.Form {
			return true
		}
	}
	return false
}

// Shortest returns the shortest name that each could give.
func (ps *Patterns) Shortest() (names []string) {
	for _, p := range ps.list {
		names = append(names, p.Shortest())
	}
	return names
}

func (ps *Patterns) placeholders(yield func(*pattern.Placeholder) bool) {
	for _, p := range ps.list {
		for placeholder := range p.Placeholders {
			if !yield(placeholder) {
				return
			}
		}
	}
}

// A Framework has the values that an http.Request lacks.
type Framework interface {
	Param(name string) (value string, inRoute bool)
	Var(name string) (string, error)
	BindsLoosely() bool // see httplock.LooseBinder
}

// A Request is one that is to be named.
type Request struct {
	*Patterns
	HTTP      *http.Request
	Route     string
	Content   body.Content
	Framework Framework

	document *jsonscan.Document // the Content, once a placeholder has needed it
}

// Names returns those that the patterns give, each once. An error ends a sentence that starts with "The".
func (q *Request) Names() (names []string, _ error) {
	for _, p := range q.list {
		more, err := p.Names(q.lookup)
		if q.Optional && errors.Is(err, ErrMissing) {
			return nil, q.otherFault()
		} else if err != nil {
			return nil, err
		}
		names = append(names, more...)
	}
	slices.Sort(names)
	names = slices.Compact(names)
	if len(names) > pattern.MaxNames {
		return nil, pattern.ErrTooMany
	}
	return names, nil
}

// otherFault returns nil if the request lacks values and nothing else is wrong with it.
func (q *Request) otherFault() error {
	for p := range q.placeholders {
		if _, err := q.lookup(p); err != nil && !errors.Is(err, ErrMissing) {
			return fmt.Errorf("%s %w", p, err)
		}
	}
	return nil
}

// HasQueryValue reports whether the request supplies a {query:...} of the patterns.
func (q *Request) HasQueryValue() bool {
	for p := range q.placeholders {
		if p.Source == pattern.Query {
			if _, err := q.queryValue(p.Key); !errors.Is(err, ErrMissing) {
				return true
			}
		}
	}
	return false
}

// lookup returns a placeholder's values.
func (q *Request) lookup(p *pattern.Placeholder) ([]pattern.Value, error) {
	if p.Source == pattern.JSON {
		return q.members(p.Path)
	}
	value, err := q.lookupOne(p)
	return []pattern.Value{{Value: value}}, err
}

func (q *Request) lookupOne(p *pattern.Placeholder) (string, error) {
	switch p.Source {
	case pattern.Header:
		if strings.EqualFold(p.Key, "Host") { // net/http moves it out of the headers
			return q.HTTP.Host, nil
		}
		return only(q.HTTP.Header.Values(p.Key))
	case pattern.Query:
		return q.queryValue(p.Key)
	case pattern.Cookie:
		return q.cookie(p.Key)
	case pattern.Form:
		return q.formValue(p.Key)
	case pattern.Var:
		return q.Framework.Var(p.Key)
	default:
		return q.param(p.Key)
	}
}

// only returns the one value that all of values agree on.
func only(values []string) (string, error) {
	if len(values) == 0 {
		return "", ErrMissing
	}
	if slices.ContainsFunc(values, func(value string) bool { return value != values[0] }) {
		return "", errAmbiguous
	}
	return values[0], nil
}

// Text returns the value of a {var:...} that earlier middleware has stored.
func Text(stored any) (string, error) {
	value := reflect.ValueOf(stored)
	stringer, prints := stored.(fmt.Stringer)
	switch {
	case stored == nil || value.Kind() == reflect.Pointer && value.IsNil():
		return "", SetupError("is supplied by nothing: add httplock.WithVar, or store it with c.Set or c.Locals in an earlier middleware")
	case prints:
		return stringer.String(), nil
	case value.Kind() == reflect.String || value.CanInt() || value.CanUint():
		return fmt.Sprint(stored), nil
	}
	return "", SetupError(fmt.Sprintf("is a %T: store a string, an integer or a fmt.Stringer, or pick one out with the WithVar of your framework's package", stored))
}
