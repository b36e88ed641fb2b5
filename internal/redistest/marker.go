package redistest

import (
	"context"
	"strconv"
	"strings"
	"testing"
	"time"
)

// IsMarker reports whether a key is a master's marker, which stays for good.
func IsMarker(key string) bool { return strings.HasSuffix(key, "\x1fm") }

// Markers returns the markers that the server has under a prefix.
func (s *Server) Markers(tb testing.TB, prefix string) []string {
	tb.Helper()
	keys, err := s.Admin.Keys(context.Background(), prefix+"{*}\x1fm").Result()
	if err != nil {
		tb.Fatal(err)
	}
	return keys
}

// ageMarker moves the times of a marker back: its fields 4, 6, 11 and 12, unless they are 0.
const ageMarker = `
local fields = {}
for field in string.gmatch(redis.call('GET', KEYS[1]), '%S+') do fields[#fields + 1] = field end
for _, i in ipairs({4, 6, 11, 12}) do
  if fields[i] ~= '0' then fields[i] = string.format('%d', fields[i] - ARGV[1]) end
end
redis.call('PERSIST', KEYS[1])
return redis.call('SET', KEYS[1], table.concat(fields, ' '))`

// AgeMarkers has the markers under a prefix say that d has passed, which ends a pause that is
// shorter. There must be one.
func (s *Server) AgeMarkers(tb testing.TB, prefix string, d time.Duration) {
	tb.Helper()
	markers := s.Markers(tb, prefix)
	if len(markers) == 0 {
		tb.Fatalf("%s has no marker", s.Addr)
	}
	for _, key := range markers {
		if err := s.Admin.Eval(context.Background(), ageMarker, []string{key}, strconv.FormatInt(d.Milliseconds(), 10)).Err(); err != nil {
			tb.Fatal(err)
		}
	}
}
