package batch

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core/internal/script"
)

// result is what one attempt at an Op came to.
type result struct {
	Reply
	retry bool
	alone bool
	askAt *string
	next  bool          // it did nothing, and goes on to another lane
	node  *redis.Client // of that lane, if located
}

// command is a call that go-redis sends once. Its own retries would hide an
// unanswered attempt.
type command struct{ *redis.Cmd }

func (command) NoRetry() bool { return true }

var digest = redis.NewScript(script.Source).Hash()

// send makes one attempt at ops, and puts what came of each in results.
func (b *Batcher) send(ctx context.Context, to route, ops []*Op, results []result) {
	if b.cluster != nil && to.node == nil {
		b.locate(ctx, to, ops, results)
		return
	}
	b.exchange(ctx, to, ops, results, false)

	// A Redis that lacks the script ran nothing. EVAL both runs and caches it.
	var again []*Op
	var places []int
	for i := range results {
		if results[i].Err != nil && redis.HasErrorPrefix(results[i].Err, "NOSCRIPT") {
			again, places = append(again, ops[i]), append(places, i)
		}
	}
	if len(again) > 0 {
		second := make([]result, len(again))
		b.exchange(ctx, to, again, second, true)
		for i, res := range second {
			results[places[i]] = res
		}
	}
	if b.cluster != nil && slices.ContainsFunc(results, func(r result) bool { return r.retry }) {
		b.cluster.ReloadState(ctx)
	}
}

// exchange sends ops in one round trip. Every command carries its own error.
func (b *Batcher) exchange(ctx context.Context, to route, ops []*Op, results []result, withSource bool) {
	client, perCall := b.rdb, len(ops)
	if b.cluster != nil || to.plain { // on Cluster a call may touch one slot only
		perCall = 1
	}
	if b.cluster != nil && to.durable {
		client = to.node // a Cluster pipeline would send WAIT to any node
	}
	calls := make([]command, len(ops)/perCall)
	for i := range calls {
		if op := ops[i]; to.plain {
			calls[i] = command{redis.NewCmd(ctx, "set", op.Keys[0], op.Args[1], "nx", "px", op.Args[3])}
		} else {
			calls[i] = b.call(ctx, ops[i:i+perCall], withSource)
		}
	}
	var wait *redis.Cmd
	if len(calls) == 1 && !to.durable && to.class != Renew {
		_ = client.Process(ctx, calls[0])
	} else {
		// Pipelines have a pool of their own, so renewals go on when the
		// application has every other connection.
		pipe := client.Pipeline()
		for i, call := range calls {
			if to.durable && ops[i].askAt.Load() != nil {
				pipe.Do(ctx, "asking")
			}
			_ = pipe.Process(ctx, call)
		}
		if to.durable {
			wait = pipe.Do(ctx, "wait", b.replicas, max(1, min(b.timeout/2, 500*time.Millisecond).Milliseconds()))
		}
		_, _ = pipe.Exec(ctx)
	}

	for i := range results {
		reply, err := calls[i/perCall].Result()
		switch replies, each := reply.([]any); {
		case to.plain && err == nil:
			results[i].N = 1
		case to.plain && errors.Is(err, redis.Nil):
			results[i].next = true
		case err != nil:
			results[i] = failure(err)
			if !results[i].retry && perCall > 1 && !errors.Is(err, redis.ErrClosed) && !redis.HasErrorPrefix(err, "NOSCRIPT") {
				// One op's keys can get the whole call refused, by an ACL for one.
				results[i].retry, results[i].alone = true, true
			}
		case !each:
			results[i] = decode(reply)
		case len(replies) != perCall:
			results[i].Err, results[i].Doubt = fmt.Errorf("got %d replies to %d operations", len(replies), perCall), true
		default:
			results[i] = decode(replies[i%perCall])
		}
		if wait != nil && results[i].N > 0 {
			if n, err := wait.Int(); n < b.replicas {
				err = errors.Join(fmt.Errorf("%d of %d replicas confirmed the write", n, b.replicas), err)
				results[i] = result{Reply: Reply{Err: err, Doubt: true}, retry: true}
			}
		}
	}
}

func (b *Batcher) call(ctx context.Context, ops []*Op, withSource bool) command {
	size := 4
	for _, op := range ops {
		size += len(op.Keys) + len(op.Args)
	}
	args := append(make([]any, 0, size), "evalsha", digest, 0)
	if withSource {
		args[0], args[1] = "eval", script.Source
	}
	for _, op := range ops {
		for _, key := range op.Keys {
			args = append(args, key)
		}
	}
	if keys := ops[0].Keys; b.cluster != nil && len(keys) > 1 {
		// In a migrating slot a script fails halfway if it touches a key that it
		// has deleted. Naming a key that never exists makes Redis answer TRYAGAIN
		// before anything runs.
		args = append(args, keys[1]+"-")
	}
	args[2] = len(args) - 3
	for _, op := range ops {
		for _, arg := range op.Args {
			args = append(args, arg)
		}
	}
	return command{redis.NewCmd(ctx, args...)}
}
