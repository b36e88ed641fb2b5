package httplock

import (
	"fmt"
	"net/http"
	"reflect"
	"strings"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/httplock/internal/body"
	"github.com/redlatch/redlatch/httplock/internal/names"
	"github.com/redlatch/redlatch/internal/flow"
	"github.com/redlatch/redlatch/internal/throttle"
)

// A guard is one middleware as it was set up: a Lock, a LockAll, an Idempotent or a Once.
// It is read-only once newGuard has returned.
type guard struct {
	flow     flow.Guard
	kind     use // forLock, forIdempotent or forOnce
	patterns names.Patterns
	body     body.Terms
	skip     func(*http.Request) bool
	vars     map[string]supplier
	refusal  func(*request, *Problem) (status int)

	// These are Idempotent's, and some of them Once's.
	keyHeader   string
	optionalKey bool
	maxResponse int64
	storeIf     func(status int) bool // nil for the table in says
	anyPath     bool
	fingerprint func(*http.Request, []byte) ([]byte, error)

	eventLog throttle.Throttle
}

// A supplier gives a {var:...}. r is the request as a hook is to see it.
type supplier func(q *request, r *http.Request) (string, error)

// processBudget is that of every middleware without WithBodyBudget.
var processBudget = &body.Budget{Limit: 64 << 20}

// newGuard checks a middleware's arguments, and panics if one is bad. exchange is
// the type of Exchange that the guard will be given.
func newGuard(constructor string, kind use, exchange reflect.Type, l *core.Locker, patterns []string, opts []Option) *guard {
	keyed := kind != forLock
	g := &guard{
		flow:     flow.Guard{Locker: l, Constructor: constructor, Label: strings.Join(patterns, ","), Keyed: keyed, MaxWaiters: 1000},
		patterns: names.Patterns{Each: constructor == "LockAll", Keyed: keyed, Webhook: kind == forOnce},
		body:     body.Terms{Limit: 8 << 20, Budget: processBudget},
		kind:     kind, vars: map[string]supplier{}, refusal: writeProblem, keyHeader: "Idempotency-Key", maxResponse: 1 << 20,
	}
	if l == nil {
		g.misuse("the Locker is nil")
	}
	for _, text := range patterns {
		if err := g.patterns.Add(text); err != nil {
			g.misuse("bad pattern %q: %v", text, err)
		}
	}
	for _, opt := range opts {
		g.apply(opt, exchange)
	}
	g.patterns.Optional = kind == forOnce && g.optionalKey
	g.body.Needed, g.body.MayWait = kind == forIdempotent || g.patterns.NeedBody(), g.flow.Wait > 0

	shortest := g.patterns.Shortest()
	if kind == forIdempotent {
		shortest[0] += ":k"
	}
	if err := g.flow.Prepare(shortest); err != nil {
		g.misuse("%v", err)
	}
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
	o.set(g)
}

func (g *guard) misuse(format string, args ...any) {
	panic(fmt.Sprintf("redlatch: %s(%q): ", g.flow.Constructor, g.flow.Label) + fmt.Sprintf(format, args...))
}
