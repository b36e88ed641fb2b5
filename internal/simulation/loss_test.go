package simulation

import (
	"maps"
	"slices"
	"time"
)

type lossKind string

const (
	flush     lossKind = "flush"         // all keys go; ids and connections stay
	restart   lossKind = "empty restart" // all keys, ids, scripts and connections go
	promotion lossKind = "promotion"     // as a restart, but the keys go back to a snapshot
)

// A loss is Redis forgetting what it has acknowledged.
type loss struct {
	kind lossKind
	at   instant
	lag  time.Duration // of a promoted replica; it reaches back to the loss before at most
}

// loseAll carries out the plan's losses, each at its time.
func (r *observedRedis) loseAll() {
	for _, l := range r.plan.losses {
		var kept snapshot
		if l.kind == promotion {
			r.sleepUntil(l.at - l.lag)
			kept = r.snapshot()
		}
		r.sleepUntil(l.at)
		r.lose(l.kind, kept)
	}
}

func (r *observedRedis) snapshot() snapshot {
	r.mu.Lock()
	defer r.mu.Unlock()
	saved, err := r.master.save()
	r.must(err)
	return saved
}

// lose leaves Redis with what was kept, and writes that down as a step of every name.
func (r *observedRedis) lose(kind lossKind, kept snapshot) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.must(r.master.load(kept))
	if kind != flush {
		r.master.replace(kind == promotion)
		r.flushScripts()
	}
	for _, name := range slices.Collect(maps.Keys(r.history.steps)) {
		s := r.look(name)
		s.loss, s.cmd.sent = kind, s.at
		r.history.steps[name] = append(r.history.steps[name], s)
	}
	r.noteMarker(watch{loss: kind})
}
