package httplock

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"reflect"

	"github.com/redlatch/redlatch/httplock/internal/answer"
	"github.com/redlatch/redlatch/httplock/internal/handback"
	"github.com/redlatch/redlatch/internal/flow"
	"github.com/redlatch/redlatch/internal/retry"
)

// A call runs a request's chain for its visit, as a [flow.Call], and is the [Tap] of that chain.
type call struct {
	q        *request
	response http.Header // its identity stands for the response
	tap      answer.Tap

	ending Ending
	err    error // that the chain has left
	stored int   // the status that a retry is told of, or 0
}

func (c *call) Wrap(w http.ResponseWriter) http.ResponseWriter { return c.tap.Wrap(w) }
func (c *call) Records() bool                                  { return c.q.flow.Keyed }
func (c *call) NoteError(err error)                            { c.err = err }
func (c *call) Streams() (sent func(goesOn bool))              { return c.q.visit.Streams() }
func (c *call) Answering() bool                                { return c.tap.Begun() }

// Writers wrap each other freely, but those of one response share its header map.
func (c *call) SameResponse(other flow.Call) bool {
	o, ok := other.(*call)
	chained, tells := c.q.x.(Chained)
	return ok && (reflect.ValueOf(c.response).Pointer() == reflect.ValueOf(o.response).Pointer() || tells && chained.SameChain(o.q.x))
}

func (c *call) Pass(ctx context.Context) {
	q := c.q
	q.body.Rewind()
	defer handback.Lend(q.x, q.r, ctx).End()
	q.x.Pass()
}

func (c *call) Run(ctx context.Context) (unrouted bool) {
	q := c.q
	if c.Records() {
		c.tap.Record(q.w.Header(), q.maxResponse, q.visit.Stopped)
	}
	q.body.Rewind()
	loan := handback.Lend(q.x, q.r, ctx)
	defer func() { q.visit.NoteTimeout(loan.End(), c.ending == Abandoned) }()
	c.ending = q.x.Next(c)
	return c.ending == Unrouted
}

// says is the table of what a status says of the work.
func (g *guard) says(status int) retry.Answer {
	if g.storeIf != nil {
		if g.storeIf(status) {
			return retry.Final
		}
		return retry.NotApplied
	}
	switch status {
	case http.StatusUnauthorized, http.StatusForbidden, http.StatusConflict, http.StatusTooEarly, http.StatusTooManyRequests:
		return retry.NotApplied
	}
	if status == http.StatusRequestTimeout || status >= http.StatusInternalServerError {
		return retry.Doubtful
	}
	return retry.Final
}

var errUnrendered = errors.New("an error that is left unrendered counts as a 500: mount the middleware that renders errors inside this one")

func (c *call) Answer(stopped, kept bool) flow.Answer {
	q, begun, failed := c.q, c.tap.Begun(), c.ending == Failed
	unrendered := failed && !begun && !c.previewError(kept)
	a := flow.Answer{Err: c.err, Silent: !begun && !failed}
	shim := shimAround(q.x, a.Silent)
	a.Bypassed = c.ending == Bypassed || c.ending == Abandoned || a.Silent && (c.ending == Unrouted || shim != nil)

	a.Code, a.Whole = c.tap.End(answer.Signs{FailedMidway: failed && begun, ErrorsUnseen: shim != nil, Stopped: stopped, Kept: kept})
	a.Whole, a.Failed = a.Whole && !a.Bypassed, failed || a.Code >= http.StatusBadRequest
	if unrendered && a.Code >= http.StatusBadRequest {
		a.Says = q.says(http.StatusInternalServerError)
		a.Err = errors.Join(errUnrendered, c.err)
	} else {
		a.Says = q.says(a.Code)
	}
	if shim != nil && !a.Whole {
		q.visit.Misconfigured(shim.Fix)
	}
	return a
}

// previewError records the framework's answer to the chain's error, and reports whether that is all
// of it. The client is not sent it: middleware further out must first see the error, and may answer otherwise.
func (c *call) previewError(kept bool) bool {
	q := c.q
	q.body.Rewind()
	defer q.body.Rewind()
	// The record is for a retry, so a hang-up must show no more than it did to the handler.
	current := q.x.SwapRequest(q.r)
	defer q.x.SwapRequest(current)
	ctx, cleanUp := q.visit.Detach(current.Context())
	defer cleanUp()
	q.x.SwapRequest(current.WithContext(ctx))

	stores := func(status int) bool { return kept || q.says(status) == retry.Final }
	return c.tap.Preview(func(w http.ResponseWriter) bool { return q.x.PreviewError(w, stores, c.compareSent) })
}

func (c *call) compareSent(status int) {
	if c.stored != 0 && c.stored != status && c.q.r.Context().Err() == nil {
		c.q.visit.Log("redlatch: middleware further out changed the answer to an error", fmt.Errorf(
			"the client got %d, and retries get %d: translate errors in the error handler, or inside Idempotent", status, c.stored))
	}
}

func (c *call) Record(whole bool) []byte {
	stored := c.tap.Recorded(whole)
	if c.q.kind == forOnce {
		stored.AddPath(c.q.r)
	}
	c.stored = stored.Status
	return stored.Encode()
}
