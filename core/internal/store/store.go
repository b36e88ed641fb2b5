// Package store is Redis in the lock's words. It spells the script's operations as
// typed commands, reads their replies as named outcomes, listens for hand-offs,
// scans for locks, and knows what kind of client and server it has been given.
package store

import (
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core/internal/batch"
	"github.com/redlatch/redlatch/core/internal/guard"
	"github.com/redlatch/redlatch/core/internal/keys"
	"github.com/redlatch/redlatch/core/internal/script"
)

// Life is how long a waiting Locker counts as alive after its last call on a name.
// A lock that is handed to one of its waiters is leased for no longer.
const Life = script.Life

// Config is a Locker's settings for Redis.
type Config struct {
	Prefix   string
	Timeout  time.Duration
	Replicas int
	Guard    guard.Settings
}

// A Store is one Locker's way to Redis. It is safe for concurrent use.
type Store struct {
	config   Config
	client   redis.UniversalClient
	kind     clientKind
	channel  string
	batch    *batch.Batcher
	keyspace keyspace
	handOffs handOffs
	fetches  fetches
	guard    *guard.Guard

	reloadedAt atomic.Pointer[time.Time]
}

// New returns a Store, or an error that says why the client cannot be used. It does
// not contact Redis.
func New(client redis.UniversalClient, config Config) (*Store, error) {
	kind, err := kindOf(client)
	if err != nil {
		return nil, err
	}
	if !kind.showsNodes() && config.Replicas > 0 {
		return nil, errReplicas
	}
	s := &Store{
		config: config, client: client, kind: kind,
		channel:  keys.Channel(config.Prefix, uuid.NewString()),
		keyspace: keyspace{client: client, prefix: config.Prefix},
		handOffs: handOffs{again: map[string]bool{}},
		fetches:  fetches{byRecord: map[fetchID]*fetch{}},
	}
	cluster, _ := client.(*redis.ClusterClient)
	s.guard = s.newGuard(cluster)
	s.batch = batch.New(batch.Config{
		Client: client, Cluster: cluster, Reload: s.reload, Script: script.Source, Guard: s.guard,
		OneKeyspace: s.OneKeyspace, CrossSlot: s.keyspace.disprove, Unfinished: s.carryOn,
		Timeout: config.Timeout, Replicas: config.Replicas,
	})
	return s, nil
}

// OneKeyspace reports whether commands on different names may share a script call.
func (s *Store) OneKeyspace() bool { return s.kind == single && s.keyspace.isOne() }

// Keys returns the keys of a name.
func (s *Store) Keys(name string) keys.Set { return keys.Of(s.config.Prefix, name) }

// Channel is where this Store hears of its hand-offs.
func (s *Store) Channel() string { return s.channel }

// Quiet reports whether no command is on its way to Redis or back, renewals aside.
func (s *Store) Quiet() bool { return s.batch.Quiet() && s.keyspace.probing.Load() == 0 }

// Pending is how many commands are on their way to Redis or back, renewals aside.
func (s *Store) Pending() int { return s.batch.Pending() }

// StopLingering has the Store keep no goroutine, from now on, while it has no command.
func (s *Store) StopLingering() {
	s.keyspace.stopped.Store(true)
	s.batch.StopLingering()
}
