package store

import (
	"strings"
	"sync"

	"github.com/redlatch/redlatch/core/internal/batch"
)

// handOffs are those that the script has broken off, so as not to block Redis, and
// that this Store carries on. Should it fail to, the next waiter's re-check does.
type handOffs struct {
	mu sync.Mutex

	// again has the lock keys for which a serve is on its way. It is true if another
	// is to follow, since some reply has shown unfinished work meanwhile.
	again map[string]bool
}

// carryOn takes the keys of an operation that has left a hand-off unfinished.
func (s *Store) carryOn(keys []string) {
	h, key := &s.handOffs, keys[0]
	h.mu.Lock()
	_, serving := h.again[key]
	h.again[key] = serving
	h.mu.Unlock()
	if !serving {
		s.serve(key)
	}
}

func (s *Store) serve(key string) {
	name := s.Keys(strings.TrimPrefix(key, s.config.Prefix))
	s.onName(batch.Release, name, "", readDone, "serve").GoThen(func(Reply) {
		h := &s.handOffs
		h.mu.Lock()
		again := h.again[key]
		h.again[key] = false
		if !again {
			delete(h.again, key)
		}
		h.mu.Unlock()
		if again {
			s.serve(key)
		}
	})
}
