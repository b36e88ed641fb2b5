package store

import (
	"strings"
	"time"

	"github.com/redlatch/redlatch/core/internal/batch"
	"github.com/redlatch/redlatch/core/internal/guard"
	"github.com/redlatch/redlatch/core/internal/keys"
)

// tickLife is how long the last tick is kept beyond its interval. That covers a clock that is set
// back, and a deploy that lengthens the interval.
const tickLife = 24 * time.Hour

// A Tick is what the holder of a job's lock is told.
type Tick struct {
	Due  time.Time     // if it is Granted, on Redis's clock
	Next time.Duration // from the reply until the next is due, at most

	// Doubtful says that it was due before the master may have lost data, and so may have begun then.
	Doubtful bool
}

// BeginTick is Granted if the token has begun the tick that is due, Done if another has, and Refused
// if it does not hold the name or the master is paused. The interval is in whole milliseconds.
// A tick that one of the idle tokens has begun counts as not begun.
func (s *Store) BeginTick(name keys.Set, token string, interval time.Duration, idle []string) Command {
	read := func(raw batch.Reply) Reply {
		at := time.Duration(raw.Number) * time.Millisecond
		switch {
		case at < 0:
			return Reply{Outcome: Done, Tick: &Tick{Next: -at}}
		case at == 0:
			return readGranted(raw)
		}
		due := at.Truncate(interval).Milliseconds()
		return Reply{Outcome: Granted, Tick: &Tick{time.UnixMilli(due), interval - at%interval, due < guard.KeptSince(raw)}}
	}
	return s.onName(batch.Acquire, name, name.Tick(), read, "tick", token, millis(interval), millis(interval+tickLife), strings.Join(idle, " ")).at(batch.Claiming).durable()
}
