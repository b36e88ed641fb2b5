package conformance

import (
	"log/slog"
	"net/http"
	"strings"

	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"
	"github.com/labstack/echo/v4"
	echo5 "github.com/labstack/echo/v5"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/echolock"
	echolock5 "github.com/redlatch/redlatch/echolock/v5"
	"github.com/redlatch/redlatch/ginlock"
	"github.com/redlatch/redlatch/httplock"
)

func init() { gin.SetMode(gin.ReleaseMode) }

// layer is a middleware, in no framework yet.
type layer struct {
	constructor string
	patterns    []string
	opts        []httplock.Option
}

func lock(pattern string, opts ...httplock.Option) layer {
	return layer{"Lock", []string{pattern}, opts}
}

func lockAll(patterns []string, opts ...httplock.Option) layer {
	return layer{"LockAll", patterns, opts}
}

func once(pattern string, opts ...httplock.Option) layer {
	return layer{"Once", []string{pattern}, opts}
}

func idempotent(scope string, opts ...httplock.Option) layer {
	return layer{"Idempotent", []string{scope}, opts}
}

type one[M any] func(*core.Locker, string, ...httplock.Option) M

func build[M any](l *core.Locker, layers []layer, lock, idempotent, once one[M], all func(*core.Locker, []string, ...httplock.Option) M) (built []M) {
	for _, y := range layers {
		if constructor := map[string]one[M]{"Lock": lock, "Idempotent": idempotent, "Once": once}[y.constructor]; constructor != nil {
			built = append(built, constructor(l, y.patterns[0], y.opts...))
		} else {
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
		mux.Handle(route, chi.Chain(build(l, layers, httplock.Lock, httplock.Idempotent, httplock.Once, httplock.LockAll)...).Handler(h))
		return mux
	},
	"chi": func(l *core.Locker, route string, h http.Handler, layers ...layer) http.Handler {
		r := chi.NewRouter()
		r.With(build(l, layers, httplock.Lock, httplock.Idempotent, httplock.Once, httplock.LockAll)...).Handle(strings.Replace(route, "{rest...}", "*", 1), h)
		return r
	},
	"gin": func(l *core.Locker, route string, h http.Handler, layers ...layer) http.Handler {
		r := gin.New()
		route = strings.NewReplacer("{rest...}", "*rest", "{", ":", "}", "").Replace(route)
		r.Any(route, append(build(l, layers, ginlock.Lock, ginlock.Idempotent, ginlock.Once, ginlock.LockAll), gin.WrapH(h))...)
		return r
	},
	"echo": func(l *core.Locker, route string, h http.Handler, layers ...layer) http.Handler {
		e := echo.New()
		route = strings.NewReplacer("{rest...}", "*", "{", ":", "}", "").Replace(route)
		e.Any(route, echo.WrapHandler(h), build(l, layers, echolock.Lock, echolock.Idempotent, echolock.Once, echolock.LockAll)...)
		return e
	},
	"echo5": func(l *core.Locker, route string, h http.Handler, layers ...layer) http.Handler {
		e := echo5.New()
		e.Logger = slog.New(slog.DiscardHandler)
		route = strings.NewReplacer("{rest...}", "*", "{", ":", "}", "").Replace(route)
		e.Any(route, echo5.WrapHandler(h), build(l, layers, echolock5.Lock, echolock5.Idempotent, echolock5.Once, echolock5.LockAll)...)
		return e
	},
	"fiber": fiberRouter,
}
