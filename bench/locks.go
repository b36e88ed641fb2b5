package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/bsm/redislock"
	"github.com/google/uuid"
	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core"
)

// This file has the rivals of the races for locks.

const byHand = "by hand"

// A use is a race's work on a Locker.
type use func(*core.Locker) step

func (u use) rival(name string, opts ...core.Option) rival {
	return rival{name, aside, func(s *session) (step, error) { return u(s.locker(opts...)), nil }}
}

// against returns redlatch, and then the others.
func (u use) against(others ...[]rival) []rival {
	return append([]rival{u.rival(ours)}, slices.Concat(others...)...)
}

// eachWay returns a rival for each way to use go-redis that is ever the fastest with many callers.
func eachWay(name string, of kind, on func(redis.UniversalClient) step) (all []rival) {
	for _, w := range []way{direct, pipelined, unordered} {
		all = append(all, rival{name + w.suffix, of, func(s *session) (step, error) { return on(s.redis(w)), nil }})
	}
	return all
}

func unguarding(u use) []rival {
	return u.against([]rival{u.rival("WithoutLossGuard", core.WithoutLossGuard())})
}

func locking(further ...rival) (all []rival) {
	for _, who := range contestants {
		all = append(all, rival{who.name, who.kind, func(s *session) (step, error) {
			lock, err := who.open(s)
			return func(ctx context.Context, worker int) error {
				unlock, err := lock(ctx, "order:"+strconv.Itoa(worker))
				if err != nil {
					return err
				}
				return unlock()
			}, err
		}})
	}
	return append(all, further...)
}

// pipelinedLimit is no lock. It is what the same two round trips give when they carry the least
// that they can, and no caller has to be woken: four workers each stand for a quarter of the callers.
var pipelinedLimit = rival{"the limit: pipelined SET and DEL", aside, func(s *session) (step, error) {
	const workers = 4
	rdb, names := s.redis(direct), cartsOf("lock:", s.callers/workers)
	s.callers, s.weight = workers, s.callers/workers
	return func(ctx context.Context, worker int) error {
		return errors.Join(
			pipelineEach(ctx, rdb, names[worker], func(p redis.Pipeliner, key string) { p.SetNX(ctx, key, "token", lease) }),
			pipelineEach(ctx, rdb, names[worker], func(p redis.Pipeliner, key string) { p.Del(ctx, key) }))
	}, nil
}}

func pipelineEach(ctx context.Context, rdb redis.UniversalClient, keys []string, queue func(redis.Pipeliner, string)) error {
	_, err := rdb.Pipelined(ctx, func(p redis.Pipeliner) error {
		for _, key := range keys {
			queue(p, key)
		}
		return nil
	})
	return err
}

// cartsOf returns n names for each worker.
func cartsOf(prefix string, n int) (names [crowdOf][]string) {
	for worker := range names {
		for i := range n {
			names[worker] = append(names[worker], fmt.Sprintf("%ssku:%d-%d", prefix, worker, i))
		}
	}
	return names
}

func lockAll(n int, fenced bool, opts ...core.LockOption) use {
	return func(l *core.Locker) step {
		names := cartsOf("", n)
		return func(ctx context.Context, worker int) error {
			k, err := l.LockAll(ctx, names[worker], opts...)
			if err != nil {
				return err
			}
			for i := 0; fenced && i < n && err == nil; i++ {
				_, err = k.FenceOf(ctx, names[worker][i])
			}
			return errors.Join(err, k.Unlock(ctx))
		}
	}
}

// obtainMulti has a pipeline of INCRs for its fences, which does not check that the lock is held.
func obtainMulti(n int, fenced bool) func(redis.UniversalClient) step {
	return func(rdb redis.UniversalClient) step {
		locks, keys := redislock.New(rdb), cartsOf("lock:", n)
		return func(ctx context.Context, worker int) error {
			k, err := locks.ObtainMulti(ctx, keys[worker], lease, nil)
			if err != nil {
				return err
			}
			if fenced && n == 1 {
				err = rdb.Incr(ctx, keys[worker][0]+":fence").Err()
			} else if fenced {
				err = pipelineEach(ctx, rdb, keys[worker], func(p redis.Pipeliner, key string) { p.Incr(ctx, key+":fence") })
			}
			return errors.Join(err, k.Release(ctx))
		}
	}
}

func carts(n int) []rival {
	return lockAll(n, false).against(eachWay(bsm, peer, obtainMulti(n, false)))
}

func fencing(n int) []rival {
	return lockAll(n, true).against(eachWay(bsm+" and INCR", peer, obtainMulti(n, true)))
}

// scatteredCarts is for where a script may take only one slot, so that ObtainMulti fails. The
// rival sends all its SETs at once, and so two equal carts can both lose.
func scatteredCarts(n int) []rival {
	atOnce := func(s *session) (step, error) {
		rdb, keys := s.redis(direct), cartsOf("lock:", n)
		return func(ctx context.Context, worker int) error {
			token := uuid.NewString()
			return errors.Join(
				pipelineEach(ctx, rdb, keys[worker], func(p redis.Pipeliner, key string) { p.SetNX(ctx, key, token, lease) }),
				pipelineEach(ctx, rdb, keys[worker], func(p redis.Pipeliner, key string) { compareAndDelete.EvalSha(ctx, p, []string{key}, token) }))
		}, compareAndDelete.Load(context.Background(), rdb).Err()
	}
	return lockAll(n, false).against([]rival{
		lockAll(n, false, core.WithWait(0)).rival(ours + ", WithWait(0)"),
		{"plain recipe, pipelined", handWritten, atOnce},
	})
}

// joinSet admits a holder to a sorted set of leases, up to a limit or 0. It knows no other mode, and no queue.
var joinSet = redis.NewScript(`
local time = redis.call('TIME')
local now, limit = time[1] * 1000 + math.floor(time[2] / 1000), tonumber(ARGV[3])
redis.call('ZREMRANGEBYSCORE', KEYS[1], 0, now)
if limit > 0 and redis.call('ZCARD', KEYS[1]) >= limit then return 0 end
redis.call('ZADD', KEYS[1], now + ARGV[2], ARGV[1])
return redis.call('PEXPIRE', KEYS[1], ARGV[2])`)

// sharing spreads the callers over so many names.
func sharing(mode core.LockOption, limit, names int) []rival {
	return use(func(l *core.Locker) step {
		return func(ctx context.Context, worker int) error {
			k, err := l.Lock(ctx, "doc:"+strconv.Itoa(worker%names), mode)
			if err != nil {
				return err
			}
			return k.Unlock(ctx)
		}
	}).against(eachWay("sorted set", handWritten, func(rdb redis.UniversalClient) step {
		return func(ctx context.Context, worker int) error {
			key, token := "doc:"+strconv.Itoa(worker%names), uuid.NewString()
			if err := granted(joinSet.Run(ctx, rdb, []string{key}, token, lease.Milliseconds(), limit).Bool()); err != nil {
				return err
			}
			return rdb.ZRem(ctx, key, token).Err()
		}
	}))
}
