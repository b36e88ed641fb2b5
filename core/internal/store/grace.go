package store

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redlatch/redlatch/core/internal/batch"
	"github.com/redlatch/redlatch/core/internal/keys"
	"github.com/redlatch/redlatch/core/internal/script"
	"github.com/redlatch/redlatch/internal/bridge"
)

// Under a failover grace a master grants only if the call names its replication id as
// trusted. An id is trusted once it has existed for the whole grace. Every holder whose key
// that master lacks was granted before, on another, and has heard by then.
//
//	        a master withholds          Redis's marker          a master withholds, and
//	        a grant, and gives it       has answered, or not    the grace is over
//	unknown ──────────────────► sighted ───────────────► dated ─────────────────► trusted
//
// An id existed when this process first saw it, and that alone would be safe. The marker
// says when any process did. So all end a grace together, and a new one need not wait.

// graces is what a Store knows of its masters' ids.
type graces struct {
	trusted atomic.Pointer[string] // the script's TRUSTED

	mu        sync.Mutex  // guards sightings, and all in them that changes
	sightings []*sighting // oldest first
}

type sighting struct {
	id       string
	dated    chan struct{} // closed when the first call to the marker has ended
	nowDated func()        // closes it, once

	since     time.Time // Invariant: the id existed by then.
	asked     bool      // the marker has answered, or is being asked
	announced bool      // as a grace that has begun
	trusted   bool
}

// A GraceError says that a master grants nothing until a time.
type GraceError struct {
	Master string // its id
	Ends   time.Time
}

func (e GraceError) Error() string {
	return fmt.Sprintf("its master is new, and grants nothing for another %v (WithFailoverGrace)", e.GraceLeft().Round(time.Millisecond))
}

// GraceLeft is how long that is from now.
func (e GraceError) GraceLeft() time.Duration { return max(0, time.Until(e.Ends)) }

// trustedIDs is the last argument of every script call.
func (g *graces) trustedIDs() string {
	if ids := g.trusted.Load(); ids != nil {
		return *ids
	}
	return ""
}

// Grace returns the grace of a master that has withheld a grant. If that is over, the master
// is trusted from now on, and worth asking again. It may wait for Redis, until ctx ends or
// stop is closed.
func (s *Store) Grace(ctx context.Context, stop <-chan struct{}, id string) (_ GraceError, over bool) {
	seen := s.sight(id)
	s.date(seen)
	select {
	case <-seen.dated:
	case <-ctx.Done():
	case <-stop:
	}
	select {
	case <-seen.dated:
	default:
		return s.wholeGrace(id), false
	}

	g := &s.graces
	g.mu.Lock()
	grace := GraceError{id, seen.since.Add(s.config.Grace)}
	over = grace.GraceLeft() == 0
	begins, finishes := !over && !seen.announced, over && seen.announced && !seen.trusted
	seen.announced = seen.announced || begins
	if over && !seen.trusted {
		seen.trusted = true
		g.publish()
	}
	g.mu.Unlock()

	if begins || finishes {
		s.config.OnGrace(id, grace.GraceLeft(), over)
	}
	return grace, over
}

// InGrace reports whether any master is known to be in its grace.
func (s *Store) InGrace() bool {
	g := &s.graces
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.ContainsFunc(g.sightings, func(seen *sighting) bool { return time.Since(seen.since) < s.config.Grace })
}

// wholeGrace is the longest that a grace which is under way can last.
func (s *Store) wholeGrace(id string) GraceError {
	return GraceError{id, time.Now().Add(s.config.Grace)}
}

// publish makes the script's argument anew. g.mu must be held.
func (g *graces) publish() {
	ids := ""
	for _, seen := range g.sightings {
		if seen.trusted {
			ids += seen.id + " "
		}
	}
	g.trusted.Store(&ids)
}

// sight returns what is known of an id.
func (s *Store) sight(id string) *sighting {
	g := &s.graces
	g.mu.Lock()
	if i := slices.IndexFunc(g.sightings, func(seen *sighting) bool { return seen.id == id }); i >= 0 {
		defer g.mu.Unlock()
		return g.sightings[i]
	}
	fresh := &sighting{id: id, dated: make(chan struct{}), since: time.Now()}
	fresh.nowDated = sync.OnceFunc(func() { close(fresh.dated) })
	var reminders []Command
	for _, seen := range g.sightings { // the new master may be the marker's, and have lost it
		reminders = append(reminders, s.mark(seen.id, time.Since(seen.since)).JustInCase())
	}
	g.sightings = append(g.sightings[max(0, len(g.sightings)+1-script.MaxIDs):], fresh)
	g.mu.Unlock()

	for _, reminder := range reminders {
		reminder.Go()
	}
	return fresh
}

// date asks the marker about an id, in the background, until that has answered once.
func (s *Store) date(seen *sighting) {
	g := &s.graces
	g.mu.Lock()
	asked, age := seen.asked, time.Since(seen.since)
	seen.asked = true
	g.mu.Unlock()
	if asked {
		return
	}
	s.mark(seen.id, age).GoThen(func(reply Reply) {
		g.mu.Lock()
		defer g.mu.Unlock()
		if since := time.Now().Add(-reply.age); since.Before(seen.since) {
			seen.since = since
		}
		seen.asked = reply.Outcome == Done
		seen.nowDated()
	})
}

// mark tells the marker how long an id has been known here. It is Done, with how long it has
// been known anywhere.
func (s *Store) mark(id string, age time.Duration) Command {
	return s.command(batch.Acquire, []string{keys.Marker(s.config.Prefix)}, readAge, "sight", id, strconv.FormatInt(age.Milliseconds(), 10))
}

// readAge reads 1 more than a difference of two whole milliseconds, which may be 1 too high.
func readAge(raw batch.Reply) Reply {
	if raw.Number < 1 {
		return Reply{}
	}
	return Reply{Outcome: Done, age: time.Duration(max(0, raw.Number-2)) * time.Millisecond}
}

// readWithheld reads a master's id, the name's state, and a ticket or 0. With no id, the
// second is why.
func readWithheld(list []string) Reply {
	if list[0] == "" {
		return Reply{Err: bridge.AnsweredError("WithFailoverGrace needs master_replid from INFO in a script: " + list[1])}
	}
	reply := Reply{Withheld: list[0], HeldByOther: list[1] == "held", Free: list[1] == "free"}
	reply.Ticket, _ = strconv.ParseInt(list[2], 10, 64)
	switch {
	case reply.Ticket > 0:
		reply.Outcome = Queued
	case reply.HeldByOther:
		reply.Outcome = Refused
	}
	return reply
}
