package store

import (
	"context"
	"crypto/rand"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core/internal/batch"
	"github.com/redlatch/redlatch/core/internal/keys"
	"github.com/redlatch/redlatch/core/internal/script"
)

const (
	// With this many, even a shard that has a tenth of the keys is overlooked only
	// about once in a million probes.
	probeKeys = 128

	probeLife = 500 * time.Millisecond // of the keys that land on another shard

	// A proof is renewed before it lapses, as long as calls coincide.
	renewProofAfter = time.Minute
	trustProofFor   = 2 * time.Minute

	// The pause after a probe that proves nothing doubles between these.
	minProbePause = 10 * time.Second
	maxProbePause = 10 * time.Minute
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
	prefix string

	probing atomic.Int32 // probes under way
	stopped atomic.Bool  // no more are to begin

	mu          sync.Mutex
	provenUntil time.Time
	probeAt     time.Time
	pause       time.Duration

	// several never turns false. If it did, a small shard would only have to be
	// overlooked by one probe of many.
	several bool
}

// A finding is what a probe shows.
type finding uint8

const (
	nothing finding = iota
	onePlace
	severalPlaces
)

// isOne reports whether all keys are known to be in one place. It starts a probe if
// one is due, and does not wait for it.
func (k *keyspace) isOne() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	now := time.Now()
	if !k.several && !k.stopped.Load() && !now.Before(k.probeAt) {
		k.pause = min(max(2*k.pause, minProbePause), maxProbePause)
		k.probeAt = now.Add(k.pause)
		k.probing.Add(1)
		go func() {
			defer k.probing.Add(-1)
			var found finding
			_ = batch.Shield(func() { found = k.probe(context.Background()) })
			k.note(found, now)
		}()
	}
	return !k.several && now.Before(k.provenUntil)
}

// disprove takes the news that Redis has refused keys for being in different slots,
// as when a service is resharded after the proof.
func (k *keyspace) disprove() { k.note(severalPlaces, time.Now()) }

// note takes the finding of a probe that began at start.
func (k *keyspace) note(found finding, start time.Time) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.several = k.several || found == severalPlaces
	k.provenUntil = time.Time{}
	if found == onePlace {
		k.provenUntil, k.probeAt, k.pause = start.Add(trustProofFor), start.Add(renewProofAfter), 0
	}
}

// probe makes two tests, and it takes both to show one place.
//
// It writes random keys, each by a command that is routed on its own, and has one
// script delete them. That finds shards which share the keys by a hash, and a service
// that allows a script only one slot. But random keys can miss a small shard, and never
// meet a route by name. So it then sends a script without a key, which a proxy that
// routes by the first key has to refuse.
func (k *keyspace) probe(ctx context.Context) finding {
	start, pipe, written := time.Now(), k.client.Pipeline(), make([]string, probeKeys)
	for i := range written {
		written[i] = keys.Probe(k.prefix, rand.Text())
		pipe.Do(ctx, "psetex", written[i], probeLife.Milliseconds(), "")
	}
	deleted := pipe.Eval(ctx, script.DeleteAll, written)
	_, err := pipe.Exec(ctx)
	count, counted := deleted.Val().(int64)
	switch {
	case deleted.Err() != nil && redis.HasErrorPrefix(deleted.Err(), "CROSSSLOT"):
		return severalPlaces
	case count == probeKeys && k.servesKeylessScript(ctx):
		return onePlace
	case count < probeKeys && counted && err == nil && time.Since(start) < probeLife: // so none has expired
		return severalPlaces
	}
	return nothing
}

func (k *keyspace) servesKeylessScript(ctx context.Context) bool {
	answer, _ := batch.ReadAlone(ctx, k.client, "eval", script.Keyless, 0)
	return answer == int64(1)
}
