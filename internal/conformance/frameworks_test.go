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
	"github.com/redlatch/redlatch/internal/rig"
)

func init() { gin.SetMode(gin.ReleaseMode) }

// frameworks has the Route of each rig.Framework.
var frameworks = map[string]func(*core.Locker, string, http.Handler, ...rig.Layer) http.Handler{
	"mux": rig.ServeMux.Route,
	"chi": func(l *core.Locker, route string, h http.Handler, layers ...rig.Layer) http.Handler {
		r := chi.NewRouter()
		r.With(rig.Build(l, layers, httplock.Lock, httplock.Idempotent, httplock.Once, httplock.LockAll)...).Handle(strings.Replace(route, "{rest...}", "*", 1), h)
		return r
	},
	"gin": func(l *core.Locker, route string, h http.Handler, layers ...rig.Layer) http.Handler {
		r := gin.New()
		route = strings.NewReplacer("{rest...}", "*rest", "{", ":", "}", "").Replace(route)
		r.Any(route, append(rig.Build(l, layers, ginlock.Lock, ginlock.Idempotent, ginlock.Once, ginlock.LockAll), gin.WrapH(h))...)
		return r
	},
	"echo": func(l *core.Locker, route string, h http.Handler, layers ...rig.Layer) http.Handler {
		e := echo.New()
		route = strings.NewReplacer("{rest...}", "*", "{", ":", "}", "").Replace(route)
		e.Any(route, echo.WrapHandler(h), rig.Build(l, layers, echolock.Lock, echolock.Idempotent, echolock.Once, echolock.LockAll)...)
		return e
	},
	"echo5": func(l *core.Locker, route string, h http.Handler, layers ...rig.Layer) http.Handler {
		e := echo5.New()
		e.Logger = slog.New(slog.DiscardHandler)
		route = strings.NewReplacer("{rest...}", "*", "{", ":", "}", "").Replace(route)
		e.Any(route, echo5.WrapHandler(h), rig.Build(l, layers, echolock5.Lock, echolock5.Idempotent, echolock5.Once, echolock5.LockAll)...)
		return e
	},
	"fiber": fiberRouter,
}
