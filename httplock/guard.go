package httplock

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/httplock/internal/pattern"
	"github.com/redlatch/redlatch/internal/adapter"
)

// guard is what Lock and Idempotent have in common.
type guard struct {
	config
	what      string // the constructor, for messages
	locker    *core.Locker
	patterns  []pattern.Pattern
	label     string
	needsBody bool

	mu      sync.Mutex
	waiters map[string]int
}

func newGuard(what string, kind use, l *core.Locker, patterns []string, opts []Option) *guard {
	g := &guard{what: what, locker: l, label: strings.Join(patterns, ","), needsBody: kind == forIdempotent, waiters: map[string]int{}}
	g.config = config{
		maxWaiters: 1000, maxBody: 8 << 20, refusal: writeProblem, vars: map[string]func(*http.Request) (string, error){},
		keyHeader: "Idempotency-Key", maxResponse: 1 << 20, storeIf: storedByDefault,
	}
	if l == nil {
		g.misuse("the Locker is nil")
	}
	var shortest []string
	for _, text := range patterns {
		p, err := pattern.Parse(text)
		if err != nil {
			g.misuse("bad pattern %q: %v", text, err)
		}
		g.patterns, shortest = append(g.patterns, p), append(shortest, p.Shortest())
		g.needsBody = g.needsBody || p.Uses(pattern.JSON)
	}
	for _, opt := range opts {
		g.apply(kind, opt)
	}
	g.lock = append(g.lock, core.WithLabel(g.label))
	g.check(func(ended context.Context) error {
		_, err := l.LockAll(ended, shortest, g.lock...)
		return err
	})
	return g
}

func (g *guard) apply(kind use, opt Option) {
	if opt == nil {
		g.misuse("an option is nil")
	}
	o := opt.describe()
	if owned, ok := opt.(adapter.Owned[Option]); ok {
		owner, _ := owned.Owner()
		g.misuse("%s.%s does not apply to another framework", owner, o.name)
	}
	if o.uses&kind == 0 {
		g.misuse("%s does not apply", o.name)
	}
	if !o.valid {
		g.misuse("%s has an invalid argument", o.name)
	}
	o.set(&g.config)
}

// check has core judge the options: a call on an ended context checks its
// arguments and sends nothing.
func (g *guard) check(call func(ended context.Context) error) {
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	if err := call(ended); errors.Is(err, core.ErrInvalid) {
		g.misuse("%v", err)
	}
}

func (g *guard) misuse(format string, args ...any) {
	panic(fmt.Sprintf("redlatch: %s(%q): ", g.what, g.label) + fmt.Sprintf(format, args...))
}

// middleware passes serve the requests that are to be guarded.
func (g *guard) middleware(serve func(*request)) func(http.Handler) http.Handler {
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			x, adapted := w.(adapter.Exchange)
			if !adapted {
				x = &plainExchange{w, r, next}
			}
			q := &request{guard: g, x: x, w: w, r: r}
			if _, routing := x.Route(); routing == adapter.NoRoute || g.skip != nil && g.skip(r) {
				q.pass()
				return
			}
			serve(q)
		})
	}
}

// queue decides how long a request may wait for its names. The request counts as
// a waiter until it calls done.
func (g *guard) queue(names ...string) (wait core.LockOption, done func()) {
	if g.wait == 0 {
		return noWait, func() {}
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, name := range names {
		if g.waiters[name] >= g.maxWaiters {
			// It still gets its one attempt: a replay or a reader may not need to wait.
			return noWait, func() {}
		}
	}
	for _, name := range names {
		g.waiters[name]++
	}
	return core.WithWait(g.wait), sync.OnceFunc(func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		for _, name := range names {
			if g.waiters[name]--; g.waiters[name] == 0 {
				delete(g.waiters, name)
			}
		}
	})
}

var noWait = core.WithWait(0)
