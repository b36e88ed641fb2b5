package main

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidislock"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/internal/redistest"
)

// A rolling deploy as docs/migrating.md describes it: instances on the old library
// and on redlatch contend for one name.
func TestRollingDeployFromEachPeer(t *testing.T) {
	for _, who := range contestants[1:] {
		t.Run(who.name, func(t *testing.T) { deployOver(t, who) })
	}
}

// By default rueidislock holds a majority of three keys.
func TestTwoOfThreeKeysExcludeDefaultRueidislock(t *testing.T) {
	server := redistest.Start(t)
	old, err := rueidislock.NewLocker(rueidislock.LockerOption{
		ClientOption: rueidis.ClientOption{InitAddress: []string{server.Addr}}, TryNextAfter: redistest.Patience, KeyValidity: time.Minute,
	})
	if err != nil {
		t.Fatal(err)
	}
	defer old.Close()
	l, err := core.New(server.Admin, core.WithPrefix("rueidislock:"))
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	names := []string{"0:n", "1:n"}

	_, release, err := old.TryWithContext(t.Context(), "n")
	if err != nil {
		t.Fatal(err)
	}
	if _, err := l.LockAll(t.Context(), names, core.WithWait(0)); !errors.Is(err, core.ErrHeld) {
		t.Fatalf("got %v while rueidislock holds the lock", err)
	}
	release()
	if err := l.DoAll(t.Context(), names, func(ctx context.Context) error {
		_, _, err := old.TryWithContext(ctx, "n")
		return err
	}); !errors.Is(err, rueidislock.ErrNotLocked) {
		t.Fatalf("rueidislock got %v while redlatch holds the lock", err)
	}
}

func deployOver(t *testing.T, who contestant) {
	ctx, cancel := context.WithTimeout(t.Context(), redistest.Patience)
	defer cancel()
	server := redistest.Start(t)
	s := &session{endpoint: endpoint{addr: server.Addr}}
	defer s.close()
	old, err := who.open(s)
	if err != nil {
		t.Fatal(err)
	}
	prefix := "lock:"
	if who.name == rueidisLib {
		prefix = "rueidislock:0:"
	}
	l, err := core.New(server.Admin, core.WithPrefix(prefix))
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()

	unlock, err := old(ctx, "n")
	if err != nil {
		t.Fatal(err)
	}
	if _, err := l.TryLock(ctx, "n"); !errors.Is(err, core.ErrHeld) {
		t.Fatalf("got %v while the old library holds the lock", err)
	}
	if info, err := l.Inspect(ctx, "n"); err != nil || !info.Holders[0].Foreign {
		t.Fatalf("got %+v, %v", info, err)
	}
	if err := unlock(); err != nil {
		t.Fatal(err)
	}

	increment := func(ctx context.Context) error {
		n, _ := server.Admin.Get(ctx, "counter").Int()
		return server.Admin.Set(ctx, "counter", n+1, 0).Err()
	}
	viaOld := func() error {
		unlock, err := old(ctx, "n")
		if err != nil {
			return err
		}
		return errors.Join(increment(ctx), unlock())
	}
	viaNew := func() error { return l.Do(ctx, "n", increment) }
	// A lone semaphore holder: the key then has a marker in place of a token.
	viaMarker := func() error { return l.Do(ctx, "n", increment, core.WithLimit(1)) }
	hundredTimesEach(t, viaOld, viaNew, viaMarker)
	if got := server.Admin.Get(ctx, "counter").Val(); got != "300" {
		t.Errorf("the counter is %s, want 300", got)
	}
}

func hundredTimesEach(t *testing.T, instances ...func() error) {
	var all sync.WaitGroup
	for _, instance := range instances {
		all.Go(func() {
			for range 100 {
				if err := instance(); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	all.Wait()
}
