package main

import (
	"context"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/internal/redistest"
)

func (r *run) silent() error {
	row := func(name string, chosen func(subscribed bool) bool) entry {
		return onOwnRedis(name, func(server *redistest.Server) ([]float64, error) { return r.silentOnce(server, chosen) })
	}
	entries := []entry{
		row("every connection", func(bool) bool { return true }),
		row("those of commands", func(subscribed bool) bool { return !subscribed }),
		row("the subscriptions", func(subscribed bool) bool { return subscribed }),
	}
	_, err := r.tabulate("Gone silent; new connections work",
		[]string{"hand-offs/s before", "8 to 10 s after ÷ before", "longest command ÷ timeout", "commands failed"}, 1, entries)
	return err
}

// silentOnce has two Lockers hand one name back and forth, while one of them also
// tries free names.
func (r *run) silentOnce(server *redistest.Server, chosen func(subscribed bool) bool) ([]float64, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	network := &proxy{target: server.Addr}
	go func() { _ = network.serve(listener) }()
	one, closeOne := newLocker(listener.Addr().String(), core.WithTimeout(r.timeout()), unlogged)
	defer closeOne()
	other, closeOther := newLocker(listener.Addr().String(), core.WithTimeout(r.timeout()), unlogged)
	defer closeOther()

	handOffs, stop := takeTurns(one, other)
	defer stop()
	commands := watch(freeNames(one))
	time.Sleep(r.scaled(time.Second))
	before := handOffs(r.scaled(2 * time.Second))
	network.silence(chosen)
	time.Sleep(r.scaled(8 * time.Second))
	after := handOffs(r.scaled(2 * time.Second))
	commands.stop()
	return []float64{before, after / before, commands.longest.Seconds() / r.timeout().Seconds(), commands.failures()}, nil
}

// takeTurns has four callers of each Locker hold one name for 1 ms, over and over.
// rate counts their grants a second for a while.
func takeTurns(lockers ...*core.Locker) (rate func(time.Duration) float64, stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var grants atomic.Int64
	var all sync.WaitGroup
	hold := func(context.Context) error {
		grants.Add(1)
		time.Sleep(time.Millisecond)
		return nil
	}
	for i := range 4 * len(lockers) {
		all.Go(func() {
			for ctx.Err() == nil {
				if lockers[i%len(lockers)].Do(ctx, "hot", hold) != nil {
					time.Sleep(poll)
				}
			}
		})
	}
	return func(span time.Duration) float64 {
		start, before := time.Now(), grants.Load()
		time.Sleep(span)
		return float64(grants.Load()-before) / time.Since(start).Seconds()
	}, func() { cancel(); all.Wait() }
}

// freeNames returns a call that is one command: by turns the lock of a new name,
// and its unlock.
func freeNames(l *core.Locker) func(context.Context) error {
	var held *core.Lock
	names := 0
	return func(ctx context.Context) (err error) {
		if held != nil {
			held, err = nil, held.Unlock(ctx)
			return err
		}
		names++
		held, err = l.TryLock(ctx, "free:"+strconv.Itoa(names), core.WithoutRenewal())
		return err
	}
}
