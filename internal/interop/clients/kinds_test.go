package clients

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/internal/redistest"
)

func TestEveryClient(t *testing.T) {
	eachClient(t, func(tr *trial) {
		l := tr.locker(tr.target.Client(), patient)
		tr.isExact(l)
		tr.servesWaiters(l, callers)
		tr.listsAllOrSaysWhyNot(l)
		tr.waitsForReplicasOrSaysWhyNot()
	})
}

// servesWaiters has the callers contend, so many for each name.
func (tr *trial) servesWaiters(l *core.Locker, perName int) {
	tr.atOnce("contending", nil, func(i int, _ string) error {
		name, asked := fmt.Sprint("hot", i/perName), time.Now()
		holdsAlone := func(ctx context.Context) error {
			k, _ := core.FromContext(ctx)
			info, err := tr.truth.Inspect(ctx, name)
			if err == nil && (len(info.Holders) != 1 || info.Holders[0].Token != k.Token()) {
				err = errors.New("another holds the lock")
			}
			return err
		}
		// A lease from the queue starts at 2.5 s whatever the TTL, so a stall can end it.
		if err := l.Do(bg, name, holdsAlone, anHour); !errors.Is(err, core.ErrLost) || time.Since(asked) < 2*time.Second {
			return err
		}
		return l.Do(bg, name, holdsAlone, anHour)
	})
}

// hidesNodes reports whether the client has nodes that a Locker cannot reach.
func (tr *trial) hidesNodes() bool {
	return tr.target.Kind == redistest.Cluster && tr.disguise != "bare"
}

func (tr *trial) namesTheFix(err error) {
	tr.Helper()
	if !errors.Is(err, core.ErrInvalid) || !strings.Contains(err.Error(), "*redis.ClusterClient itself") {
		tr.Fatalf("got %v, want an error that names the fix", err)
	}
}

func (tr *trial) listsAllOrSaysWhyNot(l *core.Locker) {
	locks := tr.takeAll(tr.truth)
	listed := 0
	var failure error
	for _, err := range l.List(bg, "n") {
		if failure = err; err == nil {
			listed++
		}
	}
	if tr.hidesNodes() {
		tr.namesTheFix(failure)
	} else if failure != nil || listed != callers {
		tr.Fatalf("%d of %d are listed: %v", listed, callers, failure)
	}
	tr.atOnce("releasing", nil, func(i int, _ string) error { return locks[i].Unlock(bg) })
}

func (tr *trial) waitsForReplicasOrSaysWhyNot() {
	present := 1
	if tr.target.Kind == redistest.Standalone {
		present = 0
	}
	tooMany, err := tr.newLocker(tr.target.Client(), core.WithReplicas(present+1), core.WithTimeout(300*time.Millisecond))
	if tr.hidesNodes() {
		tr.namesTheFix(err)
		return
	}
	tr.ok(err)
	tr.takeAll(tr.locker(tr.target.Client(), core.WithReplicas(present), patient))
	tr.atOnce("too few replicas", core.ErrUnavailable, func(_ int, name string) error {
		_, err := tooMany.TryLock(bg, "other "+name)
		return err
	})
}

// Sentinel with routing options gives a ClusterClient, on servers that are no Cluster.
func TestFailoverClusterClient(t *testing.T) {
	t.Parallel()
	tr := newTrial(t, sharedTarget(t, redistest.Sentinel), "bare")
	rdb := redis.NewFailoverClusterClient(&redis.FailoverOptions{MasterName: "main", SentinelAddrs: tr.target.Addrs, RouteRandomly: true})
	tr.isExact(tr.locker(rdb, patient, core.WithReplicas(1)))
}

// alwaysHealthy spares a MultiDBClient its probes, which take a second and which a stall can fail.
type alwaysHealthy struct{ redis.MultiDBHealthCheckPolicy }

func (alwaysHealthy) Execute(context.Context, []redis.MultiDBHealthCheck, *redis.Client) bool {
	return true
}

func TestClientsThatMoveKeysAreRefused(t *testing.T) {
	t.Parallel()
	addr := redistest.Start(t).Addr
	for disguise := range disguises {
		tr := newTrial(t, redistest.Target{Addrs: []string{addr}}, disguise)
		multi, err := redis.NewMultiDBClient(bg, &redis.MultiDBOptions{
			Clients:             []redis.MultiDBClientConfig{{Options: &redis.Options{Addr: addr}}},
			HealthCheckInterval: time.Hour, HealthCheckTimeout: redistest.Patience, HealthCheckPolicy: alwaysHealthy{},
		})
		tr.ok(err)
		clients := []redis.UniversalClient{multi}
		if disguise == "bare" || disguise == "wrapped" { // a Ring has no AutoPipeline
			clients = append(clients, redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"a": addr}}))
		}
		for _, rdb := range clients {
			if _, err := tr.newLocker(rdb); !errors.Is(err, core.ErrInvalid) || !strings.Contains(err.Error(), "two callers could hold one lock") {
				t.Errorf("a %T, %s, gave %v", rdb, disguise, err)
			}
		}
	}
}

func TestRecordsComeBackThroughEveryClient(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{redistest.Standalone, redistest.Sentinel, redistest.Cluster, redistest.OneAddress} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			d := redistest.Deploy(t, kind)
			if err := d.Steady(); err != nil {
				t.Fatal(err)
			}
			for disguise := range disguises {
				t.Run(disguise, func(t *testing.T) { newTrial(t, d.Target, disguise).outlivesAFlush(d.Client(), d.Masters()...) })
			}
		})
	}
}

// outlivesAFlush pays every caller's key, and retries each until it is replayed.
func (tr *trial) outlivesAFlush(rdb redis.UniversalClient, masters ...*redistest.Server) {
	l := tr.locker(rdb, patient)
	var runs atomic.Int64
	pay := func(_ int, key string) error {
		_, _, err := l.Once(bg, key, nil, func(context.Context) ([]byte, error) { runs.Add(1); return nil, nil }, anHour)
		return err
	}
	tr.atOnce("a payment", nil, pay)
	for _, master := range masters {
		tr.ok(master.Admin.FlushAll(bg).Err())
	}
	tr.tryAll(l, core.ErrUnavailable)
	tr.atOnce("a retry", nil, pay)
	if runs.Load() != callers {
		tr.Errorf("%d keys ran %d times", callers, runs.Load())
	}
}
