//go:build unix

package faults

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math"
	"math/rand/v2"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/internal/redistest"
)

const (
	lease    = 600 * time.Millisecond
	lookBack = 15 * time.Second // how old a key a worker asks for
)

// event is a line of a worker's report. Times are the machine's, in nanoseconds.
type event struct {
	Kind     string
	By       string   `json:",omitempty"` // the Locker
	ID       string   `json:",omitempty"` // of a hold, a run or a Forget
	Names    []string `json:",omitempty"`
	Mode     int      `json:",omitempty"` // 0 exclusive, -1 shared, else the limit
	From, To int64    `json:",omitempty"`

	Fence              int64 `json:",omitempty"`
	FenceFrom, FenceTo int64 `json:",omitempty"`
	Accepted           bool  `json:",omitempty"`

	End   ending `json:",omitempty"` // of a run
	Rerun bool   `json:",omitempty"` // its call has WithRerun

	Why excuse `json:",omitempty"` // of an absence
}

// An ending is how the function of a Once ends.
type ending string

const (
	succeeds ending = ""
	declines ending = "declines" // it calls NothingDone, and returns an error
	fails    ending = "fails"    // it only returns the error
	doubts   ending = "doubts"   // it returns ErrOutcomeUnknown, which NothingDone does not cover
)

// setup is how the Lockers of a deployment differ from the default.
type setup struct {
	Replicas       int
	Grace, Timeout time.Duration
	Unguarded      bool
}

func (c setup) options() []core.Option {
	opts := []core.Option{core.WithLogger(slog.New(slog.DiscardHandler))}
	if c.Replicas > 0 {
		opts = append(opts, core.WithReplicas(c.Replicas))
	}
	if c.Grace > 0 {
		opts = append(opts, core.WithFailoverGrace(c.Grace))
	}
	if c.Timeout > 0 {
		opts = append(opts, core.WithTimeout(c.Timeout))
	}
	if c.Unguarded {
		opts = append(opts, core.WithoutLossGuard())
	}
	return opts
}

type workerInput struct {
	Target   redistest.Target
	Register string // a Redis that suffers no faults
	Setup    setup
	Callers  uint64
	Seed     uint64
}

var fencedWrite = redis.NewScript(`
if tonumber(ARGV[1]) < tonumber(redis.call('GET', KEYS[1]) or 0) then return 0 end
redis.call('SET', KEYS[1], ARGV[1])
return 1`)

var names = []string{"a", "b", "c{", "{d}"}

type worker struct {
	locker   *core.Locker
	register *redis.Client
}

func now() int64 { return time.Now().UnixNano() }

// report is one write, so a kill cannot cut it.
func report(e event) {
	line, _ := json.Marshal(e)
	fmt.Println(string(line))
}

// work contends until it reads a line, stays idle until its input ends, and then
// checks that it leaves no goroutine.
func work(in workerInput) error {
	rdb := in.Target.Client()
	l, err := core.New(rdb, in.Setup.options()...)
	if err != nil {
		return err
	}
	w := worker{l, redis.NewClient(&redis.Options{Addr: in.Register})}
	stopWatching := watchForStalls(report)
	var stop atomic.Bool
	var all sync.WaitGroup
	for i := range in.Callers {
		all.Go(func() {
			for random := rand.New(rand.NewPCG(in.Seed, i)); !stop.Load(); time.Sleep(time.Duration(random.IntN(20)) * time.Millisecond) {
				call := []func(*rand.Rand) error{w.once, w.hold, w.hold, w.hold}[random.IntN(4)]
				if errors.Is(call(random), core.ErrUnavailable) {
					time.Sleep(time.Duration(random.IntN(100)) * time.Millisecond) // or a pause would be the busiest time
				}
			}
		})
	}
	input := bufio.NewReader(os.Stdin)
	_, _ = input.ReadString('\n')
	stop.Store(true)
	all.Wait()
	stopWatching()
	report(event{Kind: "idle"})
	_, _ = io.Copy(io.Discard, input)
	if err := errors.Join(l.Close(), rdb.Close(), w.register.Close(), redistest.Leaks()); err != nil {
		return err
	}
	report(event{Kind: "clean"})
	return nil
}

func (w worker) hold(random *rand.Rand) error {
	e := event{Kind: "alive", Names: []string{names[random.IntN(len(names))]}, Mode: []int{0, 0, 0, -1, -1, 1, 2}[random.IntN(7)]}
	opts := []core.LockOption{core.WithTTL(lease), core.WithWait(time.Duration(random.IntN(3)) * lease)}
	if e.Mode < 0 {
		opts = append(opts, core.WithShared())
	} else if e.Mode > 0 {
		opts = append(opts, core.WithLimit(e.Mode))
	}
	span, overstay, patience := time.Duration(random.IntN(4))*time.Millisecond, time.Duration(0), time.Minute
	switch dice := random.IntN(100); {
	case dice < 1: // long enough to need its renewals
		span = lease * 3 / 2
	case dice < 4: // a holder that outlives its lease, and then writes and unlocks
		span, overstay = lease/4, lease/10
		opts = append(opts, core.WithTTL(lease/10), core.WithoutRenewal())
	case dice < 10:
		patience = time.Duration(random.IntN(2000)) * time.Microsecond
	case dice < 12:
		opts = append(opts, core.WithMinHold(5*time.Millisecond))
	case dice < 20 && e.Names[0] != names[0]:
		e.Names = append(e.Names, names[0])
	}

	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	e.From = now()
	k, err := w.locker.LockAll(ctx, e.Names, opts...)
	if err != nil {
		report(event{Kind: outcome(err)})
		return err
	}
	e.ID = k.Token()[:36]
	write := event{Kind: "write", Names: e.Names, FenceFrom: now()}
	for end := time.Now().Add(span); ; time.Sleep(min(time.Until(end), 15*time.Millisecond)) {
		// The holder was alive at a time that it read before a check that passed.
		if e.To = now(); k.Context().Err() != nil {
			break
		}
		report(e)
		if write.FenceTo == 0 {
			write.Fence, _ = k.Fence(k.Context()) // 0 if the mode has none
			write.FenceTo = now()
		} else if time.Now().After(end) {
			break
		}
	}
	time.Sleep(overstay)
	if write.Fence > 0 { // whether or not it still holds the lock: the store must decide
		write.From = now()
		if write.Accepted, err = fencedWrite.Run(context.Background(), w.register, e.Names, write.Fence).Bool(); err == nil {
			write.To = now()
			report(write)
		}
	}
	report(event{Kind: "granted, then " + outcome(k.Unlock(ctx))})
	return nil
}

var errFailed = errors.New("failed")

// once picks its key by the time, so that the processes collide. Half of the calls
// go back to an older key, whose runner or Redis may have died since.
func (w worker) once(random *rand.Rand) error {
	slot := time.Now().UnixMilli()/200 - random.Int64N(2)*random.Int64N(lookBack.Milliseconds()/200)
	key := fmt.Sprint("key", slot, "-", random.IntN(2))
	run := event{Kind: "run", Names: []string{key}, From: now(), Rerun: random.IntN(20) == 0}
	run.End = []ending{succeeds, succeeds, succeeds, succeeds, succeeds, declines, fails, doubts}[random.IntN(8)]
	opts := []core.OnceOption{core.WithTTL(lease), core.WithWait(time.Duration(random.IntN(2)) * lease)}
	if run.Rerun {
		opts = append(opts, core.WithRerun())
	}
	result, replayed, err := w.locker.Once(context.Background(), key, nil, func(ctx context.Context) ([]byte, error) {
		if err := run.begin(ctx); err != nil {
			return nil, err
		}
		report(run)
		switch run.End {
		case declines:
			core.NothingDone(ctx)
			return nil, errFailed
		case fails:
			return nil, errFailed
		case doubts:
			core.NothingDone(ctx)
			return nil, core.ErrOutcomeUnknown
		}
		time.Sleep(time.Duration(random.IntN(20)) * time.Millisecond)
		return []byte(run.ID), nil
	}, opts...)
	if read, ok := run.read(result, replayed, err); ok {
		report(read)
	}
	report(event{Kind: "once " + outcome(err)})
	if errors.Is(err, core.ErrOutcomeUnknown) && random.IntN(10) == 0 {
		w.forget(key)
	}
	return err
}

// read returns the record that a call has read in place of making this run, if any.
func (run *event) read(result []byte, replayed bool, err error) (event, bool) {
	read := event{Kind: "unknown", By: run.By, Names: run.Names, From: run.From, To: now()}
	if replayed {
		read.Kind, read.ID = "replay", string(result)
	}
	return read, replayed || run.ID == "" && errors.Is(err, core.ErrOutcomeUnknown)
}

// begin gives a run its ID, and a time at which its claim was live. So a key's runs sort
// in the order of their claims, even if a worker is paused.
func (run *event) begin(ctx context.Context) error {
	run.To = now()
	run.ID = fmt.Sprint(os.Getpid(), "-", run.To)
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return nil
}

// forget reports before its call too, since a kill may come between Redis's work and the reply.
func (w worker) forget(key string) {
	e := event{Kind: "forget", Names: []string{key}, From: now(), To: math.MaxInt64}
	e.ID = fmt.Sprint(os.Getpid(), "-", e.From)
	report(e)
	err := w.locker.Forget(context.Background(), key)
	e.To = now()
	report(e)
	report(event{Kind: "forget " + outcome(err)})
}

func outcome(err error) string {
	for name, known := range map[string]error{
		"ok": nil, "held": core.ErrHeld, "unavailable": core.ErrUnavailable, "lost": core.ErrLost, "unknown": core.ErrOutcomeUnknown,
		"not held": core.ErrNotHeld, "failed": errFailed,
	} {
		if errors.Is(err, known) {
			return name
		}
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return "cancelled"
	}
	return "UNEXPECTED " + err.Error()
}
