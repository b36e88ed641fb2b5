package httplock

import (
	"context"
	"net/http"
	"reflect"
	"slices"
	"strings"
)

// give has the framework hand out a copy of the request with ctx, until handBack.
func (q *request) give(ctx context.Context) *http.Request {
	given := q.r.WithContext(ctx)
	q.x.SwapRequest(given)
	return given
}

// handBack shows middleware further out what the chain did to its request, as if
// it had not been given a copy. Only the lock, and the end of the lock's context,
// stay behind. It returns the context that the chain left in place of ours.
func (q *request) handBack(ours context.Context, given *http.Request) context.Context {
	later := func(left *http.Request) context.Context {
		return &laterContext{q.r.Context(), ours, context.WithoutCancel(left.Context())}
	}
	// Changes in place. net/http too looks for them, to remove a multipart form's files.
	if !identical(given.Context(), ours) {
		*q.r = *given.WithContext(later(given)) // as the chain must have done
	} else {
		copyChanges(q.r, given)
	}
	// A replacement, such as by Gin's c.Request = c.Request.WithContext(ctx).
	left := q.x.SwapRequest(q.r)
	if left == given || left == q.r {
		return given.Context()
	}
	q.x.SwapRequest(left.WithContext(later(left)))
	return left.Context()
}

// copyChanges writes only the fields that differ, since middleware further out may be
// reading the others on another goroutine.
func copyChanges(to, from *http.Request) {
	if to.Pattern != from.Pattern {
		copyRoute(to, from)
	}
	update(&to.Method, from.Method)
	update(&to.URL, from.URL)
	update(&to.Host, from.Host)
	update(&to.RemoteAddr, from.RemoteAddr)
	update(&to.RequestURI, from.RequestURI)
	update(&to.ContentLength, from.ContentLength)
	update(&to.MultipartForm, from.MultipartForm)
	updateMap(&to.Header, from.Header)
	updateMap(&to.Form, from.Form)
	updateMap(&to.PostForm, from.PostForm)
	if !identical(to.Body, from.Body) {
		to.Body = from.Body
	}
}

// copyRoute copies a later router's pattern and values. A name that an earlier router
// has too keeps its value, since all copies of the request share that.
func copyRoute(to, from *http.Request) {
	earlier := wildcards(to.Pattern)
	to.Pattern = from.Pattern
	for _, name := range wildcards(from.Pattern) {
		if !slices.Contains(earlier, name) {
			to.SetPathValue(name, from.PathValue(name))
		}
	}
	if strings.HasSuffix(from.Pattern, "*") { // chi's wildcard
		to.SetPathValue("*", from.PathValue("*"))
	}
}

func wildcards(pattern string) []string {
	names := strings.Split(pattern, "{")[1:]
	for i, rest := range names {
		names[i] = rest[:max(0, strings.IndexAny(rest, ".:}"))]
	}
	return names
}

func update[T comparable](field *T, value T) {
	if *field != value {
		*field = value
	}
}

func updateMap[M ~map[string][]string](field *M, value M) {
	if reflect.ValueOf(*field).Pointer() != reflect.ValueOf(value).Pointer() {
		*field = value
	}
}

// laterContext is the context from further out, with the values that the chain
// has added to the one that it was given.
type laterContext struct {
	context.Context
	given, left context.Context
}

func (c *laterContext) Value(key any) any {
	if value := c.left.Value(key); value != nil && !identical(value, c.given.Value(key)) {
		return value
	}
	return c.Context.Value(key)
}

// identical is == that gives false where that would panic.
func identical[T comparable](a, b T) bool {
	value := reflect.ValueOf(a)
	// A pointer is the usual case, and is spared Comparable's allocations.
	return (!value.IsValid() || value.Kind() == reflect.Pointer || value.Comparable()) && a == b
}
