//go:build unix

package faults

import (
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

func evicting(policy string) []string { return []string{"maxmemory 8mb", "maxmemory-policy " + policy} }

// evict has a cache share the one server, and fill it until each of a stake's leases and records has
// been evicted. The cache's entries then expire, which makes room.
func (s *suite) evict() {
	server := s.Nodes[0]
	st := s.newStake(server)
	s.place(st)
	var left []string
	for _, w := range st.holds {
		left = append(left, "lock:"+w.name)
	}
	for _, key := range st.keys {
		records, err := server.Admin.Keys(bg, "lock:*"+claimOf(key)+"\x1fr").Result()
		if s.ok(err); len(records) != 1 {
			s.Fatalf("%s has the records %q", key, records)
		}
		left = append(left, records[0])
	}

	entry := strings.Repeat("x", 128<<10)
	s.lose(st, server, 0, func() {
		s.await("the stake is evicted", func() bool {
			for range 32 {
				if err := server.Admin.Set(bg, s.unique("cache:"), entry, 2*time.Second).Err(); !redis.HasErrorPrefix(err, "OOM") {
					s.ok(err)
				}
			}
			left = slices.DeleteFunc(left, func(key string) bool {
				n, err := server.Admin.Exists(bg, key).Result() // which does not count as a use
				s.ok(err)
				return n == 0
			})
			return len(left) == 0
		})
	})
	s.askAgain(st)
}
