package guard

import (
	"cmp"
	"context"
	"errors"
	"os"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core/internal/batch"
	"github.com/redlatch/redlatch/core/internal/loss"
)

const (
	// Locks share one WAIT for so long. It is there to find a master that has been deposed,
	// which takes far longer; a lock that the replicas lack is covered by the pause.
	waitEvery = 100 * time.Millisecond

	// A reply that comes later than this after a WAIT may be from a master that froze in between.
	confirmedFor = time.Second
)

// confirm returns nil if the replicas let the trip's grants stand. wait is the trip's, or nil.
func (e *escort) confirm(ctx context.Context, wait *redis.Cmd, granted bool) error {
	if !e.canWait || !granted { // without a write, WAIT shows nothing
		return nil
	}
	m := e.master
	if e.replicas == 0 {
		m.guard.mu.Lock()
		defer m.guard.mu.Unlock()
		if time.Since(m.confirmedAt) > confirmedFor {
			return errChanged
		}
		return nil
	}
	var value any
	var err error
	if wait != nil {
		value, err = wait.Result()
	}
	if acked, _ := value.(int64); m.guard.config.Cluster != nil && int(acked) < e.replicas {
		value, err = e.waitApart(ctx)
	}
	return e.noteWait(value, err)
}

// noteSilence takes the error of a trip that got no answer. If it had a WAIT, that may have outlasted
// the client's read timeout, and so counts as one that no replica answered.
func (e *escort) noteSilence(err error) {
	if e.replicas > 0 && errors.Is(err, os.ErrDeadlineExceeded) {
		_ = e.noteWait(int64(0), nil)
	}
}

// waitApart is for a Cluster client, whose own pipeline would send WAIT to any node. The grants
// go by that all the same, so that they pass its hooks. WAIT covers the writes of its own connection
// and all before them, so the marker is written anew in front of it.
func (e *escort) waitApart(ctx context.Context) (any, error) {
	m, v := e.master, e.view
	client, _ := m.address()
	rewrite := m.lookArgs(v.key, v.text, v.text, allSections[:1])
	values, err := batch.SendAlone(ctx, client, rewrite, []any{"wait", e.replicas, batch.ReplicaWait(client, m.guard.config.Timeout).Milliseconds()})
	if s, _ := readSight(values[0], nil); s.marker != v.text || s.history() != v.marker.History {
		v.stale.Store(true)
		return nil, errChanged
	}
	return values[1], err
}

// noteWait takes the reply to a WAIT, and returns nil if that is enough.
func (e *escort) noteWait(value any, err error) error {
	m, v := e.master, e.view
	m.guard.mu.Lock()
	defer m.guard.mu.Unlock()
	acked, counted := value.(int64)
	if !counted {
		if errors.As(err, new(redis.Error)) { // to be tested again, if it still is a master
			m.wait.has = false
			v.stale.Store(true)
		}
		return cmp.Or(err, batch.ErrNoReply)
	}
	if e.replicas == m.view.marker.Replicas {
		m.waited, m.acked = true, int(acked)
	}
	if int(acked) >= e.replicas {
		if e.sent.After(m.confirmedAt) {
			m.confirmedAt = e.sent
		}
		return nil
	}
	v.stale.Store(true)
	missing := v.pause(m.guard, cmp.Or(v.shortUntil, time.Now().Add(loss.ReplicaPatience)))
	missing.Cause = MissingReplica
	return missing
}
