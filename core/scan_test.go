package core_test

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/core/internal/keys"
	"github.com/redlatch/redlatch/internal/redistest"
)

// manyPages is a number of locks that takes each master of a Cluster several calls of SCAN.
const manyPages = 4500

// fill makes n locks that are held for the whole test.
func (w *world) fill(n int) {
	w.Helper()
	pipe := w.rdb.Pipeline()
	for _, name := range numbered(n) {
		pipe.Set(bg, w.prefix+name, "token", time.Hour)
	}
	must(pipe.Exec(bg))(w)
}

// listsAllDespite calls upset in the middle of a master's scan, with one of its keys.
func (w *world) listsAllDespite(l *core.Locker, upset func(key string)) {
	w.Helper()
	n := 0
	for info, err := range l.List(bg, "") {
		w.ok(err)
		if n++; n == manyPages/5 {
			upset(w.prefix + info.Name)
		}
	}
	equal(w, n, manyPages)
}

// One timeout covers the names that are looked up together, so their number must not
// grow with the page that SCAN returns. miniredis returns all keys in one.
func TestListLooksUpFewNamesAtATime(t *testing.T) {
	everywhere(t, func(w *world) {
		l, pipe := w.locker(), w.rdb.Pipeline()
		w.fill(300)
		equal(w, len(must(listed(l))(w)), 300)

		for _, name := range numbered(300) {
			pipe.Del(bg, w.prefix+name)
		}
		seenHeld := 0
		for _, err := range l.List(bg, "") {
			w.ok(err)
			must(pipe.Exec(bg))(w) // empty after the first time
			seenHeld++
		}
		if seenHeld == 0 || seenHeld > 128 {
			w.Fatalf("%d were looked up together", seenHeld)
		}
	})
}

func TestScansRideOutARefusalThatPasses(t *testing.T) {
	scans := map[string]func(*world, *core.Locker) string{
		"Unresolved": func(w *world, l *core.Locker) string { return w.unresolved(l, "") },
		"List": func(w *world, l *core.Locker) (found string) {
			for info, err := range l.List(bg, "") {
				w.ok(err)
				found += fmt.Sprint(info.Name, "#", len(info.Holders))
			}
			return found
		},
	}
	for name, scan := range scans {
		t.Run(name, func(t *testing.T) {
			w, server := private(t, "lua-time-limit 1")
			l, proxy := w.proxied()
			panicOnce(l, "k")
			w.ok(w.rdb.Set(bg, w.prefix+"k", "token", time.Hour).Err())
			w.occupy(server)
			var refusals atomic.Int64
			proxy.BeforeReply(func(reply []byte) {
				if bytes.HasPrefix(reply, []byte("-BUSY")) && refusals.Add(1) == 6 { // more than go-redis would try
					_ = server.Admin.ScriptKill(bg).Err()
				}
			})
			equal(w, scan(w, l), "k#1")
		})
	}
}

// A new client has yet to learn the masters.
func TestScanOnANewClusterClientRidesOutARefusal(t *testing.T) {
	t.Parallel()
	w := newWorld(t, deployment(t, redistest.Cluster).Target)
	w.fill(3)
	var refusals atomic.Int64
	rdb := redis.NewClusterClient(&redis.ClusterOptions{ClusterSlots: func(ctx context.Context) ([]redis.ClusterSlot, error) {
		if refusals.Add(1) <= 6 {
			return nil, w.rdb.Eval(ctx, "return redis.error_reply('BUSY Redis is busy')", nil).Err()
		}
		return w.rdb.ClusterSlots(ctx).Result()
	}})
	defer func() { _ = rdb.Close() }()
	equal(w, len(must(listed(w.lockerOn(rdb)))(w)), 3)
}

// Each process of Redis has its keys in another order, so a cursor means nothing to the next.
func TestListMissesNothingAcrossARestart(t *testing.T) {
	t.Parallel()
	restart := func(w *world, server *redistest.Server) {
		w.ok(server.Admin.Save(bg).Err())
		w.ok(server.Restart())
	}
	t.Run("between two calls", func(t *testing.T) {
		w, server := private(t)
		w.fill(manyPages)
		w.listsAllDespite(w.locker(), func(string) { restart(w, server) })
	})
	t.Run("of a replica", func(t *testing.T) {
		w, master := private(t)
		w.fill(manyPages)
		replica := redistest.Start(t, "replicaof 127.0.0.1 "+master.Port())
		w.ok(replica.CatchUp(master))
		w.listsAllDespite(w.lockerOn(replica.Admin), func(string) {
			restart(w, replica)
			w.ok(replica.CatchUp(master))
		})
	})
	t.Run("during a call, without INFO", func(t *testing.T) {
		w, server := withoutInfo(t)
		l, proxy := w.proxied()
		w.fill(manyPages)
		w.listsAllDespite(l, func(string) {
			restart(w, server)
			proxy.Next("scan", redistest.Reset)
		})
	})
}

func TestListMissesNothingAcrossAFailover(t *testing.T) {
	t.Parallel()
	replicated := func(t *testing.T, kind string) (*world, *redistest.Deployment) {
		t.Parallel()
		d := redistest.Deploy(t, kind)
		w := newWorld(t, d.Target)
		w.fill(manyPages)
		for _, master := range d.Masters() {
			w.ok(must(d.ReplicaOf(master))(w).CatchUp(master))
		}
		return w, d
	}
	for _, kind := range []string{redistest.Sentinel, redistest.Cluster} {
		t.Run(kind, func(t *testing.T) {
			w, d := replicated(t, kind)
			w.listsAllDespite(w.locker(), func(key string) { w.ok(d.FailOver(d.MasterOf(key))) })
		})
	}
	t.Run("cluster whose old master stays down", func(t *testing.T) {
		w, d := replicated(t, redistest.Cluster)
		w.listsAllDespite(w.locker(), func(key string) {
			master := d.MasterOf(key)
			master.Kill()
			for _, node := range d.Nodes {
				await(w, "the node knows the heir", func() bool {
					slots := node.Admin.ClusterSlots(bg).Val() //nolint:staticcheck // Redis 6.2 has no CLUSTER SHARDS
					return node == master || len(slots) > 0 && strings.Contains(node.Admin.ClusterInfo(bg).Val(), "cluster_state:ok") &&
						!slices.ContainsFunc(slots, func(s redis.ClusterSlot) bool { return s.Nodes[0].Addr == master.Addr })
				})
			}
		})
	})
}

func TestListNoticesThatTheMastersHaveChanged(t *testing.T) {
	t.Parallel()
	for name, then := range map[string]func(w *world, old *redistest.Server, deposed *atomic.Bool){
		"the old one answers without its keys": func(w *world, old *redistest.Server, _ *atomic.Bool) {
			w.ok(old.Admin.FlushAll(bg).Err())
		},
		"the old one fails and is master again": func(w *world, old *redistest.Server, deposed *atomic.Bool) {
			w.ok(old.Admin.Save(bg).Err())
			w.ok(old.Restart())
			deposed.Store(false)
		},
	} {
		t.Run(name, func(t *testing.T) {
			w, old := private(t)
			heir, deposed := redistest.Start(t), atomic.Bool{}
			w.fill(manyPages)
			(&world{T: t, rdb: heir.Admin, prefix: w.prefix}).fill(manyPages)
			rdb := redis.NewClusterClient(&redis.ClusterOptions{ClusterSlots: func(context.Context) ([]redis.ClusterSlot, error) {
				addr := old.Addr
				if deposed.Load() {
					addr = heir.Addr
				}
				return []redis.ClusterSlot{{End: 16383, Nodes: []redis.ClusterNode{{Addr: addr}}}}, nil
			}})
			defer func() { _ = rdb.Close() }()
			w.listsAllDespite(w.lockerOn(rdb), func(string) {
				deposed.Store(true)
				w.ok(rdb.ForEachMaster(bg, func(context.Context, *redis.Client) error { return nil })) // reloads the topology
				then(w, old, &deposed)
			})
		})
	}
}

// A node that has just joined is a master without slots. This one then replicates, and takes over.
// The spare is a master without slots when it is read. While a slot has no master, go-redis
// names any node for it, so the topology cannot show that.
func TestListReadsAnHeirAgainThatItFoundEmpty(t *testing.T) {
	t.Parallel()
	t.Run("all slots are assigned, and INFO is forbidden", func(t *testing.T) { readsAnHeirAgain(t, false) })
	t.Run("most slots are not assigned", func(t *testing.T) { readsAnHeirAgain(t, true) })
}

func readsAnHeirAgain(t *testing.T, gaps bool) {
	w, old := private(t)
	spare, deposed := redistest.Start(t), atomic.Bool{}
	w.ok(old.Admin.ConfigSet(bg, "repl-diskless-sync-delay", "0").Err())
	w.fill(manyPages)
	options := &redis.ClusterOptions{}
	before := []redis.ClusterSlot{{Start: 16384, End: 16384, Nodes: []redis.ClusterNode{{Addr: spare.Addr}}}} // no key has this slot
	if gaps {
		for _, name := range numbered(manyPages) {
			slot, _ := keys.SlotOf(w.prefix + name)
			before = append(before, redis.ClusterSlot{Start: slot, End: slot, Nodes: []redis.ClusterNode{{Addr: old.Addr}}})
		}
	} else {
		before = append(before, redis.ClusterSlot{End: 16383, Nodes: []redis.ClusterNode{{Addr: old.Addr}}})
		options.Username, options.Password = "app", "secret"
		for _, server := range []*redistest.Server{old, spare} {
			w.ok(server.Admin.Do(bg, "acl", "setuser", "app", "on", ">secret", "~*", "+@all", "-info").Err())
		}
	}
	options.ClusterSlots = func(context.Context) ([]redis.ClusterSlot, error) {
		if deposed.Load() {
			return []redis.ClusterSlot{{End: 16383, Nodes: []redis.ClusterNode{{Addr: spare.Addr}}}}, nil
		}
		return before, nil
	}
	rdb := redis.NewClusterClient(options)
	defer func() { _ = rdb.Close() }()
	l := w.lockerOn(rdb)
	await(w, "the spare is read first", func() bool {
		w.ok(spare.Admin.ConfigResetStat(bg).Err())
		w.listsAllDespite(l, func(string) {
			if strings.Contains(spare.Admin.Info(bg, "commandstats").Val(), "cmdstat_scan") {
				w.ok(spare.Admin.Do(bg, "replicaof", "127.0.0.1", old.Port()).Err())
				w.ok(spare.CatchUp(old))
				w.ok(spare.Admin.Do(bg, "replicaof", "no", "one").Err())
				deposed.Store(true)
				w.ok(rdb.ForEachMaster(bg, func(context.Context, *redis.Client) error { return nil })) // reloads the topology
				old.Kill()
			}
		})
		return deposed.Load()
	})
}

func TestListScansMastersThatShareAnAddress(t *testing.T) {
	t.Parallel()
	d := deployment(t, redistest.Cluster)
	w := newWorld(t, d.Target)
	w.fill(30)
	rdb := redis.NewClusterClient(&redis.ClusterOptions{Addrs: d.Addrs, NewClient: func(opts *redis.Options) *redis.Client {
		node := opts.Addr
		opts.Addr = d.Addrs[0]
		opts.Dialer = func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, node)
		}
		return redis.NewClient(opts)
	}})
	defer func() { _ = rdb.Close() }()
	equal(w, len(must(listed(w.lockerOn(rdb)))(w)), 30)
}

func TestListFailsWhileAMasterWithSlotsIsDown(t *testing.T) {
	t.Parallel()
	d := redistest.Deploy(t, redistest.ClusterMasters, "cluster-require-full-coverage no")
	w := newWorld(t, d.Target)
	l := w.locker()
	must(listed(l))(w)
	d.Nodes[0].Kill()
	w.is(errOf(listed(l)), core.ErrUnavailable)
}

// A deposed master is such a replica, until it has loaded the keys of its heir.
func TestListRefusesAReplicaThatIsOutOfSync(t *testing.T) {
	w, master := private(t)
	replica := redistest.Start(t, "replicaof 127.0.0.1 "+master.Port())
	w.ok(replica.CatchUp(master))
	w.ok(replica.CutReplication())
	w.fill(3)
	w.is(errOf(listed(w.lockerOn(replica.Admin))), core.ErrUnavailable)
}

// They do for a Sentinel client with ReplicaOnly. The first page and the last come from one server.
func TestListMissesNothingWhenItsPagesComeFromTwoServers(t *testing.T) {
	w, one := private(t)
	other, scans := redistest.Start(t), atomic.Int64{}
	w.fill(manyPages)
	(&world{T: t, rdb: other.Admin, prefix: w.prefix}).fill(manyPages)
	l := w.hooked(func(cmds []redis.Cmder, _ func([]redis.Cmder) error) error {
		pipe := one.Admin.Pipeline()
		if cmds[0].Name() == "scan" && scans.Add(1) == 3 {
			pipe = other.Admin.Pipeline()
		}
		_ = pipe.BatchProcess(bg, cmds...) // only queues them
		return errOf(pipe.Exec(bg))
	})
	equal(w, len(must(listed(l))(w)), manyPages)
}

// listOverBadLink resets the connection at every other call of SCAN.
func (w *world) listOverBadLink() ([]string, error) {
	l, proxy := w.proxied()
	w.fill(manyPages)
	var scans atomic.Int64
	proxy.Set(func(request []byte) redistest.Fault {
		if redistest.Carries(request, "scan") && scans.Add(1)%2 == 0 {
			return redistest.Reset
		}
		return redistest.Pass
	})
	return listed(l)
}

func TestListTakesNoLostInfoForAForbiddenOne(t *testing.T) {
	w := standalone(t)
	l, proxy := w.proxied()
	proxy.Set(func(request []byte) redistest.Fault {
		if redistest.Carries(request, "info") {
			return redistest.Reset
		}
		return redistest.Pass
	})
	w.is(errOf(listed(l)), core.ErrUnavailable)
}

func TestListGoesOnAfterAResetOnlyIfItKnowsTheServer(t *testing.T) {
	t.Parallel()
	t.Run("with INFO", func(t *testing.T) {
		w, _ := private(t)
		equal(w, len(must(w.listOverBadLink())(w)), manyPages)
	})
	t.Run("without", func(t *testing.T) {
		w, _ := withoutInfo(t)
		w.is(errOf(w.listOverBadLink()), core.ErrUnavailable)
	})
}

// go-redis has dialled several times by then. More would only run into the timeout.
func TestListSaysAtOnceThatThePortIsClosed(t *testing.T) {
	w, server := private(t)
	var trips atomic.Int64
	l := w.hooked(func(cmds []redis.Cmder, send func([]redis.Cmder) error) error {
		trips.Add(1)
		return send(cmds)
	})
	server.Kill()
	w.is(errOf(listed(l)), core.ErrUnavailable, syscall.ECONNREFUSED)
	equal(w, trips.Load(), 1)
}

func withoutInfo(t *testing.T) (*world, *redistest.Server) {
	t.Parallel()
	server := redistest.Start(t, "rename-command INFO hidden")
	return newWorld(t, redistest.Target{Addrs: []string{server.Addr}}), server
}

// occupy has the server answer BUSY until SCRIPT KILL.
func (w *world) occupy(server *redistest.Server) {
	w.Helper()
	must(server.Admin.Ping(bg).Result())(w) // a connection made later could not shake hands
	conn := must(net.Dial("tcp", server.Addr))(w)
	w.Cleanup(func() { _ = conn.Close() })
	must(fmt.Fprint(conn, "EVAL \"while true do end\" 0\r\n"))(w)
	await(w, "Redis is busy", func() bool { return redis.HasErrorPrefix(server.Admin.Get(bg, "k").Err(), "BUSY") })
}
