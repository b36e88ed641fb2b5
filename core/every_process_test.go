package core_test

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/internal/redistest"
)

const jobInterval = 2 * time.Second

// runJob prints how far its clock is off, and then writes the start and the end of each run into a list.
// The run that finds the key "hang" has no end.
func runJob(rdb redis.UniversalClient, prefix string) error {
	fmt.Println(time.Since(rdb.Time(bg).Val()).Round(jobInterval / 2))
	l, err := core.New(rdb, core.WithPrefix(prefix), core.WithLogger(slog.New(slog.DiscardHandler)))
	if err != nil {
		return err
	}
	return l.Every(bg, "job", jobInterval, func(_ context.Context, tick time.Time) error {
		number := tick.UnixMilli() / jobInterval.Milliseconds()
		rdb.RPush(bg, prefix+"runs", number)
		if rdb.Del(bg, prefix+"hang").Val() == 1 {
			fmt.Println("working")
			select {}
		}
		time.Sleep(jobInterval / 20)
		return rdb.RPush(bg, prefix+"runs", -number).Err()
	})
}

func everyOnTime(in childInput) error { return runJob(in.Target.Client(), in.Prefix) }

// deaf has no subscription, whose read would stop a bubble's clock.
type deaf struct{ *redis.Client }

func (deaf) Subscribe(ctx context.Context, channels ...string) *redis.PubSub {
	closed := redis.NewClient(&redis.Options{Addr: "127.0.0.1:0"})
	_ = closed.Close()
	return closed.Subscribe(ctx, channels...)
}

// everySkewed has the clock of a bubble, which it keeps so far ahead of the real one.
func everySkewed(in childInput, by time.Duration) error {
	realTime := time.Tick(5 * time.Millisecond)
	keepAhead := func() { time.Sleep(time.Until((<-realTime).Round(0).Add(by))) }
	skewed := func(t *testing.T) {
		keepAhead()
		go func() {
			for {
				keepAhead()
			}
		}()
		rdb := redis.NewClient(&redis.Options{Dialer: func(_ context.Context, network, _ string) (net.Conn, error) {
			return net.Dial(network, in.Target.Addrs[0])
		}, Addr: in.Target.Addrs[0]})
		t.Error(runJob(deaf{rdb}, in.Prefix))
	}
	testing.Main(func(_, _ string) (bool, error) { return true, nil }, []testing.InternalTest{{Name: "skewed", F: func(t *testing.T) { synctest.Test(t, skewed) }}}, nil, nil)
	return nil
}

func TestThreeProcessesRunEachTickOnceThoughOneIsKilledAndTheirClocksDiffer(t *testing.T) {
	w := standalone(t)
	var stalled atomic.Int64
	defer redistest.WatchForStalls(func(from, to time.Time) { stalled.Add(int64(to.Sub(from))) })()
	awaitRuns := func(more int64) {
		want := w.rdb.LLen(bg, w.prefix+"runs").Val() + 2*more
		await(w, "there are more runs", func() bool { return w.rdb.LLen(bg, w.prefix+"runs").Val() >= want })
	}
	ahead := w.spawn("ahead")
	awaitRuns(2)
	onTime, behind := w.spawn("every"), w.spawn("behind")
	skews := redistest.Receive(w, ahead.Lines) + " " + redistest.Receive(w, onTime.Lines) + " " + redistest.Receive(w, behind.Lines)
	w.rdb.Set(bg, w.prefix+"hang", "", time.Hour)
	select { // Any of them may get the tick, and one whose clock is off is left.
	case <-ahead.Lines:
		w.kill(ahead)
	case <-onTime.Lines:
		w.kill(onTime)
	case <-behind.Lines:
		w.kill(behind)
	case <-time.After(redistest.Patience):
		w.Fatal("none has run a tick")
	}
	awaitRuns(3)

	log := w.rdb.LRange(bg, w.prefix+"runs", 0, -1).Val()
	ticks, unfinished := readRuns(log)
	if !slices.IsSorted(ticks) || len(slices.Compact(slices.Clone(ticks))) < len(ticks) {
		w.Errorf("a tick ran twice, or out of order: %v", log)
	}
	if time.Duration(stalled.Load()) > jobInterval/8 { // which can end a lease, or outlast a tick
		return
	}
	equal(w, skews, "1s 0s -1s")
	if unfinished != 1 || ticks[len(ticks)-1]-ticks[0] != len(ticks)-1 {
		w.Errorf("runs overlap, or a tick is missing: %v", log)
	}
}

// readRuns counts the runs that had not ended when the next began.
func readRuns(log []string) (ticks []int, unfinished int) {
	for i, line := range log {
		if strings.HasPrefix(line, "-") {
			continue
		}
		tick, _ := strconv.Atoi(line)
		ticks = append(ticks, tick)
		if i+1 < len(log) && log[i+1] != "-"+line {
			unfinished++
		}
	}
	return ticks, unfinished
}
