package rig

import (
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/internal/redistest"
)

// Take holds a lock for an hour.
func (s *Site) Take(name string) *core.Lock {
	s.Helper()
	k, err := s.Locker.TryLock(bg, name, core.WithTTL(time.Hour))
	s.OK(err)
	return k
}

// LoseLock ends a hold as a loss, and lets its holder find out.
func (s *Site) LoseLock(name string, k *core.Lock) {
	_ = s.Locker.ForceUnlock(bg, name)
	_ = k.Extend(bg, time.Hour)
}

// Held lists the names that are locked, in order.
func (s *Site) Held() string {
	var names []string
	for info, err := range s.Locker.List(bg, "") {
		if err != nil {
			s.Error(err)
		}
		names = append(names, info.Name)
	}
	slices.Sort(names)
	return strings.Join(names, " ")
}

// Waiters waits until a name has n of them.
func (s *Site) Waiters(name string, n int) {
	s.Helper()
	redistest.Await(s, "the requests wait", func() bool {
		info, _ := s.Locker.Inspect(bg, name)
		return info.Waiters == n
	})
}

// Keys returns the Site's keys, less its marker and those of a keyspace probe that is under way.
func (s *Site) Keys() []string {
	return slices.DeleteFunc(s.Redis.Keys(bg, s.Prefix+"*").Val(), func(key string) bool { return strings.HasSuffix(key, "\x1fp") || redistest.IsMarker(key) })
}

// Claim returns the Redis key of the claim on a Once key.
func (s *Site) Claim(key string) string { return s.Prefix + "once\x1f" + key }

// Record returns what Redis has for a Once key.
func (s *Site) Record(key string) string {
	for _, name := range s.Redis.Keys(bg, s.Prefix+"{*}once\x1f"+key+"\x1fr").Val() {
		return s.Redis.Get(bg, name).Val()
	}
	return ""
}

// Says waits until a key's record starts so. That is what a crash would leave.
func (s *Site) Says(key, start string) {
	s.Helper()
	redistest.Await(s, "the record of "+key+" is "+start, func() bool { return strings.HasPrefix(s.Record(key), start) })
}

// SaysNotBegun waits until a key's record says that its attempt only waits.
func (s *Site) SaysNotBegun(key string) {
	s.Helper()
	s.Says(key, "1 failed ")
}

// State returns a key's state and attempt, as in "done 1".
func (s *Site) State(key string) string {
	s.Helper()
	found, err := s.Locker.InspectOnce(bg, key)
	s.OK(err)
	return fmt.Sprint(found.State, " ", found.Attempt)
}

// Logged waits for text, since a timer's log line can follow the answer.
func (s *Site) Logged(text string) {
	s.Helper()
	redistest.Await(s, "the log has "+text, func() bool { return strings.Contains(s.Logs.String(), text) })
}

// ErrorLines counts the errors in the log.
func (s *Site) ErrorLines() int { return strings.Count(s.Logs.String(), "level=ERROR") }

// UseDefaultPrefix gives the Site a Locker without WithPrefix. It needs a Redis of its own.
func (s *Site) UseDefaultPrefix() {
	s.OK(s.Locker.Close())
	locker, err := core.New(s.Redis, core.WithTimeout(redistest.Patience), core.WithLogger(slog.New(slog.DiscardHandler)))
	s.OK(err)
	s.Locker, s.Prefix = locker, "lock:"
}

// ReadRecords reads a file in which each line is a key and its value, both quoted as in Go.
func (s *Site) ReadRecords(file string) map[string]string {
	text, err := os.ReadFile(file)
	s.OK(err)
	records := map[string]string{}
	for line := range strings.Lines(string(text)) {
		var name, value string
		_, err := fmt.Sscanf(line, "%q %q\n", &name, &value)
		s.OK(err)
		records[name] = value
	}
	return records
}
