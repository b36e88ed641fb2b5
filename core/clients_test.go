package core_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/core/internal/keys"
	"github.com/redlatch/redlatch/internal/redistest"
)

// wrapped hides a client's type, as applications' own client types do.
type wrapped struct{ redis.UniversalClient }

// closer overrides a method, so that only a pointer to it is a client.
type closer struct{ redis.UniversalClient }

func (c *closer) Close() error { return c.UniversalClient.Close() }

// nested has another client beside the one whose methods it has.
type nested struct {
	closer
	cache *redis.Client
}

func nest(rdb redis.UniversalClient) *nested { return &nested{closer{rdb}, &redis.Client{}} }

// helped embeds a second thing that has commands, further down.
type (
	helpers struct{ redis.Cmdable }
	helped  struct {
		redis.UniversalClient
		helpers
	}
)

// sealed hides a client from reflection too. Its embedded interface is nil.
type sealed struct {
	redis.UniversalClient
	inner func() redis.UniversalClient
}

func seal(rdb redis.UniversalClient) sealed {
	return sealed{inner: func() redis.UniversalClient { return rdb }}
}

func (s sealed) Pipeline() redis.Pipeliner { return s.inner().Pipeline() }

func (s sealed) Process(ctx context.Context, cmd redis.Cmder) error {
	return s.inner().Process(ctx, cmd)
}

func startShards(t *testing.T) map[string]string {
	return map[string]string{"a": redistest.Start(t).Addr, "b": redistest.Start(t).Addr}
}

func (w *world) ring(shards map[string]string) *redis.Ring {
	ring := redis.NewRing(&redis.RingOptions{
		Addrs: shards, Dialer: w.dial,
		PoolSize: 1 << 10, PipelinePoolSize: 1 << 10, // see connect
		HeartbeatFrequency: time.Hour, // so that a busy machine moves no key
	})
	w.Cleanup(func() { _ = ring.Close() })
	return ring
}

// staysExact checks with many callers at once that nothing is granted or run
// twice, and that nothing healthy fails.
func (w *world) staysExact(rdb redis.UniversalClient) {
	w.Helper()
	w.isExact(w.lockerOn(rdb))
}

func (w *world) isExact(l *core.Locker) {
	w.Helper()
	names := numbered(100)
	var holders []*core.Lock
	for _, name := range names {
		holders = append(holders, w.take(l, name, core.WithTTL(time.Hour)))
	}
	var runs atomic.Int64
	run := func(context.Context) ([]byte, error) { runs.Add(1); return nil, nil }
	atOnce(3*len(names), func(i int) {
		name := names[i%len(names)]
		if _, err := l.TryLock(bg, name, shared); !errors.Is(err, core.ErrHeld) {
			w.Errorf("the held name %s gave %v", name, err)
		}
		if err := onceErr(l.Once(bg, name, nil, run, core.WithWait(0), core.WithTTL(time.Hour))); err != nil && !errors.Is(err, core.ErrHeld) {
			w.Error(err)
		}
	})
	atOnce(len(names), func(i int) {
		if err := errors.Join(holders[i].Extend(bg, time.Hour), holders[i].Unlock(bg)); err != nil {
			w.Error(err)
		}
	})
	equal(w, runs.Load(), int64(len(names)))
}

func TestClientThatMovesKeysIsRefusedHoweverItIsWrapped(t *testing.T) {
	t.Parallel()
	ring := redis.NewRing(&redis.RingOptions{})
	defer func() { _ = ring.Close() }()
	type ownType struct {
		hits int
		*redis.Ring
	}
	for _, rdb := range []redis.UniversalClient{
		wrapped{ring}, &wrapped{wrapped{ring}}, ownType{1, ring}, nest(ring), helped{ring, helpers{ring}},
	} {
		if _, err := core.New(rdb); !errors.Is(err, core.ErrInvalid) || !strings.Contains(err.Error(), "two callers could hold one lock") {
			t.Errorf("%T gave %v", rdb, err)
		}
	}
	for _, rdb := range []redis.UniversalClient{(*redis.Client)(nil), (*wrapped)(nil)} {
		if _, err := core.New(rdb); !errors.Is(err, core.ErrInvalid) {
			t.Errorf("a nil %T gave %v", rdb, err)
		}
	}
}

func TestRingBesideTheEmbeddedClientIsNotOurs(t *testing.T) {
	w := standalone(t)
	l := w.lockerOn(struct {
		cache *redis.Ring
		redis.UniversalClient
	}{&redis.Ring{}, w.rdb})
	w.ok(w.take(l, "n").Unlock(bg))
}

func TestWrapperMayGetItsClientAfterNew(t *testing.T) {
	w := standalone(t)
	app := &struct{ *redis.Client }{}
	l := w.lockerOn(app)
	app.Client = w.rdb.(*redis.Client)
	w.take(l, "n")
	equal(w, fmt.Sprint(must(listed(l))(w)), "[n]")
}

// sharding returns a plain client whose commands go where their first key lives,
// as behind twemproxy or Envoy.
func (w *world) sharding(ring *redis.Ring) redis.UniversalClient {
	rdb := w.client(w.target)
	rdb.AddHook(hook(func(cmds []redis.Cmder, _ func([]redis.Cmder) error) error {
		pipe := ring.Pipeline()
		_ = pipe.BatchProcess(bg, cmds...)
		return errOf(pipe.Exec(bg))
	}))
	return rdb
}

func TestShardsThatCannotBeSeenAreExact(t *testing.T) {
	t.Run("behind one address", func(t *testing.T) {
		w := standalone(t)
		w.staysExact(w.sharding(w.ring(startShards(t))))
	})
	t.Run("in a client of unknown kind", func(t *testing.T) {
		w := standalone(t)
		w.staysExact(seal(w.ring(startShards(t))))
	})
}

func TestRunningAttemptKeepsItsMarkAmongShards(t *testing.T) {
	t.Parallel()
	shards := startShards(t)
	clocked(t, deployment(t, redistest.Standalone).Target, func(w *world) {
		ring := w.ring(shards)
		l := w.lockerOn(w.sharding(ring))
		for _, key := range numbered(16) {
			w.is(onceErr(l.Once(bg, key, nil, func(context.Context) ([]byte, error) {
				// The record is where its claim is, which is not where its own name leads.
				shard := must(ring.GetShardClientForKey(w.prefix + keys.Claim(key)))(w)
				equal(w, shard.PExpire(bg, w.recordKey(key), time.Minute).Val(), true)
				pass(5 * time.Second)
				equal(w, shard.PTTL(bg, w.recordKey(key)).Val() > time.Hour, true)
				return nil, core.ErrOutcomeUnknown
			})), core.ErrOutcomeUnknown)
			w.is(refused(w, l, key, "", core.WithWait(0)), core.ErrOutcomeUnknown)
		}
	})
}

// A slot's keys move a few at a time, so a claim and its record can be apart.
func TestRunningAttemptKeepsItsMarkWhileItsSlotIsSplit(t *testing.T) {
	t.Parallel()
	d := redistest.Deploy(t, redistest.ClusterMasters)
	w := newWorld(t, d.Target)
	for key, rdb := range map[string]redis.UniversalClient{"bare": w.rdb, "wrapped": wrapped{w.rdb}} {
		record := w.recordKey(key)
		from := d.MasterOf(record)
		to := d.Masters()[(slices.Index(d.Masters(), from)+1)%len(d.Masters())] // as Migrate picks it
		_, _, err := w.lockerOn(rdb).Once(bg, key, nil, func(context.Context) ([]byte, error) {
			split := false
			return nil, d.Migrate(record, func() {
				if split {
					return
				}
				split = true
				w.ok(from.Admin.PExpire(bg, record, time.Hour).Err())
				w.ok(from.Admin.Migrate(bg, "127.0.0.1", to.Port(), record, 0, time.Minute).Err())
				await(w, "the mark is prolonged", func() bool { return w.rdb.PTTL(bg, record).Val() > time.Hour })
			})
		})
		w.ok(err)
	}
}

func disguises(w *world) map[string]redis.UniversalClient {
	return map[string]redis.UniversalClient{
		"wrapped": wrapped{w.rdb},
		"nested":  nest(w.rdb),
		"helped":  helped{w.rdb, helpers{w.rdb}},
	}
}

func TestDisguisedClusterLocksAndNamesWhatItCannotDo(t *testing.T) {
	t.Parallel()
	w := newWorld(t, deployment(t, redistest.Cluster).Target)
	for how, rdb := range disguises(w) {
		w.prefix += how
		w.staysExact(rdb)
		_, replicas := core.New(rdb, core.WithReplicas(1))
		for _, err := range []error{replicas, errOf(listed(w.lockerOn(rdb)))} {
			w.is(err, core.ErrInvalid)
			equal(w, strings.Contains(err.Error(), "*redis.ClusterClient itself"), true)
		}
	}
}

func TestDisguisedSingleClientCanDoEverything(t *testing.T) {
	t.Parallel()
	w := newWorld(t, deployment(t, redistest.Sentinel).Target)
	for how, rdb := range disguises(w) {
		w.prefix += how
		w.staysExact(rdb)
		l := w.lockerOn(rdb, core.WithReplicas(1))
		k := w.take(l, "n")
		equal(w, fmt.Sprint(must(listed(l))(w)), "[n]")
		w.ok(k.Unlock(bg))
		short := w.lockerOn(rdb, core.WithReplicas(2), hurried)
		w.timesOut("1 of 2 replicas", func() error { return errOf(short.TryLock(bg, "other", shared)) })
	}
}

func TestWrongPasswordIsNamedInEveryCall(t *testing.T) {
	w := standalone(t)
	rdb := redis.NewClient(&redis.Options{Addr: w.target.Addrs[0], Username: "nobody", Password: "wrong"})
	defer func() { _ = rdb.Close() }()
	l := w.lockerOn(rdb, core.WithReplicas(1)) // which makes each round trip a pipeline
	if err := errOf(l.TryLock(bg, "n")); !errors.Is(err, core.ErrUnavailable) || !strings.Contains(err.Error(), "WRONGPASS") {
		t.Error(err)
	}
}
