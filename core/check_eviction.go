package core

import (
	"context"
	"time"
)

// evictionRetryPause is how long after an unanswered look at the eviction policy a call
// may start another.
const evictionRetryPause = time.Minute

// warnOfEvictionOnce looks at the eviction policy in the background, unless that is
// done or under way. Eviction is the one setting that is looked at unasked, because
// hosted services default to it. The loss guard tells only once it has begun, and not at all
// where scripts may not call INFO.
//
// It is for a call that Redis has just answered. So an idle Locker keeps no timer,
// and one that cannot reach Redis adds nothing to the trouble.
func (l *Locker) warnOfEvictionOnce() {
	due := l.evictionDue.Load()
	if due == nil || time.Now().Before(*due) || !l.evictionDue.CompareAndSwap(due, nil) {
		return
	}
	l.checking.Add(1) // before the look at closed, so that Close waits for whatever is sent
	go func() {
		defer l.checking.Add(-1)
		if !l.isClosed() && !l.warnOfEviction(context.Background()) {
			again := time.Now().Add(evictionRetryPause)
			l.evictionDue.Store(&again)
		}
	}()
}

// warnOfEviction reports whether the matter is settled: it has warned, or every master
// has answered, if only by refusing INFO.
func (l *Locker) warnOfEviction(ctx context.Context) (settled bool) {
	masters, err := l.store.Masters(ctx, 1) // the shards behind one address have one policy, as a rule
	if err != nil {
		return false
	}
	infos, err := l.store.Infos(ctx, masters)
	warning, evicts := rule(evictionRule).firstIn(infos)
	if evicts {
		l.log().WarnContext(ctx, "redlatch: "+warning.Message, "code", string(warning.Code))
	}
	return evicts || err == nil
}
