package httplock

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"strings"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/httplock/internal/pattern"
	"github.com/redlatch/redlatch/internal/throttle"
)

// A guard is one middleware as it was set up: a Lock, a LockAll, an Idempotent or a Once.
// All but waiters and the throttles is read-only once newGuard has returned.
type guard struct {
	config
	constructor string // for messages
	kind        use    // forLock, forIdempotent or forOnce
	locker      *core.Locker
	patterns    []pattern.Pattern
	label       string // the patterns as written
	needsBody   bool   // for a name or a fingerprint
	takesAll    bool   // a pattern may give a name for each item of an array
	waiters     waiters

	outageLog, overrunLog, eventLog throttle.Throttle
}

// newGuard checks a middleware's arguments, and panics if one is bad. exchange is
// the type of Exchange that the guard will be given.
func newGuard(constructor string, kind use, exchange reflect.Type, l *core.Locker, patterns []string, opts []Option) *guard {
	g := &guard{
		config: defaults(), constructor: constructor, kind: kind, locker: l,
		label: strings.Join(patterns, ","), needsBody: kind == forIdempotent, takesAll: constructor == "LockAll",
	}
	if l == nil {
		g.misuse("the Locker is nil")
	}
	for _, text := range patterns {
		p, err := pattern.Parse(text)
		if err != nil {
			g.misuse("bad pattern %q: %v", text, err)
		}
		g.patterns = append(g.patterns, p)
		g.needsBody = g.needsBody || p.Uses(pattern.JSON) || p.Uses(pattern.Form)
	}
	for _, opt := range opts {
		g.apply(opt, exchange)
	}
	if g.unordered && g.fingerprint != nil {
		g.misuse("WithUnorderedFields does not apply with WithFingerprint")
	}
	g.lockOptions = append(g.lockOptions, core.WithLabel(g.label))
	for _, opt := range g.lockOptions {
		g.onceOptions = append(g.onceOptions, opt)
	}
	g.checkWithCore()
	return g
}

func (g *guard) apply(opt Option, exchange reflect.Type) {
	if opt == nil {
		g.misuse("an option is nil")
	}
	o := opt.describe()
	if owned, ok := opt.(ownedOption); ok && owned.exchange != exchange {
		g.misuse("the %s for %v does not apply to another framework", o.name, owned.exchange)
	}
	if o.uses&g.kind == 0 {
		g.misuse("%s does not apply", o.name)
	}
	if !o.valid {
		g.misuse("%s has an invalid argument", o.name)
	}
	o.set(&g.config)
}

// checkWithCore has core judge the options and the shortest possible names: a call
// on an ended context checks its arguments and sends nothing.
func (g *guard) checkWithCore() {
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	var shortest []string
	for _, p := range g.patterns {
		shortest = append(shortest, p.Shortest())
	}
	_, err := g.locker.LockAll(ended, shortest, g.lockOptions...)
	if g.records() && !errors.Is(err, core.ErrInvalid) {
		key := shortest[0]
		if g.kind == forIdempotent {
			key = "key"
		}
		_, _, err = g.locker.Once(ended, key, nil, func(context.Context) ([]byte, error) { return nil, nil }, g.onceOptions...)
	}
	if errors.Is(err, core.ErrInvalid) {
		g.misuse("%v", err)
	}
}

// records reports whether the guard claims a key and stores the answer.
func (g *guard) records() bool { return g.kind&forRecords != 0 }

func (g *guard) misuse(format string, args ...any) {
	panic(fmt.Sprintf("redlatch: %s(%q): ", g.constructor, g.label) + fmt.Sprintf(format, args...))
}

// serve takes one request through the middleware.
func (g *guard) serve(x Exchange, w http.ResponseWriter, r *http.Request) {
	q := newRequest(g, x, w, r)
	if q.body != nil {
		defer q.body.release()
	}
	if shim := q.builtIn(); shim != nil && shim.unlocked {
		q.refuse(q.misconfigured(shim.fix))
		return
	}
	unguarded := q.lacksRoute() || q.skipped()
	switch {
	case q.starved():
		q.refuse(q.serverBusy())
	case unguarded:
		q.pass()
	case g.kind == forIdempotent:
		q.serveIdempotent()
	case g.kind == forOnce:
		q.serveOnce()
	default:
		q.serveLocked()
	}
}
