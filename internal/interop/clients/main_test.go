package clients

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/internal/redistest"
)

const callers = 64

var (
	bg       = context.Background()
	prefixes atomic.Int64
	anHour   = core.WithTTL(time.Hour)
	patient  = core.WithTimeout(time.Minute)
)

func TestMain(m *testing.M) {
	redistest.Main(m, nil, func() {
		for range len(launched) {
			(<-launched).Close()
		}
	})
}

var (
	// deployments are for the tests that touch nothing outside their prefix.
	deployments = map[string]func() (*redistest.Deployment, error){
		redistest.Standalone: onDemand(redistest.Standalone),
		redistest.Sentinel:   onDemand(redistest.Sentinel),
		redistest.Cluster:    onDemand(redistest.Cluster),
	}
	launched = make(chan *redistest.Deployment, 3)
)

func onDemand(kind string) func() (*redistest.Deployment, error) {
	return sync.OnceValues(func() (*redistest.Deployment, error) {
		d, err := redistest.LaunchDeployment(kind)
		if err != nil {
			return nil, err
		}
		launched <- d
		return d, d.Steady()
	})
}

func sharedTarget(t *testing.T, kind string) redistest.Target {
	redistest.Require(t)
	d, err := deployments[kind]()
	if err != nil {
		t.Fatal(err)
	}
	return d.Target
}

// disguises are the ways in which an application hands over its client.
var disguises = map[string]func(redis.UniversalClient) (redis.UniversalClient, error){
	"bare": func(rdb redis.UniversalClient) (redis.UniversalClient, error) { return rdb, nil },
	"wrapped": func(rdb redis.UniversalClient) (redis.UniversalClient, error) {
		return struct{ redis.UniversalClient }{rdb}, nil
	},
	"AutoPipeline":      func(rdb redis.UniversalClient) (redis.UniversalClient, error) { return rdb.AutoPipeline() },
	"AsyncAutoPipeline": func(rdb redis.UniversalClient) (redis.UniversalClient, error) { return rdb.AsyncAutoPipeline() },
	"full duplex": func(rdb redis.UniversalClient) (redis.UniversalClient, error) {
		return rdb.AutoPipelineWithOptions(&redis.AutoPipelineOptions{FullDuplex: true})
	},
}

// A trial is one client under test, and beside it a plain one that tells the truth.
type trial struct {
	*testing.T
	target   redistest.Target
	disguise string
	prefix   string
	truth    *core.Locker
}

// eachClient runs a test for each topology and disguise.
func eachClient(t *testing.T, test func(*trial)) {
	t.Parallel()
	for kind := range deployments {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			target := sharedTarget(t, kind)
			for disguise := range disguises {
				t.Run(disguise, func(t *testing.T) { test(newTrial(t, target, disguise)) })
			}
		})
	}
}

func newTrial(t *testing.T, target redistest.Target, disguise string) *trial {
	tr := newTrialBeside(t, target.Client(), disguise)
	tr.target = target
	return tr
}

func newTrialBeside(t *testing.T, truth redis.UniversalClient, disguise string) *trial {
	tr := &trial{T: t, disguise: "bare", prefix: fmt.Sprintf("t%d:", prefixes.Add(1))}
	tr.truth = tr.locker(truth, patient)
	tr.disguise = disguise
	return tr
}

// newLocker disguises rdb, and closes it with the test.
func (tr *trial) newLocker(rdb redis.UniversalClient, opts ...core.Option) (*core.Locker, error) {
	tr.Cleanup(func() { _ = rdb.Close() })
	disguised, err := disguises[tr.disguise](rdb)
	tr.ok(err)
	l, err := core.New(disguised, append(opts, core.WithPrefix(tr.prefix), core.WithLogger(slog.New(slog.DiscardHandler)))...)
	if err == nil {
		tr.Cleanup(func() { _ = l.Close() })
	}
	return l, err
}

func (tr *trial) locker(rdb redis.UniversalClient, opts ...core.Option) *core.Locker {
	tr.Helper()
	l, err := tr.newLocker(rdb, opts...)
	tr.ok(err)
	return l
}

func (tr *trial) ok(err error) {
	tr.Helper()
	if err != nil {
		tr.Fatal(err)
	}
}

// atOnce has every caller do its part at the same time, each with a name of its own.
// Each must end with want.
func (tr *trial) atOnce(what string, want error, do func(i int, name string) error) {
	tr.Helper()
	errs := make([]error, callers)
	var all sync.WaitGroup
	for i := range errs {
		all.Go(func() { errs[i] = do(i, fmt.Sprint("n", i)) })
	}
	all.Wait()
	for i, err := range errs {
		if !errors.Is(err, want) {
			tr.Fatalf("%s: caller %d got %v, want %v", what, i, err, want)
		}
	}
}

// takeAll has l hold every caller's name.
func (tr *trial) takeAll(l *core.Locker) []*core.Lock {
	tr.Helper()
	locks := make([]*core.Lock, callers)
	tr.atOnce("a free name", nil, func(i int, name string) (err error) {
		locks[i], err = l.TryLock(bg, name, anHour)
		return err
	})
	return locks
}

// tryAll has each caller try for its name, half of them as readers, since only
// those go by the script from the start.
func (tr *trial) tryAll(l *core.Locker, want error) {
	tr.Helper()
	tr.atOnce("a name that is held elsewhere", want, func(i int, name string) error {
		_, err := l.TryLock(bg, name, []core.LockOption{anHour, core.WithShared()}[i%2])
		return err
	})
}

// isExact checks that l and the truth exclude each other, and run each key once.
func (tr *trial) isExact(l *core.Locker) {
	tr.Helper()
	for _, pair := range [][2]*core.Locker{{tr.truth, l}, {l, tr.truth}} {
		locks := tr.takeAll(pair[0])
		tr.tryAll(pair[1], core.ErrHeld)
		tr.atOnce("renewing and releasing", nil, func(i int, _ string) error {
			return errors.Join(locks[i].Extend(bg, time.Hour), locks[i].Unlock(bg))
		})
	}
	var runs atomic.Int64
	for _, l := range []*core.Locker{l, l, tr.truth} {
		tr.atOnce("Once", nil, func(_ int, key string) error {
			result, _, err := l.Once(bg, key, nil, func(context.Context) ([]byte, error) { runs.Add(1); return []byte(key), nil }, anHour)
			if err == nil && string(result) != key {
				err = fmt.Errorf("the result %q", result)
			}
			return err
		})
	}
	if runs.Load() != callers {
		tr.Fatalf("%d keys ran %d times", callers, runs.Load())
	}
}
