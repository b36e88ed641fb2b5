package core_test

import (
	"context"
	"errors"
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

var bareAndWrapped = map[string]func(redis.UniversalClient) redis.UniversalClient{
	"bare":    func(rdb redis.UniversalClient) redis.UniversalClient { return rdb },
	"wrapped": func(rdb redis.UniversalClient) redis.UniversalClient { return wrapped{rdb} },
}

func TestOnlyTheMasterThatLostDataIsPausedAndRestored(t *testing.T) {
	t.Parallel()
	d := redistest.Deploy(t, redistest.ClusterMasters)
	for how, wrap := range bareAndWrapped {
		t.Run(how, func(t *testing.T) {
			w, flushed := newWorld(t, d.Target), d.Nodes[1]
			l := w.survivorOn(wrap(w.rdb))
			var lost, elsewhere []string
			for _, key := range numbered(30) {
				once(w, l.Locker, key, "receipt")
				if d.MasterOf(w.recordKey(key)) == flushed {
					lost = append(lost, key)
				} else {
					elsewhere = append(elsewhere, key)
				}
			}
			w.ok(w.rdb.Del(bg, w.recordKey(elsewhere[0])).Err())
			w.ok(flushed.Admin.FlushAll(bg).Err())

			w.paused(errOf(l.TryLock(bg, w.nameOn(d, flushed, true, "n"))))
			w.ok(w.take(l.Locker, w.nameOn(d, flushed, false, "n")).Unlock(bg))
			equal(w, redistest.Receive(w, l.pauses).Restored, len(lost))
			equal(w, once(w, l.Locker, lost[0], "again"), "replayed receipt")
			equal(w, w.rdb.Exists(bg, w.recordKey(elsewhere[0])).Val(), 0)
		})
	}
}

func TestMarkersSlotMovesWithoutAPause(t *testing.T) {
	t.Parallel()
	d := redistest.Deploy(t, redistest.ClusterMasters)
	w := newWorld(t, d.Target)
	l := w.survivor()
	everyMasterGrants := func() {
		for _, master := range d.Nodes {
			w.ok(w.take(l.Locker, w.nameOn(d, master, true, "n")).Unlock(bg))
		}
	}
	everyMasterGrants()
	source := d.Nodes[0]
	name := w.nameOn(d, source, true, "n")
	w.ok(d.Migrate(source.Markers(w, w.prefix)[0], func() { w.ok(w.take(l.Locker, name).Unlock(bg)) }))
	everyMasterGrants()
	equal(w, len(l.pauses), 0)

	w.ok(source.Admin.FlushAll(bg).Err())
	w.paused(errOf(l.TryLock(bg, name)))
}

func TestNewLockerFindsTheMarkerOfAMasterThatHasGainedASlot(t *testing.T) {
	t.Parallel()
	d := redistest.Deploy(t, redistest.ClusterMasters)
	w := newWorld(t, d.Target)
	highest := keys.Tag(keys.Slots - 1)
	gainer := d.Nodes[(slices.Index(d.Nodes, d.MasterOf(highest))+1)%len(d.Nodes)]
	name := w.nameOn(d, gainer, true, "n")
	w.ok(w.take(w.locker(), name).Unlock(bg))
	w.ok(d.Migrate(highest, func() {}))
	w.ok(errors.Join(gainer.Admin.Save(bg).Err(), gainer.Restart(), d.Settle()))
	w.paused(errOf(w.lockerOn(w.client(w.target)).TryLock(bg, name)))
}

func TestLossIsNoticedOnAMasterThatASlotHasMovedTo(t *testing.T) {
	t.Parallel()
	for how, wrap := range bareAndWrapped {
		t.Run(how, func(t *testing.T) {
			t.Parallel()
			d := redistest.Deploy(t, redistest.ClusterMasters)
			w := newWorld(t, d.Target)
			l := w.survivorOn(wrap(w.rdb))
			once(w, l.Locker, "key", "receipt")
			w.ok(d.Migrate(w.recordKey("key"), func() {}))
			heir := d.MasterOf(w.recordKey("key"))
			await(w, "the idle Locker has looked there", func() bool { return len(heir.Markers(w, w.prefix)) > 0 })
			await(w, "it knows where the key is", func() bool { return l.Watches(w.recordKey("key"), heir.Markers(w, w.prefix)[0]) })
			w.ok(heir.Admin.FlushAll(bg).Err())
			equal(w, redistest.Receive(w, l.pauses).Restored, 1)
			equal(w, once(w, l.Locker, "key", "again"), "replayed receipt")
		})
	}
}

// Just after a failover, a client's topology is that of whichever node it has asked last.
func TestPromotionIsNoticedWhileTheClientsTopologyGoesBackAndForth(t *testing.T) {
	t.Parallel()
	d := redistest.Deploy(t, redistest.Cluster)
	w := newWorld(t, d.Target)
	highest := keys.Tag(keys.Slots - 1)
	gainer := d.Nodes[(slices.Index(d.Nodes, d.MasterOf(highest))+1)%3]
	name, heir := w.nameOn(d, gainer, true, "n"), must(d.ReplicaOf(gainer))(w)
	w.ok(w.take(w.locker(), name).Unlock(bg))
	w.ok(errors.Join(d.Migrate(highest, func() {}), heir.CatchUp(gainer)))
	before := must(gainer.Admin.ClusterSlots(bg).Result())(w) //nolint:staticcheck // it is what go-redis asks
	w.ok(d.FailOver(gainer))

	// The topology is the old one from the Locker's first command until its second.
	var outdated atomic.Bool
	rdb := redis.NewClusterClient(&redis.ClusterOptions{ClusterSlots: func(ctx context.Context) ([]redis.ClusterSlot, error) {
		if outdated.Load() {
			return before, nil
		}
		return heir.Admin.ClusterSlots(ctx).Result() //nolint:staticcheck // as above
	}})
	t.Cleanup(func() { _ = rdb.Close() })
	var trips atomic.Int32
	rdb.OnNewNode(func(node *redis.Client) {
		node.AddHook(hook(func(cmds []redis.Cmder, send func([]redis.Cmder) error) error {
			if name := cmds[0].Name(); name == "eval" || name == "mget" {
				outdated.Store(trips.Add(1) == 1)
				_ = rdb.ForEachMaster(bg, func(context.Context, *redis.Client) error { return nil }) // which reloads it
			}
			return send(cmds)
		}))
	})
	w.paused(errOf(w.lockerOn(rdb).TryLock(bg, name)))
}

func TestRefusedSearchForAMarkerIsNoFirstStart(t *testing.T) {
	t.Parallel()
	d := redistest.Deploy(t, redistest.ClusterMasters)
	w := newWorld(t, d.Target)
	for _, node := range d.Nodes {
		w.ok(node.Admin.Do(bg, "acl", "setuser", "default", "-mget").Err())
	}
	if _, err := w.locker().TryLock(bg, "n"); !errors.Is(err, core.ErrUnavailable) || !strings.Contains(err.Error(), "mget") {
		t.Fatalf("got %v, want the refusal", err)
	}
}

func TestIdleHolderHearsThatItsFrozenMasterWasReplaced(t *testing.T) {
	t.Parallel()
	for how, wrap := range bareAndWrapped {
		t.Run(how, func(t *testing.T) {
			t.Parallel()
			d := redistest.Deploy(t, redistest.Cluster)
			w, master := newWorld(t, d.Target), d.Nodes[0]
			rdb := redis.NewClusterClient(&redis.ClusterOptions{Addrs: d.Addrs, ClusterStateReloadInterval: time.Hour})
			t.Cleanup(func() { _ = rdb.Close() })
			l, heir := w.lockerOn(wrap(rdb)), must(d.ReplicaOf(master))(w)
			name := w.nameOn(d, master, true, "n")
			await(w, "it has a marker there", func() bool { return l.Do(bg, name, func(context.Context) error { return nil }) == nil })
			w.ok(errors.Join(heir.CatchUp(master), heir.CutReplication()))
			var lock *core.Lock
			await(w, "the replica is given up on", func() bool {
				lock, _ = l.TryLock(bg, name, core.WithTTL(time.Hour), core.WithoutRenewal())
				return lock != nil
			})

			hang(w, master)
			w.ok(d.AwaitPromotion(heir))
			redistest.Receive(w, lock.Context().Done())
			w.is(context.Cause(lock.Context()), core.ErrLost)
		})
	}
}

// A client has no node for a master that it takes for dead, so two of them look like one.
func TestRecordsComeBackToTwoMastersThatWereDeadAtOnce(t *testing.T) {
	t.Parallel()
	d := redistest.Deploy(t, redistest.ClusterMasters)
	w := newWorld(t, d.Target)
	if d.Nodes[0].Admin.ClusterShards(bg).Err() != nil {
		t.Skip("only CLUSTER SHARDS tells a client of dead masters")
	}
	var dead atomic.Bool
	rdb := w.rdb.(*redis.ClusterClient)
	rdb.OnNewNode(func(node *redis.Client) {
		node.AddHook(hook(func(cmds []redis.Cmder, send func([]redis.Cmder) error) error {
			err := send(cmds)
			if shards, ok := cmds[0].(*redis.ClusterShardsCmd); ok && dead.Load() {
				for _, shard := range shards.Val() {
					if shard.Slots[0].Start > 0 {
						shard.Nodes[0].Health = "fail"
					}
				}
			}
			return err
		}))
	})
	l := w.survivor()
	for _, key := range numbered(30) {
		once(w, l.Locker, key, "receipt")
	}
	setDead := func(is bool) {
		dead.Store(is)
		await(w, "the client has heard", func() bool {
			l.Watches("", "") // as a beat does
			return (errOf(rdb.MasterForKey(bg, keys.Tag(keys.Slots-1))) != nil) == is
		})
		l.Watches("", "")
	}
	setDead(true)
	w.ok(errors.Join(d.Nodes[1].Admin.FlushAll(bg).Err(), d.Nodes[2].Admin.FlushAll(bg).Err()))
	setDead(false)

	redistest.Receive(w, l.pauses)
	redistest.Receive(w, l.pauses)
	for _, key := range numbered(30) {
		equal(w, once(w, l.Locker, key, "again"), "replayed receipt")
	}
}
