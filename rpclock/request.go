package rpclock

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/internal/clientkey"
	"github.com/redlatch/redlatch/internal/flow"
	"github.com/redlatch/redlatch/internal/pattern"
	"github.com/redlatch/redlatch/rpclock/internal/fields"
	"github.com/redlatch/redlatch/rpclock/internal/fingerprint"
)

// This file finds out what a call is to ask its visit for.

// proceed runs the handler or replays, unless it returns a refusal.
func (c *call) proceed(ctx context.Context) *flow.Refusal {
	g, request := c.guard, c.given.Request
	switch {
	case request == nil || request.ProtoReflect().Descriptor().FullName() != g.methods[c.given.Method].input.Descriptor().FullName():
		return c.visit.Misconfigured(fmt.Errorf("the request of %s is not the protobuf message that it was generated with", c.given.Method))
	case g.skip != nil && g.skip(ctx, request):
		return c.visit.Pass(ctx)
	case g.flow.Keyed:
		return c.proceedByKey(ctx)
	}
	names, refusal := c.names(ctx)
	if refusal != nil {
		return refusal
	}
	return c.visit.Lock(ctx, names)
}

func (c *call) names(ctx context.Context) ([]string, *flow.Refusal) {
	names, err := c.guard.patterns.Names(func(p *pattern.Placeholder) ([]pattern.Value, error) { return c.lookup(ctx, p) })
	if err != nil {
		return nil, &flow.Refusal{Reason: flow.BadName, Detail: "The " + err.Error() + "."}
	}
	return names, nil
}

func (c *call) lookup(ctx context.Context, p *pattern.Placeholder) ([]pattern.Value, error) {
	switch p.Source {
	case pattern.Field:
		return fields.Lookup(c.given.Request.ProtoReflect(), p.Path)
	case pattern.Header:
		value, err := pattern.Only(c.given.Metadata(p.Key))
		return []pattern.Value{{Value: value}}, err
	}
	value, err := c.guard.vars[p.Key](ctx)
	if err != nil {
		c.visit.Log("redlatch: WithVar's function failed; answering InvalidArgument", err)
		return nil, errors.New("is missing or invalid")
	}
	return []pattern.Value{{Value: value}}, nil
}

// proceedByKey is for a call whose key is its scope and the client's own.
func (c *call) proceedByKey(ctx context.Context) *flow.Refusal {
	g := c.guard
	lines, source := c.given.Metadata(g.keyHeader), "The metadata "+g.keyHeader
	if id := fingerprint.RequestID(c.given.Request.ProtoReflect()); len(lines) == 0 && id != "" {
		lines, source = []string{id}, "The request_id"
	}
	sent, ok := clientkey.Parse(lines)
	switch {
	case len(lines) == 0 && g.optionalKey:
		return c.visit.Pass(ctx)
	case len(lines) == 0:
		return &flow.Refusal{Reason: flow.MissingKey, Detail: source + " is missing, and there is no request_id."}
	case !ok:
		return &flow.Refusal{Reason: flow.BadKey, Detail: source + " must be one value of 1 to 255 visible ASCII characters."}
	case proto.Size(c.given.Request) > g.maxBody:
		return &flow.Refusal{Reason: flow.TooLarge, Detail: fmt.Sprintf("The message is over %d bytes.", g.maxBody)}
	}
	scope, refusal := c.names(ctx)
	if refusal != nil {
		return refusal
	}
	digest, err := c.fingerprint(ctx)
	if err != nil {
		c.visit.Log("redlatch: WithFingerprint's function failed; answering InvalidArgument", err)
		return &flow.Refusal{Reason: flow.BadRequest, Detail: "The request could not be compared with earlier ones."}
	}
	return c.once(undated{ctx}, flow.Key{Name: scope[0] + ":" + core.Name(sent), Fingerprint: digest})
}

func (c *call) fingerprint(ctx context.Context) ([]byte, error) {
	if c.guard.fingerprint == nil {
		return fingerprint.Of(c.given.Method, c.given.Request.ProtoReflect()), nil
	}
	own, err := c.guard.fingerprint(ctx, c.given.Request)
	return fingerprint.OfOwn(c.given.Method, own), err
}

// undated makes a deadline a mere hang-up, which ends a wait and never the work. In an RPC it is
// the client that sets it.
type undated struct{ context.Context }

func (undated) Deadline() (time.Time, bool) { return time.Time{}, false }

// once runs the handler under the key's claim, or answers from its record.
func (c *call) once(ctx context.Context, key flow.Key) *flow.Refusal {
	record, replay, refusal := c.visit.Once(ctx, key)
	if !replay {
		return refusal
	}
	switch stored, gone, err := decode(record, c.guard.methods[c.given.Method].output); {
	case err != nil:
		return c.visit.Unreadable(err)
	case gone:
		c.refuse(&flow.Refusal{Reason: flow.Gone}, map[string]string{"original_code": stored.code().String()})
	default:
		c.reply = &Reply{stored, map[string]string{"idempotent-replayed": "true"}}
	}
	return nil
}
