//go:build unix

package core_test

import (
	"context"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/core/internal/loss"
	"github.com/redlatch/redlatch/internal/redistest"
)

// replicated gives the test a master of its own that has a replica.
func replicated(t *testing.T) (w *world, master, replica *redistest.Server) {
	w, master = private(t)
	replica = redistest.Start(t, "replicaof 127.0.0.1 "+master.Port())
	w.ok(replica.CatchUp(master))
	await(w, "the replica is online", func() bool { return strings.Contains(master.Info("slave0"), "state=online") })
	return w, master, replica
}

func (w *world) replicasWaitedFor(master *redistest.Server) string {
	return strings.Fields(w.rdb.Get(bg, master.Markers(w, w.prefix)[0]).Val())[9]
}

// waitingForNobody has Redis answer a WAIT at once, with the replicas that have answered by then.
// Its real waiting would stop a fake clock.
func waitingForNobody(cmds []redis.Cmder, send func([]redis.Cmder) error) error {
	for _, cmd := range cmds {
		if cmd.Name() == "wait" {
			cmd.Args()[1] = 0
		}
	}
	return send(cmds)
}

// lackingAReplica returns a Locker that needs a replica, for a server that has none.
func (w *world) lackingAReplica() *core.Locker {
	return w.hooked(waitingForNobody, core.WithReplicas(1))
}

// giveUpOnReplicas has the wait for a missing replica be over, once some Locker has begun it.
func (w *world) giveUpOnReplicas(master *redistest.Server) {
	master.AgeMarkers(w, w.prefix, loss.ReplicaPatience)
}

func TestSilentReplicaStopsGrantsForAWhileAndCostsNoLock(t *testing.T) {
	w, master, replica := replicated(t)
	l := w.locker()
	k := w.take(l, "held", forAnHour)
	once(w, l, "paid", "receipt")
	w.ok(replica.Process().Signal(syscall.SIGSTOP))

	w.mentions(w.pausedForReplicas("new").Error(), "replicas")
	w.ok(k.Extend(bg, time.Hour))
	equal(w, once(w, l, "paid", "again"), "replayed receipt")
	w.giveUpOnReplicas(master)
	equal(w, once(w, l, "patient", "receipt"), "receipt")
	equal(w, w.replicasWaitedFor(master), "0")
	w.ok(k.Unlock(bg))
}

// pausedForReplicas requires that a claim is put off. Its timeout is too short to outwait that.
func (w *world) pausedForReplicas(key string) (err error) {
	w.Helper()
	l := w.locker(hurried)
	w.timesOut("for another", func() error { err = refused(w, l, key, "", core.WithWait(0)); return err })
	w.paused(err)
	return err
}

func TestClaimOnClusterWaitsForItsMastersReplica(t *testing.T) {
	t.Parallel()
	d := redistest.Deploy(t, redistest.Cluster)
	w := newWorld(t, d.Target)
	w.ok(d.Steady())
	l, master := w.locker(), d.MasterOf(w.recordKey("key"))
	w.ok(must(l.Lock(bg, w.nameOn(d, master, true, "n")))(w).Unlock(bg))
	w.ok(must(d.ReplicaOf(master))(w).Process().Signal(syscall.SIGSTOP))
	_ = w.pausedForReplicas("key")
	w.giveUpOnReplicas(master)
	equal(w, once(w, l, "key", "receipt"), "receipt")
}

// As a master that was frozen and deposed has none.
func TestMasterThatHasLostItsReplicaGrantsNoLockAtFirst(t *testing.T) {
	w, master, replica := replicated(t)
	w.ok(must(w.locker().Lock(bg, "n"))(w).Unlock(bg))
	replica.Kill()
	prefix := w.prefix
	clocked(t, w.target, func(w *world) {
		w.prefix, master = prefix, w.server(master.Addr)
		l := w.hooked(waitingForNobody)
		w.is(errOf(l.TryLock(bg, "n")), core.ErrUnavailable)
		w.giveUpOnReplicas(master)
		await(w, "the Locker has given up on it by itself", func() bool { return w.replicasWaitedFor(master) == "0" })
		w.serves(l)
	})
}

func TestReplicaThatJoinsPausesNothing(t *testing.T) {
	w, master := private(t)
	l := w.survivor()
	w.cycle(l.Locker)
	id := master.Info("master_replid")
	redistest.Start(t, "replicaof 127.0.0.1 "+master.Port())
	await(w, "it is waited for", func() bool {
		w.cycle(l.Locker)
		return w.replicasWaitedFor(master) == "1"
	})
	equal(w, master.Info("master_replid") != id, true)
	equal(w, len(l.pauses), 0)
}

func TestUserWithoutWaitIsGrantedWithoutIt(t *testing.T) {
	w, master, replica := replicated(t)
	l := w.lockerOn(w.restricted(master, ""))
	once(w, l, "first", "receipt")
	w.ok(master.Admin.ACLSetUser(bg, "app", "-wait").Err())
	w.ok(replica.Process().Signal(syscall.SIGSTOP))
	equal(w, once(w, l, "second", "receipt", core.WithWait(0)), "receipt")
	equal(w, w.replicasWaitedFor(master), "1")
}

func TestDeadReplicaIsGivenUpOnWhateverTheClientsReadTimeout(t *testing.T) {
	t.Parallel()
	for how, wrap := range bareAndWrapped {
		t.Run(how, func(t *testing.T) {
			w, master, replica := replicated(t)
			rdb := redis.NewClient(&redis.Options{Addr: master.Addr, ReadTimeout: 300 * time.Millisecond})
			defer rdb.Close()
			l := w.lockerOn(wrap(rdb), core.WithTimeout(2*time.Second))
			w.serves(l)
			w.ok(replica.Process().Signal(syscall.SIGSTOP))
			await(w, "it is given up on", func() bool {
				_ = l.Do(bg, "n", func(context.Context) error { return nil }, core.WithWait(0), core.WithTTL(time.Second))
				w.giveUpOnReplicas(master)
				return w.replicasWaitedFor(master) == "0"
			})
			w.serves(l)
		})
	}
}

// The first lock's WAIT would do for the second, had that not been held up as by a frozen master.
func TestLockThatIsAnsweredLateWaitsForReplicasItself(t *testing.T) {
	outside, _, replica := replicated(t)
	clocked(t, outside.target, func(w *world) {
		master := w.server(w.target.Addrs[0])
		var frozen atomic.Bool
		l := w.hooked(func(cmds []redis.Cmder, send func([]redis.Cmder) error) error {
			if carries(cmds, "set", "acquire") && frozen.Swap(false) {
				replica.Kill()
				time.Sleep(1100 * time.Millisecond)
			}
			return send(cmds)
		}, core.WithTimeout(time.Minute))
		w.take(l, "first", forAnHour)
		frozen.Store(true)
		done := make(chan error, 1)
		go func() { done <- errOf(l.TryLock(bg, "second", forAnHour)) }()
		pass(1200 * time.Millisecond)
		await(w, "it is granted", func() bool { w.giveUpOnReplicas(master); return len(done) > 0 })
		w.ok(<-done)
		equal(w, w.replicasWaitedFor(master), "0")
	})
}

func TestReplicaThatTakesWritesGrantsNothing(t *testing.T) {
	w, _, replica := replicated(t)
	w.ok(replica.Admin.ConfigSet(bg, "replica-read-only", "no").Err())
	err := errOf(w.lockerOn(w.client(redistest.Target{Addrs: []string{replica.Addr}})).TryLock(bg, "n"))
	w.is(err, core.ErrUnavailable)
	w.mentions(err.Error(), "is a replica")
}
