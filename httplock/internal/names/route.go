package names

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/redlatch/redlatch/internal/pattern"
)

const otherRouters = ". A router that sets no path values, such as gorilla/mux or httprouter, needs {var:...} and httplock.WithVar"

// param returns the value of {name}.
func (q *Request) param(name string) (string, error) {
	value, ok := q.Framework.Param(name)
	switch {
	case ok:
		return decodeParam(q.HTTP.URL, q.Route, name, value)
	case q.Route == "":
		return "", SetupError("is not known before routing: put the middleware on the route, not around the mux, in chi's root Use or in Echo's Pre" + otherRouters)
	}
	return "", SetupError(fmt.Sprintf("is not in the route %q: correct the pattern, or put the middleware on the route that has it", q.Route) + otherRouters)
}

// LacksParam reports whether a pattern needs a route parameter that is empty.
func (q *Request) LacksParam() bool {
	for p := range q.Placeholders {
		if p.Source == pattern.Route {
			if value, _ := q.Framework.Param(p.Key); value == "" {
				return true
			}
		}
	}
	return false
}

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
