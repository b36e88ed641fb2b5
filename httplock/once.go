package httplock

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/httplock/internal/pattern"
)

// Once returns a middleware for webhooks. It runs the handler once for each event, and
// replays its answer to redeliveries:
//
//	httplock.Once(locker, "shop:stripe:{json:id}")
//
// The pattern is the whole key. Start it with a literal that no other pattern or scope has:
// an event that was done at another path gets 422, unless there is [WithAnyPath]. There is no
// Idempotency-Key, and bodies are not compared, since redeliveries differ. Mount it after the
// check of the sender's signature.
//
// A 2xx is stored, for 96 hours unless [WithRetention] says otherwise. If its body cannot be
// replayed, redeliveries get an empty 200. Any other status asks for redelivery, and that runs
// the handler again. OPTIONS passes through, as do GET and HEAD unless they supply a
// {query:...} of the pattern. All else is as in [Idempotent].
//
// Once panics if the pattern or an option is bad.
func Once(l *core.Locker, pattern string, opts ...Option) func(http.Handler) http.Handler {
	return middleware(plain.Once(l, pattern, opts...))
}

// onceDefaults come before the caller's options.
var onceDefaults = []Option{
	WithRetention(96 * time.Hour),
	WithStoreIf(func(status int) bool { return status >= http.StatusOK && status < http.StatusMultipleChoices }),
}

// onceFingerprint is a stored format. It keeps Once from replaying a record that something
// else has made.
const onceFingerprint = "redlatch webhook 1"

var (
	errForeignRecord = errors.New("the key has a record that no Once middleware made: start each pattern and scope with a literal of its own")
	errOtherPath     = errors.New("the event was done at another path: start each route's pattern with a literal of its own, or pass WithAnyPath if they share their work")
)

func (q *request) serveOnce() {
	if q.isSafeMethod() && (q.r.Method == http.MethodOptions || !q.hasEventInQuery()) {
		q.pass()
		return
	}
	names, refusal := q.names()
	if refusal == nil {
		refusal = q.aimAt(names)
	}
	switch {
	case refusal != nil:
		q.refuse(refusal)
	case len(names) == 0:
		q.pass()
	default:
		q.runOnce(names[0], []byte(onceFingerprint))
	}
}

func (q *request) hasEventInQuery() bool {
	for p := range q.placeholders {
		if p.Source == pattern.Query {
			if _, err := q.queryValue(p.Key); !errors.Is(err, errMissing) {
				return true
			}
		}
	}
	return false
}

// doubtAboutEvent returns nil if the request lacks a part of its key and nothing else is wrong with it.
func (q *request) doubtAboutEvent() error {
	for p := range q.placeholders {
		if _, err := q.lookup(p); err != nil && !errors.Is(err, errMissing) {
			return fmt.Errorf("%s %w", p, err)
		}
	}
	return nil
}

// logBadEvent tells of a 400, which otherwise only the sender would see.
func (q *request) logBadEvent(err error) {
	if errors.Is(err, errMissing) {
		err = fmt.Errorf("%w: if the sender has events without it, pass WithOptionalKey", err)
	}
	q.logRarely(&q.eventLog, "redlatch: a webhook has no usable id; answering 400", fmt.Errorf("the %w", err))
}

// pathPrefix starts the name of the field in which a webhook's record names its path. The
// field adds no values, so a release that does not know it sends nothing for it.
const pathPrefix = "Redlatch-Path-"

// pathField is a stored format. It takes the path as it was sent, before any prefix was stripped.
func pathField(r *http.Request) field {
	path := r.URL.Path
	if sent, err := url.ParseRequestURI(r.RequestURI); err == nil {
		path = sent.Path
	}
	sum := sha256.Sum256([]byte(path))
	return field{name: pathPrefix + hex.EncodeToString(sum[:16]), added: true}
}

// doneElsewhere takes the path out of a stored answer, and reports whether it is another
// route's. An answer that names none, as one from Resolve, is any route's.
func (q *request) doneElsewhere(a *answer) bool {
	i := slices.IndexFunc(a.fields, func(f field) bool { return f.added && len(f.values) == 0 && strings.HasPrefix(f.name, pathPrefix) })
	if i < 0 {
		return false
	}
	stored := a.fields[i].name
	a.fields = slices.Delete(a.fields, i, i+1)
	return !q.anyPath && stored != pathField(q.r).name
}
