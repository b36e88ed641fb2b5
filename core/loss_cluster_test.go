package core_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/redis/go-redis/v9"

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
	w.ok(w.take(w.locker(unhurried), name).Unlock(bg))
	w.ok(d.Migrate(highest, func() {}))
	w.ok(errors.Join(gainer.Admin.Save(bg).Err(), gainer.Restart(), d.Settle()))
	w.paused(errOf(w.lockerOn(w.client(w.target), unhurried).TryLock(bg, name)))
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
