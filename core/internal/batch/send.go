package batch

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync/atomic"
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
	node  *redis.Client // not sent yet: this is where it goes
}

// command is a call that go-redis sends once. Its own retries would hide an
// unanswered attempt.
type command struct{ *redis.Cmd }

func (command) NoRetry() bool { return true }

var digest = redis.NewScript(script.Source).Hash()

// send makes one round trip.
func (b *Batcher) send(ctx context.Context, to route, ops []*Op) []result {
	if b.cluster != nil && to.node == nil {
		return b.locate(ctx, ops)
	}
	results := b.exchange(ctx, to, ops, false)

	// A Redis that lacks the script ran nothing. EVAL both runs and caches it.
	var again []*Op
	var places []int
	for i := range results {
		if results[i].Err != nil && redis.HasErrorPrefix(results[i].Err, "NOSCRIPT") {
			again, places = append(again, ops[i]), append(places, i)
		}
	}
	if len(again) > 0 {
		for i, res := range b.exchange(ctx, to, again, true) {
			results[places[i]] = res
		}
	}
	if b.cluster != nil && slices.ContainsFunc(results, func(r result) bool { return r.retry }) {
		b.cluster.ReloadState(ctx)
	}
	return results
}

// locate finds the Cluster node of each op.
func (b *Batcher) locate(ctx context.Context, ops []*Op) []result {
	results := make([]result, len(ops))
	for i, op := range ops {
		node, err := b.cluster.MasterForKey(ctx, op.Keys[0])
		if err != nil {
			for j := i; j < len(ops); j++ {
				results[j] = result{Reply: Reply{Err: err}, retry: failure(err).retry}
			}
			break
		}
		results[i].node = node
		if askAt := op.askAt.Load(); askAt != nil {
			var importer atomic.Pointer[redis.Client]
			importer.Store(node)
			_ = b.cluster.ForEachMaster(ctx, func(_ context.Context, master *redis.Client) error {
				if master.Options().Addr == *askAt {
					importer.Store(master)
				}
				return nil
			})
			results[i].node = importer.Load()
		}
	}
	return results
}

// exchange sends ops in one pipeline: as one script call, or on Cluster, where a
// call may touch one slot only, as one call each.
func (b *Batcher) exchange(ctx context.Context, to route, ops []*Op, withSource bool) []result {
	client, perCall := b.rdb, len(ops)
	if b.cluster != nil {
		perCall = 1
		if to.durable {
			client = to.node // a Cluster pipeline would send WAIT to any node
		}
	}
	pipe := client.Pipeline()
	calls := make([]command, 0, len(ops)/perCall)
	for group := range slices.Chunk(ops, perCall) {
		if to.durable && group[0].askAt.Load() != nil {
			pipe.Do(ctx, "asking")
		}
		calls = append(calls, b.call(ctx, group, withSource))
		_ = pipe.Process(ctx, calls[len(calls)-1])
	}
	var wait *redis.Cmd
	if to.durable {
		wait = pipe.Do(ctx, "wait", b.replicas, max(1, min(b.timeout/2, 500*time.Millisecond).Milliseconds()))
	}
	_, _ = pipe.Exec(ctx) // each command carries its own error

	results := make([]result, len(ops))
	for i := range results {
		replies, err := calls[i/perCall].Slice()
		switch {
		case err != nil:
			results[i] = failure(err)
			if !results[i].retry && perCall > 1 && !errors.Is(err, redis.ErrClosed) && !redis.HasErrorPrefix(err, "NOSCRIPT") {
				// One op's keys can get the whole call refused, by an ACL for one.
				results[i].retry, results[i].alone = true, true
			}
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
	return results
}

func (b *Batcher) call(ctx context.Context, ops []*Op, withSource bool) command {
	args := append(make([]any, 0, 4+9*len(ops)), "evalsha", digest, 0)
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

func decode(reply any) (res result) {
	switch reply := reply.(type) {
	case int64:
		res.N = reply
	case string:
		res.Text, res.IsText = reply, true
	case []any:
		for _, item := range reply {
			text, _ := item.(string)
			res.List = append(res.List, text)
		}
	case error:
		res = failure(reply)
		res.Doubt = true // Redis does not roll a script back
	default:
		res.Err, res.Doubt = fmt.Errorf("unexpected reply %v", reply), true
	}
	return res
}

// passing are the refusals that a later attempt may not meet.
var passing = []string{
	"ASK ", "BUSY ", "CLUSTERDOWN", "LOADING", "MASTERDOWN", "MOVED ", "NOREPLICAS", "READONLY", "TRYAGAIN",
	"max number of clients",
}

// failure says of an error whether the attempt may have run, and whether
// another is worth making.
func failure(err error) result {
	res := result{Reply: Reply{Err: err}}
	if refusal, ok := errors.AsType[redis.Error](err); ok {
		res.retry = slices.ContainsFunc(passing, func(code string) bool { return redis.HasErrorPrefix(err, code) })
		if words := strings.Fields(refusal.Error()); len(words) == 3 && words[0] == "ASK" {
			res.askAt = &words[2]
		}
		return res
	}
	netErr, _ := errors.AsType[*net.OpError](err)
	unsent := netErr != nil && netErr.Op == "dial" || errors.Is(err, redis.ErrPoolTimeout)
	res.retry, res.Doubt = !errors.Is(err, redis.ErrClosed), !unsent
	return res
}
