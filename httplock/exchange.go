package httplock

import (
	"net/http"
	"strings"
)

// plainExchange is a request under ServeMux, chi or any router that sets path
// values.
type plainExchange struct {
	http.ResponseWriter
	r    *http.Request
	next http.Handler
}

func (x *plainExchange) Route() (string, bool)       { return x.r.Pattern, true }
func (x *plainExchange) Var(string) any              { return nil }
func (x *plainExchange) Writer() http.ResponseWriter { return x.ResponseWriter }

func (x *plainExchange) Param(name string) (string, bool) {
	value, route := x.r.PathValue(name), x.r.Pattern
	return value, value != "" || name == "*" && strings.HasSuffix(route, "*") ||
		strings.Contains(route, "{"+name+"}") || strings.Contains(route, "{"+name+"...}") || strings.Contains(route, "{"+name+":")
}

func (x *plainExchange) Next(w http.ResponseWriter, r *http.Request, _ bool) bool {
	x.next.ServeHTTP(w, r)
	return false
}
