package core_test

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/internal/redistest"
)

// addUser runs the manual's own ACL line, for the world's prefix and with more rules.
func (w *world) addUser(server *redistest.Server, rules string) {
	w.Helper()
	_, rest, found := strings.Cut(string(must(os.ReadFile("../docs/servers.md"))(w)), "\nredis-cli ACL SETUSER app ")
	equal(w, found, true)
	line, _, _ := strings.Cut(rest, "\n")
	line = strings.NewReplacer("'", "", "lock:", w.prefix).Replace(line)
	w.ok(server.Admin.ACLSetUser(bg, "app", strings.Fields("reset "+line+" "+rules)...).Err())
}

func (w *world) logIn(options redis.UniversalOptions) redis.UniversalClient {
	options.Username, options.Password = "app", "secret"
	return w.connect(options)
}

// restricted returns a client that has the manual's rights, changed by these rules.
func (w *world) restricted(server *redistest.Server, rules string) redis.UniversalClient {
	w.Helper()
	w.addUser(server, rules)
	return w.logIn(redis.UniversalOptions{Addrs: []string{server.Addr}})
}

func (w *world) lockerAs(server *redistest.Server, rules ...string) *core.Locker {
	w.Helper()
	return w.lockerOn(w.restricted(server, strings.Join(rules, " ")))
}

// Redis 6.2 has SELECT, WAIT and ASKING in @keyspace, and later versions in @connection.
func TestDocumentedUserCanSelectAndWait(t *testing.T) {
	t.Parallel()
	d := redistest.Deploy(t, redistest.Sentinel)
	for name, c := range map[string]struct{ db, replicas int }{"another database": {3, 0}, "replicas": {0, 1}} {
		t.Run(name, func(t *testing.T) {
			w, master := newWorld(t, d.Target), d.Masters()[0]
			w.addUser(master, "")
			l := w.lockerOn(w.logIn(redis.UniversalOptions{Addrs: []string{master.Addr}, DB: c.db}), core.WithReplicas(c.replicas))
			w.ok(w.take(l, "n").Unlock(bg))
			once(w, l, "key", "first")
			equal(w, once(w, l, "key", "second"), "replayed first")
		})
	}
}

func TestDocumentedUserCanFollowAClustersSlots(t *testing.T) {
	t.Parallel()
	d := redistest.Deploy(t, redistest.ClusterMasters)
	w := newWorld(t, d.Target)
	for _, node := range d.Nodes {
		w.addUser(node, "")
	}
	l := w.lockerOn(w.logIn(redis.UniversalOptions{Addrs: d.Addrs, IsClusterMode: true}))
	k := w.take(l, "n", core.WithTTL(time.Hour))
	w.ok(d.Migrate(w.prefix+"n", func() { w.ok(k.Extend(bg, time.Hour)) }))
	equal(w, len(must(listed(l))(w)), 1)
	w.ok(k.Unlock(bg))
}

func TestDocumentedUserCanLockAndListButNotFlush(t *testing.T) {
	w, server := private(t)
	l := w.lockerAs(server)
	k := w.take(l, "n")
	equal(w, len(must(listed(l))(w)), 1)
	w.ok(k.Unlock(bg))
	equal(w, redis.HasErrorPrefix(w.restricted(server, "").FlushAll(bg).Err(), "NOPERM"), true)
}

func TestUserWithoutChannelsIsServedInOrderByTheRecheck(t *testing.T) {
	w, server := private(t)
	l := w.lockerAs(server, "resetchannels")
	k := w.take(l, "n")
	first, second := w.queue(bg, l, "n"), w.queue(bg, l, "n")
	w.ok(k.Unlock(bg))
	w.ok(w.granted(first).Unlock(bg))
	w.ok(w.granted(second).Unlock(bg))
	w.empty()
}

func TestUserWithoutTimeIsToldSo(t *testing.T) {
	w, server := private(t)
	l := w.lockerAs(server, "-time")
	k := w.take(l, "n")
	for _, err := range []error{errOf(l.Lock(bg, "n")), errOf(l.Lock(bg, "other", core.WithShared())), errOf(k.Fence(bg))} {
		w.is(err, core.ErrUnavailable)
		if !strings.Contains(err.Error(), "TIME") {
			w.Errorf("%v does not name the missing right", err)
		}
	}
	w.ok(k.Unlock(bg))
}
