package core

import (
	"context"
	"iter"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core/internal/batch"
	"github.com/redlatch/redlatch/core/internal/keys"
)

var globEscaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `]`, `\]`)

// List yields, in no order, each held lock whose name starts with prefix, taken
// literally. It scans every master, so it is for people and not for hot paths. A
// lock taken or released during the scan may be missed. An error ends the list.
func (l *Locker) List(ctx context.Context, prefix string) iter.Seq2[Info, error] {
	return func(yield func(Info, error) bool) {
		if err := l.list(ctx, prefix, func(info Info) bool { return yield(info, nil) }); err != nil {
			yield(Info{}, err)
		}
	}
}

func (l *Locker) list(ctx context.Context, prefix string, yield func(Info) bool) error {
	if err := l.admit(ctx); err != nil {
		return err
	}
	masters, err := bounded(ctx, l, l.masters)
	if err != nil {
		return err
	}
	match, seen := globEscaper.Replace(l.prefix+prefix)+"*", map[string]bool{}
	for _, master := range masters {
		for cursor, more := uint64(0), true; more; more = cursor != 0 {
			scan, err := bounded(ctx, l, func(ctx context.Context) (*redis.ScanCmd, error) {
				scan := master.ScanType(ctx, cursor, match, 500, "string")
				return scan, scan.Err()
			})
			if err != nil {
				return err
			}
			var found, names []string
			var ops []*batch.Op
			found, cursor = scan.Val()
			for _, key := range found {
				if name := strings.TrimPrefix(key, l.prefix); checkName(name) == nil && !seen[name] {
					seen[name] = true
					names, ops = append(names, name), append(ops, l.batch.Start(inspectOp(keys.Of(l.prefix, name))))
				}
			}
			for i, op := range ops {
				info, err := parseInfo(names[i], l.batch.Wait(ctx, nil, op))
				if err != nil || info.Mode != ModeFree && !yield(info) {
					return err
				}
			}
		}
	}
	return nil
}

func (l *Locker) masters(ctx context.Context) ([]redis.Cmdable, error) {
	cluster, ok := l.rdb.(*redis.ClusterClient)
	if !ok {
		return []redis.Cmdable{l.rdb}, nil
	}
	var mu sync.Mutex
	var masters []redis.Cmdable
	err := cluster.ForEachMaster(ctx, func(_ context.Context, master *redis.Client) error {
		mu.Lock()
		defer mu.Unlock()
		masters = append(masters, master)
		return nil
	})
	return masters, err
}

// bounded makes a go-redis call return when ctx or the Locker's timeout ends.
func bounded[T any](ctx context.Context, l *Locker, call func(context.Context) (T, error)) (zero T, _ error) {
	ctx, cancel := context.WithTimeout(ctx, l.timeout)
	defer cancel()
	var value T
	done := make(chan error, 1)
	go func() {
		var err error
		value, err = call(ctx)
		done <- err
	}()
	select {
	case err := <-done:
		if err != nil {
			return zero, unavailable(err)
		}
		return value, nil
	case <-ctx.Done():
		return zero, unavailable(ctx.Err())
	}
}
