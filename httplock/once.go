package httplock

import (
	"errors"
	"net/http"
	"time"

	"github.com/redlatch/redlatch/core"
)

// Once returns a middleware for webhooks. It runs the handler once for each event, and
// replays its answer to redeliveries:
//
//	httplock.Once(locker, "stripe:{json:id}")
//
// The pattern is the whole key. Start it with a literal that no other pattern or scope has.
// There is no Idempotency-Key, and bodies are not compared, since redeliveries differ. Only
// a 2xx is stored, for 96 hours unless [WithRetention] says otherwise. Mount it after the
// check of the sender's signature.
//
// All else is as in [Idempotent], so GET, HEAD and OPTIONS pass through.
//
// Once panics if the pattern or an option is bad.
func Once(l *core.Locker, pattern string, opts ...Option) func(http.Handler) http.Handler {
	return middleware(plain.Once(l, pattern, opts...))
}

// onceDefaults come before the caller's options. Senders redeliver for up to three days.
var onceDefaults = []Option{
	WithRetention(96 * time.Hour),
	WithStoreIf(func(status int) bool { return status >= http.StatusOK && status < http.StatusMultipleChoices }),
}

// onceFingerprint is a stored format. It keeps Once from replaying a record that something
// else has made.
const onceFingerprint = "redlatch webhook 1"

var errForeignRecord = errors.New("the key has a record that no Once middleware made: start each pattern and scope with a literal of its own")

func (q *request) serveOnce() {
	if q.isSafeMethod() {
		q.pass()
		return
	}
	names, refusal := q.names()
	if refusal == nil {
		refusal = q.aimAt(names)
	}
	if refusal != nil {
		q.refuse(refusal)
		return
	}
	q.runOnce(names[0], []byte(onceFingerprint))
}
