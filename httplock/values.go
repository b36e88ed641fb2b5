package httplock

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"strings"

	"github.com/redlatch/redlatch/httplock/internal/jsonscan"
	"github.com/redlatch/redlatch/httplock/internal/pattern"
)

// The errors here end a sentence that starts with the placeholder.
var (
	errMissing   = jsonscan.ErrMissing // and no parser would find it
	errAmbiguous = errors.New("is given more than once with different values")
)

// setupError is the developer's fault, not the client's.
type setupError string

func (e setupError) Error() string { return string(e) }

// names reads as much of the body as the guard needs, and returns the names that
// the patterns give, or the refusal. There is neither for a webhook that may lack its id, and does.
func (q *request) names() ([]string, *Problem) {
	if _, routing := q.x.Route(); routing == TooEarly {
		return nil, q.misconfigured(errors.New("the middleware runs before routing: put it on the route or in Use, not in Echo's Pre"))
	}
	if q.needsBody {
		if refusal := q.readContent(); refusal != nil {
			return nil, refusal
		}
	} else if q.body != nil {
		q.body.fill(maxReadAhead) // a failure is the handler's to meet, and what finds no budget streams
		q.rewindBody()
	}
	names, err := q.expand()
	if q.kind == forOnce && q.optionalKey && errors.Is(err, errMissing) {
		err = q.doubtAboutEvent()
	}
	switch {
	case q.starved():
		return nil, q.serverBusy()
	case err == nil:
		return names, nil
	case errors.As(err, new(setupError)):
		return nil, q.misconfigured(err)
	case q.kind == forOnce:
		q.logBadEvent(err)
	}
	return nil, badLockKey("The " + err.Error() + ".")
}

// expand returns the names that the patterns give, each once.
func (q *request) expand() (names []string, _ error) {
	for _, p := range q.patterns {
		more, err := p.Names(q.lookup)
		if err != nil {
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

// lookup returns a placeholder's values.
func (q *request) lookup(p *pattern.Placeholder) ([]pattern.Value, error) {
	if p.Source == pattern.JSON {
		return q.members(p.Path)
	}
	value, err := q.lookupOne(p)
	return []pattern.Value{{Value: value}}, err
}

func (q *request) lookupOne(p *pattern.Placeholder) (string, error) {
	switch p.Source {
	case pattern.Header:
		if strings.EqualFold(p.Key, "Host") { // net/http moves it out of the headers
			return q.r.Host, nil
		}
		return only(q.r.Header.Values(p.Key))
	case pattern.Query:
		return q.queryValue(p.Key)
	case pattern.Cookie:
		return q.cookie(p.Key)
	case pattern.Form:
		return q.formValue(p.Key)
	case pattern.Var:
		return q.variable(p.Key)
	default:
		return q.param(p.Key)
	}
}

// only returns the one value that all of values agree on.
func only(values []string) (string, error) {
	if len(values) == 0 {
		return "", errMissing
	}
	if slices.ContainsFunc(values, func(value string) bool { return value != values[0] }) {
		return "", errAmbiguous
	}
	return values[0], nil
}

// variable returns the value of {var:name}.
func (q *request) variable(name string) (string, error) {
	if supply := q.vars[name]; supply != nil {
		var value string
		var err error
		q.callHook(func(r *http.Request) { value, err = supply(q, r) })
		if q.starved() {
			return "", errNoBudget
		}
		if err != nil {
			q.log("redlatch: WithVar's function failed; answering 400", err)
			return "", errors.New("is missing or invalid")
		}
		return value, nil
	}
	stored := q.x.Var(name)
	value := reflect.ValueOf(stored)
	stringer, prints := stored.(fmt.Stringer)
	switch {
	case stored == nil || value.Kind() == reflect.Pointer && value.IsNil():
		return "", setupError("is supplied by nothing: add httplock.WithVar, or store it with c.Set or c.Locals in an earlier middleware")
	case prints:
		q.lendBody() // it may reach the request through the framework's context
		defer q.takeBodyBack()
		return stringer.String(), nil
	case value.Kind() == reflect.String || value.CanInt() || value.CanUint():
		return fmt.Sprint(stored), nil
	}
	return "", setupError(fmt.Sprintf("is a %T: store a string, an integer or a fmt.Stringer, or pick one out with the WithVar of your framework's package", stored))
}

// lacksRoute reports whether routing has found nothing, and so not the parameter that a pattern needs.
func (q *request) lacksRoute() bool {
	if _, routing := q.x.Route(); routing != NoRoute {
		return false
	}
	for p := range q.placeholders {
		if p.Source == pattern.Route {
			if value, _ := q.x.Param(p.Key); value == "" {
				return true
			}
		}
	}
	return false
}

// placeholders yields those of all the guard's patterns.
func (g *guard) placeholders(yield func(*pattern.Placeholder) bool) {
	for _, p := range g.patterns {
		for placeholder := range p.Placeholders {
			if !yield(placeholder) {
				return
			}
		}
	}
}

// param returns the value of {name}.
func (q *request) param(name string) (string, error) {
	route, _ := q.x.Route()
	value, ok := q.x.Param(name)
	switch {
	case ok:
		return decodeParam(q.r.URL, route, name, value)
	case route == "":
		return "", setupError("is not known before routing: put the middleware on the route, not around the mux, in chi's root Use or in Echo's Pre" + otherRouters)
	}
	return "", setupError(fmt.Sprintf("is not in the route %q: correct the pattern, or put the middleware on the route that has it", route) + otherRouters)
}

const otherRouters = ". A router that sets no path values, such as gorilla/mux or httprouter, needs {var:...} and httplock.WithVar"

// decodeParam decodes a route parameter exactly once. Where the URL has a RawPath,
// some routers hand parameters over still encoded, and nothing says which ran. So
// the URL itself must tell.
func decodeParam(u *url.URL, route, name, value string) (string, error) {
	decoded, err := url.PathUnescape(value)
	if u.RawPath == "" || err != nil || decoded == value {
		return value, nil //nolint:nilerr // what cannot be decoded has been
	}
	// Best is the segment at the parameter's place in the route.
	_, route, _ = strings.Cut(route, "/")
	place := slices.IndexFunc(strings.Split(route, "/"), func(s string) bool { return s == "{"+name+"}" || s == ":"+name })
	if segments := strings.Split(u.RawPath, "/")[1:]; place >= 0 && place < len(segments) {
		if segment, _ := url.PathUnescape(segments[place]); segment == value || segments[place] == value {
			return segment, nil
		}
	}
	switch encoded := strings.Contains(u.RawPath, value); {
	case encoded && strings.Contains(u.Path, value):
		return "", errors.New("is percent-encoded ambiguously")
	case encoded:
		return decoded, nil
	}
	return value, nil
}
