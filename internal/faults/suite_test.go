//go:build unix

package faults

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/redlatch/redlatch/internal/redistest"
)

var (
	duration  = flag.Duration("faults.time", 0, "keep injecting faults for this long; by default each but the slowest is injected once")
	seed      = flag.Uint64("faults.seed", 1, "seed of the schedule and of the workers' choices")
	unguarded = flag.Bool("faults.unguarded", false, "give every Locker WithoutLossGuard, to see TestLosses fail")
	bg        = context.Background()
)

func TestMain(m *testing.M) {
	redistest.Main(m, map[string]func([]byte) error{"worker": redistest.Role(work)}, nil)
}

// withAOF is enough to survive a killed process.
var withAOF = []string{"appendonly yes", "appendfsync no"}

func TestFaults(t *testing.T) {
	t.Parallel()
	for i, c := range []struct {
		kind     string
		replicas int
		grace    time.Duration
	}{
		{redistest.Standalone, 0, 0}, {redistest.Sentinel, 1, 0}, {redistest.Cluster, 0, 0}, {redistest.Cluster, 1, 0},
		{redistest.Standalone, 0, grace}, {redistest.Sentinel, 0, grace}, {redistest.Cluster, 0, grace},
	} {
		t.Run(fmt.Sprintf("%s,replicas=%d,grace=%v", c.kind, c.replicas, c.grace), func(t *testing.T) {
			t.Parallel()
			var config []string
			if c.kind == redistest.Standalone && c.grace == 0 {
				config = withAOF
			}
			s := newSuite(t, i, setup{Replicas: c.replicas, Grace: c.grace, Timeout: time.Second}, c.kind, config...)
			s.startWorkers(3, 4)
			s.runSchedule()
			s.windDown()
			s.judge()
		})
	}
}

type suite struct {
	*testing.T
	*redistest.Deployment
	setup
	slowest      time.Duration // the longest from a loss until service had resumed
	serial       atomic.Int64
	random       *rand.Rand
	history      *history
	stopWatching func()
	workers      []process
	readers      sync.WaitGroup
}

// process is a worker, with a proxy of its own before each node.
type process struct {
	*redistest.Child
	name    string
	input   workerInput
	proxies []*redistest.Proxy
}

func newSuite(t *testing.T, stream int, lockers setup, kind string, config ...string) *suite {
	lockers.Unguarded = *unguarded
	s := &suite{
		T: t, Deployment: redistest.Deploy(t, kind, config...), setup: lockers,
		random: rand.New(rand.NewPCG(*seed, uint64(stream))), history: newHistory(),
	}
	// The proxies are in this process, so its stalls are everyone's.
	s.stopWatching = sync.OnceFunc(watchForStalls(s.history.add))
	t.Cleanup(func() {
		if s.stopWatching(); t.Failed() {
			t.Logf("this process stalled for %v in all; outcomes: %v", s.history.stalled(0, now()), s.history.outcomes())
		}
	})
	return s
}

func (s *suite) startWorkers(n int, callers uint64) {
	register := redistest.Start(s)
	s.workers = make([]process, n)
	for i := range s.workers {
		p := &s.workers[i]
		target := redistest.Target{Kind: s.Kind, Addrs: s.Addrs, Via: map[string]string{}}
		for _, node := range s.Nodes {
			proxy := redistest.NewProxy(s, node.Addr)
			p.proxies, target.Via[node.Addr] = append(p.proxies, proxy), proxy.Addr
		}
		p.input = workerInput{Target: target, Register: register.Addr, Setup: s.setup, Callers: callers}
		s.spawn(p)
	}
}

func (s *suite) runSchedule() {
	faults, injected, total := s.faults(), map[string]int{}, 0
	kinds := slices.Sorted(maps.Keys(faults))
	for start := time.Now(); total == 0 || time.Since(start) < *duration; {
		s.random.Shuffle(len(kinds), func(i, j int) { kinds[i], kinds[j] = kinds[j], kinds[i] })
		for _, kind := range kinds {
			s.progress()
			faults[kind](&s.workers[s.random.IntN(len(s.workers))])
			injected[kind]++
			total++
			s.waitFor(s.Settle)
			s.lockKeys(false)
		}
	}
	s.progress()
	s.Logf("seed %d: %d faults %v", *seed, total, injected)
}

func (s *suite) judge() {
	s.stopWatching()
	violations, summary := s.history.check()
	s.Log(summary)
	s.Logf("service resumed at most %v after a loss", s.slowest.Round(time.Millisecond))
	for _, violation := range violations[:min(len(violations), 5)] {
		s.Error(violation)
	}
}

func (s *suite) spawn(p *process) {
	p.input.Seed = s.random.Uint64()
	child, name := redistest.Spawn(s, "worker", p.input), s.unique("worker")
	p.Child, p.name = child, name
	s.readers.Go(func() {
		for line := range child.Lines {
			var e event
			if err := json.Unmarshal([]byte(line), &e); err != nil {
				e.Kind = "UNEXPECTED " + line
			}
			e.By = name
			s.history.add(e)
		}
	})
}

// progress waits until every worker is served, so that each fault meets work in flight,
// and no worker is new to a server that it finds empty.
func (s *suite) progress() {
	before := make([]int, len(s.workers))
	for i, p := range s.workers {
		before[i] = s.history.grantsTo(p.name)
	}
	for i, p := range s.workers {
		s.await("service resumes", func() bool { return s.history.grantsTo(p.name) >= before[i]+8 })
	}
}

func (s *suite) faults() map[string]func(*process) {
	// A fault lasts from a quarter of a lease to two.
	lasting := func() { time.Sleep(lease/4 + time.Duration(s.random.Int64N(int64(lease*7/4)))) }
	traffic := func(rule redistest.Rule) func(*process) {
		return func(p *process) {
			for _, proxy := range p.proxies {
				proxy.Set(rule)
				defer proxy.Set(nil)
			}
			lasting()
		}
	}
	sometimes := func(fault redistest.Fault) redistest.Rule {
		return func([]byte) redistest.Fault {
			return []redistest.Fault{fault, redistest.Pass, redistest.Pass}[rand.IntN(3)]
		}
	}
	faults := map[string]func(*process){
		"drop replies": traffic(sometimes(redistest.DropReply)),
		"swallow":      traffic(redistest.Always(redistest.Swallow)),
		"delay": traffic(func([]byte) redistest.Fault {
			time.Sleep(rand.N(2 * lease))
			return redistest.Pass
		}),
		"reset": func(p *process) {
			for _, proxy := range p.proxies {
				proxy.ResetAll()
			}
			traffic(sometimes(redistest.Reset))(p)
		},
		"flush scripts": func(*process) {
			for _, node := range s.Nodes {
				s.ok(node.Admin.ScriptFlush(bg).Err())
			}
		},
		"kill": func(p *process) {
			s.history.add(goneFromNow(p.name))
			s.ok(p.Process.Kill())
			s.spawn(p)
		},
		"pause": func(p *process) {
			s.ok(p.Process.Signal(syscall.SIGSTOP))
			lasting()
			s.ok(p.Process.Signal(syscall.SIGCONT))
		},
	}
	someKey := func() string { return "lock:" + names[s.random.IntN(len(names))] }
	if s.Grace > 0 {
		maps.Copy(faults, s.lossesUnderGrace(someKey))
	} else if s.Kind == redistest.Standalone {
		faults["restart"] = func(*process) { s.ok(s.Nodes[0].Restart()) }
		faults["restart empty"] = func(*process) {
			s.wipe(func() error { return errors.Join(s.flush(), s.Nodes[0].Restart()) })
		}
	}
	if s.Kind != redistest.Standalone {
		faults["fail over"] = func(*process) { s.askAgain(s.failOver(s.MasterOf(someKey()))) }
	}
	if s.Kind == redistest.Cluster {
		faults["migrate"] = func(*process) {
			s.ok(s.Migrate(someKey(), lasting))
		}
	}
	return faults
}

// namesOf returns a test for the names that a master serves now.
func (s *suite) namesOf(master *redistest.Server) func(name string) bool {
	slots, err := s.SlotsOf(master)
	s.ok(err)
	return func(name string) bool {
		slot, err := s.SlotOf("lock:" + name)
		s.ok(err)
		return slots[slot]
	}
}

// lockKeys counts the keys that block someone. It checks that each will go within
// a lease, or a queue within its sign of life; with all, also that records,
// tombstones and fences expire. A witness's keys may stay for its longer lease.
func (s *suite) lockKeys(all bool) (n int) {
	for _, master := range s.Masters() {
		keys, err := master.Admin.Keys(bg, "lock:*").Result()
		s.ok(err)
		for _, key := range keys {
			limit, blocks := lifeOf(key)
			if redistest.IsMarker(key) || limit == recordsLife && !all { // the marker is for good
				continue
			}
			if blocks {
				n++
			}
			left, err := master.Admin.PTTL(bg, key).Result()
			if s.ok(err); left == -1 || left > limit {
				s.Errorf("%q has %v left", key, left)
			}
		}
	}
	return n
}

const recordsLife = 36 * 24 * time.Hour

// lifeOf returns the most time that a key may have left, and whether it blocks someone.
func lifeOf(key string) (limit time.Duration, blocks bool) {
	switch kind := key[len(key)-2:]; {
	case kind == "\x1fr", kind == "\x1ft", kind == "\x1ff":
		return recordsLife, false
	case kind == "\x1fq":
		return 2550 * time.Millisecond, true
	case strings.Contains(key, witnessName):
		return witnessLease, false
	}
	return lease + 50*time.Millisecond, true
}

// windDown checks, while the workers live but hold nothing, that no key stays.
func (s *suite) windDown() {
	for _, p := range s.workers {
		_, err := fmt.Fprintln(p.Stdin)
		s.ok(err)
	}
	s.await("the workers are idle", func() bool { return s.history.count("idle") == len(s.workers) })
	s.await("no ownerless key is left", func() bool { return s.lockKeys(false) == 0 || s.Failed() })
	s.lockKeys(true)
	for _, p := range s.workers {
		s.ok(p.Stdin.Close())
	}
	s.readers.Wait()
	if clean := s.history.count("clean"); clean != len(s.workers) {
		s.Errorf("%d of %d workers ended without a leaked goroutine", clean, len(s.workers))
	}
}

func (s *suite) ok(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}
