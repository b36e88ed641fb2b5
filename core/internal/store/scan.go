package store

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core/internal/batch"
	"github.com/redlatch/redlatch/core/internal/keys"
)

const (
	maxPasses = 4                      // of one scan
	passPause = 100 * time.Millisecond // doubles. It lets the news of a failover get round.
)

var (
	errBrokenOff = errors.New("the scan was broken off")
	errReplaced  = fmt.Errorf("%w by a restart or a failover", errBrokenOff)
	errEnough    = errors.New("the caller wants no more")
)

var globEscaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `]`, `\]`)

// ScanLocks yields, a few at a time, the string keys on every master that start with the
// Store's prefix and then this one. They come without the Store's, and may come
// twice. An error ends it.
func (s *Store) ScanLocks(ctx context.Context, prefix string) iter.Seq2[[]string, error] {
	return s.scan(ctx, globEscaper.Replace(prefix)+"*")
}

// ScanRecords is ScanLocks for the Once keys that have a record. It yields keys that
// [keys.OnceKey] reads, among others.
func (s *Store) ScanRecords(ctx context.Context, prefix string) iter.Seq2[[]string, error] {
	return s.scan(ctx, keys.RecordPattern(globEscaper.Replace(prefix)))
}

// scan yields the keys in which this glob matches what follows the Store's prefix. It begins
// anew if a master may have been replaced.
func (s *Store) scan(ctx context.Context, glob string) iter.Seq2[[]string, error] {
	match := globEscaper.Replace(s.config.Prefix) + glob
	return func(yield func([]string, error) bool) {
		use := func(names []string) bool { return yield(names, nil) }
		err := s.scanMasters(ctx, match, use)
		for pass := 1; pass < maxPasses && errors.Is(err, errBrokenOff); pass++ {
			select {
			case <-time.After(passPause << (pass - 1)):
				err = s.scanMasters(ctx, match, use)
			case <-ctx.Done():
				err = ctx.Err()
			}
		}
		if err != nil && !errors.Is(err, errEnough) {
			yield(nil, err)
		}
	}
}

// scanMasters makes one pass over all masters.
func (s *Store) scanMasters(ctx context.Context, match string, yield func([]string) bool) error {
	switch s.kind {
	case single:
		_, err := s.scanServer(ctx, s.client, match, yield)
		return err
	case cluster:
		return s.scanCluster(ctx, match, yield)
	default:
		return ErrCannotScan
	}
}

// A reading is what is known of a master that was read to its end.
type reading struct {
	identity identity
	hadSlots bool
}

func (s *Store) scanCluster(ctx context.Context, match string, yield func([]string) bool) error {
	masters, err := bounded(ctx, s, s.currentMasters)
	if err != nil {
		return err
	}
	read := map[*redis.Client]reading{}
	for master := range masters {
		hadSlots := s.mayHaveSlots(ctx, master)
		switch id, err := s.scanServer(ctx, master, match, yield); {
		case err == nil:
			read[master] = reading{id, hadSlots}
		case errors.Is(err, errEnough) || ctx.Err() != nil:
			return err
		case s.mayHaveSlots(ctx, master): // on Redis 7.0, go-redis also lists one that has died and been replaced
			return s.unlessReplaced(ctx, master, err)
		}
	}
	// Slots may have passed to an heir meanwhile, or back to a master that was left out.
	masters, err = bounded(ctx, s, s.currentMasters)
	for master := range masters {
		if !s.stillStands(ctx, master, read[master]) && s.mayHaveSlots(ctx, master) {
			return errReplaced
		}
	}
	return err
}

// unlessReplaced returns a master's failure, or errReplaced if its slots are another's by now.
func (s *Store) unlessReplaced(ctx context.Context, master *redis.Client, failure error) error {
	if now, err := bounded(ctx, s, s.currentMasters); err == nil && (!now[master] || !s.mayHaveSlots(ctx, master)) {
		return errReplaced
	}
	return failure
}

// stillStands reports whether a reading covers what the master has now. One that has taken
// over since has another identity. Where it does not tell, the sign is that it had no slots.
func (s *Store) stillStands(ctx context.Context, master *redis.Client, r reading) bool {
	if r.identity.process != "" {
		if now, _ := s.identify(ctx, master); now.process != "" {
			return now == r.identity
		}
	}
	return r.hadSlots
}

// currentMasters reloads the topology, and returns the set of its masters.
func (s *Store) currentMasters(ctx context.Context) (map[*redis.Client]bool, error) {
	nodes, err := batch.Retry(ctx, func() ([]*redis.Client, error) { return batch.Masters(ctx, s.client.(*redis.ClusterClient)) })
	masters := map[*redis.Client]bool{}
	for _, node := range nodes {
		masters[node] = true
	}
	return masters, err
}

// mayHaveSlots goes by the topology that the client has, so it takes no I/O.
func (s *Store) mayHaveSlots(ctx context.Context, node *redis.Client) bool {
	for slot := range keys.Slots {
		if owner, err := s.client.(*redis.ClusterClient).MasterForKey(ctx, keys.Tag(slot)); err != nil || owner == node {
			return true
		}
	}
	return false
}

// bounded makes a go-redis call return when ctx or the Store's timeout ends.
func bounded[T any](ctx context.Context, s *Store, call func(context.Context) (T, error)) (zero T, _ error) {
	ctx, cancel := context.WithTimeout(ctx, s.config.Timeout)
	defer cancel()
	var value T
	var err error
	returned := make(chan error, 1)
	go func() { returned <- batch.Shield(func() { value, err = call(ctx) }) }()
	select {
	case panicked := <-returned:
		if panicked != nil {
			return zero, panicked
		}
		return value, err
	case <-ctx.Done():
		return zero, ctx.Err()
	}
}
