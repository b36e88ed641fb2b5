package flow_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"

	"github.com/redlatch/redlatch/internal/flow"
	"github.com/redlatch/redlatch/internal/retry"
)

// This file is the least transport that there can be. Its codes are HTTP's.

type response struct {
	mu   sync.Mutex
	code int
	text string

	// What a handler can leave beside them:
	err                                error
	cut, bypassed, unrouted, abandoned bool
	left                               context.Context
	stream                             *func(goesOn bool) // is given the end of the body
}

// write does nothing once there is an answer.
func (r *response) write(code int, text string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.code == 0 {
		r.code, r.text = code, text
	}
}

func (r *response) written() (code int, text string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.code, r.text
}

type (
	handler    func(context.Context, *response)
	middleware func(next handler) handler
)

// chain puts a handler behind middlewares, the outermost first.
func chain(h handler, middlewares ...middleware) handler {
	for i := len(middlewares) - 1; i >= 0; i-- {
		h = middlewares[i](h)
	}
	return h
}

// A guard is a middleware's settings.
type guard struct {
	flow.Guard
	key    flow.Key
	skip   func() bool
	render func(*response, flow.Reason) (code int)
}

func renderAtOnce(r *response, reason flow.Reason) int {
	r.write(409, string(reason))
	return 409
}

func (g *guard) middleware(next handler) handler {
	return func(ctx context.Context, r *response) {
		c := &call{next: next, response: r}
		c.visit.Enter(ctx, &g.Guard, c)
		var refusal *flow.Refusal
		switch {
		case g.skip != nil && g.skip():
			refusal = c.visit.Pass(ctx)
		case g.Keyed:
			var record []byte
			var replay bool
			if record, replay, refusal = c.visit.Once(ctx, g.key); replay {
				r.write(200, string(record))
			}
		default:
			refusal = c.visit.Lock(ctx, []string{g.key.Name})
		}
		if refusal != nil {
			c.visit.Refuse(409, func() int { return g.render(r, refusal.Reason) })
		}
	}
}

type call struct {
	visit    flow.Visit
	next     handler
	response *response
	code     int
}

func (c *call) Pass(ctx context.Context) { c.next(ctx, c.response) }

func (c *call) Run(ctx context.Context) bool {
	r := c.response
	c.next(ctx, r)
	if r.left != nil { // which guards further out do not get to see
		ctx, r.left = r.left, nil
	}
	c.visit.NoteTimeout(ctx, r.abandoned)
	if r.stream != nil {
		*r.stream = c.visit.Streams()
	}
	unrouted := r.unrouted
	r.unrouted = false // nor that
	return unrouted
}

func (c *call) Answering() bool {
	code, _ := c.response.written()
	return code != 0
}

func (c *call) SameResponse(other flow.Call) bool { return c.response == other.(*call).response }

func (c *call) Answer(_, _ bool) flow.Answer {
	r := c.response
	c.code, _ = r.written()
	a := flow.Answer{Err: r.err, Silent: c.code == 0 && r.err == nil, Bypassed: r.bypassed, Whole: !r.cut && !r.bypassed, Says: retry.Final}
	switch {
	case a.Silent:
		c.code = 200
	case c.code == 0:
		c.code = 500
	}
	switch a.Code, a.Failed = c.code, c.code >= 400; c.code {
	case 409, 429:
		a.Says = retry.NotApplied
	case 500:
		a.Says = retry.Doubtful
	}
	return a
}

func (c *call) Record(whole bool) []byte {
	if !whole {
		return []byte("gone")
	}
	return fmt.Append(nil, "replay of ", c.code)
}

var errHandler = errors.New("the handler failed")

// A step is something that a handler does.
type step = handler

func does(steps ...step) handler {
	return func(ctx context.Context, r *response) {
		for _, s := range steps {
			s(ctx, r)
		}
	}
}

func answers(code int) step {
	return func(_ context.Context, r *response) { r.write(code, strconv.Itoa(code)) }
}

func fails(err error) step { return func(_ context.Context, r *response) { r.err = err } }

func keeps(ctx context.Context, _ *response)      { flow.Keep(ctx) }
func panics(context.Context, *response)           { panic(errHandler) }
func isCut(_ context.Context, r *response)        { r.cut = true }
func bypasses(_ context.Context, r *response)     { r.bypassed = true }
func findsNoRoute(_ context.Context, r *response) { r.unrouted = true; r.write(404, "404") }
func isAbandoned(_ context.Context, r *response)  { r.abandoned = true }
func isStopped(ctx context.Context, _ *response)  { <-ctx.Done() }

// inProcess makes a call of its own, and passes its code on if it is to.
func inProcess(h handler, passOn bool) step {
	return func(ctx context.Context, r *response) {
		own := &response{}
		if h(ctx, own); passOn {
			r.write(own.written())
		}
	}
}
