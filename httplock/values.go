package httplock

import (
	"errors"
	"fmt"
	"mime"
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
	errMissing   = errors.New("is missing")
	errAmbiguous = errors.New("is given more than once with different values")
)

// setupError is the developer's fault, not the client's.
type setupError string

func (e setupError) Error() string { return string(e) }

// names reads as much of the body as the guard needs, and returns the name that
// each pattern gives, or the refusal.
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
	names := make([]string, len(q.patterns))
	for i, p := range q.patterns {
		name, err := p.Name(q.lookup)
		if q.starved() {
			return nil, q.serverBusy()
		}
		if err != nil && errors.As(err, new(setupError)) {
			return nil, q.misconfigured(err)
		} else if err != nil {
			return nil, badLockKey("The " + err.Error() + ".")
		}
		names[i] = name
	}
	return names, nil
}

// lookup returns a placeholder's value.
func (q *request) lookup(p *pattern.Placeholder) (string, error) {
	switch p.Source {
	case pattern.Header:
		if strings.EqualFold(p.Key, "Host") { // net/http moves it out of the headers
			return q.r.Host, nil
		}
		return only(q.r.Header.Values(p.Key))
	case pattern.Query:
		return only(q.r.URL.Query()[p.Key])
	case pattern.Cookie:
		var values []string
		for _, cookie := range q.r.CookiesNamed(p.Key) {
			values = append(values, cookie.Value)
		}
		// Gin's handlers read %61 as "a" and "+" as a space. Every spelling of what
		// they read must give one name.
		value, err := only(values)
		if decoded, err := url.PathUnescape(value); err == nil {
			value = decoded
		}
		return strings.ReplaceAll(value, " ", "+"), err
	case pattern.JSON:
		return q.member(p.Key)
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

// member returns the value of {json:key}.
func (q *request) member(key string) (string, error) {
	if q.content.origin != asSent {
		return "", errConsumed
	}
	path := strings.Split(key, ".")
	// A handler that binds by Content-Type may find another value than JSON has,
	// as in the form {"id":1,"x":"&id=2&"}.
	switch media, _, _ := mime.ParseMediaType(q.r.Header.Get("Content-Type")); {
	case jsonscan.IsMediaType(media):
	case q.r.Header.Get("Content-Type") == "" || media == "text/plain" || media == "application/x-www-form-urlencoded":
		for field := range strings.SplitSeq(q.r.URL.RawQuery+"&"+string(q.content.bytes), "&") {
			name, _, _ := strings.Cut(field, "=")
			name, _ = url.QueryUnescape(name)
			if strings.EqualFold(name, path[len(path)-1]) || strings.EqualFold(name, key) {
				return "", errors.New("is also sent as a form field, and the Content-Type is not JSON")
			}
		}
	default:
		return "", errors.New("cannot be read: the Content-Type is not JSON")
	}
	return jsonscan.Lookup(q.content.bytes, path)
}

// variable returns the value of {var:name}.
func (q *request) variable(name string) (string, error) {
	if supply := q.vars[name]; supply != nil {
		var value string
		var err error
		q.callHook(func(r *http.Request) { value, err = supply(r) })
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
		return "", setupError("is supplied by nothing: add httplock.WithVar, or c.Set it in an earlier Gin or Echo middleware")
	case prints:
		q.lendBody() // it may reach the request through the framework's context
		defer q.takeBodyBack()
		return stringer.String(), nil
	case value.Kind() == reflect.String || value.CanInt() || value.CanUint():
		return fmt.Sprint(stored), nil
	}
	return "", setupError(fmt.Sprintf("is a %T: c.Set a string, an integer or a fmt.Stringer, or add httplock.WithVar", stored))
}

// param returns the value of {name}.
func (q *request) param(name string) (string, error) {
	route, _ := q.x.Route()
	value, ok := q.x.Param(name)
	switch {
	case ok:
		return decodeParam(q.r.URL, route, name, value)
	case route == "":
		return "", setupError("is not known before routing: put the middleware on the route, not around the mux or in chi's root Use")
	}
	return "", setupError(fmt.Sprintf("is not in the route %q: correct the pattern, or put the middleware on the route that has it", route))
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
