// Package handback gives the rest of a chain a copy of a request with another context, and then shows
// middleware further out what the chain did to that, as if it had had the original.
package handback

import (
	"context"
	"net/http"
	"reflect"
	"slices"
	"strings"
)

// A Framework hands out a request: see httplock.Exchange.
type Framework interface {
	SwapRequest(r *http.Request) (before *http.Request)
}

// A Loan is a copy of a request that a framework hands out.
type Loan struct {
	framework       Framework
	original, given *http.Request
	ours            context.Context
}

// Lend has the framework hand out r with ctx, until End.
func Lend(f Framework, r *http.Request, ctx context.Context) Loan { //nolint:revive // ctx is what is lent
	if identical(ctx, r.Context()) {
		return Loan{}
	}
	given := r.WithContext(ctx)
	f.SwapRequest(given)
	return Loan{f, r, given, ctx}
}

// End leaves behind only the values and the end of Lend's context. It returns the context that the
// chain has left in its place, if that was another than the request's own.
func (l Loan) End() context.Context {
	r, given := l.original, l.given
	if r == nil {
		return nil
	}
	later := func(left *http.Request) context.Context {
		return &laterContext{r.Context(), l.ours, context.WithoutCancel(left.Context())}
	}
	// Changes in place. net/http too looks for them, to remove a multipart form's files.
	if !identical(given.Context(), l.ours) {
		*r = *given.WithContext(later(given)) // as the chain must have done
	} else {
		copyChanges(r, given)
	}
	// A replacement, such as by Gin's c.Request = c.Request.WithContext(ctx).
	left := l.framework.SwapRequest(r)
	if left == given || left == r {
		return given.Context()
	}
	l.framework.SwapRequest(left.WithContext(later(left)))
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
