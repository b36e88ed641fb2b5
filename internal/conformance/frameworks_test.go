package conformance

import (
	"net/http"
	"strings"

	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"
	"github.com/labstack/echo/v4"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/echolock"
	"github.com/redlatch/redlatch/ginlock"
	"github.com/redlatch/redlatch/httplock"
)

func init() { gin.SetMode(gin.ReleaseMode) }

// layer is a middleware, in no framework yet.
type layer struct {
	idempotent bool
	patterns   []string
	opts       []httplock.Option
}

func lock(pattern string, opts ...httplock.Option) layer {
	return layer{false, []string{pattern}, opts}
}

func idempotent(scope string, opts ...httplock.Option) layer {
	return layer{true, []string{scope}, opts}
}

type one[M any] func(*core.Locker, string, ...httplock.Option) M

func build[M any](l *core.Locker, layers []layer, lock, idempotent one[M], all func(*core.Locker, []string, ...httplock.Option) M) (built []M) {
	for _, y := range layers {
		switch {
		case y.idempotent:
			built = append(built, idempotent(l, y.patterns[0], y.opts...))
		case len(y.patterns) == 1:
			built = append(built, lock(l, y.patterns[0], y.opts...))
		default:
			built = append(built, all(l, y.patterns, y.opts...))
		}
	}
	return built
}

// A router serves one route, written as for ServeMux, behind the layers. The
// only wildcard is {rest...}.
type router func(l *core.Locker, route string, h http.Handler, layers ...layer) http.Handler

var frameworks = map[string]router{
	"mux": func(l *core.Locker, route string, h http.Handler, layers ...layer) http.Handler {
		mux := http.NewServeMux()
		mux.Handle(route, chi.Chain(build(l, layers, httplock.Lock, httplock.Idempotent, httplock.LockAll)...).Handler(h))
		return mux
	},
	"chi": func(l *core.Locker, route string, h http.Handler, layers ...layer) http.Handler {
		r := chi.NewRouter()
		r.With(build(l, layers, httplock.Lock, httplock.Idempotent, httplock.LockAll)...).Handle(strings.Replace(route, "{rest...}", "*", 1), h)
		return r
	},
	"gin": func(l *core.Locker, route string, h http.Handler, layers ...layer) http.Handler {
		r := gin.New()
		route = strings.NewReplacer("{rest...}", "*rest", "{", ":", "}", "").Replace(route)
		r.Any(route, append(build(l, layers, ginlock.Lock, ginlock.Idempotent, ginlock.LockAll), gin.WrapH(h))...)
		return r
	},
	"echo": func(l *core.Locker, route string, h http.Handler, layers ...layer) http.Handler {
		e := echo.New()
		route = strings.NewReplacer("{rest...}", "*", "{", ":", "}", "").Replace(route)
		e.Any(route, echo.WrapHandler(h), build(l, layers, echolock.Lock, echolock.Idempotent, echolock.LockAll)...)
		return e
	},
}
