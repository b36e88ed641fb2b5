package simulation

import (
	"context"
	"errors"
	"net"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// An observedRedis runs one command at a time, and after each writes down what
// Redis holds for its names. It reads the formats of docs/storage.md.
type observedRedis struct {
	*world
	admin *redis.Client

	// mu is held across I/O, but never while fake time has to pass.
	mu     sync.Mutex
	stems  map[string]string // by name: its side keys without their last letter
	owners map[string]int    // by UUID: the call whose token starts with it
}

func (r *observedRedis) dial(ctx context.Context) (net.Conn, error) {
	return r.admin.Options().Dialer(ctx, "", "")
}

func (r *observedRedis) flushScripts() { r.must(r.admin.ScriptFlush(context.Background()).Err()) }

// observe calls run, which executes cmd.
func (r *observedRedis) observe(node int, cmd command, abandoned bool, run func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	run()
	for _, token := range cmd.tokens {
		r.owners[token[:uuidLen]], _ = callOf(token)
	}
	for _, key := range cmd.keys {
		end := strings.LastIndex(key, "\x1f")
		r.stems[key[strings.Index(key, "}")+1:end]] = key[:end+1]
	}
	for _, name := range cmd.names {
		s := r.look(name)
		s.node, s.cmd, s.abandoned = node, cmd, abandoned
		r.history.steps[name] = append(r.history.steps[name], s)
	}
}

// look reads the state of a name. Its side keys do not exist until a command has
// named one; until then their stem is empty, and nothing is found under it.
func (r *observedRedis) look(name string) step {
	ctx, stem, pipe := context.Background(), r.stems[name], r.admin.Pipeline()
	values := pipe.MGet(ctx, keyPrefix+name, stem+"r")
	left := pipe.PTTL(ctx, keyPrefix+name)
	queue := pipe.ZRangeWithScores(ctx, stem+"q", 0, -1)
	_, err := pipe.Exec(ctx)
	r.must(err)

	s := step{at: r.now()}
	value, _ := values.Val()[0].(string)
	until := s.at + left.Val()
	if left.Val() == -1 {
		until = never
	}
	if strings.HasPrefix(value, "redlatch:") {
		holders, err := r.admin.ZRangeByScoreWithScores(ctx, stem+"h", &redis.ZRangeBy{Min: strconv.FormatInt(time.Now().UnixMilli(), 10), Max: "+inf"}).Result()
		r.must(err)
		for _, z := range holders {
			s.holders = append(s.holders, r.entry(z.Member.(string), min(until, r.instantOf(z.Score))))
		}
	} else if value != "" {
		s.holders = []entry{r.entry(value, until)}
	}

	lives := map[string]instant{} // signs of life have negative scores, so they come first
	for _, z := range queue.Val() {
		if fields := strings.Split(z.Member.(string), "\x1f"); len(fields) == 1 {
			lives[fields[0]] = r.instantOf(-z.Score)
		} else {
			waiter := r.entry(fields[3], lives[fields[0]])
			waiter.role = queued
			s.queue = append(s.queue, waiter)
		}
	}

	if stored, ok := values.Val()[1].(string); ok {
		head, _, _ := strings.Cut(stored, "\n")
		fields := strings.Fields(head)
		s.record = record{state: fields[1], call: r.owners[fields[4]]}
		s.record.attempt, err = strconv.Atoi(fields[2])
		r.must(err)
	}
	return s
}

func (r *observedRedis) entry(token string, until instant) entry {
	e := entry{role: holding, until: until}
	token, released := strings.CutSuffix(token, "\x1freleased")
	if released {
		e.role = standingIn
	}
	var ok bool
	if e.call, ok = callOf(token); !ok {
		r.must(errors.New("Redis holds a token of no call: " + token))
	}
	return e
}

func (r *observedRedis) instantOf(unixMilli float64) instant {
	return time.UnixMilli(int64(unixMilli)).Sub(r.start)
}

// keys returns every key with the time that it has left, or never.
func (r *observedRedis) keys() map[string]time.Duration {
	ctx, found := context.Background(), map[string]time.Duration{}
	keys, err := r.admin.Keys(ctx, "*").Result()
	r.must(err)
	for _, key := range keys {
		found[key], err = r.admin.PTTL(ctx, key).Result()
		r.must(err)
		if found[key] == -1 {
			found[key] = never
		}
	}
	return found
}
