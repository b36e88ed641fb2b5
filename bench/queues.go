package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/internal/redistest"
)

// queue is one Locker's waiters for a name that another Locker holds.
type queue struct {
	rival, locker *core.Locker
	holder        *core.Lock
	close         func()

	queued, granted, failed atomic.Int64
	waiters                 sync.WaitGroup
}

const queueName = "doc"

func newQueue(ctx context.Context, addr string) (q *queue, err error) {
	q = &queue{}
	rival, closeRival := newLocker(addr, unlogged)
	locker, closeLocker := newLocker(addr, unlogged, countQueued(&q.queued))
	q.rival, q.locker, q.close = rival, locker, func() { closeLocker(); closeRival() }
	if q.holder, err = rival.Lock(ctx, queueName); err != nil {
		q.close()
		return nil, err
	}
	return q, nil
}

// join adds n waiters, a thousand at a time, and returns how many got a place. They
// wait, and then hold, until ctx ends.
func (q *queue) join(ctx context.Context, n int, opts ...core.LockOption) int {
	queued, failed := q.queued.Load(), q.failed.Load()
	for i := 1; i <= n && ctx.Err() == nil; i++ {
		q.waiters.Go(func() {
			k, err := q.locker.Lock(ctx, queueName, opts...)
			if err != nil {
				q.failed.Add(1)
				return
			}
			q.granted.Add(1)
			<-ctx.Done()
			_ = k.Unlock(ctx)
		})
		if i%1000 == 0 || i == n {
			await(ctx, poll, func() bool { return q.queued.Load()-queued+q.failed.Load()-failed >= int64(i) })
		}
	}
	return int(q.queued.Load() - queued)
}

// serve releases the name, and waits for n grants. A release that fails shows in those.
func (q *queue) serve(ctx context.Context, n int) {
	_ = q.holder.Unlock(ctx)
	await(ctx, poll, func() bool { return q.granted.Load() >= int64(n) })
}

func (r *run) handOff() error {
	row := func(name string, live, dead int, opts ...core.LockOption) entry {
		return onOwnRedis(name, func(server *redistest.Server) ([]float64, error) { return handOffOnce(server, live, dead, opts) },
			"slowlog-log-slower-than 1000", "slowlog-max-len 100000")
	}
	readers, dead := 10_000/r.shrink, 50_000/r.shrink
	entries := []entry{
		row(fmt.Sprint(readers, " readers"), readers, 0, core.WithShared()),
		row(fmt.Sprint(dead, " dead waiters, then a live one"), 1, dead),
	}
	_, err := r.tabulate("One release to", []string{"longest script, ms", "all served after, ms", "not served", "slipped in"}, min(r.rounds, 3), entries)
	return err
}

func handOffOnce(server *redistest.Server, live, dead int, opts []core.LockOption) ([]float64, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 15*time.Second)
	defer cancel()
	q, err := newQueue(ctx, server.Addr)
	if err != nil {
		return nil, err
	}
	defer q.close()
	q.join(ctx, live, opts...)
	if err := errors.Join(server.Admin.SlowLogReset(context.Background()).Err(), plantDead(server, dead)); err != nil {
		return nil, err
	}
	intruder := watch(func(ctx context.Context) error {
		return q.rival.Do(ctx, queueName, func(context.Context) error { return nil }, core.WithWait(0))
	})
	start := time.Now()
	q.serve(ctx, live)
	took, served := time.Since(start), q.granted.Load()
	intruder.stop()
	cancel()
	q.waiters.Wait()
	longest, err := longestScript(server)
	return []float64{milliseconds(longest), milliseconds(took), float64(int64(live) - served), count(intruder.results, nil)}, err
}

// plantDead puts n waiters of a Locker without a sign of life at the front of the
// server's one queue. docs/storage.md has the format.
func plantDead(server *redistest.Server, n int) error {
	if n == 0 {
		return nil
	}
	ctx, channel, members := context.Background(), "lock:wake:"+uuid.NewString(), make([]redis.Z, n)
	for i := range members {
		members[i] = redis.Z{Score: float64(i + 1), Member: channel + "\x1f\x1f10000\x1f" + uuid.Must(uuid.NewV7()).String() + " gone:1"}
	}
	queues, err := server.Admin.Keys(ctx, "*\x1fq").Result()
	if err == nil && len(queues) != 1 {
		err = fmt.Errorf("found %d queues, not one", len(queues))
	}
	if err != nil {
		return err
	}
	return server.Admin.ZAdd(ctx, queues[0], members...).Err()
}

// longestScript is zero if no script call was slow enough for the SLOWLOG.
func longestScript(server *redistest.Server) (longest time.Duration, err error) {
	calls, err := server.Admin.SlowLogGet(context.Background(), 100_000).Result()
	for _, call := range calls {
		if strings.HasPrefix(strings.ToLower(call.Args[0]), "eval") {
			longest = max(longest, call.Duration)
		}
	}
	return longest, err
}

func (r *run) cancelled() error {
	entries := []entry{
		onOwnRedis("with pub/sub", r.cancelledOnce),
		onOwnRedis("without pub/sub", r.cancelledOnce, "user default on nopass ~* resetchannels +@all"),
	}
	_, err := r.tabulate("Waiters are cancelled at once, and their Locker queues again",
		[]string{"cancelled", "their calls return after, ms", "the new one is served after, ms"}, 1, entries)
	return err
}

// cancelledOnce gives the new waiter 10 s. Its time is infinite if that is not enough.
func (r *run) cancelledOnce(server *redistest.Server) ([]float64, error) {
	crowd, cancelCrowd := context.WithTimeout(context.Background(), redistest.Patience)
	defer cancelCrowd()
	q, err := newQueue(crowd, server.Addr)
	if err != nil {
		return nil, err
	}
	defer q.close()
	queued, start := q.join(crowd, 50_000/r.shrink), time.Now()
	cancelCrowd()
	within(redistest.Patience, q.waiters.Wait)
	returned, start := time.Since(start), time.Now()

	ctx, cancel := context.WithTimeout(context.Background(), max(r.scaled(10*time.Second), time.Second))
	defer cancel()
	q.join(ctx, 1)
	q.serve(ctx, 1)
	served := milliseconds(time.Since(start))
	if q.granted.Load() == 0 {
		served = math.Inf(1)
	}
	cancel()
	within(stranded, q.waiters.Wait)
	return []float64{float64(queued), milliseconds(returned), served}, nil
}
