package fiberlock

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/gofiber/fiber/v3"
	"github.com/valyala/fasthttp"

	"github.com/redlatch/redlatch/httplock"
)

// exchange is an [httplock.Exchange]. Fiber has neither an http.Request nor a ResponseWriter,
// so the guard gets a copy of the one and a stand-in for the other.
type exchange struct {
	c       fiber.Ctx
	route   *fiber.Route
	request *http.Request // the one whose context c has
	body    body
	w       writer
	err     error // what the middleware returns: the chain's error, or a refusal's

	arrived, ours context.Context // c's at the start, and that with the header in it
	continued     bool            // the later handlers were started
}

// headerKey finds the header of a guard further out. httplock knows the guards of one
// response by their sharing that map.
type headerKey struct{ response *fasthttp.Response }

// selfKey finds the first exchange among the locals, and so c from any context that descends from it.
type selfKey struct{}

func init() {
	httplock.RegisterContext(func(ctx context.Context) context.Context {
		if x, ok := ctx.Value(selfKey{}).(*exchange); ok {
			return x.c.Context()
		}
		return nil
	})
}

func newExchange(c fiber.Ctx) *exchange {
	x := &exchange{c: c, route: c.Route(), arrived: c.Context()}
	header, nested := x.arrived.Value(headerKey{c.Response()}).(http.Header)
	if !nested {
		header = http.Header{}
		c.Locals(selfKey{}, x)
	}
	x.ours = context.WithValue(x.arrived, headerKey{c.Response()}, header)
	x.w = writer{response: c.Response(), header: header}
	x.w.loadHeader()
	x.w.hideContentType()
	x.request = copyRequest(c).WithContext(x.ours)
	x.body.attach(c, x.request)
	c.SetContext(x.ours)
	return x
}

// finish cuts what the guard was given off from Fiber's buffers, which the next request reuses.
func (x *exchange) finish() {
	if !x.c.IsAbandoned() {
		if !x.continued {
			x.w.storeHeader() // a refusal may have set one and written nothing
			x.body.abandon(x.c.Response())
		}
		if x.c.Context() == x.ours {
			x.c.SetContext(x.arrived)
		}
	}
	x.body, x.w.response = body{}, nil
}

// Route cannot tell a request that will find no route: Fiber routes as the chain goes on.
func (x *exchange) Route() (string, httplock.Routing) { return x.route.Path, httplock.Routed }

func (x *exchange) Var(name string) any { return x.c.Locals(name) }
func (x *exchange) CachedBody() []byte  { return nil }
func (x *exchange) TooLarge(error) bool { return false }
func (x *exchange) BindsLoosely() bool  { return true }

// Param decodes the value, which Fiber does only with UnescapePath.
func (x *exchange) Param(name string) (string, bool) {
	if name == "*" || name == "+" {
		name += "1"
	}
	value := strings.Clone(x.c.Params(name))
	if decoded, err := url.PathUnescape(value); err == nil && decoded != value && !x.c.App().Config().UnescapePath {
		value = decoded
	}
	return value, value != "" || slices.Contains(x.route.Params, name)
}

// SwapRequest passes on the context, which is all of the request that Fiber can take.
func (x *exchange) SwapRequest(r *http.Request) *http.Request {
	before := x.request
	x.request = r
	if x.continued && x.c.IsAbandoned() { // the handler may still be running, and c has no mutex
		return before
	}
	if left := x.c.Context(); left != before.Context() {
		before = before.WithContext(left)
	}
	x.c.SetContext(r.Context())
	return before
}

func (x *exchange) Pass() {
	x.body.putBack()
	x.continued = true
	x.err = x.c.Next()
}

func (x *exchange) Next(tap httplock.Tap) httplock.Ending {
	below := &headerOnly{x.w.header}
	tapped := tap.Wrap(below)
	x.Pass()
	tap.NoteError(x.err)
	if x.timedOut() {
		below.header = x.w.loaded // a guard further in may be writing to the shared one
		if deadline, timed := x.ours.Deadline(); x.c.IsAbandoned() && (!timed || time.Now().Before(deadline)) {
			return httplock.Abandoned
		}
		return httplock.Bypassed // a timeout further out has answered, and the handler has returned
	}
	if x.c.Response().IsBodyStream() {
		watchStream(x.c.Response(), tap.Streams())
	}
	if !tap.Records() {
		return httplock.Answered // Fiber sends nothing until the middleware has returned
	}
	x.w.loadAnswer()
	switch {
	case (x.err != nil || x.w.silent()) && x.dropped(), x.err != nil && x.c.Response().IsBodyStream():
		return httplock.Bypassed
	case !x.c.Matched() && (errors.Is(x.err, fiber.ErrNotFound) || errors.Is(x.err, fiber.ErrMethodNotAllowed)):
		return httplock.Unrouted
	case x.err != nil: // the ErrorHandler's answer replaces whatever has been written
		return httplock.Failed
	case x.c.RequestCtx().Hijacked() || x.c.Response().IsBodyStream():
		tapped.WriteHeader(x.c.Response().StatusCode())
		return httplock.Bypassed
	case !x.w.silent():
		x.w.copyTo(tapped)
	}
	return httplock.Answered
}

// timedOut reports whether a timeout has answered in the handler's place. The handler may
// then still be running, or the timeout writing, so the response must not be read.
func (x *exchange) timedOut() bool {
	// A timeout further out sets the second from its own goroutine, once the context has ended.
	// Stopping the AfterFunc takes the context's mutex, which puts this read before that end.
	defer context.AfterFunc(x.ours, func() {})()
	return x.c.IsAbandoned() || x.ours.Err() == nil && x.c.RequestCtx().LastTimeoutErrorResponse() != nil
}

// dropped reports whether the handler has closed the connection, as c.Drop and c.End do.
func (x *exchange) dropped() bool {
	conn := x.c.RequestCtx().Conn()
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	socket, ok := conn.(syscall.Conn)
	if !ok {
		return false
	}
	raw, err := socket.SyscallConn()
	return err == nil && errors.Is(raw.Control(func(uintptr) {}), net.ErrClosed)
}

// PreviewError has the ErrorHandler answer, and then undoes what it did. A stream could not be
// put back, but Next has ruled that out.
func (x *exchange) PreviewError(w http.ResponseWriter, _ func(int) bool, _ func(int)) bool {
	response := x.c.Response()
	var saved fasthttp.Response
	response.CopyTo(&saved)
	defer saved.CopyTo(response)
	defer restoreLocals(x.c.RequestCtx(), locals(x.c.RequestCtx()))

	if x.c.App().ErrorHandler(x.c, x.err) != nil {
		_ = x.c.SendStatus(http.StatusInternalServerError) // as Fiber does
	}
	preview := writer{response: response, header: w.Header(), typeBefore: x.w.typeBefore}
	preview.loadAnswer()
	preview.copyTo(w)
	return true
}

func locals(ctx *fasthttp.RequestCtx) map[any]any {
	values := map[any]any{}
	ctx.VisitUserValuesAll(func(key, value any) { values[key] = value })
	return values
}

// restoreLocals keeps the ErrorHandler's real call from taking the error for handled.
func restoreLocals(ctx *fasthttp.RequestCtx, before map[any]any) {
	for key := range locals(ctx) {
		if _, had := before[key]; !had {
			ctx.RemoveUserValue(key)
		}
	}
	for key, value := range before {
		ctx.SetUserValue(key, value)
	}
}
