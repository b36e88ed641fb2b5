//go:build unix

package faults

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"syscall"
	"testing"
	"time"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/internal/redistest"
)

func newLocker(t *testing.T, target redistest.Target, opts ...core.Option) *core.Locker {
	rdb := target.Client()
	l, err := core.New(rdb, append(opts, core.WithLogger(slog.New(slog.DiscardHandler)))...)
	is(t, err, nil)
	t.Cleanup(func() { _, _ = l.Close(), rdb.Close() })
	return l
}

func is(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}

func nothing(context.Context) error { return nil }

func serves(t *testing.T, l *core.Locker, name string) {
	t.Helper()
	redistest.Await(t, "the Locker works", func() bool { return l.Do(bg, name, nothing) == nil })
}

func replicated(t *testing.T, test func(*testing.T, *redistest.Deployment, *core.Locker)) {
	t.Parallel()
	for _, kind := range []string{redistest.Sentinel, redistest.Cluster} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			d := redistest.Deploy(t, kind)
			l := newLocker(t, d.Target, core.WithReplicas(1), core.WithPrefix("{one slot}"))
			serves(t, l, "n")
			test(t, d, l)
		})
	}
}

func TestKillingTheMasterLosesNothingThatWasGranted(t *testing.T) {
	replicated(t, func(t *testing.T, d *redistest.Deployment, l *core.Locker) {
		var locks []*core.Lock
		store := func(i int) (replayed bool) {
			_, replayed, err := l.Once(bg, fmt.Sprint(i), nil, func(context.Context) ([]byte, error) { return nil, nil })
			is(t, err, nil)
			return replayed
		}
		master := d.MasterOf("{one slot}")
		for i := range 20 {
			store(i)
			k, err := l.TryLock(bg, fmt.Sprint(i), core.WithTTL(time.Hour))
			is(t, err, nil)
			locks = append(locks, k)
		}
		is(t, d.FailOver(master), nil)
		serves(t, l, "n")
		for i, k := range locks {
			if !store(i) {
				t.Errorf("record %d was lost", i)
			}
			is(t, k.Extend(bg, time.Hour), nil)
			is(t, k.Unlock(bg), nil)
		}
	})
}

func TestNothingCountsWithoutTheReplica(t *testing.T) {
	replicated(t, func(t *testing.T, d *redistest.Deployment, l *core.Locker) {
		first, err := l.Lock(bg, "handed", core.WithTTL(time.Hour))
		is(t, err, nil)
		renewed, err := l.Lock(bg, "renewed", core.WithTTL(3*time.Second))
		is(t, err, nil)
		waiter := make(chan error, 1)
		go func() { waiter <- l.Do(bg, "handed", nothing) }()
		redistest.Await(t, "the waiter is queued", func() bool {
			info, _ := l.Inspect(bg, "handed")
			return info.Waiters == 1
		})

		replica, err := d.ReplicaOf(d.MasterOf("{one slot}"))
		is(t, err, nil)
		is(t, replica.Process().Signal(syscall.SIGSTOP), nil)
		is(t, first.Unlock(bg), nil)
		is(t, l.Do(bg, "fresh", nothing), core.ErrUnavailable)
		_, _, err = l.Once(bg, "key", nil, func(context.Context) ([]byte, error) { return nil, nil })
		is(t, err, core.ErrUnavailable)
		is(t, redistest.Receive(t, waiter), core.ErrUnavailable)
		redistest.Receive(t, renewed.Context().Done())
		is(t, context.Cause(renewed.Context()), core.ErrLost)
	})
}

func TestHeldLockSurvivesTheMigrationOfItsSlot(t *testing.T) {
	t.Parallel()
	d := redistest.Deploy(t, redistest.Cluster)
	for replicas := range 2 {
		l := newLocker(t, d.Target, core.WithReplicas(replicas))
		serves(t, l, "n")
		k, err := l.Lock(bg, "n", core.WithTTL(time.Minute))
		is(t, err, nil)
		from := d.MasterOf("lock:n")
		is(t, d.Migrate("lock:n", func() { is(t, k.Extend(bg, time.Minute), nil) }), nil)
		if d.MasterOf("lock:n") == from {
			t.Fatal("the slot did not move")
		}
		is(t, k.Extend(bg, time.Minute), nil)
		is(t, l.Do(bg, "n", nothing, core.WithWait(0)), core.ErrHeld)
		is(t, k.Unlock(bg), nil)
		is(t, d.Settle(), nil)
	}
}

func TestSilentClusterNodeHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	d := redistest.Deploy(t, redistest.Cluster)
	silent, other := d.MasterOf("lock:n"), "n"
	for d.MasterOf("lock:"+other) == silent {
		other += "n"
	}
	proxy := redistest.NewProxy(t, silent.Addr)
	d.Via = map[string]string{silent.Addr: proxy.Addr}
	l := newLocker(t, d.Target, core.WithTimeout(time.Hour))
	serves(t, l, "n")

	ctx, cancel := context.WithCancel(bg)
	defer cancel()
	for range 2 { // as many as a lane has workers
		swallowed := proxy.Next("acquire", redistest.Swallow)
		go func() { _ = l.Do(ctx, "n", nothing) }()
		redistest.Receive(t, swallowed)
	}
	// Well short of the read timeout that would free those workers.
	quick, cancel := context.WithTimeout(bg, 4*time.Second)
	defer cancel()
	is(t, l.Do(quick, other, nothing), nil)
}

func TestLockerMadeWhileRedisIsDown(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	server.Kill()
	l := newLocker(t, redistest.Target{Addrs: []string{server.Addr}})
	is(t, l.Do(bg, "n", nothing), core.ErrUnavailable)
	is(t, server.Restart(), nil)
	serves(t, l, "n")
}
