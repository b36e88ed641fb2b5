package conformance

import (
	"bytes"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/gofiber/fiber/v3"
	"github.com/valyala/fasthttp"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/fiberlock"
	"github.com/redlatch/redlatch/internal/rig"
)

// fiberCannot lists the shared tests that are about what Fiber does not have, by the reason.
// fiber_test.go has what Fiber does instead.
var fiberCannot = map[string][]string{
	"Fiber does not notice a hang-up": {"TestWaitingPostThatHangsUpLeaves", "TestReleasedHoweverTheHandlerEndsAndNoSooner"},
	"Fiber sends nothing while the handler runs": {
		"TestFlushingAllOfAResponseDeliversIt", "TestEventStreamAndTrailers", "TestHeldThroughAnUpgrade", "TestHijackGivesTheBudgetBack",
	},
	"Fiber does not tell when an answer began": {"TestKeptAnswerThatAStopMayHaveCutIsNotReplayed"},
	"fasthttp reads the body before any handler runs": {
		"TestChunkedBodyOverTheCapIsRefusedBeforeItEnds", "TestBusyAnswerDoesNotWaitForTheRestOfTheBody",
	},
	"Fiber has no http.Request to pass a buffer or a form on in": {
		"TestFormThatWasParsedEarlier", "TestNestedMiddlewaresChargeABodyOnce",
	},
	"Fiber's header is no map": {"TestOnlyTheHandlersHeadersAreStored"},
}

func skipWhatFiberCannot(t *testing.T, framework string) {
	test, _, _ := strings.Cut(t.Name(), "/")
	for reason, tests := range fiberCannot {
		for _, name := range tests {
			if framework == "fiber" && name == test {
				t.Skip(reason)
			}
		}
	}
}

// A fiberApp is served by fasthttp when it is given to Listen as it is. Under a test's
// net/http middleware it gets the request's context, and the body as a stream, as with
// StreamRequestBody.
type fiberApp struct{ *fiber.App }

func (app fiberApp) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var c fasthttp.RequestCtx
	c.Init(&fasthttp.Request{}, nil, quiet{})
	c.Request.Header.SetMethod(r.Method)
	c.Request.SetRequestURI(r.URL.RequestURI())
	c.Request.SetHost(r.Host)
	copyHeader(r.Header, c.Request.Header.Add)
	c.Request.SetBodyStream(struct{ io.Reader }{r.Body}, int(r.ContentLength))
	copyHeader(w.Header(), c.Response.Header.Add)
	c.SetUserValue(outerRequest{}, r)

	app.Handler()(&c)

	clear(w.Header())
	for name, value := range c.Response.Header.All() {
		w.Header().Add(string(name), string(value))
	}
	w.WriteHeader(c.Response.StatusCode())
	_, _ = w.Write(c.Response.Body())
}

func copyHeader(from http.Header, add func(name, value string)) {
	for name, values := range from {
		for _, value := range values {
			add(name, value)
		}
	}
}

type outerRequest struct{}

func fiberRouter(l *core.Locker, route string, h http.Handler, layers ...rig.Layer) http.Handler {
	app := fiber.New(fiber.Config{
		BodyLimit: 128 << 20, ReadBufferSize: 64 << 10, StrictRouting: true, DisablePreParseMultipartForm: true,
	})
	var chain []any
	for _, guard := range rig.Build(l, layers, fiberlock.Lock, fiberlock.Idempotent, fiberlock.Once, fiberlock.LockAll) {
		chain = append(chain, guard)
	}
	route = strings.NewReplacer("{rest...}", "*", "{", ":", "}", "").Replace(route)
	app.All(route, likeNetHTTP, append(chain, runInFiber(h))...)
	return fiberApp{app}
}

// likeNetHTTP drops the connection after a panic, which in Fiber would end the process.
func likeNetHTTP(c fiber.Ctx) (err error) {
	if r, ok := c.Locals(outerRequest{}).(*http.Request); ok {
		c.SetContext(r.Context())
		return c.Next()
	}
	defer func() {
		if recover() != nil {
			err = c.Drop()
		}
	}()
	return c.Next()
}

// runInFiber has h use Fiber's request, context and response. Fiber's own adaptor would run it on
// another goroutine, and without the context.
func runInFiber(h http.Handler) fiber.Handler {
	return func(c fiber.Ctx) error {
		body := c.Request().BodyStream()
		if body == nil {
			body = bytes.NewReader(c.BodyRaw())
		}
		r, err := http.NewRequestWithContext(c.Context(), strings.Clone(c.Method()), strings.Clone(c.OriginalURL()), body)
		if err != nil {
			return err
		}
		for name, value := range c.Request().Header.All() {
			r.Header.Add(string(name), string(value))
		}
		w := &fiberWriter{c: c, header: http.Header{}}
		for name, value := range c.Response().Header.All() {
			w.header.Add(string(name), string(value))
		}
		w.header.Del("Content-Type") // the default
		for name := range w.header {
			c.Response().Header.Del(name)
		}
		h.ServeHTTP(w, r)
		w.WriteHeader(http.StatusOK)
		return nil
	}
}

type fiberWriter struct {
	c      fiber.Ctx
	header http.Header
	begun  bool
}

func (w *fiberWriter) Header() http.Header { return w.header }

func (w *fiberWriter) Flush() { w.WriteHeader(http.StatusOK) }

func (w *fiberWriter) WriteHeader(status int) {
	if w.begun || status < http.StatusOK {
		return
	}
	w.begun = true
	copyHeader(w.header, w.c.Status(status).Response().Header.Add)
}

func (w *fiberWriter) Write(p []byte) (int, error) {
	w.WriteHeader(http.StatusOK)
	return w.c.Write(p)
}

type quiet struct{}

func (quiet) Printf(string, ...any) {}

// ConnServer does without fasthttp's pool of workers, which would outlive a bubble.
func (app fiberApp) ConnServer() func(net.Conn) error {
	app.Handler() // builds the routes
	app.Server().Logger = quiet{}
	return app.Server().ServeConn
}
