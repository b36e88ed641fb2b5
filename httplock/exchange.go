package httplock

import (
	"net/http"
	"strings"

	"github.com/redlatch/redlatch/internal/adapter"
)

// plainExchange is a request under ServeMux, chi or any router that sets path
// values.
type plainExchange struct {
	http.ResponseWriter
	r    *http.Request
	next http.Handler
}

func (x *plainExchange) Route() (string, adapter.Routing) { return x.r.Pattern, adapter.Routed }
func (x *plainExchange) Var(string) any                   { return nil }
func (x *plainExchange) Writer(bool) http.ResponseWriter  { return x.ResponseWriter }

func (x *plainExchange) Param(name string) (string, bool) {
	value, route := x.r.PathValue(name), x.r.Pattern
	return value, value != "" || name == "*" && strings.HasSuffix(route, "*") ||
		strings.Contains(route, "{"+name+"}") || strings.Contains(route, "{"+name+"...}") || strings.Contains(route, "{"+name+":")
}

func (x *plainExchange) Next(w http.ResponseWriter, r *http.Request, _ bool) adapter.Ending {
	x.next.ServeHTTP(w, r)
	return adapter.Answered
}
