package httplock

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/httplock/internal/answer"
	"github.com/redlatch/redlatch/httplock/internal/body"
	"github.com/redlatch/redlatch/httplock/internal/fingerprint"
	"github.com/redlatch/redlatch/httplock/internal/names"
	"github.com/redlatch/redlatch/internal/clientkey"
	"github.com/redlatch/redlatch/internal/flow"
)

// A request is one HTTP request at one guard. This file finds out what it is to ask its visit for.
type request struct {
	*guard
	x     Exchange
	w     http.ResponseWriter // for our own answers
	r     *http.Request       // as middleware further out holds it
	visit flow.Visit
	body  body.Body
	named names.Request
	call  call
}

// serve takes one request through the middleware.
func (g *guard) serve(x Exchange, w http.ResponseWriter, r *http.Request) {
	q := &request{guard: g, x: x, w: w, r: r}
	q.call = call{q: q, response: w.Header()}
	q.visit.Enter(r.Context(), &g.flow, &q.call)
	var outerBody *body.Body
	if outer, ok := q.visit.Outer().(*call); ok {
		outerBody = &outer.q.body
	}
	q.body.Attach(r, &g.body, outerBody)
	defer q.body.Release()
	defer q.call.tap.Finish() // after the release or the store, also in a panic
	if refusal := q.proceed(); refusal != nil {
		q.refuse(refusal, nil)
	}
}

// proceed runs the handler or replays, unless it returns a refusal.
func (q *request) proceed() *flow.Refusal {
	if shim := shimAround(q.x, false); shim != nil && shim.Unguarded {
		return q.visit.Misconfigured(shim.Fix)
	}
	route, routing := q.x.Route()
	q.named = names.Request{Patterns: &q.patterns, HTTP: q.r, Route: route, Framework: values{q}}
	unguarded := routing == NoRoute && q.named.LacksParam() || q.skipped() || q.isExempt()
	switch {
	case q.body.Starved():
		return q.refusalOf(body.ErrNoBudget)
	case unguarded:
		return q.visit.Pass(q.r.Context())
	case q.kind == forIdempotent:
		return q.proceedByHeader(routing)
	}
	names, refusal := q.names(routing)
	switch {
	case refusal != nil:
		return refusal
	case q.kind == forLock:
		return q.visit.Lock(q.r.Context(), names)
	case len(names) == 0: // a webhook that may lack its id, and does
		return q.visit.Pass(q.r.Context())
	}
	return q.once(flow.Key{Name: names[0], Fingerprint: []byte(webhookFingerprint)})
}

// webhookFingerprint is a stored format. It keeps Once from replaying a record that something
// else has made.
const webhookFingerprint = "redlatch webhook 1"

func (q *request) skipped() (skip bool) {
	if q.skip != nil {
		q.body.CallHook(func(r *http.Request) { skip = q.skip(r) })
	}
	return skip
}

// isExempt reports whether a request needs no key.
func (q *request) isExempt() bool {
	method := q.r.Method
	reads := method == http.MethodGet || method == http.MethodHead || method == "QUERY"
	switch q.kind {
	case forIdempotent:
		return reads || method == http.MethodOptions || q.optionalKey && len(q.r.Header[q.keyHeader]) == 0
	case forOnce:
		return reads && !q.named.HasQueryValue() || method == http.MethodOptions
	}
	return false
}

// names reads as much of the body as the guard needs, and returns what the patterns give.
func (q *request) names(routing Routing) (all []string, _ *flow.Refusal) {
	if routing == TooEarly {
		return nil, q.visit.Misconfigured(errors.New("the middleware runs before routing: put it on the route or in Use, not in Echo's Pre"))
	}
	var err error
	if q.named.Content, err = q.body.Content(q.x.CachedBody); err == nil {
		all, err = q.named.Names()
	}
	if q.body.Starved() {
		err = body.ErrNoBudget
	}
	return all, q.refusalOf(err)
}

// proceedByHeader is for a request whose key is its scope and the client's own.
func (q *request) proceedByHeader(routing Routing) *flow.Refusal {
	lines := q.r.Header[q.keyHeader]
	if len(lines) == 0 {
		return &flow.Refusal{Reason: flow.MissingKey, Detail: "The " + q.keyHeader + " header is missing."}
	}
	sent, ok := clientkey.Parse(lines)
	if !ok {
		return &flow.Refusal{Reason: flow.BadKey, Detail: "The " + q.keyHeader + " header must be one value of 1 to 255 visible ASCII characters, bare or as a quoted string."}
	}
	scope, refusal := q.names(routing)
	if refusal != nil {
		return refusal
	}
	key, content := flow.Key{Name: scope[0] + ":" + core.Name(sent)}, q.named.Content
	var err error
	switch {
	case q.fingerprint != nil:
		q.body.CallHook(func(r *http.Request) { key.Fingerprint, err = q.fingerprint(r, content.Bytes) })
	case content.Origin == body.Consumed:
		return q.refusalOf(fmt.Errorf("request %w", body.ErrConsumed))
	default:
		key.Fingerprint = fingerprint.Of(q.r, content.Bytes)
		key.Earlier = func() [][]byte { return fingerprint.Earlier(q.r, content.Bytes) }
	}
	if err != nil {
		q.visit.Log("redlatch: WithFingerprint's function failed; answering 400", err)
		return &flow.Refusal{Reason: flow.BadRequest, Detail: "The request could not be compared with earlier ones."}
	}
	return q.once(key)
}

var (
	errForeignRecord = errors.New("the key has a record that no Once middleware made: start each pattern and scope with a literal of its own")
	errOtherPath     = errors.New("the event was done at another path: start each route's pattern with a literal of its own, or pass WithAnyPath if they share their work")
)

// once runs the handler under the key's claim, or answers from its record.
func (q *request) once(key flow.Key) *flow.Refusal {
	record, replay, refusal := q.visit.Once(q.r.Context(), key)
	if q.kind == forOnce && refusal != nil && refusal.Reason == flow.Reused {
		q.visit.Misconfigured(errForeignRecord)
	}
	if !replay {
		return refusal
	}
	stored, err := answer.Decode(record)
	switch {
	case err != nil:
		return q.visit.Unreadable(err)
	case !stored.TakePath(q.r) && !q.anyPath:
		q.visit.Misconfigured(errOtherPath)
		return &flow.Refusal{Reason: flow.Reused}
	case !stored.Gone && stored.ReadableBy(q.r):
		stored.Replay(q.w)
	case q.kind == forOnce: // on a 410, senders disable the endpoint
		(&answer.Stored{Status: http.StatusOK}).Replay(q.w)
	default:
		q.refuse(&flow.Refusal{Reason: flow.Gone}, stored)
	}
	return nil
}

// values is a request as a [names.Framework].
type values struct{ *request }

func (q values) Param(name string) (string, bool) { return q.x.Param(name) }

func (q values) BindsLoosely() bool {
	binder, ok := q.x.(LooseBinder)
	return ok && binder.BindsLoosely()
}

func (q values) Var(name string) (value string, err error) {
	supply := q.vars[name]
	if supply == nil {
		q.body.Lend(func() { value, err = names.Text(q.x.Var(name)) }) // a String method may reach the request
		return value, err
	}
	q.body.CallHook(func(r *http.Request) { value, err = supply(q.request, r) })
	switch {
	case q.body.Starved():
		return "", body.ErrNoBudget
	case err != nil:
		q.visit.Log("redlatch: WithVar's function failed; answering 400", err)
		return "", errors.New("is missing or invalid")
	}
	return value, nil
}
