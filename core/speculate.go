package core

import (
	"context"
	"time"

	"github.com/redlatch/redlatch/core/internal/store"
)

const (
	// maxSpeculative is an eighth of a lane's backlog.
	maxSpeculative = 4096

	maxSpeculation = 250 * time.Millisecond
)

// speculation is how long a call waits for commands that only save it time.
func (l *Locker) speculation() time.Duration { return min(l.timeout/4, maxSpeculation) }

// speculate is [store.DoEach] for commands that the caller can do without. They must not get other
// calls refused, so it sends none if too many are on their way. And one shard that hangs must not
// hold up a call that has no need of it, so it soon gives up.
func (l *Locker) speculate(ctx context.Context, n int, command func(i int) store.Command, use func(i int, reply store.Reply)) {
	if l.speculative.Add(int64(n)) > maxSpeculative {
		l.speculative.Add(-int64(n))
		return
	}
	defer l.speculative.Add(-int64(n))
	ctx, cancel := context.WithTimeout(ctx, l.speculation())
	defer cancel()
	store.DoEach(ctx, n, command, use)
}
