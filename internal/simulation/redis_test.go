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
	master *master
	admin  *redis.Client

	// mu is held across I/O, but never while fake time has to pass.
	mu     sync.Mutex
	stems  map[string]string // by name: its side keys without their last letter
	owners map[string]int    // by UUID: the call whose token starts with it
}

func newObservedRedis(w *world) *observedRedis {
	m, err := newMaster()
	w.must(err)
	admin := redis.NewClient(&redis.Options{
		Addr: "127.0.0.1:0", // never dialled, but go-redis would look up a host name
		Dialer: func(context.Context, string, string) (net.Conn, error) {
			conn, _, err := m.dial()
			return conn, err
		},
	})
	return &observedRedis{world: w, master: m, admin: admin, stems: map[string]string{}, owners: map[string]int{}}
}

func (r *observedRedis) close() {
	r.must(r.admin.Close())
	r.master.close()
}

func (r *observedRedis) flushScripts() { r.must(r.admin.ScriptFlush(context.Background()).Err()) }

// observe calls run, which executes cmd and reports whether it could.
func (r *observedRedis) observe(node int, cmd command, abandoned bool, run func() bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !run() {
		return
	}
	if cmd.purpose == watching {
		r.noteMarker(watch{node: node})
	}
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

func (r *observedRedis) noteMarker(w watch) {
	w.at = r.now()
	w.marker, _ = r.master.data.Get(markerKey) // or there is none
	if w.marker != "" {
		until, err := strconv.ParseFloat(strings.Fields(w.marker)[5], 64)
		r.must(err)
		w.restoring = r.instantOf(until)
	}
	r.history.watches = append(r.history.watches, w)
}

// look reads the state of a name. Its side keys do not exist until a command has
// named one; until then their stem is empty, and nothing is found under it.
func (r *observedRedis) look(name string) step {
	ctx, stem, pipe := context.Background(), r.stems[name], r.admin.Pipeline()
	values := pipe.MGet(ctx, keyPrefix+name, stem+"r", stem+"t")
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
		s.record, s.fingerprint = r.record(stored)
	}
	s.tombstone, _ = values.Val()[2].(string)
	return s
}

func (r *observedRedis) record(stored string) (_ record, fingerprint string) {
	head, body, _ := strings.Cut(stored, "\n")
	fields := strings.Fields(head)
	attempt, err := strconv.Atoi(fields[2])
	r.must(err)
	call, claimed := r.owners[fields[4]]
	if !claimed {
		call = nobody
		if _, resolver, resolved := strings.Cut(body, productMark); resolved {
			call, err = strconv.Atoi(resolver)
			r.must(err)
		}
	}
	return record{fields[1], attempt, call}, fields[3]
}

func (r *observedRedis) entry(token string, until instant) entry {
	e := entry{role: holding, until: until}
	token, released := strings.CutSuffix(token, "\x1freleased")
	if released {
		e.role = standingIn
	}
	e.token = token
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
