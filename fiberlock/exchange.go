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
	"sync/atomic"
	"syscall"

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

	outer         *exchange       // of the guard further out, or nil
	arrived, ours context.Context // c's at the start, and that with the exchange in it
	keyed         bool            // the guard is an Idempotent or a Once
	continued     bool            // the later handlers were started
	timeout       timeout         // as it was when they returned
	innerDone     atomic.Bool     // the guard further in has returned, and left no handler running
}

// outerKey finds the exchange of a guard further out. httplock knows the guards of one
// response by their sharing a header map.
type outerKey struct{ response *fasthttp.Response }

func newExchange(c fiber.Ctx, keyed bool) *exchange {
	x := &exchange{c: c, route: c.Route(), arrived: c.Context(), keyed: keyed}
	x.w.response = c.Response()
	if x.outer, _ = x.arrived.Value(outerKey{c.Response()}).(*exchange); x.outer != nil {
		x.w.header = x.outer.w.header
	} else {
		x.w.header = http.Header{}
		c.Locals(selfKey{}, x)
	}
	x.ours = context.WithValue(x.arrived, outerKey{c.Response()}, x)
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
	if x.outer != nil {
		x.outer.innerDone.Store(x.timeout != furtherIn)
	}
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
	if x.keyed {
		defer keepFindable(x.c)()
	}
	x.err = x.c.Next()
	x.timeout = x.findTimeout()
}

func (x *exchange) Next(tap httplock.Tap) httplock.Ending {
	below := &headerOnly{x.w.header}
	tapped := tap.Wrap(below)
	x.Pass()
	tap.NoteError(x.err)
	if x.timeout != noTimeout { // the handler may still be running, or the timeout writing
		below.header = x.w.loaded // a guard further in may be writing to the shared one
		if x.timeout == furtherIn {
			return httplock.Abandoned
		}
		return httplock.Bypassed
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
// put back, but Next has ruled that out. Once a timeout has answered, Fiber does not call the
// ErrorHandler, so after the deadline nothing can be told.
func (x *exchange) PreviewError(w http.ResponseWriter, _ func(int) bool, _ func(int)) bool {
	if x.late() {
		return false
	}
	response := x.c.Response()
	var saved fasthttp.Response
	response.CopyTo(&saved)
	defer saved.CopyTo(response)
	defer restoreLocals(x.c.RequestCtx(), locals(x.c.RequestCtx()))

	if x.c.App().ErrorHandler(x.c, x.err) != nil {
		_ = x.c.SendStatus(http.StatusInternalServerError) // as Fiber does
	}
	if x.late() {
		return false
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
