// Package names gives a request the names of its locks, or its key, from a middleware's patterns.
package names

import (
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"strings"

	"github.com/redlatch/redlatch/httplock/internal/body"
	"github.com/redlatch/redlatch/httplock/internal/jsonscan"
	"github.com/redlatch/redlatch/internal/pattern"
)

// A SetupError is the developer's fault, not the client's. So is [body.ErrConsumed].
type SetupError string

func (e SetupError) Error() string { return string(e) }

// Patterns are those of one middleware. They do not change once it is set up.
type Patterns struct {
	pattern.List

	Each     bool // one may give a name for each item of an array
	Keyed    bool // the name is a record's
	Webhook  bool // so an empty body merely lacks a value
	Optional bool // a webhook that lacks a value has no name
}

// Add parses a pattern.
func (ps *Patterns) Add(text string) error {
	p, err := pattern.Parse(text, pattern.HTTP)
	ps.List = append(ps.List, p)
	return err
}

// NeedBody reports whether a name comes from the body.
func (ps *Patterns) NeedBody() bool {
	for p := range ps.Placeholders {
		if p.Source == pattern.JSON || p.Source == pattern.Form {
			return true
		}
	}
	return false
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
func (q *Request) Names() ([]string, error) {
	names, err := q.List.Names(q.lookup)
	if q.Optional && errors.Is(err, pattern.ErrMissing) {
		return nil, q.otherFault()
	}
	return names, err
}

// otherFault returns nil if the request lacks values and nothing else is wrong with it.
func (q *Request) otherFault() error {
	for p := range q.Placeholders {
		if _, err := q.lookup(p); err != nil && !errors.Is(err, pattern.ErrMissing) {
			return fmt.Errorf("%s %w", p, err)
		}
	}
	return nil
}

// HasQueryValue reports whether the request supplies a {query:...} of the patterns.
func (q *Request) HasQueryValue() bool {
	for p := range q.Placeholders {
		if p.Source == pattern.Query {
			if _, err := q.queryValue(p.Key); !errors.Is(err, pattern.ErrMissing) {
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
		return pattern.Only(q.HTTP.Header.Values(p.Key))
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
