package store

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core/internal/batch"
	"github.com/redlatch/redlatch/core/internal/keys"
)

const (
	// maxNames bounds what a scan yields at once. Its caller looks those up together, within
	// one timeout and ahead of any acquisition, and SCAN's COUNT is only a hint.
	maxNames = 128

	maxPasses = 4 // of one scan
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

// scan yields the keys in which this glob matches what follows the Store's prefix.
//
// A cursor means nothing to another process, which has its keys in another order and would
// skip some without a word. So the scan begins anew if a master may have been replaced.
func (s *Store) scan(ctx context.Context, glob string) iter.Seq2[[]string, error] {
	match := globEscaper.Replace(s.config.Prefix) + glob
	return func(yield func([]string, error) bool) {
		var err error
		for range maxPasses {
			err = s.scanMasters(ctx, match, func(names []string) bool { return yield(names, nil) })
			if !errors.Is(err, errBrokenOff) {
				break
			}
		}
		if err != nil && !errors.Is(err, errEnough) {
			yield(nil, err)
		}
	}
}

// scanMasters makes one pass over all masters.
func (s *Store) scanMasters(ctx context.Context, match string, yield func([]string) bool) error {
	masters, err := bounded(ctx, s, s.masters)
	if err != nil {
		return err
	}
	for _, master := range masters {
		if err := s.scanMaster(ctx, master, match, yield); err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) scanMaster(ctx context.Context, master redis.UniversalClient, match string, yield func([]string) bool) error {
	first, err := s.identify(ctx, master)
	if err != nil {
		return err
	}
	if first.replica && s.kind == cluster {
		return errReplaced
	}
	for cursor := "0"; ; {
		p, err := s.fetchPage(ctx, master, match, cursor, first)
		if err != nil {
			return err
		}
		for names := range slices.Chunk(p.names, maxNames) {
			if !yield(names) {
				return errEnough
			}
		}
		if p.next == "0" {
			return nil
		}
		cursor = p.next
	}
}

// fetchPage returns the last page only if master is still the one that gave the first.
func (s *Store) fetchPage(ctx context.Context, master redis.UniversalClient, match, cursor string, first identity) (page, error) {
	// If it has not told who it is, a failure is the only sign of another process.
	send, blind := batch.ReadAlone, first.process == "" && cursor != "0"
	if blind {
		send = batch.SendAlone
	}
	p, err := bounded(ctx, s, func(ctx context.Context) (page, error) {
		// go-redis's typed SCAN would show a reply that a hook has dropped as an empty
		// last page.
		answer, err := send(ctx, master, "scan", cursor, "match", match, "count", 500, "type", "string")
		if err != nil {
			return page{}, err
		}
		return s.readPage(answer)
	})
	if err != nil && blind && ctx.Err() == nil {
		return page{}, fmt.Errorf("%w: %w", errBrokenOff, err)
	}
	if err != nil || p.next != "0" || first.process == "" {
		return p, err
	}
	last, err := s.identify(ctx, master)
	if err == nil && last != first {
		err = errReplaced
	}
	return p, err
}

type page struct {
	next  string // the cursor
	names []string
}

func (s *Store) readPage(answer any) (page, error) {
	reply, _ := answer.([]any)
	if len(reply) != 2 {
		return page{}, batch.ErrNoReply
	}
	var p page
	p.next, _ = reply[0].(string)
	found, _ := reply[1].([]any)
	for _, item := range found {
		key, _ := item.(string)
		p.names = append(p.names, strings.TrimPrefix(key, s.config.Prefix))
	}
	return p, nil
}

func (s *Store) masters(ctx context.Context) ([]redis.UniversalClient, error) {
	switch s.kind {
	case single:
		return []redis.UniversalClient{s.client}, nil
	case cluster:
		nodes, err := batch.Retry(ctx, func() ([]*redis.Client, error) { return batch.Masters(ctx, s.client.(*redis.ClusterClient)) })
		masters := make([]redis.UniversalClient, len(nodes))
		for i, node := range nodes {
			masters[i] = node
		}
		return masters, err
	default:
		return nil, ErrCannotScan
	}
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
