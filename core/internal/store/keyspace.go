package store

import (
	"context"
	"crypto/rand"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core/internal/keys"
	"github.com/redlatch/redlatch/core/internal/script"
)

const (
	// With this many, even a shard that has a tenth of the keys is overlooked only
	// about once in a million probes.
	probeKeys = 128

	probeLife = 500 * time.Millisecond // of the keys that land on another shard

	// How long a probe's result is kept, by whether it found one keyspace.
	trustOneFor  = time.Minute
	probeAgainIn = 10 * time.Second
)

// keyspace knows whether a script call may carry several names.
//
// A script runs where its first key lives. One address can stand for many servers,
// as with twemproxy or Envoy, and there the script would look for the other names on
// the wrong one, find them free, and grant them. No such proxy announces itself, so
// the property is tested. Until it is proven each name has its own call, which is
// slower and always right.
type keyspace struct {
	client redis.UniversalClient
	kind   clientKind
	prefix string

	mu      sync.Mutex
	one     bool
	probeAt time.Time
}

// isOne reports whether all keys are known to be in one place. When that is due, one
// caller probes, and the others go by the last result meanwhile.
func (k *keyspace) isOne(ctx context.Context) bool {
	if k.kind != single {
		return false
	}
	k.mu.Lock()
	one, due := k.one, !time.Now().Before(k.probeAt)
	if due {
		k.probeAt = time.Now().Add(probeAgainIn)
	}
	k.mu.Unlock()
	if !due {
		return one
	}

	one = k.probe(ctx)
	k.mu.Lock()
	defer k.mu.Unlock()
	k.one = one
	if one {
		k.probeAt = time.Now().Add(trustOneFor)
	}
	return one
}

// probe writes random keys, each by a command that is routed on its own, and has one
// script delete them. Only if that finds them all are they in one place.
func (k *keyspace) probe(ctx context.Context) bool {
	pipe, written := k.client.Pipeline(), make([]string, probeKeys)
	for i := range written {
		written[i] = keys.Probe(k.prefix, rand.Text())
		pipe.Do(ctx, "psetex", written[i], probeLife.Milliseconds(), "")
	}
	deleted := pipe.Eval(ctx, script.DeleteAll, written)
	_, _ = pipe.Exec(ctx) // any failure shows in the count
	return deleted.Val() == int64(probeKeys)
}
